"""Cookies, kept and sent as a browser does (RFC 6265bis). Both engines use this one form."""

import ipaddress
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from http.cookiejar import parse_ns_headers  # type: ignore[attr-defined]
from typing import Any, NamedTuple, Self

from picspider.contract.fields import MAX_COOKIE_BYTES
from picspider.contract.urls import Url

_LONGEST_SECONDS = 400 * 24 * 3600
_SAME_SITE = {"strict": "Strict", "lax": "Lax", "none": "None"}


class Cookie(NamedTuple):
    """One cookie. A `domain` that starts with a dot takes in its subdomains."""

    name: str
    value: str
    domain: str
    path: str = "/"
    expires: float = -1  # never, while its jar lasts
    secure: bool = False
    http_only: bool = False
    same_site: str = ""

    @property
    def identity(self) -> str:
        return f"{self.domain};{self.path};{self.name}"

    @property
    def has_expired(self) -> bool:
        return 0 <= self.expires <= time.time()

    def goes_to(self, url: Url) -> bool:
        path = _path_of(url)
        is_below = path == self.path or path.startswith(self.path.removesuffix("/") + "/")
        is_safe = url.is_secure or not self.secure
        return _covers(self.domain, url) and is_below and is_safe and not self.has_expired

    @classmethod
    def from_header(cls, line: str, url: Url) -> Self | None:
        """None if a browser would not take it from that URL."""
        if not (parsed := parse_ns_headers([line])):
            return None
        (name, value), *rest = parsed[0]
        attributes = {key.lower(): text for key, text in rest}
        path = attributes.get("path") or ""
        cookie = cls(
            name,
            value or "",
            _domain_for(attributes.get("domain") or "", url),
            path if path.startswith("/") else _path_of(url).rpartition("/")[0] or "/",
            _expiry(attributes),
            secure="secure" in attributes,
            http_only="httponly" in attributes,
            same_site=_SAME_SITE.get((attributes.get("samesite") or "").lower(), ""),
        )
        return cookie if value is not None and cookie._is_valid(url) else None

    def _is_valid(self, source: Url) -> bool:
        name, text = self.name.lower(), self.name + self.value
        needs_secure = name.startswith(("__secure-", "__host-")) or self.same_site == "None"
        if (needs_secure and not self.secure) or (self.secure and not source.is_secure):
            return False
        if name.startswith("__host-") and (self.domain.startswith(".") or self.path != "/"):
            return False
        has_controls = any(letter < " " and letter != "\t" for letter in text)
        return bool(self.domain) and len(text.encode()) <= MAX_COOKIE_BYTES and not has_controls


class CookieJar:
    """One task's cookies. It knows which have changed, so that tasks can share a session."""

    def __init__(self, cookies: Iterable[Cookie] = ()) -> None:
        self._at_first = {cookie.identity: cookie for cookie in cookies}
        self._cookies = dict(self._at_first)
        self.used: set[str] = set()

    @property
    def cookies(self) -> list[Cookie]:
        return [cookie for cookie in self._cookies.values() if not cookie.has_expired]

    def add(self, cookie: Cookie) -> None:
        self._cookies[cookie.identity] = cookie

    def remove(self, cookie: Cookie) -> None:
        self._cookies.pop(cookie.identity, None)

    def add_given(self, cookies: Mapping[str, str], url: Url) -> None:
        """A task's own, which go to its host alone, and never with less security."""
        for name, value in cookies.items():
            self.add(Cookie(name, value, host_of(url), secure=url.is_secure))

    def receive(self, set_cookie_lines: Iterable[bytes], url: Url) -> None:
        for line in set_cookie_lines:
            if cookie := Cookie.from_header(line.decode(errors="replace"), url):
                self.add(cookie)

    def for_url(self, url: Url) -> list[Cookie]:
        found = [cookie for cookie in self._cookies.values() if cookie.goes_to(url)]
        self.used.update(cookie.identity for cookie in found)
        return sorted(found, key=lambda cookie: -len(cookie.path))

    def changes(self) -> tuple[list[Cookie], list[str]]:
        """The cookies that were set, and the identities of those that are gone."""
        living = {cookie.identity: cookie for cookie in self.cookies}
        changed = [one for name, one in living.items() if one != self._at_first.get(name)]
        return changed, [name for name in self._at_first if name not in living]


def host_of(url: Url) -> str:
    return f"[{url.hostname}]" if ":" in url.hostname else url.hostname


def is_same_site(one: Url, other: Url) -> bool:
    return _site_of(one.hostname) == _site_of(other.hostname)


def _site_of(hostname: str) -> str:
    """The name that its owner has registered. An address, or a public suffix, is its own site."""
    with suppress(ValueError):
        return str(ipaddress.ip_address(hostname))
    suffix = _suffix_list()(hostname).suffix or hostname.rpartition(".")[2]
    return ".".join(hostname.split(".")[-2 - suffix.count(".") :])


@cache
def _suffix_list() -> Callable[[str], Any]:
    from tldextract import TLDExtract  # Slow to import, and most workers never need it.

    return TLDExtract(cache_dir=None, suffix_list_urls=(), include_psl_private_domains=True)


def _domain_for(attribute: str, url: Url) -> str:
    """Empty if the site may not set a cookie for that domain."""
    name = attribute.lower().removeprefix(".")
    if not name:
        return host_of(url)
    if (
        _covers(f".{name}", url)
        and _site_of(f"sub.{name}") == _site_of(url.hostname) != f"sub.{name}"
    ):
        return f".{name}"
    return name if name == host_of(url) else ""


def _covers(domain: str, url: Url) -> bool:
    host = host_of(url)
    return host == domain or (domain.startswith(".") and f".{host}".endswith(domain))


def _path_of(url: Url) -> str:
    return url.href.removeprefix(url.origin).partition("?")[0]


def _expiry(attributes: Mapping[str, Any]) -> float:
    now, when = int(time.time()), attributes.get("expires")
    with suppress(TypeError, ValueError):
        when = now + int(attributes.get("max-age"))  # type: ignore[arg-type]
    return -1 if when is None else min(max(when, 0), now + _LONGEST_SECONDS)
