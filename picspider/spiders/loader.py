"""Finds picspider's own spiders, and those in SPIDER_MODULES."""

import logging
from typing import Self

from scrapy import Request, Spider
from scrapy.settings import BaseSettings, Settings
from scrapy.spiderloader import SpiderLoader

from picspider.contract.tasks import START_KEYS, TASK_TYPES
from picspider.spiders.base import QueueSpider

logger = logging.getLogger(__name__)

_OWN = "picspider.spiders"


class ProjectSpiderLoader:
    """Always has the three spiders, and makes every queue-fed one known to the commands."""

    def __init__(self, settings: BaseSettings) -> None:
        added = Settings({"SPIDER_LOADER_WARN_ONLY": settings.getbool("SPIDER_LOADER_WARN_ONLY")})
        names = (name.strip() for name in settings.getlist("SPIDER_MODULES"))
        added["SPIDER_MODULES"] = [name for name in names if name != _OWN]
        loaders = SpiderLoader(Settings({"SPIDER_MODULES": [_OWN]})), SpiderLoader(added)
        self._spiders = {name: loader.load(name) for loader in loaders for name in loader.list()}
        for name, spider in self._spiders.items():
            if issubclass(spider, QueueSpider):
                TASK_TYPES[name] = spider.task_type
                if spider.redis_key:
                    START_KEYS[name] = spider.redis_key

    @classmethod
    def from_settings(cls, settings: BaseSettings) -> Self:
        """Return a loader of the spiders that the settings name."""
        return cls(settings)

    def load(self, spider_name: str) -> type[Spider]:
        """Return the spider of a name, and warn if it reads no queue. Raises KeyError."""
        if not (spider := self._spiders.get(spider_name)):
            raise KeyError(f"Spider not found: {spider_name}")
        if not issubclass(spider, QueueSpider):
            logger.warning(
                "%s does not derive from PageSpider, so it reads no queue, and nothing filters or "
                "retries its requests.",
                spider_name,
            )
        return spider

    def find_by_request(self, request: Request) -> list[str]:
        """Return the names of the spiders that handle a request."""
        return [name for name, spider in self._spiders.items() if spider.handles_request(request)]

    def list(self) -> list[str]:
        """Return the names of all spiders."""
        return [*self._spiders]
