"""What is checked before any worker starts."""

import logging
import os
import sys
from collections.abc import Mapping
from typing import Any

import picspider
from picspider.config import Config, ConfigError
from picspider.storage.locations import open_store
from picspider.transport.proxy_list import ProxyListError, is_vendor, read_proxy_file

logger = logging.getLogger(__name__)


def check_settings(settings: Mapping[str, Any]) -> Config:
    """Raises ConfigError, also for a value that is well formed but names something unusable."""
    config = Config.from_settings(settings)
    for source in config.proxies:
        if isinstance(source, str) and not is_vendor(source):
            try:
                read_proxy_file(source)
            except ProxyListError as error:
                raise ConfigError(f"Bad setting PICSPIDER_PROXIES: {error}.") from None
    for location in (config.store, config.results):
        open_store(location)
    return config


def warn_of_hidden_egg() -> None:
    """scrapyd puts the egg last on the path, so a deploy can silently change nothing."""
    eggs = tuple(place for place in sys.path if place.endswith(".egg"))
    if eggs and "SCRAPY_PROJECT" in os.environ and not picspider.__file__.startswith(eggs):
        logger.warning(
            "This job runs the copy of picspider at %s instead of the deployed egg. On a scrapyd "
            "node, install it with `make setup` or `pip install -e`.",
            picspider.__path__[0],
        )
