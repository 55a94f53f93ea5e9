"""Decides what carries over from one request of a task to the next, and what must not."""

from collections.abc import Callable, Mapping
from urllib.parse import quote_from_bytes, unquote

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.urls import Url, parse_url
from picspider.transport.messages import HttpResponse, basic_auth

MAX_REDIRECTS = 20

_REDIRECT_STATUSES = (301, 302, 303, 307, 308)
# A browser keeps these across a redirect to any site, and a CDN behind one often wants them.
_PUBLIC_HEADERS = frozenset({"user-agent", "accept", "accept-language", "referer", "content-type"})
# These describe the bytes on the wire, which are the client's business.
_FRAMING_HEADERS = frozenset({"content-length", "transfer-encoding"})
_BODY_HEADERS = {"content-type", "content-encoding", "content-language", "content-location"}
_PRINTABLE_ASCII = bytes(range(0x20, 0x7F))


class TaskHeaders:
    """Sends a task's headers to its own origin only, over those of each host's rules."""

    def __init__(
        self,
        headers: Mapping[str, str],
        home: Url,
        site_headers: Callable[[str], Mapping[str, str]] | None = None,
    ) -> None:
        self._headers = _without_framing(headers)
        self._home = home
        self._site_headers = site_headers

    def forget_body(self) -> None:
        """Drop the headers of the body, since a redirect has turned the request into a GET."""
        self._headers = {
            name: value
            for name, value in self._headers.items()
            if name.lower() not in _BODY_HEADERS
        }

    def for_url(self, url: Url, defaults: Mapping[str, str]) -> dict[str, str]:
        """Return the headers for one hop. Another site gets none of the task's credentials."""
        own = self._headers
        # An upgrade to https on the same host is still the same site.
        at_home = url.origin in (self._home.origin, f"https://{self._home.host}")
        if not at_home:
            own = {name: value for name, value in own.items() if name.lower() in _PUBLIC_HEADERS}
            own = self._with_referrer_for(url, own)
        if self._site_headers and (ruled := self._site_headers(url.host)):
            defaults = _overlaid(defaults, _without_framing(ruled))
        if credentials := url.credentials or (at_home and self._home.credentials):
            username, _, password = credentials.partition(":")
            login = basic_auth(unquote(username), unquote(password))
            defaults = _overlaid(defaults, {"Authorization": login})
        return _overlaid(defaults, own) if own else dict(defaults)

    def _with_referrer_for(self, url: Url, headers: dict[str, str]) -> dict[str, str]:
        """Cut a Referer that is a page of the task's own origin, as a browser does elsewhere."""
        origin = f"{self._home.origin}/"
        for name, value in list(headers.items()):
            if name.lower() == "referer" and value.startswith(origin):
                if self._home.is_secure and not url.is_secure:
                    del headers[name]
                else:
                    headers[name] = origin
        return headers


def _without_framing(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name.lower() not in _FRAMING_HEADERS}


def _overlaid(below: Mapping[str, str], above: dict[str, str]) -> dict[str, str]:
    taken = {name.lower() for name in above}
    return {name: value for name, value in below.items() if name.lower() not in taken} | above


def add_cookies(headers: dict[str, str], received: list[str]) -> None:
    """Add `name=value` pairs that the site has set. They win over the task's of the same name."""
    header = next((name for name in headers if name.lower() == "cookie"), "Cookie")
    replaced = {pair.partition("=")[0] for pair in received}
    given = (pair.strip() for pair in headers.get(header, "").split(";"))
    pairs = [pair for pair in given if pair and pair.partition("=")[0] not in replaced] + received
    if pairs:
        headers[header] = "; ".join(pairs)


def is_redirect(answer: HttpResponse) -> bool:
    """Return whether an answer is a redirect that says where to go."""
    return answer.status in _REDIRECT_STATUSES and any(answer.values(b"location"))


def location_of(answer: HttpResponse) -> str:
    """Return a redirect's `Location`, with the bytes beyond ASCII escaped."""
    # Whatever charset the site wrote the address in, it gets the same bytes back.
    return quote_from_bytes(max(answer.values(b"location"), key=bool), safe=_PRINTABLE_ASCII)


def redirect_target(answer: HttpResponse, source: Url, redirects_so_far: int) -> Url:
    """Return where a redirect leads, or raise TaskError if it must not be followed."""
    if redirects_so_far >= MAX_REDIRECTS:
        raise TaskError(
            Reason.TOO_MANY_REDIRECTS,
            f"The site redirected more than {MAX_REDIRECTS} times; it is probably a loop.",
            http_code=answer.status,
        )
    try:
        return parse_url(location_of(answer), base=source)
    except TaskError:
        raise TaskError(
            Reason.ADDRESS_REFUSED,
            f"{source.host} redirected to something that is not a usable http or https URL.",
            http_code=answer.status,
        ) from None
