"""The tasks of a spider that has a `parse`."""

from typing import Any, ClassVar, Self

from pydantic import Base64Bytes, BaseModel, Field, create_model

from picspider.contract.fields import Name
from picspider.contract.messages import Fields
from picspider.contract.tasks import IDEMPOTENT_METHODS, HtmlTask


class PageCall(BaseModel):
    """A scrapy-playwright `PageMethod`."""

    method: str
    is_spiders: bool = False  # a method of the spider, not of the page
    arguments: list[Any] = []
    keywords: Fields = {}


class YieldedRequest(BaseModel):
    """What a spider's request has beyond the fields of a task."""

    callback: str | None = None
    errback: str | None = None
    method: str = "GET"
    headers: dict[str, str] = {}  # unlike the task's, they are not passed on to its children
    body: Base64Bytes = b""
    cb_kwargs: Fields = {}
    meta: Fields = {}
    cookies: Any = None
    dont_filter: bool = False
    page_methods: list[PageCall] | dict[str, PageCall] = []


class ParsedTask(HtmlTask):
    """A page for a spider's own `parse`. Each such spider has a subclass, with its name."""

    later_fields = HtmlTask.later_fields | {"scrapyRequest"}
    defaults: ClassVar[Fields] = {}

    request: YieldedRequest | None = Field(None, alias="scrapyRequest", repr=False)

    @classmethod
    def named(cls, spider: str, defaults: Fields) -> type[Self]:
        kind = create_model(cls.__name__, __base__=cls, bucket=(Name, spider))
        kind.spider = kind.platform = spider
        kind.defaults = defaults
        return kind

    @classmethod
    def from_fields(cls, fields: Fields) -> Self:
        given = {name: value for name, value in fields.items() if value not in (None, "")}
        return super().from_fields(cls.defaults | given)

    @property
    def is_idempotent(self) -> bool:
        return not self.request or self.request.method in IDEMPOTENT_METHODS

    @property
    def is_for_fleet_only(self) -> bool:
        """It names methods to call, and its `meta` can choose a proxy that the guard trusts."""
        return self.request is not None
