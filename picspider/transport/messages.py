"""Defines a request and a response, as the client takes and gives them."""

import base64
from collections.abc import Mapping
from typing import NamedTuple

from picspider.contract.urls import Url


class HttpRequest(NamedTuple):
    """Holds one request, as it goes on the wire."""

    method: str
    url: Url
    headers: Mapping[str, str]
    body: bytes = b""


class HttpResponse(NamedTuple):
    """Holds one response, with its body decompressed."""

    status: int
    headers: tuple[tuple[bytes, bytes], ...]
    body: bytes

    def values(self, lower_case_name: bytes) -> list[bytes]:
        """Return every value of a header."""
        return [value for name, value in self.headers if name.lower() == lower_case_name]

    def value(self, lower_case_name: bytes) -> bytes:
        """Return all of a header's lines as one, which is empty if there are none."""
        return b", ".join(self.values(lower_case_name))


def basic_auth(username: str, password: str) -> str:
    """Return the value of an `Authorization` header for a login."""
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()
