"""Describes the gateway's answers, with examples, for the OpenAPI document."""

from typing import Any, Literal

from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict, Field

from picspider.contract.batches import Batch
from picspider.contract.outcomes import Reason, Result
from picspider.contract.sites import SiteRule
from picspider.contract.tasks import HtmlTask, InterfaceTask

ROLE = "crawler.plugin.downloader"

_URL = "https://example.org/fig1.jpg"
_EXAMPLES: dict[str, dict[str, Any]] = {
    "PictureTask": {"url": _URL, "bucket": "patent", "key": "CN1"},
    "HtmlTask": {"url": "https://example.org/", "batch": "spring"},
    "InterfaceTask": {"url": "https://example.org/api", "params": {"page": 2}},
    "HtmlCall": {"role": ROLE, "cmd": "html", "url": "https://example.org/"},
    "InterfaceCall": {"role": ROLE, "cmd": "interface", "url": "https://example.org/api"},
    "BatchChanges": {"priority": 5, "callback": "https://example.org/done"},
    "LinkRequest": {"urls": ["http://127.0.0.1:9001/save/patent/CN1/1.jpg"], "width": 200},
    "SiteRule": {"rate": 5, "header": {"Referer": "https://example.org/"}},
    "Batch": {"name": "spring", "state": "open", "priority": 0, "total": 1200, "pending": 150}
    | {"succeeded": 1040, "failed": 10, "cancelled": 0},
}
_CODES = "; ".join(f"{result.value} `{result.message(404)}`" for result in Result)
_REASONS = "; ".join(
    f"{result.value}: " + ", ".join(f"`{reason}`" for reason in Reason if reason.result is result)
    for result in Result
    if result > Result.SUCCESSFUL
)
_INCOMPLETE = "True for a page that was returned without some of its own content; else left out."
_MEANINGS = {
    400: "The request is not valid.",
    404: "There is no such thing.",
    429: "The team has as many tasks pending as it may. See `Retry-After`.",
    503: "Redis or a store is down, or the gateway is busy. Try again.",
    504: "No result in PICSPIDER_REPLY_SECONDS. The task goes on; see `task_id` and `result_url`.",
}


class HtmlCall(HtmlTask):
    """Asks `/act` for a page to be rendered or fetched."""

    role: Literal["crawler.plugin.downloader"]
    cmd: Literal["html"]


class InterfaceCall(InterfaceTask):
    """Asks `/act` for an API call to be made."""

    role: Literal["crawler.plugin.downloader"]
    cmd: Literal["interface", "interfaces"]


class Failure(BaseModel):
    """Says why a task or a request failed."""

    reason: str = Field(description=f"A task's reasons, by result code, are {_REASONS}.")
    detail: str = Field(description="A sentence for people.")


class Problem(BaseModel):
    """Describes an error of the gateway's own."""

    error: Failure
    task_id: str | None = None
    result_url: str | None = None


class RecordParames(BaseModel):
    """Says how a task was run."""

    url: str
    real: int
    proxy: int
    attempts: int
    proxy_used: str | None
    server_host: str
    spider_start_time: str
    spider_end_time: str
    spider_used_time: int
    spider_used_ms: int


class RecordData(BaseModel):
    """Holds what a task brought. A page's or a call's has its response too."""

    model_config = ConfigDict(extra="allow")

    key: str
    bucket: str
    src: str = Field(description="The stored picture's address; empty on failure.")
    content: str = Field(description="The picture in base64, in a reply to `real` 2 or 3.")
    format: str | None = None
    width: int | None = None
    height: int | None = None
    size: int | None = None
    sha256: str | None = None
    final_url: str | None = None
    position: int | None = Field(None, description="Among its row's or page's, from the second on.")
    duplicate: bool | None = Field(None, description="It was stored already.")
    incomplete: bool | None = Field(None, description=_INCOMPLETE)


