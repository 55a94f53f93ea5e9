"""Keeps and sends cookies as a browser does (RFC 6265bis). Both engines use this one form."""

import ipaddress
import re
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, Self

from picspider.contract.fields import MAX_COOKIE_BYTES
from picspider.contract.set_cookie import parse_cookie_date, parse_set_cookie
from picspider.contract.urls import Url

_LONGEST_SECONDS = 400 * 24 * 3600
_WHOLE_NUMBER = re.compile(r"[-+]?[0-9]+")
_SAME_SITE = {"strict": "Strict", "lax": "Lax", "none": "None"}


class Cookie(NamedTuple):
    """Holds one cookie. A `domain` that starts with a dot takes in its subdomains."""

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
        """Return whether the cookie is to be sent with a request for a URL."""
        is_safe = url.is_secure or not self.secure
        is_in_scope = _covers(self.domain, url) and _is_below(_path_of(url), self.path)
        return is_in_scope and is_safe and not self.has_expired

    @classmethod
    def from_header(cls, line: str, url: Url) -> Self | None:
        """Read a `Set-Cookie` header. Return None if a browser would not take it from that URL."""
        if not (header := parse_set_cookie(line)):
            return None
        attributes = header.attributes
        cookie = cls(
            name=header.name,
            value=header.value,
            domain=_domain_for(attributes.get("domain", ""), url),
            path=_path_for(attributes.get("path", ""), url),
            expires=_expiry(attributes),
            secure="secure" in attributes,
            http_only="httponly" in attributes,
            same_site=_SAME_SITE.get(attributes.get("samesite", "").lower(), ""),
        )
        return cookie if cookie._is_valid(url, attributes) else None

    def shadows(self, other: Self) -> bool:
        """Return whether a site could be sent this cookie in place of the other."""
        if self.name != other.name or other.has_expired:
            return False
        mine, theirs = (f".{one.domain.removeprefix('.')}" for one in (self, other))
        return (mine.endswith(theirs) or theirs.endswith(mine)) and _is_below(self.path, other.path)

    def _is_valid(self, source: Url, attributes: Mapping[str, str]) -> bool:
        name, text = self.name.lower(), self.name + self.value
        needs_secure = (
            name.startswith(("__secure-", "__host-", "__http-"))
            or self.same_site == "None"
            or "partitioned" in attributes
        )
        if (needs_secure and not self.secure) or (self.secure and not source.is_secure):
            return False
        is_for_whole_host = attributes.get("path") == "/" and not self.domain.startswith(".")
        if name.startswith("__host-") and not is_for_whole_host:
            return False
        if name.startswith(("__http-", "__host-http-")) and not self.http_only:
            return False
        return bool(self.domain) and len(text.encode()) <= MAX_COOKIE_BYTES and "\t" not in text


class CookieJar:
    """Holds one task's cookies, and knows which have changed, so that tasks can share them."""

    def __init__(self, cookies: Iterable[Cookie] = ()) -> None:
        self._at_first = {cookie.identity: cookie for cookie in cookies}
        self._cookies = dict(self._at_first)
        self.used: set[str] = set()

    @property
    def cookies(self) -> list[Cookie]:
        return [cookie for cookie in self._cookies.values() if not cookie.has_expired]

    def add(self, cookie: Cookie) -> None:
        """Keep a cookie, in the place of any with its name, domain and path."""
        self._cookies[cookie.identity] = cookie

    def remove(self, cookie: Cookie) -> None:
        """Forget the cookie that has this one's name, domain and path."""
        self._cookies.pop(cookie.identity, None)

    def add_given(self, cookies: Mapping[str, str], url: Url) -> None:
        """Add a task's own cookies, which go to its host alone, and never with less security."""
        for name, value in cookies.items():
            self.add(Cookie(name, value, host_of(url), secure=url.is_secure))

    def receive(self, set_cookie_lines: Iterable[bytes], url: Url) -> None:
        """Keep the cookies that a response from this URL sets."""
        for line in set_cookie_lines:
            cookie = Cookie.from_header(line.decode(errors="replace"), url)
            # Anyone on the way can forge a plain HTTP response, so it can't touch a Secure cookie.
            if cookie and (url.is_secure or not self._shadows_secure(cookie)):
                self.add(cookie)

    def for_url(self, url: Url) -> list[Cookie]:
        """Return the cookies to send to a URL, longest path first, and note their use."""
        found = [cookie for cookie in self._cookies.values() if cookie.goes_to(url)]
        self.used.update(cookie.identity for cookie in found)
        return sorted(found, key=lambda cookie: -len(cookie.path))

    def changes(self) -> tuple[list[Cookie], list[str]]:
        """Return the cookies that were set, and the identities of those that are gone."""
        living = {cookie.identity: cookie for cookie in self.cookies}
        changed = [one for name, one in living.items() if one != self._at_first.get(name)]
        return changed, [name for name in self._at_first if name not in living]

    def _shadows_secure(self, cookie: Cookie) -> bool:
        return any(one.secure and cookie.shadows(one) for one in self._cookies.values())


def host_of(url: Url) -> str:
    """Return a URL's host as a cookie's domain has it, with no port."""
    return f"[{url.hostname}]" if ":" in url.hostname else url.hostname


def is_same_site(one: Url, other: Url) -> bool:
    """Return whether two URLs have the same registrable domain."""
    return _site_of(one.hostname) == _site_of(other.hostname)


def _site_of(hostname: str) -> str:
    """Return the registered name. An address, or a public suffix, is its own site."""
    with suppress(ValueError):
        return str(ipaddress.ip_address(hostname))
    suffix = _suffix_list()(hostname).suffix or hostname.rpartition(".")[2]
    return ".".join(hostname.split(".")[-2 - suffix.count(".") :])


@cache
def _suffix_list() -> Callable[[str], Any]:
    from tldextract import TLDExtract  # Slow to import, and most workers never need it.

    return TLDExtract(cache_dir=None, suffix_list_urls=(), include_psl_private_domains=True)


def _domain_for(attribute: str, url: Url) -> str:
    """Return a cookie's domain, or "" if the site may not set one for that `Domain`."""
    name = attribute.lower().removeprefix(".")
    if not attribute:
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


def _path_for(attribute: str, url: Url) -> str:
    """Return a cookie's path: its `Path`, or else the URL's folder."""
    return attribute if attribute.startswith("/") else _path_of(url).rpartition("/")[0] or "/"


def _is_below(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.removesuffix("/") + "/")


def _expiry(attributes: Mapping[str, str]) -> float:
    """Return when a cookie expires, or -1 if it does not say. `Max-Age` wins over `Expires`."""
    now, age = int(time.time()), attributes.get("max-age", "")
    if _WHOLE_NUMBER.fullmatch(age):
        when: int | None = now + int(age)
    else:
        when = parse_cookie_date(attributes.get("expires", ""))
    return -1 if when is None else min(max(when, 0), now + _LONGEST_SECONDS)
