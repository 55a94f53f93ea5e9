"""Reads the value of one setting from the text that an operator writes."""

import base64
import ipaddress
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
)

from picspider.contract.urls import Proxy, parse_proxy

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_RECORD_ORDER = 1000  # of the pipeline that writes the record
_HOST_PATTERN = re.compile(r"[\w*.:\[\]-]+")
_RATE = re.compile(rf"({_HOST_PATTERN.pattern})\s*=\s*(\d*\.?\d+)")
_S3_LOCATION = re.compile(r"s3://[A-Za-z0-9._-]+(/(?!\.\.?(/|$))[^/\x00-\x1f]+)*")
_NAMESERVER = re.compile(r"[\d.]+(:\d+)?|[\da-fA-F:]+|\[[\da-fA-F:]+\]:\d+")


def as_list(value: Any) -> Any:
    """Return a setting as a list. Text is split at its commas."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value or []


def is_loopback(host: str) -> bool:
    """Return whether a host is `localhost` or a loopback address, with no lookup."""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def resolved_location(location: str) -> str:
    """Return a folder as an absolute path, or an S3 address tidied. Raises ValueError."""
    if "://" not in location:
        return str(Path(location).expanduser().absolute())
    if not _S3_LOCATION.fullmatch(location.rstrip("/")):
        raise ValueError("must be a folder or s3://bucket/prefix")
    return location.rstrip("/")


def as_dict(value: Any) -> Any:
    """Return a setting that is a dict, or is one in JSON."""
    return json.loads(value or "{}") if isinstance(value, str) else dict(value)


def none_if_blank(value: Any) -> Any:
    """Return None for an empty setting, and any other as it is."""
    return None if value == "" else value


def added_pipelines(value: Any) -> tuple[str, ...]:
    """Return the names of the user's own pipelines that get a picture before it is stored."""
    try:
        orders = {
            one if isinstance(one, str) else f"{one.__module__}.{one.__qualname__}": int(order)
            for one, order in as_dict(value).items()
            if order is not None
        }
    except (TypeError, AttributeError):
        raise ValueError("must give each pipeline's name a number") from None
    names = sorted(orders, key=orders.__getitem__)
    return tuple(n for n in names if orders[n] <= _RECORD_ORDER and not n.startswith("picspider."))


def says_direct(value: Any) -> bool:
    """Return whether PICSPIDER_PROXIES is the one word `direct`."""
    return [str(word).lower() for word in as_list(value)] == ["direct"]


def proxies_in(value: Any) -> Any:
    """Return the entries of PICSPIDER_PROXIES, of which `direct` has none."""
    return [] if says_direct(value) else as_list(value)


def proxy_or_source(text: str) -> Proxy | str:
    """Return a proxy, or for an entry that starts with `@` the file or URL of a list."""
    return text[1:] if text.startswith("@") else parse_proxy(text)


def host_rate(text: str) -> tuple[str, float]:
    """Return the pattern and the rate in `host=requests-a-second`. Raises ValueError."""
    parts = _RATE.fullmatch(text)
    if not parts or float(parts[2]) == 0:
        raise ValueError(f"{text!r} is not host=requests-a-second, such as *.example.org=5")
    return parts[1].lower(), float(parts[2])


def _host_pattern(text: str) -> str:
    if not (_HOST_PATTERN.fullmatch(text) and text.isascii()):
        raise ValueError(
            f"{text!r} is not a host pattern in ASCII, such as *.example.org or old.example:8443"
        )
    return text.lower().rstrip(".")


def nameserver(text: str) -> str:
    """Return a nameserver's address as it is, or raise ValueError if it is not one."""
    if not _NAMESERVER.fullmatch(text):
        raise ValueError(f"{text!r} is not an IP address with an optional port")
    return text


def signing_key(text: str) -> bytes:
    """Return the bytes of a callback secret, which is given in base64. Raises ValueError."""
    try:
        encoded = str(text).removeprefix("whsec_")
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        raise ValueError(
            "must be base64, after an optional `whsec_`; `openssl rand -base64 32` makes one"
        ) from None


COMMA_SEPARATED = BeforeValidator(as_list)
NetworkText = Annotated[
    Network, PlainValidator(lambda text: ipaddress.ip_network(text, strict=False))
]
HostPattern = Annotated[str, AfterValidator(_host_pattern)]
Status = Annotated[int, Field(ge=100, le=599)]
