"""Defines the kinds of task, and checks their fields."""

import codecs
import hashlib
import json
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any, ClassVar, Literal, Self
from urllib.parse import quote, urlencode

from pydantic import BaseModel, Field, ValidationError, field_validator
from pydantic.json_schema import SkipJsonSchema

from picspider.contract import fields as types
from picspider.contract import pages
from picspider.contract.batches import batch_of_bucket
from picspider.contract.data_urls import as_target, content_of, is_data_url, shown_url
from picspider.contract.datasets import SampleOrigin
from picspider.contract.messages import Fields, decode_message
from picspider.contract.near_misses import near_misses
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.problems import describe_problems
from picspider.contract.teams import TEAM_FIELD, Membership, scoped
from picspider.contract.urls import MAX_URL_BYTES, Url, parse_url

DEFAULT_BUCKET = "default"

IDEMPOTENT_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "PUT", "DELETE", "TRACE"})

_BROWSER_FIELDS = {
    **{name: name for name in ("actions", "scroll", "screenshot", "capture", "load", "frames")},
    "shadowDom": "shadow_dom",
}
# Whoever sends one of these to another spider expects something that will not happen.
_OF_ONE_SPIDER = frozenset(
    {"sha256", "expected_md5", "method", "params", "form", "pictures", "waitFor", *_BROWSER_FIELDS}
)


class Task(BaseModel):
    """Holds what every task has. Unknown fields are ignored; null and "" count as not given."""

    spider: ClassVar[str]
    platform: ClassVar[str]  # the `platform_name` of its records
    # Whether its URL may be asked for again, with HEAD, to see if its host is there.
    may_check_host: ClassVar[bool] = True

    url: types.UrlText = Field(description="An http or https URL, read as a browser reads it.")
    bucket: types.Name = Field(description="The folder that the task's files go under.")
    key: types.Name = Field("", description="The caller's own id.")
    real: types.Real = 0
    proxy: types.Toggle = Field(0, description="0 goes direct; 1 uses the proxy pool.")
    proxy_info: types.ProxyInfo | None = Field(
        None, alias="proxyInfo", description="host:port or a proxy URL, for this task only."
    )
    header: types.Headers = Field(
        default_factory=dict, repr=False, description="Request headers, sent as given."
    )
    timeout: float | None = Field(None, gt=0, le=3600, description="Seconds for each attempt.")
    meta: types.JsonObject | None = Field(None, description="Returned in the record.")
    batch: types.ShortName | None = Field(
        None, description="The name of its batch. The default is its bucket."
    )
    callback: types.CallbackUrl | None = Field(
        None, repr=False, description="A URL that is sent the record by POST."
    )
    reply_to: types.ShortName | None = Field(
        None, description="The record is pushed onto the Redis list `picspider:results:NAME`."
    )
    cookies: types.Cookies | None = Field(None, repr=False, description="For the URL's own host.")
    session: types.ShortName | None = Field(
        None, description="Tasks of one bucket and session share their cookies."
    )
    # The proxy that a spider or a middleware chose for its page. It is exempt from the address
    # guard, so the gateway refuses a task that has it.
    spiders_proxy: SkipJsonSchema[types.ProxyInfo | None] = Field(None, alias="scrapyProxy")
    team: SkipJsonSchema[Membership | None] = Field(None, alias=TEAM_FIELD)

    @classmethod
    def from_message(cls, message: bytes) -> Self:
        """Return the task in a message, which is JSON or a bare URL. Raises TaskError."""
        decoded = decode_message(message)
        return cls.from_fields(cls.bare_fields(decoded) if isinstance(decoded, str) else decoded)

    @classmethod
    def bare_fields(cls, url: str) -> Fields:
        """Return the fields that a bare URL stands for."""
        return {"url": url}

    @classmethod
    def from_fields(cls, fields: Fields) -> Self:
        """Return the task that the fields describe. Raises TaskError if any does not fit."""
        given = given_fields(fields)
        if "proxyInfo" in given:
            given.setdefault("proxy", 1)
        try:
            task = cls.model_validate(given)
        except ValidationError as error:
            raise TaskError(Reason.BAD_FIELD, describe_problems(error)) from None
        if task.team and (foreign := [one for one in task.buckets if not task.team.owns(one)]):
            raise TaskError(Reason.FORBIDDEN, task.team.refusal(foreign[0]))
        if task.proxy_info and not task.proxy:
            raise TaskError(
                Reason.BAD_FIELD, "`proxyInfo` names a proxy, and `proxy` is 0; leave one out."
            )
        if unknown := given.keys() - field_names(cls):
            task.warnings.extend(near_misses(field_names(cls), given))
            task.warnings.extend(
                f"`{name}` is not a field of {cls.spider}'s tasks, and was ignored."
                for name in sorted(unknown & _OF_ONE_SPIDER)
            )
        _ = task.target  # A bad URL raises here.
        return task

    @cached_property
    def warnings(self) -> list[str]:
        """Return the sentences that the record's `warnings` will have."""
        return []

    @cached_property
    def target(self) -> Url:
        return parse_url(self.url)

    @property
    def folder_key(self) -> str:
        """Return the key that its pictures are stored under."""
        return self.key or key_from_url(self.url)

    @property
    def buckets(self) -> list[str]:
        """Return the buckets that it writes to."""
        return [self.bucket]

    @property
    def batch_name(self) -> str:
        """Return the name that Redis knows its batch by."""
        return scoped(
            self.team.name if self.team else None, self.batch or batch_of_bucket(self.bucket)
        )

    @property
    def membership(self) -> Fields:
        """Return the fields that keep its children in its batch, and in its team."""
        batch = {"batch": self.batch or batch_of_bucket(self.bucket)}
        return batch | {TEAM_FIELD: self.team} if self.team else batch

    @property
    def is_idempotent(self) -> bool:
        return True

    @property
    def is_for_fleet_only(self) -> bool:
        """Return whether only a worker may have queued it."""
        return self.spiders_proxy is not None


