"""Answers DNS as a home router does: slowly on a miss, and not at all when it is too busy.

A name says what becomes of it. `gone-…` does not exist, `broken-…` fails after four seconds, and
any other is at the address in its first label, as in `127-0-1-5-….web.test`.
"""

import asyncio
import random
import socket
import struct
import sys

_A, _SERVFAIL, _NXDOMAIN = 1, 2, 3
_FAILING_SECONDS = 4
_MISS_SECONDS = (0.02, 0.25)


class Resolver(asyncio.DatagramProtocol):
    """Answers queries, and drops those that come while `most_misses` are being looked up."""

    def __init__(self, most_misses: int) -> None:
        self._most_misses = most_misses
        self._cached: set[bytes] = set()
        self._misses: dict[bytes, list[tuple[bytes, tuple[str, int]]]] = {}

    def connection_made(self, transport: asyncio.DatagramTransport) -> None:
        self._transport = transport

    def datagram_received(self, query: bytes, client: tuple[str, int]) -> None:
        question = query[12 : query.index(b"\0", 12) + 5].lower()
        if question in self._cached:
            self._transport.sendto(_answer(query, question), client)
        elif question in self._misses:
            self._misses[question].append((query, client))
        elif len(self._misses) < self._most_misses:
            self._misses[question] = [(query, client)]
            is_broken = question[1:].startswith(b"broken-")
            seconds = _FAILING_SECONDS if is_broken else random.uniform(*_MISS_SECONDS)
            asyncio.get_running_loop().call_later(seconds, self._end_miss, question, is_broken)

    def _end_miss(self, question: bytes, is_broken: bool) -> None:
        if not is_broken:
            self._cached.add(question)
        for query, client in self._misses.pop(question):
            self._transport.sendto(_answer(query, question), client)


def _answer(query: bytes, question: bytes) -> bytes:
    words = question[1 : 1 + question[0]].decode().split("-")
    code = _SERVFAIL if words[0] == "broken" else 0 if words[0] == "127" else _NXDOMAIN
    record = b""
    if not code and int.from_bytes(question[-4:-2]) == _A:
        address = socket.inet_aton(".".join(words[:4]))
        record = b"\xc0\x0c" + struct.pack(">HHIH", _A, 1, 300, 4) + address
    header = query[:2] + struct.pack(">5H", 0x8180 | code, 1, bool(record), 0, 0)
    return header + query[12 : 12 + len(question)] + record


async def serve(most_misses: int) -> None:
    loop = asyncio.get_running_loop()
    await loop.create_datagram_endpoint(lambda: Resolver(most_misses), ("127.0.0.1", 53))
    print("listening", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
