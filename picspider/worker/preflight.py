"""What is checked before any worker starts."""

from collections.abc import Mapping
from typing import Any

from picspider.config import Config, ConfigError
from picspider.storage.locations import open_store
from picspider.transport.proxy_list import ProxyListError, is_vendor, read_proxy_file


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