class PictureTask(Task):
    """Asks for a picture to be fetched and stored."""

    spider = "picture_download"
    platform = "picture"

    url: types.PictureUrlText = Field(
        description="An http or https URL, read as a browser reads it, or `data:image/…`."
    )
    key: types.Name = Field(description="The caller's id; one key may have many pictures.")
    real: types.Real = Field(
        0, description="0: don't wait. 1: reply with `src`. 2 or 3: with `content` too."
    )
    proxy: types.Toggle = Field(1, description="0 goes direct; 1 uses the proxy pool.")
    sha256: types.Sha256 | None = Field(None, description="The expected hash.")
    refresh: bool = Field(False, description="Fetch again even if the picture is stored.")
    revalidate: bool = Field(False, description="Fetch a stored picture again if it has changed.")
    expected_md5: types.Md5 | None = Field(
        None, description="As `sha256`, for lists that have MD5."
    )
    fallback_urls: types.OtherUrls = Field((), description="Tried in turn if `url` fails.")
    accept: types.DocumentKinds = Field((), description="Other kinds of file to store as they are.")
    min_side: int | None = Field(None, ge=0, description="A smaller picture fails as `too_small`.")
    name_fields: types.NamedTexts | None = Field(
        None, description="Values for the `--name` of its batch's dataset."
    )
    opted_out: bool = Field(False, description="Its page opts it out of AI datasets.")
    ignore_noai: bool = Field(False, description="Its batch's dataset takes it though opted out.")
    keep_placeholders: bool = Field(False, description="Keep it even if it is its site's stand-in.")

    origin: SkipJsonSchema[SampleOrigin | None] = Field(None, alias="sampleOrigin")

    @classmethod
    def bare_fields(cls, url: str) -> Fields:
        return {"url": url, "bucket": DEFAULT_BUCKET, "key": key_from_url(url)}

    @property
    def vouches_for_its_picture(self) -> bool:
        """Return whether what it brings is wanted, even if that is a placeholder."""
        return bool(self.sha256 or self.expected_md5 or self.keep_placeholders)

    @cached_property
    def target(self) -> Url:
        if not is_data_url(self.url):
            return parse_url(self.url)
        content_of(self.url)  # Bad base64 raises here.
        return as_target(shown_url(self.url))


