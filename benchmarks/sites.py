"""Serves the contenders a site on loopback, and lists the URLs to fetch from it."""

import json
import random
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import trustme

from benchmarks import corpus, pages
from benchmarks.rig import nginx, scratch

_HOSTS = [f"127.0.0.{number}" for number in range(1, 101)]
_STALL_SHARE, _ERROR_SHARE = 0.02, 0.05
# /after/0.25/1.jpg answers after a quarter of a second, and /status/404/1.jpg with that status.
DELAYS = """
    location ~ ^/after/([\\d.]+)(/.*)$ { echo_sleep $1; echo_exec $2; }
    location /status/403 { return 403; }
    location /status/404 { return 404; }
    location /status/500 { return 500; }
"""


@dataclass
class Work:
    urls: list[str]
    good: int  # how many of them must succeed
    proof: str = ""  # for text: what every good answer holds
    environment: dict[str, object] = field(default_factory=dict)
    good_bytes: int = 0  # of the files that must be fetched


@contextmanager
def over_http(pictures: Path, count: int) -> Iterator[Work]:
    with nginx(pictures) as port:
        yield Work([f"http://127.0.0.1:{port}{corpus.path_of(n)}" for n in range(count)], count)


@contextmanager
def over_https(pictures: Path, count: int, *, reuse: bool) -> Iterator[Work]:
    """Serve over TLS, trusted through the system's whole CA bundle with one certificate added."""
    hosts = _HOSTS[:1] if reuse else _HOSTS
    with scratch() as folder:
        authority = trustme.CA()
        authority.issue_cert(*hosts).private_key_and_cert_chain_pem.write_to_path(folder / "site")
        system = Path(ssl.get_default_verify_paths().cafile).read_bytes()
        (folder / "bundle").write_bytes(system + authority.cert_pem.bytes())
        extra = f'ssl_certificate "{folder}/site"; ssl_certificate_key "{folder}/site";'
        extra += "ssl_protocols TLSv1.3;" + ("" if reuse else "keepalive_timeout 0;")
        with nginx(pictures, hosts=hosts, extra=extra) as port:
            urls = [
                f"https://{hosts[n % len(hosts)]}:{port}{corpus.path_of(n)}" for n in range(count)
            ]
            yield Work(urls, count, environment={"SSL_CERT_FILE": folder / "bundle"})


@contextmanager
def like_the_web(pictures: Path, count: int) -> Iterator[Work]:
    chance, urls, good = random.Random(0), [], 0
    with nginx(pictures, hosts=_HOSTS, extra=DELAYS) as port:
        for number in range(count):
            luck, way = chance.random(), f"/after/{chance.uniform(0.05, 0.3):.3f}"
            if luck < _STALL_SHARE:
                way = "/after/600"
            elif luck < _STALL_SHARE + _ERROR_SHARE:
                way += f"/status/{chance.choice((403, 404, 500))}"
            else:
                good += 1
            urls.append(f"http://{chance.choice(_HOSTS)}:{port}{way}{corpus.path_of(number)}")
        yield Work(urls, good)


@contextmanager
def rendered_pages(count: int) -> Iterator[Work]:
    with scratch() as files, nginx(files) as port:
        pages.build(files)
        yield Work(pages.urls(port, range(count)), count, pages.PROOF)


@contextmanager
def api_calls(count: int) -> Iterator[Work]:
    with scratch() as files, nginx(files) as port:
        tokens = [{"token": f"word{n}", "start": n, "end": n + 1} for n in range(25)]
        (files / "api.json").write_text(json.dumps({"tokens": tokens}))
        yield Work(
            [f"http://127.0.0.1:{port}/api.json?n={n}" for n in range(count)], count, "word24"
        )
