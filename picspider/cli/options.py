"""Defines what the subcommands share: the `-s` option and the settings that come of it."""

import logging
import os
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, TypeVar

import typer
import uvloop
from pydantic import BaseModel, ValidationError
from redis.asyncio import Redis
from redis.exceptions import RedisError

from picspider import settings as defaults
from picspider.broker import connection, diagnosis
from picspider.broker.client import QueueClient
from picspider.config import DEFAULT_REDIS_URL, Config, ConfigError
from picspider.config.parsers import as_list
from picspider.config.settings_file import FILE_VARIABLE
from picspider.contract.fields import within_name_limit
from picspider.contract.problems import describe_problems
from picspider.contract.secrets import masked_text
from picspider.contract.tasks import TASK_TYPES
from picspider.worker.preflight import check_settings, nearest_setting, warn_of_unknown_settings
from picspider.worker.unused_settings import warn_of_unused_settings

logger = logging.getLogger(__name__)

T = TypeVar("T")
Model = TypeVar("Model", bound=BaseModel)

SettingOptions = Annotated[
    list[str] | None,
    typer.Option("-s", "--set", metavar="NAME=VALUE", help="A setting; wins over the environment."),
]
AllowedNetworks = Annotated[
    list[str] | None,
    typer.Option(
        "--allow-network", metavar="CIDR", help="A non-public network that tasks may reach."
    ),
]

OutputFolder = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The output folder.", show_default="PICSPIDER_OUTPUT"),
]
Since = Annotated[
    datetime | None,
    typer.Option(formats=["%Y-%m-%d"], help="Leave out tasks that were accepted before this day."),
]
Priority = Annotated[
    int | None, typer.Option(metavar="N", help="The batch's. Higher goes first, and equals share.")
]
Team = Annotated[str | None, typer.Option(metavar="NAME", help="The team whose batch it is.")]
BatchCallback = Annotated[
    str | None, typer.Option(metavar="URL", help="Is sent the batch when it is done.")
]


