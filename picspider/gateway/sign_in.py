"""Signs a person in to the dashboard, by trading a token for a cookie."""

import time
from urllib.parse import urlsplit

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from picspider.broker.teams import StoredTeam
from picspider.gateway.bodies import read_model
from picspider.gateway.callers import Caller
from picspider.gateway.services import Refusal, Services, as_json

PATH = "/dashboard/session"

router = APIRouter(include_in_schema=False)

_SECONDS = 12 * 3600


class SignIn(BaseModel):
    """Holds what the sign-in form sends."""

    token: str


@router.post(PATH)
async def sign_in(request: Request) -> Response:
    """Set the cookie that stands for a token, until that is changed or twelve hours have passed."""
    services = Services.of(request)
    token = (await read_model(request, SignIn)).token.strip().encode(errors="replace")
    team = None
    if not services.is_operators_token(token) and not (team := await services.team_with(token)):
        raise Refusal(401, "unauthorized", "That is not the operator's token, or a team's.")
    name, ends = team.name if team else "", int(time.time()) + _SECONDS
    signature = await services.signer.sign(*_signed_for(name, ends, team))
    response = as_json({})
    response.set_cookie(
        _cookie_of(services),
        f"{name}.{ends}.{signature}",
        max_age=_SECONDS,
        path=_path_of(services),
        secure=services.config.public_url.startswith("https:"),
        httponly=True,
        samesite="strict",
    )
    return response


@router.delete(PATH)
async def sign_out(request: Request) -> Response:
    """Remove the cookie."""
    services, response = Services.of(request), as_json({})
    response.delete_cookie(_cookie_of(services), path=_path_of(services))
    return response


async def signed_in(request: Request) -> Caller | None:
    """Return the caller whom a request's cookie stands for."""
    services = Services.of(request)
    name, _, rest = request.cookies.get(_cookie_of(services), "").partition(".")
    ends, _, signature = rest.partition(".")
    if not (services.config.token and ends.isdecimal() and time.time() < int(ends[:12])):
        return None
    if not (team := await services.teams.get(name) if name else None) and name:
        return None
    is_signed = await services.signer.is_signature(
        signature, *_signed_for(name, int(ends[:12]), team)
    )
    return Caller(team, name or None) if is_signed else None


def _signed_for(name: str, ends: int, team: StoredTeam | None) -> tuple[object, ...]:
    return "sign-in", name, ends, team and team.token_hash


def _cookie_of(services: Services) -> str:
    # A browser sends a host's cookies to all its ports, where another service may be.
    return f"picspider{urlsplit(services.config.base_url).port or ''}"


def _path_of(services: Services) -> str:
    return urlsplit(services.config.public_url).path or "/"
