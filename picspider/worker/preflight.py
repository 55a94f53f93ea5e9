"""Checks the settings, and any scrapyd egg, before any worker starts."""

import difflib
import json
import logging
import os
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from picspider.broker.presence import SUPERVISED_VARIABLE
from picspider.config import Config, ConfigError
from picspider.config.settings_file import FILE_VARIABLE, read_settings_file
from picspider.contract.secrets import is_credential_header
from picspider.parts.order import ORDER_VARIABLE
from picspider.storage.locations import open_store
from picspider.transport.proxy_list import ProxyListError, is_vendor, read_proxy_file

logger = logging.getLogger(__name__)

_OUR_SETTINGS = [
    *(str(field.validation_alias) for field in Config.model_fields.values()),
    FILE_VARIABLE,
]
_NOT_SETTINGS = (
    "PICSPIDER_SHIP_LOGIN",
    "PICSPIDER_SHIP_API_KEY",
    "PICSPIDER_WORKER_OVERRIDES",
    SUPERVISED_VARIABLE,
    ORDER_VARIABLE,
    "PICSPIDER_URL",
    "PICSPIDER_BUCKET",
    "PICSPIDER_BATCH",
)

_warned: set[str] = set()


def check_settings(settings: Mapping[str, Any]) -> Config:
    """Return the settings, or raise ConfigError if one is bad or names something unusable."""
    try:
        read_settings_file()
    except ValueError as error:
        raise ConfigError(f"Bad setting {FILE_VARIABLE}: {error}.") from None
    config = Config.from_settings(settings)
    _refuse_credentials_for_all(settings.get("DEFAULT_REQUEST_HEADERS") or {})
    for source in config.proxies:
        if isinstance(source, str) and not is_vendor(source):
            try:
                read_proxy_file(source)
            except ProxyListError as error:
                raise ConfigError(f"Bad setting PICSPIDER_PROXIES: {error}.") from None
    for location in (config.store, config.results, config.datasets):
        open_store(location)
    return config


def _refuse_credentials_for_all(headers: str | Mapping[str, Any]) -> None:
    for name in json.loads(headers) if isinstance(headers, str) else headers:
        if is_credential_header(name):
            raise ConfigError(
                f"Bad setting DEFAULT_REQUEST_HEADERS: {name} is a credential, and every site "
                f"would get it. Give it to one: picspider site set example.org -H '{name}: …'"
            )


def warn_of_unknown_settings(settings: Mapping[str, Any]) -> None:
    """Warn once of each name that looks like one of our settings and is not."""
    in_file = read_settings_file()
    # Scrapy and added components have settings of their own, so another name may be meant.
    doubtful = {
        name
        for name in (*os.environ, *settings, *in_file)
        if name.upper().startswith("PICSPIDER_") or (name in in_file and not name.isupper())
    }
    for name in sorted(doubtful - {*_OUR_SETTINGS, *_NOT_SETTINGS, *_warned}):
        _warned.add(name)
        logger.warning("%s is not a setting, and is ignored; %s", name, nearest_setting(name))


def nearest_setting(name: str) -> str:
    """Return the end of a sentence about an unknown setting, which suggests the nearest known."""
    stems = {one.removeprefix("PICSPIDER_"): one for one in _OUR_SETTINGS}
    found = difflib.get_close_matches(name.upper().removeprefix("PICSPIDER_"), stems, n=1)
    return f"did you mean {stems[found[0]]}?" if found else "docs/settings.md lists them."


def refuse_hidden_egg() -> None:
    """End a scrapyd job that would run other code than was deployed.

    scrapyd puts the egg last on the path, so an installed copy of picspider comes before it.
    """
    package = Path(__file__).parents[1]
    eggs = [place for place in sys.path if place.endswith(".egg") and zipfile.is_zipfile(place)]
    if "SCRAPY_PROJECT" not in os.environ or str(package).startswith(tuple(eggs)):
        return
    for egg in eggs:
        if name := _first_difference(egg, package.parent):
            logger.error(
                "This job would run the copy of picspider at %s instead of the deployed egg, whose "
                "%s differs. On a scrapyd node, install it with `make setup` or `pip install -e`.",
                package,
                name,
            )
            raise SystemExit(1)


def _first_difference(egg: str, installed: Path) -> str | None:
    with zipfile.ZipFile(egg) as archive:
        for name in archive.namelist():
            if name.startswith("picspider/") and name.endswith((".py", ".lua", ".js")):
                file = installed / name
                if not file.exists() or file.read_bytes() != archive.read(name):
                    return name
    return None
