"""A DNS server on loopback."""

import socket
import struct
import threading
from contextlib import suppress

_A, _SERVFAIL, _NXDOMAIN = 1, 2, 3


class Nameserver:
    """`names` maps a name to its IPv4 addresses, or to None for a name that gets no answer."""

    def __init__(self):
        self.names = {}
        self.lookups = []
        self.ttl = 0
        self.delay = 0
        self.outage = None  # or `silent`, or `failing`
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._socket.getsockname()[1]}"
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self):
        self._socket.close()

    def _serve(self):
        with suppress(OSError):
            while True:
                query, client = self._socket.recvfrom(512)
                if (answer := self._answer(query)) and self.delay:
                    threading.Timer(self.delay, self._send, (answer, client)).start()
                elif answer:
                    self._send(answer, client)

    def _send(self, answer, client):
        with suppress(OSError):
            self._socket.sendto(answer, client)

    def _answer(self, query):
        labels, position = [], 12
        while length := query[position]:
            labels.append(query[position + 1 : position + 1 + length].decode().lower())
            position += 1 + length
        name, kind = ".".join(labels), int.from_bytes(query[position + 1 : position + 3])
        if kind == _A:
            self.lookups.append(name)
        if self.outage == "silent" or self.names.get(name, ()) is None:
            return None
        if self.outage:
            header = query[:2] + struct.pack(">5H", 0x8180 | _SERVFAIL, 1, 0, 0, 0)
            return header + query[12 : position + 5]
        addresses = self.names.get(name, ()) if kind == _A else ()
        flags = 0x8180 | (0 if name in self.names else _NXDOMAIN)
        header = query[:2] + struct.pack(">5H", flags, 1, len(addresses), 0, 0)
        records = [
            b"\xc0\x0c" + struct.pack(">HHIH", _A, 1, self.ttl, 4) + socket.inet_aton(address)
            for address in addresses
        ]
        return header + query[12 : position + 5] + b"".join(records)