class TextTask(Task):
    """Asks for a response itself, as a page or an API call does."""

    charset: str | None = Field(None, description="Overrides the response's own charset.")
    save: bool = Field(
        False, description="Keep the body in the record even though a caller waits for it."
    )

    @field_validator("charset")
    @classmethod
    def _known_charset(cls, charset: str) -> str:
        try:
            b"a".decode(codecs.lookup(charset).name, "replace")
        except LookupError:
            raise ValueError("is not a known charset, such as utf-8 or gbk") from None
        return charset


class QueueItem(BaseModel):
    """Holds how often a page was crawled, as callers of the older Seneca service send it."""

    crawler_count: int | None = Field(None, alias="crawlerCount", ge=0)


class HtmlTask(TextTask):
    """Asks for a page to be rendered or fetched."""

    spider = "html"
    platform = "html"

    bucket: types.Name = spider
    queue_item: QueueItem | None = Field(
        None, alias="queueItem", description="Its `url` may stand in for the top-level one."
    )
    engine: Literal["browser", "phantom", "phantomjs", "http", "request", "superagent", "auto"] = (
        "browser"
    )
    wait_for: str | None = Field(None, alias="waitFor", description="A CSS selector to wait for.")
    wait: float = Field(0, ge=0, le=3600, description="Extra seconds, once the page has settled.")
    actions: pages.Actions = Field((), repr=False, description="Steps to take, in order.")
    scroll: bool = Field(False, description="Scroll until the page stops growing.")
    screenshot: pages.Screenshot = Field(False, description='true, "full" or a CSS selector.')
    capture: pages.Patterns = Field((), description="The page's requests to return, by URL.")
    load: pages.ResourceKinds = Field((), description="Kinds of resource to let through.")
    shadow_dom: bool = Field(False, alias="shadowDom", description="Write out shadow roots.")
    frames: bool = Field(False, description="Return each frame's HTML too.")
    pictures: pages.Pictures = Field(None, description="Queue a task for each of its pictures.")
    refresh: bool = Field(False, description="Passed to its pictures.")
    revalidate: bool = Field(False, description="Passed to its pictures.")
    accept: types.DocumentKinds = Field((), description="Passed to its pictures.")

    @classmethod
    def from_fields(cls, fields: Fields) -> Self:
        url = url_in(fields)
        if fields.get("url") not in (None, "", url):
            raise TaskError(Reason.BAD_FIELD, "`url` and `queueItem.url` differ; leave one out.")
        task = super().from_fields(fields | {"url": url})
        task.check_engine()
        return task

    @property
    def buckets(self) -> list[str]:
        of_pictures = self.pictures.bucket if self.pictures else None
        return [self.bucket, of_pictures] if of_pictures else [self.bucket]

    def check_engine(self) -> None:
        """Raise TaskError if it asks a plain engine for what only a browser can do."""
        if not (self.renders or self.engine == "auto"):
            refuse_browser_fields(self.fields_needing_browser)

    @property
    def fields_needing_browser(self) -> list[str]:
        """Return the names of all its fields that a plain engine could not honour."""
        waits = {"waitFor": self.wait_for, "wait": self.wait}
        return [*self.browser_fields, *(name for name, value in waits.items() if value)]

    @property
    def renders(self) -> bool:
        return self.engine in ("browser", "phantom", "phantomjs")

    @property
    def browser_fields(self) -> list[str]:
        """Return the names of its fields that make `engine: auto` render whatever the page has."""
        return [name for name, attribute in _BROWSER_FIELDS.items() if getattr(self, attribute)]


