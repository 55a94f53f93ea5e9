"""Makes, at `/links`, addresses of pictures that need no token for a while."""

import time
from typing import Annotated
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from picspider.gateway import schemas
from picspider.gateway.bodies import documented, read_model
from picspider.gateway.callers import Caller, for_teams
from picspider.gateway.services import Refusal, Services, as_json
from picspider.gateway.stored_pictures import picture_response, thumbnail_response
from picspider.storage.layout import is_segment, picture_name_in

PREFIX = "/links/"

router = APIRouter()

_WIDEST = 4096


class LinkRequest(BaseModel):
    """Names the pictures to make links for."""

    model_config = ConfigDict(extra="forbid")

    urls: list[str] = Field(max_length=1000, description="The `data.src` of their records.")
    seconds: int = Field(3600, ge=1, le=30 * 24 * 3600, description="Until the links expire.")
    width: int | None = Field(None, ge=1, le=_WIDEST, description="Makes them JPEG thumbnails.")


class Links(BaseModel):
    """Holds signed addresses, in the order of the pictures."""

    urls: list[str]


@router.post(
    "/links", openapi_extra=documented(LinkRequest), responses=schemas.answers(400, 404, ok=Links)
)
@for_teams
async def make_links(request: Request) -> Response:
    """Make signed addresses of stored pictures, which need no token until they expire."""
    services, asked = Services.of(request), await read_model(request, LinkRequest)
    expires, links = int(time.time() + 1) + asked.seconds, []
    for src in asked.urls:
        name = picture_name_in(src)
        parts = name.split("/")
        is_a_src = len(parts) == 3 and all(map(is_segment, parts))
        if not (is_a_src and src.rsplit("/", 3)[0].endswith("save")):
            raise Refusal(400, "bad_field", f"{src[:200]!r} is not a record's `data.src`.")
        if not Caller.of(request).sees_file(name):
            raise Refusal(404, "not_found", "The team has no such bucket.")
        query = {"expires": expires} | ({"width": asked.width} if asked.width else {})
        signature = await services.signer.sign("link", name, expires, asked.width)
        address = f"{services.config.base_url}{PREFIX}{quote(name)}"
        links.append(f"{address}?{urlencode(query)}&signature={signature}")
    return as_json({"urls": links})


@router.get(PREFIX + "{bucket}/{key}/{file}", include_in_schema=False)
async def follow_link(
    request: Request,
    bucket: str,
    key: str,
    file: str,
    expires: int = 0,
    signature: str = "",
    width: Annotated[int | None, Query(ge=1, le=_WIDEST)] = None,
) -> Response:
    """Answer with the picture that a link was made for."""
    signer, name = Services.of(request).signer, f"{bucket}/{key}/{file}"
    seconds_left = expires - int(time.time())
    if not (
        await signer.is_signature(signature, "link", name, expires, width) and seconds_left > 0
    ):
        raise Refusal(403, "forbidden", "This link has expired, or has been changed.")
    if width:
        response = await thumbnail_response(request, bucket, key, file, width=width)
    else:
        response = await picture_response(request, bucket, key, file)
    response.headers["Cache-Control"] = f"private, max-age={min(seconds_left, 3600)}"
    return response
