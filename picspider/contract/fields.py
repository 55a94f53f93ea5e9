"""Defines the field types that tasks share, as loosely as callers really send them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator
from pydantic_core import from_json

from picspider.contract.data_urls import is_data_url
from picspider.contract.outcomes import TaskError
from picspider.contract.urls import MAX_URL_BYTES, Proxy, parse_proxy, parse_url

MAX_NAME_BYTES = 1000
MAX_COOKIE_BYTES = 4096
HTTP_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_COOKIE = re.compile(r"[^\x00-\x20\x7f;=]+\n[^\x00-\x1f\x7f;]*")
_FLAG_WORDS = {"true": 1, "false": 0}
_NOT_AN_OBJECT = "must be an object of names and values"


def as_text(value: Any) -> Any:
    """Take a whole number as its digits, and leave anything else for the caller to judge."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    return str(value) if type(value) is int else value


def _as_number(value: Any) -> Any:
    return _FLAG_WORDS.get(value.lower(), value) if isinstance(value, str) else value


def _as_object(value: Any) -> Any:
    """Read a text as a JSON object, and return any other value as it is."""
    # A form can carry an object only as JSON text.
    try:
        return from_json(value, allow_inf_nan=False) if isinstance(value, str) else value
    except ValueError:
        raise ValueError(_NOT_AN_OBJECT) from None


def as_structure(value: Any) -> Any:
    """Read text that is a JSON object or array, as a form carries them. Leave any other value."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return from_json(value, allow_inf_nan=False)
    return value


def _as_form(value: Any) -> dict[str, Any] | str:
    if isinstance(value, str) and not value.lstrip().startswith(("{", "[")):
        return value
    if not isinstance(form := as_structure(value), dict):
        raise ValueError(f"{_NOT_AN_OBJECT}, or text such as a=1&b=2")
    return form


def _pairs_in(value: Any) -> Iterable[tuple[str, Any]]:
    if not isinstance(found := _as_object(value), dict):
        raise ValueError(_NOT_AN_OBJECT)
    return found.items()


def as_headers(value: Any) -> dict[str, str]:
    """Return a task's `header` as names and values that HTTP allows. Raises ValueError."""
    headers = {}
    for name, content in _pairs_in(value):
        # A bad name may be a whole pasted line, secret included, so it is not repeated.
        if not HTTP_TOKEN.fullmatch(name):
            raise ValueError("has a name with characters that HTTP does not allow")
        if content is None:
            continue
        text = content if isinstance(content, str) else str(content).lower()
        if isinstance(content, dict | list) or _CONTROL_CHARACTERS.search(text):
            raise ValueError(f"the value of {name} must be one line of text")
        headers[name] = text
    return headers


def is_cookie(name: str, text: str) -> bool:
    """Return whether a task's `cookies` may hold this name and value."""
    fits = len(f"{name}{text}".encode()) <= MAX_COOKIE_BYTES
    return fits and _COOKIE.fullmatch(f"{name}\n{text}") is not None


def _as_cookies(value: Any) -> dict[str, str]:
    cookies = {name: as_text(content) for name, content in _pairs_in(value)}
    for name, text in cookies.items():
        # Neither is repeated, since either may be secret.
        if not (isinstance(text, str) and is_cookie(name, text)):
            raise ValueError("has a cookie of over 4 KiB, or with characters that it can't have")
    return cookies


def _as_proxy(value: Any) -> Proxy:
    if not isinstance(value, str):
        raise ValueError("must be host:port or a proxy URL")
    return parse_proxy(value)


def within_url_limit(url: str) -> str:
    """Return a URL as it is, or raise ValueError if it is too long."""
    if len(url.encode()) > MAX_URL_BYTES:
        raise ValueError("is over 16 KiB long")
    return url


def within_name_limit(name: str) -> str:
    """Return a name as it is, or raise ValueError if it is empty or too long."""
    if not 0 < len(name.encode()) <= MAX_NAME_BYTES:
        raise ValueError(f"must be 1 to {MAX_NAME_BYTES:,} bytes long")
    return name


def as_callback_url(url: str) -> str:
    """Return a callback's URL as it is, or raise ValueError if it can't be called."""
    try:
        parse_url(within_url_limit(url))
    except TaskError:
        raise ValueError("must be an http or https URL") from None
    return url


def _as_kinds(value: Any) -> Any:
    value = as_structure(value)
    words = value.replace(",", " ").split() if isinstance(value, str) else value
    return [str(word).lower() for word in words] if isinstance(words, list | tuple) else words


Name = Annotated[str, BeforeValidator(as_text)]
ShortName = Annotated[Name, AfterValidator(within_name_limit)]
CallbackUrl = Annotated[str, AfterValidator(as_callback_url)]
UrlText = Annotated[str, AfterValidator(within_url_limit)]
PictureUrlText = Annotated[
    str, AfterValidator(lambda url: url if is_data_url(url) else within_url_limit(url))
]
Toggle = Annotated[int, Field(ge=0, le=1), BeforeValidator(_as_number)]
Real = Annotated[int, Field(ge=0, le=3), BeforeValidator(_as_number)]
JsonObject = Annotated[dict[str, Any], BeforeValidator(_as_object)]
NamedTexts = Annotated[dict[str, Name], BeforeValidator(_as_object)]
Form = Annotated[dict[str, Any] | str, BeforeValidator(_as_form)]
Headers = Annotated[
    dict[str, str], PlainValidator(as_headers, json_schema_input_type=dict[str, str])
]
Cookies = Annotated[
    dict[str, str], PlainValidator(_as_cookies, json_schema_input_type=dict[str, str])
]
ProxyInfo = Annotated[Proxy, PlainValidator(_as_proxy, json_schema_input_type=str)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$"), AfterValidator(str.lower)]
Md5 = Annotated[str, Field(pattern=r"^[0-9a-fA-F]{32}$"), AfterValidator(str.lower)]
DocumentKinds = Annotated[tuple[Literal["svg", "pdf"], ...], BeforeValidator(_as_kinds)]
OtherUrls = Annotated[tuple[CallbackUrl, ...], Field(max_length=4), BeforeValidator(as_structure)]