class InterfaceTask(TextTask):
    """Asks for an API call to be made."""

    spider = "interface"
    platform = "interface"
    may_check_host = False  # Many APIs act on a GET, and take a HEAD for one.

    bucket: types.Name = spider
    path: types.Name = Field("", description="Appended to `url`.")
    params: types.JsonObject = Field(default_factory=dict, description="Added to the query.")
    data: Any = Field(None, repr=False, description="A string is sent as is, an object as JSON.")
    method: str = Field("GET", description="The default is POST for a `form`.")
    form: types.Form | None = Field(
        None, repr=False, description="Sent as a browser sends a form. Text is sent as is."
    )

    @classmethod
    def from_fields(cls, fields: Fields) -> Self:
        task = super().from_fields(fields | {"url": fields.get("url") or url_in(fields)})
        if task.form is not None and task.data is not None:
            raise TaskError(Reason.BAD_FIELD, "`form` and `data` are both a body; leave one out.")
        if task.form is not None and "method" not in task.model_fields_set:
            task.method = "POST"
        return task

    @field_validator("method")
    @classmethod
    def _http_method(cls, method: str) -> str:
        if not types.HTTP_TOKEN.fullmatch(method) or method.upper() == "CONNECT":
            raise ValueError("must be an HTTP method, such as GET or POST")
        return method.upper()

    @cached_property
    def target(self) -> Url:
        base = parse_url(self.url)
        if not (self.path or self.params):
            return base
        # Joined as text after the host is fixed, so that `path` can't name another host.
        location, _, query = base.href.partition("?")
        path, _, path_query = self.path.replace("#", "%23").partition("?")
        if path:
            location = f"{location.removesuffix('/')}/{path.removeprefix('/')}"
        query = "&".join(filter(None, [query, path_query, _query_string(self.params)]))
        target = parse_url(f"{location}?{query}" if query else location)
        if len(target.href) > MAX_URL_BYTES:
            raise TaskError(
                Reason.BAD_FIELD, "`url`, `path` and `params` come to over 16 KiB; use `data`."
            )
        return target._replace(credentials=base.credentials)

    @property
    def form_body(self) -> bytes:
        if isinstance(self.form, str):
            return self.form.encode()
        return urlencode(_pairs(self.form or {})).encode()

    @property
    def is_idempotent(self) -> bool:
        return self.method in IDEMPOTENT_METHODS


TASK_TYPES: dict[str, type[Task]] = {
    task_type.spider: task_type for task_type in (PictureTask, HtmlTask, InterfaceTask)
}
# The start key of each added spider that has a `redis_key` of its own, by the spider's name.
START_KEYS: dict[str, str] = {}


def default_bucket(spider: str) -> str:
    """Return the bucket of a spider's tasks that name none."""
    return DEFAULT_BUCKET if spider == PictureTask.spider else spider


def key_from_url(url: str) -> str:
    """Return the key of a task that has none, which is a hash of its URL."""
    return hashlib.sha256(url.strip().encode()).hexdigest()[:32]


def given_fields(fields: Fields) -> Fields:
    """Return the fields without those that are null or empty text."""
    return {name: value for name, value in fields.items() if value is not None and value != ""}


def overlaid(defaults: Fields, own: Fields) -> Fields:
    """Return a task's own fields over its defaults. `proxy` and `proxyInfo` are one choice."""
    if "proxyInfo" in own:
        defaults = {name: value for name, value in defaults.items() if name != "proxy"}
    elif str(own.get("proxy")).lower() in ("0", "0.0", "false"):
        defaults = {name: value for name, value in defaults.items() if name != "proxyInfo"}
    return defaults | own


def refuse_browser_fields(names: Sequence[str]) -> None:
    """Raise TaskError for the fields of a task that is fetched plainly, if there are any."""
    if names:
        listed = ", ".join(f"`{name}`" for name in names)
        raise TaskError(
            Reason.BAD_FIELD, f"Only the browser can do {listed}; send `engine: browser`."
        )


def url_in(fields: Fields) -> Any:
    """Return a message's URL, which may be inside `queueItem`. It is not checked."""
    queue_item = fields.get("queueItem")
    return (isinstance(queue_item, dict) and queue_item.get("url")) or fields.get("url")


def _query_string(params: Fields) -> str:
    return urlencode(_pairs(params), quote_via=quote)


def _pairs(params: Fields) -> list[tuple[str, str]]:
    return [
        (name, item if isinstance(item, str) else json.dumps(item, ensure_ascii=False))
        for name, value in params.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]


@cache
def field_names(task_type: type[Task]) -> frozenset[str]:
    """Return the names of a task's fields, as callers write them."""
    return frozenset(field.alias or name for name, field in task_type.model_fields.items())
