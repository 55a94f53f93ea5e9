"""Defines the tasks of a spider that has a `parse`."""

from typing import Any, ClassVar, Self

from pydantic import Base64Bytes, BaseModel, Field, create_model

from picspider.contract.fields import Name
from picspider.contract.messages import Fields
from picspider.contract.tasks import IDEMPOTENT_METHODS, HtmlTask, given_fields, overlaid


class PageCall(BaseModel):
    """Describes a scrapy-playwright `PageMethod`."""

    method: str
    is_spiders: bool = False  # a method of the spider, not of the page
    arguments: list[Any] = []
    keywords: Fields = {}


class YieldedRequest(BaseModel):
    """Holds what a spider's request has beyond the fields of a task."""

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
    """Asks for a page for a spider's own `parse`. Each such spider has a subclass of it."""

    defaults: ClassVar[Fields] = {}

    request: YieldedRequest | None = Field(None, alias="scrapyRequest", repr=False)

    @classmethod
    def named(cls, spider: str, defaults: Fields) -> type[Self]:
        """Return the task type of a user's spider, which has its name and its defaults."""
        kind = create_model(cls.__name__, __base__=cls, bucket=(Name, spider))
        kind.spider = kind.platform = spider
        kind.defaults = defaults
        return kind

    @classmethod
    def from_fields(cls, fields: Fields) -> Self:
        return super().from_fields(overlaid(cls.defaults, given_fields(fields)))

    def check_engine(self) -> None:
        """Leave the check to the spider, since a request's `meta` may ask for the browser too."""

    @property
    def is_idempotent(self) -> bool:
        return not self.request or self.request.method in IDEMPOTENT_METHODS

    @property
    def is_for_fleet_only(self) -> bool:
        """Return whether only a worker may have queued it."""
        # It names methods to call, and its `meta` can choose a proxy that the guard trusts.
        return self.request is not None or super().is_for_fleet_only
