"""Serves the site rules, which set the fleet's rate, headers and proxy for some hosts."""

from collections.abc import Awaitable
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response

from picspider.contract.sites import SiteRule, site_pattern
from picspider.gateway import schemas
from picspider.gateway.bodies import documented, read_model
from picspider.gateway.services import Refusal, Services, as_json, problem

router = APIRouter(prefix="/sites")

_TAKES_A_RULE = {
    "openapi_extra": documented(SiteRule),
    "responses": schemas.answers(400, ok=schemas.Site),
}


async def _pattern(pattern: str) -> str:
    try:
        return site_pattern(pattern)
    except ValueError as error:
        raise Refusal(400, "bad_field", f"{error}.") from None


Pattern = Annotated[str, Depends(_pattern)]


@router.get("", responses=schemas.answers(ok=schemas.SiteList))
async def list_sites(request: Request) -> Response:
    """List every site rule, without its headers' values."""
    rules = await Services.of(request).sites.all()
    return as_json({"sites": [rule.shown(pattern) for pattern, rule in rules.items()]})


@router.put("/{pattern:path}", **_TAKES_A_RULE)  # type: ignore[arg-type]
async def put_site(request: Request, pattern: Pattern) -> Response:
    """Set the whole rule for a host, or for a pattern such as `*.example.org`."""
    rule = await read_model(request, SiteRule)
    return await _changed(pattern, Services.of(request).sites.put(pattern, rule))


@router.patch("/{pattern:path}", **_TAKES_A_RULE)  # type: ignore[arg-type]
async def patch_site(request: Request, pattern: Pattern) -> Response:
    """Set some of a rule's fields, and keep the others. null removes a field."""
    changes = await read_model(request, SiteRule)
    return await _changed(pattern, Services.of(request).sites.merge(pattern, changes))


@router.delete("/{pattern:path}", responses=schemas.answers(400, 404, ok=schemas.Site))
async def delete_site(request: Request, pattern: Pattern) -> Response:
    """Remove a rule."""
    if not await Services.of(request).sites.remove(pattern):
        return problem(404, "not_found", "No rule has that pattern.")
    return as_json({"pattern": pattern})


async def _changed(pattern: str, change: Awaitable[SiteRule]) -> Response:
    try:
        return as_json((await change).shown(pattern))
    except ValueError as error:
        return problem(400, "bad_field", f"{error}.")
