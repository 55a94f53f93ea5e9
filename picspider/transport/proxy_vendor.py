"""Fetches a list of proxies from a vendor's URL."""

import asyncio

import aiohttp

from picspider.contract.urls import Proxy
from picspider.transport.proxy_list import MAX_LIST_BYTES, ProxyListError, parse_proxy_list

_VENDOR_SECONDS = 10


async def fetch_proxy_list(source: str) -> list[Proxy]:
    """Return the proxies that a vendor's URL lists. Raises ProxyListError."""
    # The rest of a vendor's URL usually holds an API key.
    name = f"the proxy list at {source.split('/')[2].rpartition('@')[2]}"
    try:
        timeout = aiohttp.ClientTimeout(total=_VENDOR_SECONDS)
        async with aiohttp.request("GET", source, timeout=timeout) as response:
            if not response.ok:
                raise ProxyListError(f"{name} answered {response.status}")
            body = b""
            while len(body) <= MAX_LIST_BYTES and (chunk := await response.content.readany()):
                body += chunk
    except (aiohttp.ClientError, TimeoutError) as error:
        raise ProxyListError(f"{name} could not be read ({type(error).__name__})") from None
    return await asyncio.to_thread(parse_proxy_list, body, name)
