"""`picspider crawl` runs one worker, and needs no scrapy.cfg."""

import json
import os
from typing import Annotated

import typer
from scrapy.cmdline import execute
from scrapy.settings import Settings

from picspider import settings as defaults
from picspider.cli.options import (
    SettingOptions,
    import_spider_modules,
    load_settings,
    parse_overrides,
    settings_module,
)
from picspider.config import ConfigError
from picspider.spiders.ignored import SUPERVISED
from picspider.supervision.supervisor import OVERRIDES_VARIABLE
from picspider.worker.unused_settings import warn_of_unused_settings


def crawl(
    spider: Annotated[str, typer.Argument(help="picture_download, html, interface or your own.")],
    setting: SettingOptions = None,
) -> None:
    """Run one worker, as `scrapy crawl` does, from any folder."""
    is_supervised = OVERRIDES_VARIABLE in os.environ
    overrides = json.loads(os.environ.pop(OVERRIDES_VARIABLE, "{}")) | parse_overrides(setting)
    import_spider_modules(given := load_settings(overrides))
    settings = Settings()
    settings.setmodule(defaults, priority="project")
    settings.setmodule(settings_module(), priority="project")
    if is_supervised:
        warn_of_unused_settings(given, silently=True)
        settings.setdict({"STATS_DUMP": False, SUPERVISED: True}, priority="project")
    settings.setdict(overrides, priority="cmdline")
    try:
        execute(["scrapy", "crawl", spider], settings)
    except KeyError as error:
        if "Spider not found" not in str(error):
            raise
        raise ConfigError(f"{spider!r} is not a spider.") from None
