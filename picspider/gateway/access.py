"""Decides who may call the gateway."""

import base64
import re
from contextlib import suppress
from ipaddress import IPv6Address, ip_address
from urllib.parse import urlsplit

from fastapi import Request, Response
from redis.exceptions import RedisError
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from picspider.broker.audit import ACTOR, OPERATOR
from picspider.config import Config, ConfigError
from picspider.config.parsers import is_loopback
from picspider.gateway import links, pages, sign_in
from picspider.gateway.callers import Caller
from picspider.gateway.services import Services, problem, redis_failed

_OPEN_PATHS = ("/static/", links.PREFIX)
_TEAMS_TOKEN = re.compile(r"[\w-]+\.[\w-]{43}")
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip")


def check_exposure(config: Config, host: str) -> None:
    """Raise ConfigError if the gateway would be open to anyone beyond this machine."""
    if not (is_loopback(host) or config.token or config.trusted_clients):
        raise ConfigError(
            f"Listening on {host} would let anyone fetch through this machine. Set "
            "PICSPIDER_TOKEN, or name the callers' networks in PICSPIDER_TRUSTED_CLIENTS."
        )


class AccessControl:
    """Finds out who is calling, as ASGI middleware, and lets no stranger in."""

    def __init__(self, app: ASGIApp, config: Config, host: str) -> None:
        self._app = app
        self._config = config
        self._on_loopback = is_loopback(host)
        self._public = urlsplit(config.public_url)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        try:
            verdict = await self._judge(Request(scope))
        except RedisError:
            verdict = redis_failed()
        if isinstance(verdict, Response):
            return await verdict(scope, receive, send)
        scope["caller"] = verdict
        ACTOR.set((verdict.team.name if verdict.team else OPERATOR, scope["client"][0]))
        return await self._app(scope, receive, send)

    async def _judge(self, request: Request) -> Caller | Response:
        """Return who a request is from, or else its refusal."""
        path, headers = request.scope["path"], request.headers
        # These have nothing to hide, or check a signature themselves.
        if path == "/healthz" or (request.method == "GET" and path.startswith(_OPEN_PATHS)):
            return Caller()
        if path == sign_in.PATH and self._config.token:
            return _foreign_page() if self._is_foreign_origin(headers) else Caller()
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        scheme, credentials = scheme.lower(), credentials.strip()
        if scheme == "bearer" and (
            known := await _holder_of(request, credentials.encode("latin-1"))
        ):
            return known
        # A browser adds its cookie, Basic credentials and its address to any page's request, so
        # these say who the visitor is, but not that the visitor meant it.
        visitor = await sign_in.signed_in(request) if "cookie" in headers else None
        if scheme == "basic" and not visitor:
            visitor = await _holder_of(request, _basic_password(credentials))
        # With no token, being on this machine is the credential, which a proxy lends to anyone.
        is_proxied = any(name in headers for name in _PROXY_HEADERS)
        is_local = self._on_loopback and not self._config.token
        is_trusted = (is_local and not is_proxied) or self._is_trusted(request.scope["client"][0])
        # A team whose token has been taken away must not become the operator by its address.
        has_lapsed = (
            scheme == "bearer" and self._config.token and _TEAMS_TOKEN.fullmatch(credentials)
        )
        if not (visitor or (is_trusted and not has_lapsed)):
            return self._unknown_caller(request, needs_token=is_local)
        if self._is_foreign_origin(headers) or (not visitor and self._is_foreign_host(headers)):
            return _foreign_page()
        return visitor or Caller()

    def _is_trusted(self, client: str) -> bool:
        address = ip_address(client)
        if isinstance(address, IPv6Address):
            address = address.ipv4_mapped or address
        return any(address in network for network in self._config.trusted_clients)

    def _unknown_caller(self, request: Request, *, needs_token: bool) -> Response:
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
        refusal = problem(401, "unauthorized", "Send `Authorization: Bearer <token>`.")
        path = request.scope["path"]
        if path == "/":
            refusal = pages.dashboard()  # which shows its sign-in form
            refusal.status_code = 401
        elif request.headers.get(
            "sec-fetch-mode", "navigate"
        ) == "navigate" and not path.startswith("/dashboard/"):
            # To a page's own requests this would bring up the browser's login over the form.
            refusal.headers.append("WWW-Authenticate", 'Basic realm="picspider", charset="UTF-8"')
        refusal.headers.append("WWW-Authenticate", 'Bearer realm="picspider"')
        return refusal

    def _is_foreign_origin(self, headers: Headers) -> bool:
        if "origin" not in headers:
            return False
        host = headers["origin"].lower().partition("://")[2]
        return not host or host not in (headers.get("host", "").lower(), self._public.netloc)

    def _is_foreign_host(self, headers: Headers) -> bool:
        """Return whether a request to a loopback listener names some other host."""
        # A page can point its own name at 127.0.0.1, and then its requests are same-origin.
        if not self._on_loopback or "host" not in headers:
            return False
        with suppress(ValueError):
            name = urlsplit(f"//{headers['host']}").hostname or ""
            return not (is_loopback(name) or name == self._public.hostname)
        return True


async def _holder_of(request: Request, token: bytes) -> Caller | None:
    services = Services.of(request)
    if services.is_operators_token(token):
        return Caller()
    team = await services.team_with(token)
    return Caller(team, team.name) if team else None


def _foreign_page() -> Response:
    return problem(
        403,
        "foreign_page",
        "The request's Origin or Host is not this gateway's. If it should be, set "
        "PICSPIDER_PUBLIC_URL to that address, or send the bearer token.",
    )


def _basic_password(credentials: str) -> bytes:
    with suppress(ValueError):
        return base64.b64decode(credentials).partition(b":")[2]
    return b""
