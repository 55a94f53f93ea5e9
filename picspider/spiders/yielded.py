"""Turns a request that a spider yields into a task's fields for the queue, and back again."""

import base64
from typing import Any
from urllib.parse import quote

from itemadapter import ItemAdapter
from pydantic_core import to_jsonable_python
from scrapy import Request, Spider
from scrapy_playwright.page import PageMethod

from picspider.contract.messages import Fields
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.parsed_tasks import PageCall, YieldedRequest
from picspider.contract.tasks import Task
from picspider.spiders.ignored import warn_once
from picspider.transport.options import FetchOptions
from picspider.worker.delivery import Delivery

_PAGE_METHODS = "playwright_page_methods"
_OURS = {"job": Delivery, "task": Task, "fetch": FetchOptions}
# Spiders often pass on all of `response.meta`.
_OF_ONE_FETCH = (
    "verbatim_url",
    "redirect_times",
    "redirect_urls",
    "download_latency",
    "picspider",
    _PAGE_METHODS,
)
_UNUSED_META = {
    "playwright_include_page": "use PageMethod, which also takes a method of the spider",
    "playwright_context_kwargs": "use `cookiejar` and the request's headers",
    "playwright_page_goto_kwargs": "use `download_timeout`, or a PageMethod that waits",
    "playwright_page_event_handlers": "use `capture`",
    "playwright_page_init_callback": "use PageMethod",
}


def as_json(value: Any, what: str) -> Any:
    """Return a value in JSON's types, or raise a TaskError that names it as `what`."""
    try:
        return to_jsonable_python(value, fallback=lambda one: ItemAdapter(one).asdict())
    except (TypeError, ValueError):
        raise TaskError(
            Reason.INTERNAL, f"{what} holds something that JSON can't; use plain values."
        ) from None


def describe(request: Request, spider: Spider, depth: int) -> Fields:
    """Return a spider's request as the fields of a YieldedRequest."""
    meta = {name: value for name, value in request.meta.items() if name not in _OF_ONE_FETCH}
    for name, kind in _OURS.items():
        if name in meta and not isinstance(meta.pop(name), kind):
            raise TaskError(
                Reason.INTERNAL, f"`{name}` in a request's `meta` is picspider's; use `cb_kwargs`."
            )
    _translate_context(meta)
    for name in _UNUSED_META.keys() & meta.keys():
        del meta[name]
        warn_once(name, _UNUSED_META[name])
    fields = {
        "callback": request.callback and _name_of(request.callback, spider),
        "errback": request.errback and _name_of(request.errback, spider),
        "method": request.method,
        "headers": dict(request.headers.to_unicode_dict()),
        "body": base64.b64encode(request.body).decode(),
        "cb_kwargs": request.cb_kwargs,
        "meta": meta | {"depth": depth},
        "cookies": request.cookies,
        "dont_filter": request.dont_filter,
        "page_methods": _each(request.meta.get(_PAGE_METHODS, ()), _describe_call, spider),
    }
    described: Fields = as_json(fields, "A request's `meta`, `cb_kwargs` or PageMethod")
    return described


def _translate_context(meta: Fields) -> None:
    """Give a request the cookies and the proxy of the scrapy-playwright context that it names."""
    if context := meta.pop("playwright_context", None):
        meta.setdefault("cookiejar", context)
    arguments = dict(meta.pop("playwright_context_kwargs", None) or {})
    if proxy := arguments.pop("proxy", None):
        scheme, _, address = proxy["server"].rpartition("://")
        login = ":".join(quote(proxy.get(part) or "", safe="") for part in ("username", "password"))
        meta["proxy"] = f"{scheme or 'http'}://{'' if login == ':' else f'{login}@'}{address}"
    if arguments:
        meta["playwright_context_kwargs"] = arguments


def rebuild(request: Request, yielded: YieldedRequest, spider: Spider) -> Request:
    """Return a task's request with the callbacks, `meta` and body that it was yielded with."""
    meta = request.meta | yielded.meta
    request.headers.update(yielded.headers)
    if yielded.page_methods:
        meta[_PAGE_METHODS] = _each(yielded.page_methods, _rebuild_call, spider)
    return request.replace(
        callback=yielded.callback and _method_of(spider, yielded.callback),
        errback=yielded.errback and _method_of(spider, yielded.errback),
        method=yielded.method,
        body=yielded.body,
        cb_kwargs=yielded.cb_kwargs,
        cookies=yielded.cookies,
        dont_filter=yielded.dont_filter,
        meta=meta,
    )


def _each(methods: Any, convert: Any, spider: Spider) -> Any:
    """Convert each page method of a list or a dict, which are what scrapy-playwright takes."""
    if isinstance(methods, dict):
        return {name: convert(method, spider) for name, method in methods.items()}
    return [convert(method, spider) for method in methods]


def _describe_call(call: PageMethod, spider: Spider) -> Fields:
    is_spiders = callable(call.method)
    name = _name_of(call.method, spider) if is_spiders else call.method
    return {
        "method": name,
        "is_spiders": is_spiders,
        "arguments": call.args,
        "keywords": call.kwargs,
    }


def _rebuild_call(call: PageCall, spider: Spider) -> PageMethod:
    method = _method_of(spider, call.method) if call.is_spiders else call.method
    return PageMethod(method, *call.arguments, **call.keywords)


def _name_of(method: Any, spider: Spider) -> str:
    name: str = getattr(method, "__name__", "")
    if getattr(spider, name, None) != method:
        raise TaskError(
            Reason.INTERNAL,
            f"A request names {name or 'a function'}, which is not a method of the spider, so "
            "another worker could not find it; make it one, and pass values in `cb_kwargs`.",
        )
    return name


def _method_of(spider: Spider, name: str) -> Any:
    if not callable(method := getattr(spider, name, None)):
        raise TaskError(
            Reason.INTERNAL, f"The spider has no `{name}` any longer; restore it, and retry."
        )
    return method
