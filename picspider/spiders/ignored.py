"""Warns of what a Scrapy user may have put in a spider, and a worker does not use."""

import logging
from collections.abc import Iterator
from functools import cache
from typing import Any

from scrapy import Spider
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings

from picspider.config import ConfigError
from picspider.worker.runner import ParsingSpider
from picspider.worker.unused_settings import warn_of_unused_settings

logger = logging.getLogger(__name__)

# A setting, by which `picspider crawl` says that `serve` or `download` has started it.
SUPERVISED = "WORKER_IS_SUPERVISED"

_PUSH = "every worker would repeat them; queue the first tasks with `picspider push --spider NAME`"
_ATTRIBUTES = {
    "start_urls": _PUSH,
    "sitemap_urls": _PUSH,
    "http_user": "use a site rule's `header`",
    "user_agent": "use USER_AGENT in `custom_settings`",
    "download_delay": "use DOWNLOAD_DELAY in `custom_settings`",
}


def warn_of_what_is_ignored(spider: Spider, base: type[Any]) -> None:
    """Log each setting and attribute of a user's spider that has no effect here."""
    settings = spider.settings
    given = (
        one for one in settings if (settings.getpriority(one) or 0) > SETTINGS_PRIORITIES["addon"]
    )
    warn_of_unused_settings({name: settings[name] for name in given})
    for sentence in _sentences(spider, base):
        spider.logger.warning(sentence)


def refuse_unused_proxy(settings: BaseSettings) -> None:
    """Raise ConfigError for a proxy in scrapy-playwright's settings, which pages don't use."""
    contexts = settings.getdict("PLAYWRIGHT_CONTEXTS").values()
    if any(one.get("proxy") for one in (settings.getdict("PLAYWRIGHT_LAUNCH_OPTIONS"), *contexts)):
        raise ConfigError(
            "The `proxy` in PLAYWRIGHT_LAUNCH_OPTIONS or PLAYWRIGHT_CONTEXTS would not be used; "
            "move it to PICSPIDER_PROXIES, and give the tasks `proxy: 1`."
        )


@cache
def warn_once(name: str, advice: str) -> None:
    """Warn, once, that something in what a spider yields has no effect."""
    logger.warning("`%s` has no effect in picspider: %s.", name, advice)


def _sentences(spider: Spider, base: type[Any]) -> Iterator[str]:
    own: Any = type(spider)
    for name, advice in _ATTRIBUTES.items():
        if getattr(spider, name, None):
            yield f"`{name}` is not read: {advice.replace('NAME', spider.name)}."
    if own.start_requests is not base.start_requests:
        yield f"`start_requests` is not called: {_PUSH.replace('NAME', spider.name)}."
    if own.start is not base.start:
        yield "`start` is the worker itself, so no task is read unless yours calls it too."
    if own.parse is not base.parse and not isinstance(spider, ParsingSpider):
        yield "`parse` is never called; derive the spider from PageSpider."
    handlers = BaseSettings(own.custom_settings).getdict("DOWNLOAD_HANDLERS")
    if not handlers.items() <= spider.settings.getdict("DOWNLOAD_HANDLERS").items():
        yield "DOWNLOAD_HANDLERS in `custom_settings` is not used; `engine` chooses the browser."
    if spider.settings.getbool(SUPERVISED):
        if spider.settings.getdict("FEEDS"):
            yield "Workers overwrite each other's FEEDS; use `picspider batch records`."
        if any(spider.settings[one] for one in spider.settings if one.startswith("CLOSESPIDER_")):
            yield "CLOSESPIDER_* ends one worker, which is started again; use `batch cancel`."
