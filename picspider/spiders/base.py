"""Defines a scrapy-redis spider that leases its tasks instead of popping them."""

import gc
import resource
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import UsageError
from scrapy.http import Response
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings
from scrapy_redis.spiders import RedisSpider

from picspider import settings as defaults
from picspider.broker.sentinel import BlockingSentinelClient
from picspider.config import ConfigError
from picspider.config.sentinel_url import names_sentinels
from picspider.contract.messages import Fields, decode_message
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.product_tokens import names_of
from picspider.contract.secrets import mask_logs
from picspider.contract.tasks import Task
from picspider.contract.teams import TEAM_FIELD
from picspider.spiders.ignored import refuse_unused_proxy, warn_of_what_is_ignored
from picspider.transport.bot_checks import describe_bot_check
from picspider.transport.options import FetchOptions
from picspider.worker.items import TaskItem
from picspider.worker.logs import quieten_libraries
from picspider.worker.preflight import check_settings, refuse_hidden_egg, warn_of_unknown_settings
from picspider.worker.runner import DeliveryRunner
from picspider.worker.worker import Worker

# For a value that is worked out from the user's own. Scrapy sets theirs again afterwards.
FINAL_PRIORITY = SETTINGS_PRIORITIES["cmdline"] + 1

_FILLED_IN_PRIORITY = SETTINGS_PRIORITIES["addon"]
_TEAM_MARK = f'"{TEAM_FIELD}":'.encode()
_FIXED_BEFORE_A_SPIDER = ("ASYNCIO_EVENT_LOOP", "BOT_NAME", "SPIDER_LOADER_CLASS")

TaskT = TypeVar("TaskT", bound=Task)


