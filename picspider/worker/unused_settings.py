"""Warns of Scrapy's settings that do nothing here, and says what to use instead."""

import logging
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from picspider import settings as defaults
from picspider.config.parsers import as_dict
from picspider.config.settings_file import read_settings_file
from picspider.contract.parsed_tasks import ParsedTask
from picspider.contract.tasks import TASK_TYPES

logger = logging.getLogger(__name__)


class _Unused(NamedTuple):
    patterns: str
    advice: str
    component: str = ""  # the class that reads them, if the user has added it


_RATES = "use PICSPIDER_HOST_RATES, or `picspider site set`"
_UNUSED = (
    _Unused("AUTOTHROTTLE_*", f"a host that answers 429 or 503 is slowed by itself; or {_RATES}"),
    _Unused("CONCURRENT_REQUESTS_PER_IP DOWNLOAD_SLOTS", _RATES),
    _Unused("DOWNLOAD_DELAY_JITTER RANDOMIZE_DOWNLOAD_DELAY", "use DOWNLOAD_DELAY, which is exact"),
    _Unused(
        "CONCURRENT_ITEMS SCRAPER_SLOT_MAX_ACTIVE_SIZE REDIS_START_URLS_BATCH_SIZE",
        "use CONCURRENT_REQUESTS",
    ),
    _Unused("DEPTH_PRIORITY DEPTH_STATS_VERBOSE RE*_PRIORITY_ADJUST", "give a batch a `priority`"),
    _Unused("SCHEDULER SCHEDULER_* JOBDIR", "the queue is in Redis, and lasts; use REDIS_URL"),
    _Unused("DUPEFILTER_*", "a batch follows a URL once; use `dont_filter`, or another batch"),
    _Unused("DEPTH_LIMIT", "only a PageSpider follows links; use one", "DepthMiddleware"),
    _Unused("COOKIES_*", "use a task's `cookies` or `session`", "CookiesMiddleware"),
    _Unused("COMPRESSION_ENABLED", "use a task's `header`, with an Accept-Encoding"),
    _Unused(
        "DNSCACHE_* DNS_RESOLVER DNS_TIMEOUT TWISTED_DNS_RESOLVER",
        "use PICSPIDER_NAMESERVERS and PICSPIDER_DNS_SECONDS",
    ),
    _Unused("DOWNLOAD_BIND_ADDRESS HTTPPROXY_*", "use PICSPIDER_PROXIES", "HttpProxyMiddleware"),
    _Unused("DOWNLOAD_FAIL_ON_DATALOSS", "a body that is cut off is resumed; use RETRY_TIMES"),
    _Unused("DOWNLOAD_WARNSIZE", "use DOWNLOAD_MAXSIZE"),
    _Unused(
        "DOWNLOAD_TLS_* DOWNLOADER_CLIENT*",
        "use PICSPIDER_LEGACY_TLS_HOSTS or PICSPIDER_UNVERIFIED_HOSTS",
    ),
    _Unused("IMAGES_* MEDIA_ALLOW_REDIRECTS", "use PICSPIDER_STORE", "ImagesPipeline"),
    _Unused("FILES_STORE* FILES_EXPIRES", "use PICSPIDER_STORE", "FilesPipeline"),
    _Unused(
        "FTP_USER FTP_PASS* HTTP2_* HTTPX_*", "only HTTP/1.1 is spoken; use http or https URLs"
    ),
    _Unused(
        "HTTPAUTH_*", "use a site rule's `header`, or a login in the URL", "HttpAuthMiddleware"
    ),
    _Unused(
        "HTTPCACHE_*",
        "a stored picture is not fetched again; use `revalidate`",
        "HttpCacheMiddleware",
    ),
    _Unused("HTTPERROR_*", "use the spider's `handle_httpstatus_list`", "HttpErrorMiddleware"),
    _Unused("METAREFRESH_*", "use `engine: auto`", "MetaRefreshMiddleware"),
    _Unused("REDIRECT_*", "20 are followed; use `dont_redirect` in `meta`", "RedirectMiddleware"),
    _Unused("REFERER_* REFERRER_*", "use a task's or a request's own Referer", "RefererMiddleware"),
    _Unused("RETRY_EXCEPTIONS RETRY_GIVE_UP_LOG_LEVEL", "use RETRY_TIMES or RETRY_HTTP_CODES"),
    _Unused("ROBOTSTXT_PARSER", "Protego is the parser; use ROBOTSTXT_USER_AGENT"),
    _Unused(
        "URLLENGTH_LIMIT", "the limit is 16 KiB; use a spider middleware", "UrlLengthMiddleware"
    ),
    _Unused("DEFAULT_DROPITEM_LOG_LEVEL", "use the task's record, which says why it was dropped"),
    _Unused("MEMDEBUG_*", "use MEMUSAGE_LIMIT_MB", "MemoryDebugger"),
    _Unused("PERIODIC_LOG_*", "use LOGSTATS_INTERVAL", "PeriodicLog"),
    _Unused("STATSMAILER_RCPTS", "use a batch's `callback`", "StatsMailer"),
    _Unused("TELNETCONSOLE_*", "use `picspider status`, or the dashboard", "TelnetConsole"),
    _Unused("REMOTE_CONTROL_*", "use `picspider batch`, or the dashboard", "RemoteControl"),
    _Unused("PLAYWRIGHT_BROWSER_TYPE", "only Chromium is driven; use PICSPIDER_BROWSER"),
    _Unused("PLAYWRIGHT_ABORT_REQUEST", "use a task's `load`"),
    _Unused("PLAYWRIGHT_PROCESS_REQUEST_HEADERS", "use a task's `header`"),
    _Unused("PLAYWRIGHT_*_TIMEOUT", "use DOWNLOAD_TIMEOUT, or a task's `timeout`"),
    _Unused("PLAYWRIGHT_MAX_PAGES_PER_CONTEXT", "use PICSPIDER_BROWSER_PAGES"),
    _Unused("PLAYWRIGHT_CONTEXTS", "each page has a context of its own; use a task's `session`"),
)
_FOR_PAGE_SPIDERS = ("COOKIES_ENABLED", "DEPTH_LIMIT")
_COMPONENTS = ("DOWNLOADER_MIDDLEWARES", "SPIDER_MIDDLEWARES", "EXTENSIONS", "ITEM_PIPELINES")

