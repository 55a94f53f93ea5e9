"""A web site on loopback that does whatever a test tells it to."""

import json
import socket
import threading
import time
import weakref
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.pictures import JPEG


@dataclass
class Visit:
    method: str
    target: str
    headers: Message
    body: bytes
    time: float
    client: tuple


def reply(body=b"", status=200, headers=(), delay=0):
    """A page's behaviour: answer with this."""

    def behave(handler):
        handler.server.closing.wait(delay)
        handler.answer(body, status, headers)

    return behave


def page(html, status=200, headers=None):
    return reply(html, status, {"Content-Type": "text/html; charset=utf-8", **(headers or {})})


def json_page(**content):
    return reply(json.dumps(content), headers={"Content-Type": "application/json"})


def redirect(location, status=302, headers=None):
    return reply(b"", status, {"Location": location, **(headers or {})})


def cacheable(body, validators):
    """Answers 304 to a request that repeats one of these headers."""

    def behave(handler):
        asked = {handler.headers["If-None-Match"], handler.headers["If-Modified-Since"]}
        is_unchanged = asked & set(validators.values())
        handler.answer(b"" if is_unchanged else body, 304 if is_unchanged else 200, validators)

    return behave


def in_turn(*behaviours):
    """One behaviour for each request, and the last from then on."""
    left = list(behaviours)
    return lambda handler: (left.pop(0) if len(left) > 1 else left[0])(handler)


def hang(handler):
    handler.server.closing.wait()
    handler.close_connection = True


def hang_up(handler):
    handler.close_connection = True


def raw(data):
    def behave(handler):
        handler.wfile.write(data)
        handler.close_connection = True

    return behave


def stream(chunk, pause=0.0, headers=b""):
    """A body with no length that never ends."""

    def behave(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n" + headers + b"\r\n")
        while not handler.server.closing.wait(pause):
            handler.wfile.write(chunk)

    return behave


def when(released, behaviour):
    """Hold each request until an event is set."""

    def behave(handler):
        while not (released.wait(0.05) or handler.server.closing.is_set()):
            pass
        behaviour(handler)

    return behave


class Gauge:
    """A behaviour that delays another, and notes the most requests that it has had at once."""

    def __init__(self, behaviour, delay):
        self.most = self._now = 0
        self._behaviour, self._delay, self._lock = behaviour, delay, threading.Lock()

    def __call__(self, handler):
        with self._lock:
            self._now += 1
            self.most = max(self.most, self._now)
        time.sleep(self._delay)
        with self._lock:
            self._now -= 1
        self._behaviour(handler)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self._visit
        raise AttributeError(name)

    def _visit(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.visit = Visit(
            self.command, self.path, self.headers, body, time.monotonic(), self.client_address
        )
        self.server.visits.append(self.visit)
        self.server.request_lines.append(self.requestline)
        self.server.pages.get(self.path.partition("?")[0], self.server.default)(self)

    def answer(self, body=b"", status=200, headers=()):
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in headers.items() if isinstance(headers, dict) else headers:
            self.send_header(name, value)
        if status != 204:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Site(ThreadingHTTPServer):
    """Any path that has no page of its own is a picture."""

    request_queue_size = 1024
    block_on_close = False

    def __init__(self, address="127.0.0.1", port=0, tls=None):
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        super().__init__((address, port), _Handler)
        self.tls = tls
        self.port = self.server_address[1]
        self.host = f"[{address}]:{self.port}" if ":" in address else f"{address}:{self.port}"
        self.origin = f"{'https' if tls else 'http'}://{self.host}"
        self.pages = {}
        self.default = reply(JPEG)
        self.visits = []
        self.request_lines = []
        self.connections = 0
        self._open = weakref.WeakSet()
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_bind(self):
        # HTTPServer's own would look the address up in the DNS.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def finish_request(self, request, client_address):
        self.connections += 1
        self._open.add(request)
        with suppress(OSError):
            if self.tls:
                with self.tls.wrap_socket(request, server_side=True) as secured:
                    super().finish_request(secured, client_address)
            else:
                super().finish_request(request, client_address)

    def url(self, path="/a.jpg"):
        return self.origin + path

    def serve(self, path, behaviour):
        """Returns the page's URL. Bytes or text stand for a plain 200."""
        self.pages[path] = behaviour if callable(behaviour) else reply(behaviour)
        return self.url(path)

    def visits_to(self, path):
        return [visit for visit in self.visits if visit.target.partition("?")[0] == path]

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()
        for connection in list(self._open):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
