"""Reads a list of proxies, which has one on each line."""

import logging
from pathlib import Path

from picspider.contract.urls import Proxy, parse_proxy

logger = logging.getLogger(__name__)

MAX_LIST_BYTES = 8 * 1024 * 1024


class ProxyListError(Exception):
    """A list of proxies could not be read."""


def is_vendor(source: str) -> bool:
    """Return whether a list of proxies is at a URL rather than in a file."""
    return source.startswith(("http://", "https://"))


def read_proxy_file(path: str) -> list[Proxy]:
    """Return the proxies in a file. Raises ProxyListError."""
    try:
        with Path(path).expanduser().open("rb") as file:
            return parse_proxy_list(file.read(MAX_LIST_BYTES + 1), path)
    except OSError as error:
        raise ProxyListError(f"{path} could not be read ({error.strerror})") from None


def parse_proxy_list(body: bytes, name: str) -> list[Proxy]:
    """Return a list's proxies, one to a line. Bad lines are skipped, unless all are bad."""
    if len(body) > MAX_LIST_BYTES:
        raise ProxyListError(f"{name} is over 8 MiB")
    try:
        lines = body.decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise ProxyListError(f"{name} is not UTF-8 text") from None
    proxies, problems = [], []
    for number, line in enumerate(lines, start=1):
        if line.strip() and not line.lstrip().startswith("#"):
            try:
                proxies.append(parse_proxy(line))
            except ValueError as error:
                problems.append(f"line {number}: {error}")
    if not proxies:
        raise ProxyListError(f"{name} holds no proxy" + "".join(f" ({p})" for p in problems[:1]))
    if problems:
        logger.warning("Skipped %d lines of %s; %s.", len(problems), name, problems[0])
    return proxies
