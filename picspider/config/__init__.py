"""Gives the settings their types, and checks them. Their defaults are in settings.py."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from redis.connection import parse_url as parse_redis_url

from picspider.config import parsers
from picspider.config.sentinel_url import SentinelUrl, names_sentinels
from picspider.contract.datasets import MIN_SIDE_IN_SHARDS
from picspider.contract.fields import Sha256
from picspider.contract.outcomes import TaskError
from picspider.contract.tasks import START_KEYS
from picspider.contract.urls import Proxy, parse_url

DEFAULT_PUBLIC_URL = "http://127.0.0.1:9001"
DEFAULT_REDIS_URL = "redis://127.0.0.1:6379/0"

_REDIS_TEMPLATE = "redis://{REDIS_HOST}:{REDIS_PORT}/{REDIS_DB}"
_REDIS_DEFAULTS = {"REDIS_HOST": "127.0.0.1", "REDIS_PORT": 6379, "REDIS_DB": 0}


class ConfigError(Exception):
    """The operator has to change something, and the message says what."""


def _named(setting: str, **constraints: Any) -> Any:
    return Field(validation_alias=setting, **constraints)


class Config(BaseModel):
    """Holds the settings. A field `name` is `PICSPIDER_NAME`, unless it names another."""

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, alias_generator=lambda name: f"PICSPIDER_{name.upper()}"
    )

    redis_url: str = _named("REDIS_URL", repr=False)
    redis_params: Annotated[dict[str, Any], BeforeValidator(parsers.as_dict)] = _named(
        "REDIS_PARAMS", repr=False
    )
    start_key_pattern: str = _named("REDIS_START_URLS_KEY", min_length=1)
    start_key_is_set: bool = _named("REDIS_START_URLS_AS_SET")
    start_key_is_sorted_set: bool = _named("REDIS_START_URLS_AS_ZSET")
    max_idle_seconds: NonNegativeInt = _named("MAX_IDLE_TIME_BEFORE_CLOSE")
    lease_seconds: float = Field(ge=1)
    lookahead: NonNegativeInt
    stall_seconds: PositiveFloat
    task_seconds: NonNegativeInt
    failures_kept: NonNegativeInt
    failure_bytes: NonNegativeInt
    batches_kept: PositiveInt
    fetch_count_bytes: PositiveInt
    bloom_capacity: PositiveInt

    output: str = Field(min_length=1)
    store: str = Field(min_length=1)
    backup: str
    results: str = Field(min_length=1)
    index: str
    datasets: str = Field(min_length=1)
    sink: str

    public_url: str
    token: str = Field(repr=False)
    trusted_clients: Annotated[tuple[parsers.NetworkText, ...], parsers.COMMA_SEPARATED]
    reply_seconds: PositiveFloat
    body_seconds: PositiveFloat
    callback_secret: Annotated[bytes, PlainValidator(parsers.signing_key)] = Field(repr=False)

    user_agent: str = _named("USER_AGENT", pattern=r"^[^\x00-\x1f]*$")
    concurrency: PositiveInt = _named("CONCURRENT_REQUESTS")
    host_concurrency: PositiveInt = _named("CONCURRENT_REQUESTS_PER_DOMAIN")
    host_delay: NonNegativeFloat = _named("DOWNLOAD_DELAY")
    timeout: PositiveFloat = _named("DOWNLOAD_TIMEOUT")
    max_size: PositiveInt = _named("DOWNLOAD_MAXSIZE")
    verify_certificates: bool = _named("DOWNLOAD_VERIFY_CERTIFICATES")
    unverified_hosts: Annotated[tuple[parsers.HostPattern, ...], parsers.COMMA_SEPARATED]
    legacy_tls_hosts: Annotated[tuple[parsers.HostPattern, ...], parsers.COMMA_SEPARATED]
    retry_enabled: bool = _named("RETRY_ENABLED")
    retries: NonNegativeInt = _named("RETRY_TIMES")
    retry_statuses: Annotated[frozenset[parsers.Status], parsers.COMMA_SEPARATED] = _named(
        "RETRY_HTTP_CODES"
    )
    host_patience_seconds: NonNegativeFloat
    obey_robots: bool = _named("ROBOTSTXT_OBEY")
    obey_noai: bool
    allow_networks: Annotated[tuple[parsers.NetworkText, ...], parsers.COMMA_SEPARATED]
    host_rates: Annotated[
        tuple[Annotated[tuple[str, float], PlainValidator(parsers.host_rate)], ...],
        parsers.COMMA_SEPARATED,
    ]
    nameservers: Annotated[
        tuple[Annotated[str, AfterValidator(parsers.nameserver)], ...], parsers.COMMA_SEPARATED
    ]
    dns_seconds: NonNegativeInt

    # A string is a list to read: a file's path or a vendor's URL.
    proxies: Annotated[
        tuple[Annotated[Proxy | str, PlainValidator(parsers.proxy_or_source)], ...],
        BeforeValidator(parsers.proxies_in),
    ]
    # The operator has no pool, and says that `proxy: 1` may go direct.
    pool_is_direct: Annotated[bool, PlainValidator(parsers.says_direct)] = _named(
        "PICSPIDER_PROXIES"
    )
    proxy_required: bool
    proxy_refresh_seconds: PositiveFloat
    proxy_ban_statuses: Annotated[frozenset[parsers.Status], parsers.COMMA_SEPARATED]
    proxy_new_connection: bool
    proxy_wait_seconds: NonNegativeFloat

    max_pixels: PositiveInt
    min_side: Annotated[NonNegativeInt | None, BeforeValidator(parsers.none_if_blank)]
    min_area: NonNegativeInt
    max_area: NonNegativeInt
    max_aspect_ratio: NonNegativeFloat
    placeholder_hashes: Annotated[frozenset[Sha256], parsers.COMMA_SEPARATED]
    keep_placeholders: bool
    pipelines: Annotated[tuple[str, ...], PlainValidator(parsers.added_pipelines)] = _named(
        "ITEM_PIPELINES"
    )

    browser: str
    browser_pages: PositiveInt
    browser_renew_after: PositiveInt
    page_memory: PositiveInt
    settle_seconds: NonNegativeFloat

    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"] | int = _named("LOG_LEVEL")
    progress_seconds: NonNegativeFloat = _named("LOGSTATS_INTERVAL")

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Read Scrapy's settings, and report every bad one at once."""
        names = (str(field.validation_alias) for field in cls.model_fields.values())
        values = {name: "" if settings.get(name) is None else settings[name] for name in names}
        values["REDIS_URL"] = _redis_url(settings)
        try:
            config = cls.model_validate(values)
        except ValidationError as error:
            problems = {
                problem["loc"][0]: problem["msg"].removeprefix("Value error, ")
                for problem in reversed(error.errors(include_input=False))
            }
            raise ConfigError(
                "\n".join(f"Bad setting {name}: {why}." for name, why in reversed(problems.items()))
            ) from None
        return (config if names_redis(settings) else config.with_recorded_redis()).with_login()

    def with_recorded_redis(self) -> Self:
        """Return these settings with the Redis that `serve` started on another port, if any."""
        try:
            port = self.redis_port_file.read_bytes().strip()
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return self
        if not (port.isdigit() and len(port) <= 5 and 0 < int(port) < 65536):
            raise ConfigError(f"{self.redis_port_file} holds no port. Delete it, or set REDIS_URL.")
        url = _REDIS_TEMPLATE.format_map(_REDIS_DEFAULTS | {"REDIS_PORT": int(port)})
        return self.model_copy(update={"redis_url": url})

    def for_shards(self) -> Self:
        """Return these settings as they hold for pictures that go into shards."""
        is_set = self.min_side is not None
        return self if is_set else self.model_copy(update={"min_side": MIN_SIDE_IN_SHARDS})

    def with_login(self) -> Self:
        """Add the token as the password of a Redis that `serve` may have started.

        With the user's name given, a Redis that has no password accepts any.
        """
        if not (self.token and self.has_loopback_redis):
            return self
        given = self.redis_params | parse_redis_url(self.redis_url)  # type: ignore[no-untyped-call]
        if given.get("username") or given.get("password"):
            return self
        login = {"username": "default", "password": self.token}
        return self.model_copy(update={"redis_params": self.redis_params | login})

    @property
    def has_loopback_redis(self) -> bool:
        """Return whether `serve` would start a Redis at REDIS_URL if nothing listened there."""
        url = urlsplit(self.redis_url) if self.redis_url.startswith("redis:") else None
        return url is not None and parsers.is_loopback(url.hostname or "localhost")

    @property
    def redis_folder(self) -> Path:
        return Path(self.output, "redis")

    @property
    def redis_port_file(self) -> Path:
        """Return the file with the port of `serve`'s own Redis, if it had to choose one."""
        return Path(self.output, "redis.port")

    @property
    def base_url(self) -> str:
        """Return the address that `data.src` and `result_url` start with."""
        return self.public_url or DEFAULT_PUBLIC_URL

    def start_key(self, spider: str) -> str:
        """Return the Redis key that a spider's messages are pushed onto."""
        return START_KEYS.get(spider, self.start_key_pattern).replace("%(name)s", spider)

    @field_validator("redis_url")
    @classmethod
    def _check_redis_url(cls, url: str) -> str:
        try:
            (SentinelUrl.parse if names_sentinels(url) else parse_redis_url)(url)
        except ValueError:
            # The library's message can quote part of a password.
            raise ValueError(
                "must be like redis://host:6379/0, rediss://…, unix://… or "
                "redis+sentinel://host:26379,host:26379/service/0"
            ) from None
        return url

    @field_validator("output", "store", "backup", "results", "index", "datasets")
    @classmethod
    def _resolve_location(cls, location: str, info: ValidationInfo) -> str:
        if not location:
            return ""
        if "://" in location and info.field_name in ("output", "backup", "index"):
            raise ValueError("must be a local folder")
        resolved = parsers.resolved_location(
            location.replace("{output}", info.data.get("output", ""))
        )
        for other in ("store", "backup"):
            if resolved == info.data.get(other):
                raise ValueError(f"must not be the same place as PICSPIDER_{other.upper()}")
        return resolved

    @field_validator("public_url")
    @classmethod
    def _check_public_url(cls, url: str) -> str:
        try:
            return parse_url(url).href.rstrip("/") if url else ""
        except TaskError:
            raise ValueError("must be an http or https URL") from None

    @field_validator("max_aspect_ratio")
    @classmethod
    def _check_ratio(cls, ratio: float) -> float:
        if 0 < ratio < 1:
            raise ValueError("is the long side over the short one, so 1 or more; 0 turns it off")
        return ratio


def names_redis(settings: Mapping[str, Any]) -> bool:
    """Return whether the operator has said which Redis to use."""
    return any(settings.get(name) for name in ("REDIS_URL", "REDIS_PARAMS", *_REDIS_DEFAULTS))


def _redis_url(settings: Mapping[str, Any]) -> str:
    """Return REDIS_URL, or else the address in scrapy-redis's REDIS_HOST, _PORT and _DB."""
    if url := settings["REDIS_URL"]:
        return str(url)
    parts = {name: settings.get(name) or default for name, default in _REDIS_DEFAULTS.items()}
    return _REDIS_TEMPLATE.format_map(parts)
