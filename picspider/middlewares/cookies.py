"""Gives a request its cookies, and keeps what its site sets in the task's session."""

from collections.abc import Awaitable

from scrapy import Request
from scrapy.http import Response
from scrapy.utils.python import to_unicode

from picspider.broker.cookies import CookieSession
from picspider.contract.cookies import CookieJar
from picspider.contract.tasks import Task
from picspider.middlewares.base import WorkerMiddleware, delivery_of
from picspider.transport.handler import target_of
from picspider.transport.options import FetchOptions


class CookieMiddleware(WorkerMiddleware):
    """Fills a jar from the session, the task's `cookies` and the request's.

    Its hooks make a coroutine only for a request that has cookies, which few pictures do.
    """

    def process_request(self, request: Request) -> Awaitable[None] | None:
        """Give the request a jar with its task's cookies and those of its session."""
        delivery = delivery_of(request)
        task = delivery.task if delivery else None
        has_any = request.cookies or (task and (task.cookies or task.session))
        return self._fill(request, task) if has_any and request.url.startswith("http") else None

    def process_response(
        self, request: Request, response: Response
    ) -> Response | Awaitable[Response | None]:
        """Save the session's cookies."""
        session = self._session_of(request)
        return self._save(session, request, response) if session else response

    def process_exception(
        self, request: Request, exception: Exception
    ) -> Awaitable[Response | None] | None:
        """Save the session's cookies after a failure too."""
        # A login may have worked before the page that it led to failed.
        session = self._session_of(request)
        return self._save(session, request, None) if session else None

    async def _fill(self, request: Request, task: Task | None) -> None:
        jar = CookieJar()
        if session := self._session_of(request):
            loading = self.worker.fleet.queue.until_answered(session.load)
            jar = await request.meta["job"].needing_redis(loading)
        if task and task.cookies:
            jar.add_given(task.cookies, task.target)
        _add_requests_own(jar, request)
        FetchOptions.of(request).cookies = jar

    async def _save(
        self, session: CookieSession, request: Request, response: Response | None
    ) -> Response | None:
        if jar := FetchOptions.of(request).cookies:
            saving = self.worker.fleet.queue.until_answered(lambda: session.save(jar))
            await request.meta["job"].needing_redis(saving)
        return response

    def _session_of(self, request: Request) -> CookieSession | None:
        delivery = delivery_of(request)
        if not (delivery and delivery.task and delivery.task.session):
            return None
        if request.meta.get("dont_merge_cookies"):
            return None
        return CookieSession(
            self.worker.fleet.queue.scripts, delivery.task.bucket, delivery.task.session
        )


def _add_requests_own(jar: CookieJar, request: Request) -> None:
    """Put the cookies of a Scrapy request in a jar."""
    # Scrapy takes a dict, or a list of dicts that may name a domain and a path.
    url, cookies = target_of(request), request.cookies
    if isinstance(cookies, dict):
        cookies = [{"name": name, "value": value} for name, value in cookies.items()]
    for cookie in cookies:
        text = {
            key: to_unicode(value) if isinstance(value, bytes) else str(value)
            for key, value in cookie.items()
        }
        line = f"{text['name']}={text['value']}; Path={text.get('path', '/')}"
        line += f"; Domain={text['domain']}" if cookie.get("domain") else ""
        line += "; Secure" if cookie.get("secure", url.is_secure) else ""
        jar.receive([line.encode()], url)
