"""`picspider crawl`: one worker, with no scrapy.cfg needed. Supervised workers run this module."""

import json
import os
from typing import Annotated

import typer
from scrapy.cmdline import execute

from picspider.cli.options import SettingOptions, load_settings, parse_overrides
from picspider.config import ConfigError
from picspider.supervision.supervisor import OVERRIDES_VARIABLE


def crawl(
    spider: Annotated[str, typer.Argument(help="picture_download, html or interface.")],
    setting: SettingOptions = None,
) -> None:
    """Run one worker, as `scrapy crawl` does, from any folder."""
    inherited = json.loads(os.environ.pop(OVERRIDES_VARIABLE, "{}"))
    settings = load_settings(inherited | parse_overrides(setting))
    try:
        execute(["scrapy", "crawl", spider], settings)
    except KeyError as error:
        if "Spider not found" not in str(error):
            raise
        raise ConfigError(f"{spider!r} is not a spider.") from None


if __name__ == "__main__":
    typer.run(crawl)
