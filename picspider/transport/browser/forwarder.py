"""Serves SOCKS5 (RFC 1928) for one render. WebSockets and event streams leave through it."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import python_socks
from python_socks.async_.asyncio.v2 import Proxy as Tunneller

from picspider.contract.outcomes import TaskError
from picspider.contract.urls import parse_url
from picspider.transport.attempt import Attempt
from picspider.transport.sessions import ConnectionPools

_NO_LOGIN_NEEDED = b"\x05\x00"
_CONNECTED = b"\x05\x00\x00\x01" + bytes(6)
_ADDRESS_FORMS = {1: (socket.AF_INET, 4), 4: (socket.AF_INET6, 16)}
_FAILURES = (OSError, EOFError, ValueError, TaskError, python_socks.ProxyError)

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@asynccontextmanager
async def forwarder(sessions: ConnectionPools, attempt: Attempt) -> AsyncIterator[str]:
    """Run a SOCKS proxy for the browser, and yield its URL. Leaving closes all its connections."""
    connections: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = asyncio.create_task(_carry((reader, writer), sessions, attempt))
        connections.add(connection)
        connection.add_done_callback(connections.discard)
        connection.add_done_callback(lambda _: writer.close())

    server = await asyncio.start_server(accept, "127.0.0.1", 0)
    try:
        yield f"socks5://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        for connection in connections:
            connection.cancel()


async def _carry(browser: Streams, sessions: ConnectionPools, attempt: Attempt) -> None:
    """Carry one of the browser's connections to its destination."""
    # On any failure the connection is just closed, which the page sees as a network error.
    with suppress(*_FAILURES):
        async with AsyncExitStack() as cleanup:
            hostname, port = await _read_destination(*browser)
            async with asyncio.timeout(attempt.connect_seconds):
                site = await _connect(hostname, port, sessions, attempt)
            cleanup.callback(site[1].close)
            browser[1].write(_CONNECTED)
            upload = asyncio.create_task(_copy(browser[0], site[1], attempt))
            cleanup.callback(upload.cancel)
            await _copy(site[0], browser[1], attempt)


async def _read_destination(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> tuple[str, int]:
    _, methods = await reader.readexactly(2)
    await reader.readexactly(methods)
    writer.write(_NO_LOGIN_NEEDED)
    *_, form = await reader.readexactly(4)
    if form in _ADDRESS_FORMS:
        family, length = _ADDRESS_FORMS[form]
        hostname = socket.inet_ntop(family, await reader.readexactly(length))
    else:
        (length,) = await reader.readexactly(1)
        hostname = (await reader.readexactly(length)).decode("ascii").strip("[]")
    return hostname, int.from_bytes(await reader.readexactly(2))


async def _connect(
    hostname: str, port: int, sessions: ConnectionPools, attempt: Attempt
) -> Streams:
    host = f"[{hostname}]" if ":" in hostname else hostname
    # A tunnel does not say whether it carries TLS, so its port has to.
    route = attempt.route.to(parse_url(f"{'https' if port == 443 else 'http'}://{host}:{port}/"))
    if proxy := route.proxy:
        sessions.guard.check_without_lookup(hostname)
        # An HTTPS proxy is named rather than numbered, so that its certificate can be checked.
        address = await sessions.address_of_proxy(route, proxy)
        secure = proxy.scheme == "https"
        tunneller = Tunneller(
            python_socks.ProxyType["SOCKS5" if proxy.scheme == "socks5" else "HTTP"],
            proxy.hostname if secure and route.trusted else address,
            proxy.port,
            proxy.username or None,
            proxy.password or None,
            rdns=True,
            proxy_ssl=sessions.tls_for(proxy.hostname, proxy.port) if secure else None,
        )
        stream = await tunneller.connect(hostname, port)
        return stream.reader, stream.writer
    *addresses, last = await sessions.direct_addresses(route, hostname, port)
    for address in addresses:
        with suppress(OSError):
            return await asyncio.open_connection(address, port)
    return await asyncio.open_connection(last, port)


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter, attempt: Attempt) -> None:
    with suppress(OSError, TaskError):
        while chunk := await source.read(64 * 1024):
            attempt.receive(len(chunk))
            sink.write(chunk)
            await sink.drain()
    sink.close()
