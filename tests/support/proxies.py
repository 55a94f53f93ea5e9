"""Real proxies: Debian's tinyproxy and microsocks. Each leaves by an address of its own."""

import socket
import ssl
import threading
from contextlib import suppress

from tests.support.processes import Process, free_port, is_listening, wait_for


class ProxyServer:
    """A site can tell which proxy a request came through, because it comes from `exit`."""

    def __init__(self, folder, scheme, exit, password=None):
        self.exit, self.port, self._folder = exit, free_port(), folder
        self.name = f"{scheme}://127.0.0.1:{self.port}"
        self.url = self.name.replace("//", f"//me:{password}@") if password else self.name
        if scheme == "socks5":
            login = ["-u", "me", "-P", password] if password else []
            self._command = ["microsocks", "-i", "127.0.0.1", "-p", self.port, "-b", exit, *login]
        else:
            config = folder / f"tinyproxy-{self.port}.conf"
            login = f"BasicAuth me {password}" if password else ""
            config.write_text(
                f"Port {self.port}\nListen 127.0.0.1\nBind {exit}\nMaxClients 200\n{login}\n"
            )
            self._command = ["tinyproxy", "-d", "-c", config]
        self.start()

    def start(self):
        self.process = Process(self._command, self._folder)
        wait_for(lambda: is_listening(self.port), what=self.name)

    def kill(self):
        self.process.kill()


class PortForward:
    """Each new connection goes to `backend_port`, as that stands then."""

    def __init__(self, backend_port):
        self.backend_port = backend_port
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _wrap(self, client):
        return client

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                threading.Thread(target=self._carry, args=(client,), daemon=True).start()

    def _carry(self, client):
        with (
            suppress(OSError),
            self._wrap(client) as front,
            socket.create_connection(("127.0.0.1", self.backend_port)) as back,
        ):
            front.settimeout(0.005), back.settimeout(0.005)
            while True:
                for source, sink in ((front, back), (back, front)):
                    with suppress(TimeoutError):
                        if not (data := source.recv(65536)):
                            return
                        sink.sendall(data)


class TlsFront(PortForward):
    """Makes an HTTPS proxy of an HTTP one; tinyproxy does not speak TLS itself."""

    def __init__(self, certificate, backend_port):
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        certificate.configure_cert(self._tls)
        super().__init__(backend_port)

    def _wrap(self, client):
        return self._tls.wrap_socket(client, server_side=True)