_warned: set[str] = set()


def advice_on(name: str, components: Collection[str] = ()) -> str | None:
    """Return what to use in place of a setting, or None if it has an effect.

    `components` are the names of those in use.
    """
    for unused in _UNUSED:
        if any(fnmatchcase(name, pattern) for pattern in unused.patterns.split()):
            # A subclass is mostly named as in MyImagesPipeline.
            is_read = unused.component and any(one.endswith(unused.component) for one in components)
            return None if is_read else unused.advice
    return None


def warn_of_unused_settings(given: Mapping[str, Any], *, silently: bool = False) -> None:
    """Warn once of each setting that has no effect. `silently` is for a supervised worker."""
    components = set(_components_in(given))
    ours, in_file = vars(defaults), read_settings_file()
    names = {name for name, value in given.items() if name not in ours or value != ours[name]}
    names.update(in_file)
    if any(issubclass(task_type, ParsedTask) for task_type in TASK_TYPES.values()):
        names.difference_update(_FOR_PAGE_SPIDERS)
    for name in sorted((names | os.environ.keys()) - _warned):
        if advice := advice_on(name, components):
            _warned.add(name)
            if not silently:
                logger.warning("%s has no effect in picspider: %s.", name, advice)


def _components_in(given: Mapping[str, Any]) -> Iterator[str]:
    """Yield the path or the class's name of each component that is switched on."""
    for name in _COMPONENTS:
        with suppress(TypeError, ValueError):  # Scrapy itself refuses such a value later.
            for component, order in as_dict(given.get(name) or {}).items():
                if order is not None:
                    yield getattr(component, "__name__", str(component))
