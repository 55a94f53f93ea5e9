"""Runs servers on loopback, makes scratch folders, and meters a tree of processes."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import psutil
import redis

ROOT = Path(__file__).parents[1]
# On the checkout's disk, because /tmp may be memory, where a flush costs nothing.
WORK = ROOT / ".tools" / "bench"
BIN = Path(sys.executable).parent
MB = 1_000_000


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition: Callable[[], Any], seconds: float = 60, pause: float = 0.05) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"Gave up waiting after {seconds:g} s.")
        time.sleep(pause)


def is_listening(port: int, host: str = "127.0.0.1") -> bool:
    with suppress(OSError), socket.create_connection((host, port), timeout=1):
        return True
    return False


@contextmanager
def scratch(parent: Path = WORK) -> Iterator[Path]:
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="run-", dir=parent))
    try:
        yield folder
    finally:
        shutil.rmtree(folder)
        # So that the next run does not pay for this one's writes.
        os.sync()


@contextmanager
def running(
    command: Sequence[object], folder: Path, environment: Mapping[str, object] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a process whose output goes to `folder/log`, which is shown if anything goes wrong."""
    inherited = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    with (folder / "log").open("ab") as log:
        process = subprocess.Popen(
            [str(word) for word in command],
            cwd=folder,
            env=inherited | {name: str(value) for name, value in (environment or {}).items()},
            stdout=log,
            stderr=log,
        )
    try:
        yield process
    except BaseException:
        print((folder / "log").read_text(errors="replace")[-3000:], file=sys.stderr)
        raise
    finally:
        process.send_signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        process.kill()
        process.wait()


@contextmanager
def nginx(
    files: Path, *, hosts: Sequence[str] = ("127.0.0.1",), extra: str = "", port: int = 0
) -> Iterator[int]:
    """Serve a folder, and yield the port. It speaks TLS if `extra` names a certificate."""
    port = port or free_port()
    tls = " ssl" if "ssl_certificate" in extra else ""
    listens = " ".join(f"listen {host}:{port}{tls} backlog=4096;" for host in hosts)
    temporary = " ".join(
        f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    # Debian's libnginx-mod-http-echo, which can delay an answer at next to no cost.
    modules = "load_module /usr/lib/nginx/modules/ngx_http_echo_module.so;" * ("echo_" in extra)
    with scratch() as folder:
        (folder / "nginx.conf").write_text(f"""
            {modules}
            daemon off; master_process off; pid nginx.pid; worker_rlimit_nofile 16384;
            events {{ worker_connections 8192; }}
            http {{
                types {{
                    image/jpeg jpg; text/html html; text/css css; text/javascript js;
                    application/json json;
                }}
                access_log off; sendfile on; keepalive_requests 1000000; {temporary}
                server {{ {listens} root "{files}"; {extra} }}
            }}""")
        program = shutil.which("nginx") or "/usr/sbin/nginx"
        with running([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"], folder):
            wait_for(lambda: is_listening(port, hosts[0]))
            yield port


def push(client: redis.Redis, spider: str, messages: Sequence[str]) -> None:
    for start in range(0, len(messages), 5000):
        client.rpush(f"{spider}:start_urls", *messages[start : start + 5000])


class Service:
    """Stands for a running `picspider serve` with its own Redis, as `make run` starts it."""

    def __init__(self, process: subprocess.Popen[bytes], port: int, redis_port: int) -> None:
        self.process = process
        self.port = port
        self.redis = redis.Redis(port=redis_port)

    def push(self, spider: str, messages: Sequence[str]) -> None:
        push(self.redis, spider, messages)

    def finished(self, spider: str) -> int:
        counts = self.redis.hgetall(f"picspider:{spider}:counts")
        return sum(int(count) for name, count in counts.items() if name.startswith(b"result:"))

    def redis_bytes(self) -> int:
        return self.redis.info()["used_memory"]

    def redis_seconds(self) -> float:
        """Return the CPU time of Redis's one thread that runs commands."""
        info = self.redis.info()
        return sum(info[f"used_cpu_{kind}_main_thread"] for kind in ("user", "sys"))

    def workers(self, spider: str) -> list[psutil.Process]:
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if spider in child.cmdline()]


@contextmanager
def service(folder: Path, spider: str, workers: int, **settings: object) -> Iterator[Service]:
    port, redis_port = free_port(), free_port()
    command = [
        BIN / "picspider",
        "serve",
        "--port",
        port,
        "--spiders",
        spider,
        "--workers",
        workers,
    ]
    command += ["--allow-network", "127.0.0.0/8"]
    environment = {"REDIS_URL": f"redis://127.0.0.1:{redis_port}/0", **settings}
    with running(command, folder, environment) as process:
        wait_for(lambda: (folder / "log").read_text().count("Waiting for tasks") >= workers)
        yield Service(process, port, redis_port)


class Meter:
    """Measures the CPU time and peak memory of some processes and their descendants.

    Memory is the sum of proportional set sizes, so that shared libraries count once.
    """

    def __init__(self, *pids: int, pause: float = 0.5, only_newcomers: bool = False) -> None:
        self._roots = [psutil.Process(pid) for pid in pids]
        self._left_out = set(self._family()) if only_newcomers else set()
        self._pause = pause
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self._cpu: dict[int, float] = {}
        self.peak_bytes = 0
        self.largest_bytes = 0  # the most that any one process has had resident

    def __enter__(self) -> Self:
        self.sample()
        self._cpu_before = sum(self._cpu.values())
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        self.sample()

    @property
    def cpu_seconds(self) -> float:
        return sum(self._cpu.values()) - self._cpu_before

    def sample(self) -> int:
        """Return the memory in use now."""
        total = 0
        for process in set(self._family()) - self._left_out:
            with suppress(psutil.Error, OSError, IndexError):
                self._cpu[process.pid] = sum(process.cpu_times()[:2])
                self.largest_bytes = max(self.largest_bytes, process.memory_info().rss)
                rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
                total += int(rollup.split("Pss:")[1].split()[0]) * 1024
        self.peak_bytes = max(self.peak_bytes, total)
        return total

    def _family(self) -> Iterator[psutil.Process]:
        for root in self._roots:
            with suppress(psutil.Error):
                yield from [root, *root.children(recursive=True)]

    def _watch(self) -> None:
        while not self._done.wait(self._pause):
            self.sample()


def steady_rate(times: Sequence[float]) -> float:
    """Return the events a second between the 10th and the 90th percentile of their times."""
    ordered = sorted(times)
    first, last = len(ordered) // 10, len(ordered) * 9 // 10
    return (last - first) / (ordered[last] - ordered[first])
