"""Reading proxies from a file or a vendor's URL."""

import asyncio
import logging
from pathlib import Path

import aiohttp

from picspider.contract.urls import Proxy, parse_proxy

logger = logging.getLogger(__name__)

_MAX_BYTES = 8 * 1024 * 1024
_VENDOR_SECONDS = 10


class ProxyListError(Exception):
    pass


def is_vendor(source: str) -> bool:
    return source.startswith(("http://", "https://"))


async def read_proxy_list(source: str) -> list[Proxy]:
    if not is_vendor(source):
        return await asyncio.to_thread(read_proxy_file, source)
    # The rest of a vendor's URL usually holds an API key.
    name = f"the proxy list at {source.split('/')[2].rpartition('@')[2]}"
    try:
        timeout = aiohttp.ClientTimeout(total=_VENDOR_SECONDS)
        async with aiohttp.request("GET", source, timeout=timeout) as response:
            if not response.ok:
                raise ProxyListError(f"{name} answered {response.status}")
            body = b""
            while len(body) <= _MAX_BYTES and (chunk := await response.content.readany()):
                body += chunk
    except (aiohttp.ClientError, TimeoutError) as error:
        raise ProxyListError(f"{name} could not be read ({type(error).__name__})") from None
    return await asyncio.to_thread(_parse, body, name)


def read_proxy_file(path: str) -> list[Proxy]:
    try:
        with Path(path).expanduser().open("rb") as file:
            return _parse(file.read(_MAX_BYTES + 1), path)
    except OSError as error:
        raise ProxyListError(f"{path} could not be read ({error.strerror})") from None


def _parse(body: bytes, name: str) -> list[Proxy]:
    if len(body) > _MAX_BYTES:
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
