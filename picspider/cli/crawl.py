"""`picspider crawl`: one worker, with no scrapy.cfg needed."""

import json
import os
from typing import Annotated

import typer
from scrapy.cmdline import execute
from scrapy.settings import Settings

from picspider.cli.options import SettingOptions, parse_overrides, settings_module
from picspider.config import ConfigError
from picspider.supervision.supervisor import OVERRIDES_VARIABLE


def crawl(
    spider: Annotated[str, typer.Argument(help="picture_download, html or interface.")],
    setting: SettingOptions = None,
) -> None:
    """Run one worker, as `scrapy crawl` does, from any folder."""
    inherited = json.loads(os.environ.pop(OVERRIDES_VARIABLE, "{}"))
    settings = Settings()
    settings.setmodule(settings_module(), priority="project")
    settings.setdict(inherited | parse_overrides(setting), priority="cmdline")
    try:
        execute(["scrapy", "crawl", spider], settings)
    except KeyError as error:
        if "Spider not found" not in str(error):
            raise
        raise ConfigError(f"{spider!r} is not a spider.") from None
