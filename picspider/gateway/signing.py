"""Signs what the gateway hands out and must know again: sign-ins, and links to pictures."""

import hmac
import secrets
from typing import Any

from pydantic_core import to_json
from redis.asyncio import Redis

from picspider.broker import keys


class Signer:
    """Signs with a key that all gateways of one Redis and one operator's token have."""

    def __init__(self, redis: Redis, token: str) -> None:
        self._redis: Any = redis
        self._token = token.encode()
        self._key = b""

    async def sign(self, *values: object) -> str:
        """Return the signature of some values. Raises RedisError until it has its key."""
        if not self._key:
            # The token alone could be guessed from a signature, if it is a weak one.
            new = secrets.token_bytes(32)
            salt = await self._redis.set(keys.SIGNING_SALT, new, nx=True, get=True) or new
            self._key = hmac.digest(salt, self._token, "sha256")
        return hmac.new(self._key, to_json(values), "sha256").hexdigest()

    async def is_signature(self, given: str, *values: object) -> bool:
        """Return whether a text is the signature of some values."""
        return hmac.compare_digest(
            given.encode(errors="replace"), (await self.sign(*values)).encode()
        )
