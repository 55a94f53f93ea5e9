"""Reads the form of REDIS_URL that names Sentinels."""

from typing import Any, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from redis.connection import parse_url

_SCHEMES = ("redis+sentinel://", "rediss+sentinel://")
_DEFAULT_PORT = 26379


def names_sentinels(url: str) -> bool:
    """Return whether a Redis URL leads to Sentinels rather than to a server."""
    return url.startswith(_SCHEMES)


class SentinelUrl(NamedTuple):
    """Holds redis+sentinel://[user:password@]host:port,…/service[/db][?sentinel_password=…]."""

    sentinels: list[tuple[str, int]]
    service: str
    primary_options: dict[str, Any]
    sentinel_options: dict[str, Any]

    @classmethod
    def parse(cls, url: str) -> Self:
        """Read a `redis+sentinel://` URL. Raises ValueError."""
        scheme, _, rest = url.partition("+sentinel://")
        authority, _, rest = rest.partition("/")
        login, at, addresses = authority.rpartition("@")
        path, mark, query = rest.partition("?")
        service, _, database = path.partition("/")
        places = [urlsplit(f"//{address}") for address in addresses.split(",")]
        if not (service and all(place.hostname for place in places)):
            raise ValueError("it names no service, or no Sentinel")
        # The rest is an ordinary URL, which redis-py knows how to read.
        plain = f"redis://{login}{at}primary/{int(database or 0)}{mark}{query}"
        options = parse_url(plain)  # type: ignore[no-untyped-call]
        del options["host"]
        if scheme == "rediss":
            options["ssl"] = True
        own = [name for name in options if name.startswith("sentinel_")]
        sentinel_options = {name.removeprefix("sentinel_"): options.pop(name) for name in own}
        sentinel_options |= {name: options[name] for name in options if name.startswith("ssl")}
        sentinels = [(str(place.hostname), place.port or _DEFAULT_PORT) for place in places]
        return cls(sentinels, unquote(service), options, sentinel_options)