def validated(model: type[Model], **flags: Any) -> Model:
    """Return a model made of the flags that were given, or raise ConfigError naming a bad flag."""
    try:
        return model(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        raise ConfigError(re.sub(r"`(\w+)`:", r"--\1:", describe_problems(error))) from None


def batch_name(name: str | None) -> str | None:
    """Return a batch's name as it is, or raise ConfigError if it is empty or too long."""
    try:
        return name if name is None else within_name_limit(name)
    except ValueError:
        raise ConfigError("A batch's name is 1 to 1,000 bytes of UTF-8.") from None


def is_confirmed(question: str) -> bool:
    """Ask the user, and take no answer for a no."""
    try:
        return typer.confirm(question)
    except typer.Abort:
        return False


def first_day(since: datetime | None) -> str:
    """Return the day of `--since` as YYYY-MM-DD, or "" if it is not given."""
    return since.date().isoformat() if since else ""


def parse_overrides(options: Sequence[str] | None, output: Path | None = None) -> dict[str, str]:
    """Return the settings that `-s` and `--output` give. Raises ConfigError."""
    overrides = {"PICSPIDER_OUTPUT": str(output)} if output else {}
    for option in options or ():
        name, equals, value = option.partition("=")
        if not equals:
            raise ConfigError(f"-s takes NAME=VALUE, not {option!r}.")
        overrides[name] = value
    return overrides


def settings_module() -> ModuleType:
    """Import the module that SCRAPY_SETTINGS_MODULE names, which is ours by default."""
    with _needing_modules_of("SCRAPY_SETTINGS_MODULE"):
        return import_module(os.environ.setdefault("SCRAPY_SETTINGS_MODULE", "picspider.settings"))


def load_settings(overrides: Mapping[str, str]) -> dict[str, Any]:
    """Return the defaults, overlaid by the project's settings and then the overrides."""
    return {**vars(defaults), **vars(settings_module()), **overrides}


def checked_config(overrides: Mapping[str, str]) -> Config:
    """Return the settings with these in the place of the environment's. Raises ConfigError."""
    settings = load_settings(overrides)
    for name in overrides:
        if name == FILE_VARIABLE:
            raise ConfigError(f"{name} is read from the environment only.")
        if name.startswith("PICSPIDER_") and name not in load_settings({}):
            raise ConfigError(f"{name} is not a setting; {nearest_setting(name)}")
    return check_settings(settings)


def load_config(overrides: Mapping[str, str]) -> Config:
    """Return the same for a command, which also logs by them and has their spiders."""
    config, settings = checked_config(overrides), load_settings(overrides)
    logging.basicConfig(
        level=config.log_level, format=settings["LOG_FORMAT"], datefmt=settings["LOG_DATEFORMAT"]
    )
    warn_of_unknown_settings(settings)
    load_spiders(settings)
    warn_of_unused_settings(settings)
    return config


def load_spiders(settings: Mapping[str, Any]) -> None:
    """Register the spiders of SPIDER_MODULES."""
    # Most users have none, and are spared importing Scrapy.
    if modules := import_spider_modules(settings):
        from scrapy.settings import Settings

        from picspider.spiders.loader import ProjectSpiderLoader

        ProjectSpiderLoader(Settings({"SPIDER_MODULES": modules}))


def import_spider_modules(settings: Mapping[str, Any]) -> list[str]:
    """Import the user's own modules of spiders, and return their names."""
    modules = [name for name in as_list(settings["SPIDER_MODULES"]) if name != "picspider.spiders"]
    if not modules:
        return []
    from scrapy.utils.misc import walk_modules_iter

    with _needing_modules_of("SPIDER_MODULES"):
        for name in modules:
            list(walk_modules_iter(name))
    return modules


@contextmanager
def _needing_modules_of(setting: str) -> Iterator[None]:
    """Turn a module that a setting names, and that is missing, into a ConfigError."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"Bad setting {setting}: {error}. Install it, or put its folder in PYTHONPATH."
        ) from None


def allow_networks(overrides: dict[str, str], networks: Sequence[str] | None) -> None:
    """Add the networks of `--allow-network` to those of the setting."""
    if networks:
        already = as_list(load_settings(overrides)["PICSPIDER_ALLOW_NETWORKS"])
        overrides["PICSPIDER_ALLOW_NETWORKS"] = ",".join([*already, *networks])


def with_client(config: Config, work: Callable[[QueueClient], Awaitable[T]]) -> T:
    """Run a command's work on Redis, and say plainly if there is none."""

    async def connect_and_work() -> T:
        async with connection.connect(config) as redis:
            await diagnosis.durability_warnings(redis)  # It refuses a Redis that is too old.
            await _warn_of_foreign_redis(redis, config)
            client = QueueClient(redis, config)
            await client.migrate()
            return await work(client)

    try:
        return uvloop.run(connect_and_work())
    except RedisError as error:
        raise ConfigError(diagnosis.unreachable(config, error)) from None


async def _warn_of_foreign_redis(redis: Redis, config: Config) -> None:
    """Warn a command that was run outside its service's folder, and so found another Redis."""
    is_default = config.redis_url == DEFAULT_REDIS_URL
    if is_default and await diagnosis.is_foreign_and_volatile(redis, config):
        logger.warning(
            "No picspider uses the Redis at %s, and it would not keep tasks. If `serve` has "
            "started its own, set PICSPIDER_OUTPUT to that service's output folder.",
            diagnosis.describe(config),
        )


def known_spider(name: str) -> str:
    """Return a spider's name as it is, or raise ConfigError if there is no such spider."""
    if name not in TASK_TYPES:
        raise ConfigError(
            f"{name!r} is not a spider; choose from {', '.join(TASK_TYPES)}. "
            "One of your own derives from PageSpider, and is named in SPIDER_MODULES, "
            "or in the settings that SCRAPY_SETTINGS_MODULE names."
        )
    return name


def say(text: str) -> None:
    """Print a line for the user on standard error, without any secret that it quotes."""
    typer.echo(masked_text(text), err=True)
