"""Keeps logs quiet: a progress line now and then, and no line, header or body for a task."""

import asyncio
import logging
from typing import Any, Self

from scrapy import Spider, signals
from scrapy.crawler import Crawler
from scrapy.logformatter import LogFormatter, LogFormatterResult

from picspider.worker.worker import Worker

logger = logging.getLogger(__name__)

_CHATTY_LOGGERS = (
    "scrapy.addons",
    "scrapy.crawler",
    "scrapy.extensions.memusage",
    "scrapy.middleware",
    "scrapy.core.engine",
    "scrapy-playwright",
)


def quieten_libraries(spider_name: str) -> None:
    """Keep the libraries' routine lines out of a worker's log."""
    logging.getLogger(spider_name).addFilter(
        lambda record: not str(record.msg).startswith("Reading start URLs")
    )
    for name in _CHATTY_LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING)
    # Scrapy lets every record be built and then filters at the handler, which costs time per task.
    logging.getLogger("asyncio").setLevel(logging.INFO)
    logging.getLogger("PIL").setLevel(logging.INFO)


class QuietLogFormatter(LogFormatter):
    """Logs no line for each task. Scrapy takes None for that, though its annotations don't."""

    def crawled(self, *args: Any, **kwargs: Any) -> Any:
        """Log nothing for a response."""
        return None

    def scraped(self, *args: Any, **kwargs: Any) -> Any:
        """Log nothing for an item."""
        return None

    def dropped(self, *args: Any, **kwargs: Any) -> Any:
        """Log nothing for a dropped item."""
        return None  # Its record says why.

    def item_error(
        self, item: Any, exception: BaseException, response: Any, spider: Spider
    ) -> LogFormatterResult:
        """Log the id of the task that a pipeline failed on, and not its whole item."""
        task_id = getattr(item, "task_id", "")
        return {"level": logging.ERROR, "msg": "A pipeline failed on task %s", "args": (task_id,)}


class ProgressLog:
    """Logs a line of totals now and then, as a Scrapy extension."""

    def __init__(self, crawler: Crawler) -> None:
        self._worker = Worker.of(crawler)
        self._stats = crawler.stats
        crawler.signals.connect(self._opened, signals.spider_opened)
        crawler.signals.connect(self._closed, signals.spider_closed)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def _opened(self) -> None:
        if self._worker.config.progress_seconds:
            self._worker.in_background(self._log_progress(self._worker.config.progress_seconds))

    def _closed(self, reason: str) -> None:
        logger.info("Stopped (%s) after %s.", reason, self._totals())

    async def _log_progress(self, seconds: float) -> None:
        before = 0
        while True:
            await asyncio.sleep(seconds)
            finished = self._stats.get_value("tasks/finished", 0)
            if finished != before:
                logger.info(
                    "%s; %.1f a second, %s still queued.",
                    self._totals(),
                    (finished - before) / seconds,
                    f"{self._worker.intake.backlog:,}",
                )
            before = finished

    def _totals(self) -> str:
        stats = self._stats.get_stats()
        prefix = "tasks/failed/"
        failures = {name[len(prefix) :]: n for name, n in stats.items() if name.startswith(prefix)}
        largest = sorted(failures.items(), key=lambda failure: -failure[1])[:3]
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in largest)
        return f"{stats.get('tasks/finished', 0):,} tasks, {sum(failures.values()):,} failed" + (
            f" ({reasons})" if reasons else ""
        )
