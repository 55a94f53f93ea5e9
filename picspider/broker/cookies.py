"""Keeps the cookies that the tasks of one session share, across spiders and workers."""

import hashlib

from pydantic_core import from_json, to_json

from picspider.broker.scripts import QueueScripts
from picspider.contract.cookies import Cookie, CookieJar

SESSION_IDLE_SECONDS = 24 * 3600
SESSION_COOKIES = 500


class CookieSession:
    """Reads and writes one session's cookies in Redis."""

    def __init__(self, scripts: QueueScripts, bucket: str, name: str) -> None:
        self._scripts = scripts
        self._id = hashlib.sha256(to_json([bucket, name])).hexdigest()[:32]

    async def load(self) -> CookieJar:
        """Return the session's cookies, and keep it alive for longer."""
        stored = await self._scripts.run("cookies", session=self._id, seconds=SESSION_IDLE_SECONDS)
        return CookieJar(Cookie(*from_json(cookie)) for cookie in stored)

    async def save(self, jar: CookieJar) -> None:
        """Write a jar's changes to its session."""
        # Only what has changed is written, so that a task does not undo what another did meanwhile.
        changed, gone = jar.changes()
        if changed or gone or jar.used:
            await self._scripts.run(
                "cookies",
                session=self._id,
                seconds=SESSION_IDLE_SECONDS,
                most=SESSION_COOKIES,
                changed=[
                    [one.identity, to_json(one).decode()] for one in changed[-SESSION_COOKIES:]
                ],
                gone=gone,
                used=list(jar.used)[:SESSION_COOKIES],
            )
