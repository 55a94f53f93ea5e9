"""Gives the real-shaped web what real lists meet: latency, dead hosts, and a narrow link.

It changes the firewall and the loopback device, so it must run in a network namespace of its own.
"""

import random
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import corpus, real_web
from benchmarks.rig import ROOT, nginx, running, scratch, wait_for
from benchmarks.sites import DELAYS, Work

_FATES = {"gone": 8, "broken": 2, "silent": 3, "refusing": 1, "alive": 86}  # % of the hosts
_ANSWER_SECONDS = (0.03, 0.3)
_ROWS_FOR_A_404 = 12
_SILENT_NETWORK = "127.2.0.0/16"
_PLAIN_PORT, _SECURE_PORT = 80, 443


def _host(number: int) -> tuple[str, str, float]:
    """Return a host's fate, its name, and how long it takes to answer."""
    chance = random.Random(f"host {number}")
    (fate,) = chance.choices(list(_FATES), list(_FATES.values()))
    own = f"{number // 250}-{number % 250 + 1}"
    start = {"alive": "127-0-0-1", "silent": f"127-2-{own}", "refusing": f"127-3-{own}"}
    name = f"{start.get(fate, fate)}-h{number}.{real_web.DOMAIN}"
    return fate, name, chance.uniform(*_ANSWER_SECONDS)


@contextmanager
def serving(
    pictures: Path, rows: int, *, misses: int = 150, megabits: float = 0, queue_ms: int = 100
) -> Iterator[Work]:
    """Serve it. The resolver looks up `misses` names at once, and the link may be narrowed."""
    urls, good, good_bytes, chance = [], 0, 0, random.Random(0)
    for row, host in enumerate(real_web.hosts_in_order(rows)):
        (fate, name, seconds), path = _host(host), corpus.mixed_path_of(row)
        if chance.randrange(_ROWS_FOR_A_404) == 0:
            path = f"/status/404{path}"
        elif fate == "alive":
            good += 1
            good_bytes += (pictures / path[1:].partition("?")[0]).stat().st_size
        scheme = "https" if real_web.is_https(host) else "http"
        urls.append(f"{scheme}://{name}/after/{seconds:.3f}{path}")

    resolver = [sys.executable, "-P", ROOT / "benchmarks/resolver.py", misses]
    with scratch() as folder, _roughened(megabits, queue_ms):
        tls = real_web.write_certificates(folder, with_system_bundle=False)
        extra = f"listen 127.0.0.1:{_PLAIN_PORT} backlog=4096; {tls} {DELAYS}"
        with nginx(pictures, extra=extra, port=_SECURE_PORT), running(resolver, folder):
            wait_for(lambda: "listening" in (folder / "log").read_text())
            environment = {"SSL_CERT_FILE": folder / "bundle"}
            yield Work(urls, good, environment=environment, good_bytes=good_bytes)


@contextmanager
def _roughened(megabits: float, queue_ms: int) -> Iterator[None]:
    rules = f"""table ip rough {{
        chain input {{ type filter hook input priority 0; ip daddr {_SILENT_NETWORK} drop; }}
    }}"""
    subprocess.run(["nft", "-f", "-"], input=rules, text=True, check=True)
    _run("ip link set lo mtu 1500")
    if megabits:
        _run(f"tc qdisc add dev lo root tbf rate {megabits}mbit burst 32kb latency {queue_ms}ms")
    try:
        yield
    finally:
        _run("nft delete table ip rough")
        _run("ip link set lo mtu 65536")
        if megabits:
            _run("tc qdisc delete dev lo root")


def _run(command: str) -> None:
    subprocess.run(command.split(), check=True)
