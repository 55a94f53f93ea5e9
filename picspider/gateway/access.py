"""Who may call the gateway."""

import base64
import hmac
from contextlib import suppress
from ipaddress import IPv6Address, ip_address
from urllib.parse import urlsplit

from fastapi import Response
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from picspider.config import Config, ConfigError, is_loopback
from picspider.gateway.services import problem

_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip")


def check_exposure(config: Config, host: str) -> None:
    if not (is_loopback(host) or config.token or config.trusted_clients):
        raise ConfigError(
            f"Listening on {host} would let anyone fetch through this machine. Set "
            "PICSPIDER_TOKEN, or name the callers' networks in PICSPIDER_TRUSTED_CLIENTS."
        )


class AccessControl:
    """ASGI middleware that lets in only callers with the token, or from a trusted address."""

    def __init__(self, app: ASGIApp, config: Config, host: str) -> None:
        self._app = app
        self._config = config
        self._on_loopback = is_loopback(host)
        self._public = urlsplit(config.public_url)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None
        if scope["type"] == "http" and scope["path"] != "/healthz":
            refusal = self._judge(Headers(scope=scope), scope["client"][0])
        await (refusal or self._app)(scope, receive, send)

    def _judge(self, headers: Headers, client: str) -> Response | None:
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        scheme, credentials = scheme.lower(), credentials.strip()
        if scheme == "bearer" and self._is_token(credentials.encode("latin-1")):
            return None
        # A browser adds Basic credentials and its address to any page's request, so these two
        # say who the visitor is, but not that the visitor meant it.
        logged_in = scheme == "basic" and self._is_token(_basic_password(credentials))
        # With no token, being on this machine is the credential, which a proxy lends to anyone.
        is_proxied = any(name in headers for name in _PROXY_HEADERS)
        is_local = self._on_loopback and not self._config.token
        if not (logged_in or (is_local and not is_proxied) or self._is_trusted(client)):
            return self._unknown_caller(needs_token=is_local)
        if self._is_foreign_origin(headers) or (not logged_in and self._is_foreign_host(headers)):
            return problem(
                403,
                "foreign_page",
                "The request's Origin or Host is not this gateway's. If it should be, set "
                "PICSPIDER_PUBLIC_URL to that address, or send the bearer token.",
            )
        return None

    def _is_token(self, given: bytes) -> bool:
        token = self._config.token.encode()
        return bool(token) and hmac.compare_digest(given, token)

    def _is_trusted(self, client: str) -> bool:
        address = ip_address(client)
        if isinstance(address, IPv6Address):
            address = address.ipv4_mapped or address
        return any(address in network for network in self._config.trusted_clients)

    def _unknown_caller(self, *, needs_token: bool) -> Response:
        if needs_token:
            return problem(
                403,
                "untrusted_client",
                "This request came through a proxy, so the gateway needs a PICSPIDER_TOKEN.",
            )
        if not self._config.token:
            return problem(
                403, "untrusted_client", "Your address is not in PICSPIDER_TRUSTED_CLIENTS."
            )
        refusal = problem(401, "unauthorized", "Send `Authorization: Bearer <PICSPIDER_TOKEN>`.")
        refusal.headers.append("WWW-Authenticate", 'Basic realm="picspider", charset="UTF-8"')
        refusal.headers.append("WWW-Authenticate", 'Bearer realm="picspider"')
        return refusal

    def _is_foreign_origin(self, headers: Headers) -> bool:
        if "origin" not in headers:
            return False
        host = headers["origin"].lower().partition("://")[2]
        return not host or host not in (headers.get("host", "").lower(), self._public.netloc)

    def _is_foreign_host(self, headers: Headers) -> bool:
        """A page can point its own name at 127.0.0.1, and then its requests are same-origin."""
        if not self._on_loopback or "host" not in headers:
            return False
        with suppress(ValueError):
            name = urlsplit(f"//{headers['host']}").hostname or ""
            return not (is_loopback(name) or name == self._public.hostname)
        return True


def _basic_password(credentials: str) -> bytes:
    with suppress(ValueError):
        return base64.b64decode(credentials).partition(b":")[2]
    return b""