class Record(BaseModel):
    """Says what came of a task. Every task ends in one."""

    task_id: str
    task_result: int = Field(description=f"{_CODES}.")
    message: str
    http_code: int = Field(description="0 if no response came.")
    error: Failure | None
    spider_name: str
    platform_name: str
    bucket: str
    parames: RecordParames
    data: RecordData
    meta: dict[str, Any] | None
    timestamp: str = Field(alias="@timestamp")
    batch: str | None = Field(None, description="Left out if the task named none.")
    team: str | None = Field(None, description="Left out if the task has none.")
    retry_of: str | None = Field(None, description="The task that failed before this one.")
    parent: str | None = Field(None, description="The task that queued this one.")
    warnings: list[str] | None = Field(None, description="What was ignored in the task.")
    result_url: str | None = Field(None, description="In a 202: where the record will be.")


class ActReply(BaseModel):
    """Holds a site's response, or why none came."""

    model_config = ConfigDict(extra="allow")

    task_id: str | None = None
    status_code: int | None = Field(None, alias="statusCode", description="0 if no response came.")
    response_body: str | None = Field(None, alias="responseBody")
    header: dict[str, Any] | None = None
    incomplete: bool | None = Field(None, description=_INCOMPLETE)
    task_result: int | None = None
    error: Failure | None = None
    warnings: list[str] | None = None


class PendingTask(BaseModel):
    """Describes a task that has no record yet."""

    task_id: str
    task_result: int
    message: str


class RecordAddress(BaseModel):
    """Says where a record is."""

    task_id: str
    result_url: str


class _Page(BaseModel):
    next: str | None = Field(description="The address of the following page.")


class AddressPage(_Page):
    """Lists where some of a day's records are."""

    records: list[RecordAddress]


class RecordPage(_Page):
    """Lists records, newest first."""

    records: list[Record]


class BatchPage(_Page):
    """Lists batches, newest first."""

    batches: list[Batch]


class Site(SiteRule):
    """Holds a rule and its pattern."""

    pattern: str


class SiteList(BaseModel):
    """Lists all the site rules."""

    sites: list[Site]


def answers(*problems: int, **models: Any) -> dict[int | str, dict[str, Any]]:
    """Return a route's `responses`, of statuses with a Problem and of the models that are named."""
    statuses = {"ok": 200, "accepted": 202, "refused": 400}
    found: dict[int | str, dict[str, Any]] = {
        status: {"model": Problem, "description": _MEANINGS[status]} for status in (*problems, 503)
    }
    return found | {statuses[name]: {"model": model} for name, model in models.items()}


def json_lines(*problems: int) -> dict[int | str, dict[str, Any]]:
    """Return OpenAPI's responses for a route that streams records, one to a line."""
    content = {
        kind: {"schema": {"type": "string"}} for kind in ("application/x-ndjson", "text/plain")
    }
    return answers(*problems) | {200: {"description": "A Record on each line.", "content": content}}


def complete_openapi(app: FastAPI) -> None:
    """Name the schemas that `documented` writes in place, as generators of clients need."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        if app.openapi_schema:
            return app.openapi_schema
        document = generate()
        named = document["components"]["schemas"]
        for operation in (one for path in document["paths"].values() for one in path.values()):
            for body in operation.get("requestBody", {}).get("content", {}).values():
                body["schema"] = _by_name(body["schema"], named)
        for name, example in _EXAMPLES.items():
            named[name]["examples"] = [example]
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{}, {"token": []}]
        return document

    app.openapi = openapi  # type: ignore[method-assign]


def _by_name(schema: dict[str, Any], named: dict[str, Any]) -> dict[str, Any]:
    if "anyOf" in schema:
        return {"anyOf": [_by_name(choice, named) for choice in schema["anyOf"]]}
    if "items" in schema:
        return schema | {"items": _by_name(schema["items"], named)}
    if "properties" not in schema:
        return schema
    named |= schema.get("$defs", {})
    named[schema["title"]] = {key: value for key, value in schema.items() if key != "$defs"}
    return {"$ref": f"#/components/schemas/{schema['title']}"}