class QueueSpider(RedisSpider, Generic[TaskT]):  # type: ignore[misc]
    """Takes tasks from the queue. A subclass names its `task_type`, and fills each task's item."""

    task_type: ClassVar[type[Task]]
    # The fields of a message that hold even when `make_request_from_data` makes its own request.
    kept_under_an_override: ClassVar[tuple[str, ...]] = ("proxy",)
    worker: Worker

    @classmethod
    def update_settings(cls, settings: BaseSettings) -> None:
        """Check the settings, point scrapy-redis at our Redis, and mask secrets in the log."""
        super().update_settings(settings)
        try:
            config = check_settings(settings)
            refuse_unused_proxy(settings)
        except ConfigError as error:
            # The one exception that `scrapy crawl` prints as a message rather than a traceback.
            raise UsageError(str(error), print_help=False) from None
        if names_sentinels(config.redis_url):
            params = config.redis_params | {"redis_cls": BlockingSentinelClient}
            settings.set("REDIS_PARAMS", params, FINAL_PRIORITY)
        elif config.has_loopback_redis:
            # scrapy-redis connects by these alone, so it is told `serve`'s port and password.
            found = {"REDIS_URL": config.redis_url, "REDIS_PARAMS": config.redis_params}
            settings.setdict(found, FINAL_PRIORITY)
        mask_logs()
        if config.log_level != "DEBUG":
            quieten_libraries(cls.name)

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> Self:
        spider: Self = super().from_crawler(crawler, *args, **kwargs)
        warn_of_what_is_ignored(spider, QueueSpider)
        spider.worker = Worker(
            crawler,
            cls.task_type,
            name=spider.name,
            start_key=spider.redis_key,
            on_ticket=lambda ticket: runner.deliver(ticket),
        )
        runner: DeliveryRunner = DeliveryRunner(crawler, spider.worker, spider)
        crawler.signals.connect(spider.worker.close, signals.spider_closed)
        return spider

    async def start(self) -> AsyncIterator[Any]:
        """Run the worker until it stops. It yields nothing, since DeliveryRunner runs each task."""
        refuse_hidden_egg()
        warn_of_unknown_settings(self.settings)
        _tune_process()
        try:
            await self.worker.run(self.max_idle_time)
        except ConfigError as error:
            raise SystemExit(str(error)) from None
        except Exception:
            # Scrapy would exit with 0, which tells a process manager that all is well.
            self.logger.exception("The worker can't go on.")
            raise SystemExit(1) from None
        return
        yield

    def spider_idle(self) -> None:
        """Do nothing."""
        # scrapy-redis pops the start key here, and a crash would lose what it popped.

    def make_request_from_data(self, data: bytes) -> Request:
        """Make the request for a message, as scrapy-redis's hook. Raise TaskError to refuse it."""
        if self.redis_encoding.lower() not in ("utf-8", "utf8"):
            data = data.decode(self.redis_encoding, errors="replace").encode()
        return self.request_for(cast(TaskT, self.task_type.from_message(data)))

    def request_for(self, task: TaskT) -> Request:
        """Return the request for a task. A subclass may add to it."""
        options = FetchOptions(target=task.target, header_names=tuple(task.header))
        meta = {"task": task, "fetch": options, "verbatim_url": True}
        if task.timeout:
            meta["download_timeout"] = task.timeout
        return Request(task.target.href, headers=task.header, meta=meta, dont_filter=True)

    async def fill_item(self, item: TaskItem, task: TaskT, response: Response) -> None:
        """Put what the response means into the item. Raise TaskError to fail the task."""
        raise NotImplementedError

    def request_from(self, message: bytes) -> Request:
        """Return the one request for a message, with its task in `meta`. Raises TaskError."""
        made = self._made_from(message)
        # An override written for scrapy-redis may return nothing, a list, or a request of its own.
        requests = list(made) if isinstance(made, Iterable) else [made] if made else []
        if len(requests) != 1:
            raise TaskError(
                Reason.BAD_FIELD,
                f"make_request_from_data made {len(requests)} requests of the message, not one.",
            )
        request: Request = requests[0]
        if "task" in request.meta and _TEAM_MARK in message and not request.meta["task"].team:
            del request.meta["task"]  # An override has made it without its team.
        if "task" not in request.meta:
            task = self._task_behind(request, message)
            request.meta.update(self.request_for(cast(TaskT, task)).meta | request.meta)
        return request

    async def fill(self, item: TaskItem, response: Response) -> None:
        """Copy a response into the task's item, and fail the item for a bad status."""
        item.http_code, item.final_url, item.body = response.status, response.url, response.body
        if not (200 <= response.status < 300 or (response.status == 304 and item.delivery.stored)):
            detail = describe_bot_check(response) or _status_advice(response.status)
            item.error = TaskError(Reason.STATUS, detail)
        await self.fill_item(item, cast(TaskT, item.delivery.task), response)

    def names_for(self, task: Task) -> frozenset[str]:
        """Return the product tokens under which a site may address the task's request."""
        own = next((text for name, text in task.header.items() if name.lower() == "user-agent"), "")
        return self._names | names_of(own) if own else self._names

    @cached_property
    def _names(self) -> frozenset[str]:
        return names_of(self.worker.config.user_agent, self.settings["ROBOTSTXT_USER_AGENT"])

    def _made_from(self, message: bytes) -> Any:
        return self.make_request_from_data(message)

    def _task_behind(self, request: Request, message: bytes) -> Task:
        """Return the task of a request that an override has made by itself."""
        given: Fields = {}
        with suppress(TaskError):
            if isinstance(decoded := decode_message(message), dict):
                given = decoded
        fields = self.task_type.bare_fields(request.url) | {"proxyInfo": given.get("proxyInfo")}
        if TEAM_FIELD in given:
            fields |= {name: given.get(name) for name in (TEAM_FIELD, "bucket", "batch")}
        for name in given.keys() & self.kept_under_an_override:
            # The message is of the spider's own kind, where the name may mean something else.
            with suppress(TaskError):
                self.task_type.from_fields(fields | {name: given[name]})
                fields[name] = given[name]
        return self.task_type.from_fields(fields)


def fill_in_settings(settings: BaseSettings) -> None:
    """Add picspider's defaults to the settings of a Scrapy project that has not imported them."""
    for name, value in vars(defaults).items():
        is_wanted = name.isupper() and name not in _FIXED_BEFORE_A_SPIDER
        if is_wanted and not settings.getpriority(name):
            settings.set(name, value, _FILLED_IN_PRIORITY)


def _status_advice(status: int) -> str:
    if status in (404, 410):
        advice = "the URL is wrong, or what it named is gone"
    elif status in (401, 403):
        advice = "it may want a Referer, a cookie or a login in `header`, or a proxy"
    elif status == 429:
        advice = "slow down with PICSPIDER_HOST_RATES"
    else:
        advice = "try again later" if status >= 500 else "check the request"
    return f"The site answered {status}; {advice}."


def _tune_process() -> None:
    # What start-up built lives for ever, so the collector need not look at it again.
    gc.freeze()
    gc.set_threshold(10_000, 10, 10)
    # The usual soft limit of 1,024 open files is less than a busy worker has connections.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65_536 if hard == resource.RLIM_INFINITY else min(65_536, hard)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
