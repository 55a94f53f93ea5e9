"""Reads URLs as a browser does, and masks them for records."""

import re
from typing import NamedTuple
from urllib.parse import unquote

import ada_url

from picspider.contract.outcomes import Reason, TaskError

MAX_URL_BYTES = 16 * 1024

# The WHATWG parser's output is regular enough for one pattern to take apart.
_CANONICAL = re.compile(r"(https?://)(?:([^/@]*)@)?((\[[^\]]+\]|[^/:]+)(?::\d+)?)(/[^#]*)")
_PASSWORD = re.compile(r"^(\s*+(?:(?:[A-Za-z][\w+.-]*+:)?[/\\]++)?[^/\\?#:]*+):[^/\\?#]*@")
# A password with an unescaped `/`, `?` or `#`. What starts it is no port, so no valid URL matches.
_BROKEN_LOGIN = re.compile(
    r"(://[^\s/\\?#:\[\"<>]*+:)(?!\d*+[/?#,;|])[^\s/?#@\"<>]{1,200}+[/?#][^\s@\"<>]{0,200}+@"
)
_PROXY = re.compile(r"(?:(\w+)://)?(?:(.*)@)?(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(?::(\d{1,5}))?/?")
_VENDOR_LINE = re.compile(r"([\w.-]+:\d{1,5}):([^:@]+:[^@]*)")
_DEFAULT_PROXY_PORTS = {"http": 80, "https": 443, "socks5": 1080}


class Url(NamedTuple):
    """Holds an http(s) URL. `href` has neither credentials nor a fragment."""

    href: str
    origin: str
    host: str  # with the port, unless it is the scheme's own
    hostname: str  # an IPv6 address has no brackets here
    credentials: str  # percent-encoded `user:password`, or ""

    @property
    def is_secure(self) -> bool:
        return self.href.startswith("https:")

    @property
    def port(self) -> int:
        port = self.host.rpartition("]")[2].partition(":")[2]
        return int(port) if port else 443 if self.is_secure else 80


def parse_url(text: str, *, base: Url | None = None) -> Url:
    """Read an http(s) URL as a browser does, relative to any `base`. Raises TaskError."""
    try:
        canonical = ada_url.join_url(base.href, text) if base else ada_url.normalize_url(text)
    except ValueError:
        canonical = ""
    parts = _CANONICAL.match(canonical)
    if not parts:
        advice = (
            "in its password, write / as %2F, ? as %3F and # as %23"
            if _BROKEN_LOGIN.search(text)
            else "give the whole address, such as https://example.org/a.jpg"
        )
        shown = without_password(text)[:200]
        raise TaskError(Reason.BAD_URL, f"{shown!r} is not an http or https URL; {advice}.")
    scheme, credentials, host, hostname, path = parts.groups()
    return Url(
        href=scheme + host + path,
        origin=scheme + host,
        host=host,
        hostname=hostname.strip("[]"),
        credentials=credentials or "",
    )


def host_of(text: str) -> str:
    """Return a URL's host, with any port, or "" if it is no http(s) URL."""
    try:
        return parse_url(text).host
    except TaskError:
        return ""


def without_password(url: str) -> str:
    """Return a URL without the password of its login, even if it is no valid URL."""
    return _PASSWORD.sub(r"\1@", with_readable_logins(url)) if "@" in url else url


def with_readable_logins(text: str) -> str:
    """Put a stand-in for each password that breaks its URL, so that it can be found and removed."""
    return _BROKEN_LOGIN.sub(r"\1password@", text)


class Proxy(NamedTuple):
    """Holds a proxy's address and login."""

    scheme: str
    hostname: str
    port: int
    username: str = ""
    password: str = ""

    def __str__(self) -> str:
        """Return the proxy without its credentials, which is the only form in records and logs."""
        host = f"[{self.hostname}]" if ":" in self.hostname else self.hostname
        return f"{self.scheme}://{host}:{self.port}"

    def __repr__(self) -> str:
        return str(self)


def parse_proxy(text: str) -> Proxy:
    """Read a proxy URL, `host:port` or `host:port:user:password`.

    People paste passwords with `@`, `:` and `/` unescaped, so the host is what follows the last @.
    """
    text = text.strip()
    if vendor_line := _VENDOR_LINE.fullmatch(text):
        text = f"{vendor_line[2]}@{vendor_line[1]}"
    parts = _PROXY.fullmatch(text)
    if not parts or not (parts[1] or parts[4]):
        raise ValueError("a proxy is host:port, or a URL such as socks5://user:password@host:1080")
    scheme = (parts[1] or "http").lower().replace("socks5h", "socks5")
    if scheme not in _DEFAULT_PROXY_PORTS:
        raise ValueError(f"a proxy's scheme is http, https or socks5, not {scheme}")
    port = int(parts[4] or _DEFAULT_PROXY_PORTS[scheme])
    if not 0 < port < 65536:
        raise ValueError("a proxy's port is between 1 and 65535")
    username, _, password = (parts[2] or "").partition(":")
    return Proxy(
        scheme=scheme,
        hostname=parts[3].strip("[]").lower(),
        port=port,
        username=unquote(username),
        password=unquote(password),
    )
