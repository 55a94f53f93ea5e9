"""Serves a web shaped like a real list's: thousands of names, most of them seen once.

In 10,000 rows of LAION there are 4,394 hosts, of which 3,603 appear once, and 60% of the URLs are
HTTPS. A Pitman-Yor process gives the same counts.
"""

import random
import shutil
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import trustme

from benchmarks import corpus
from benchmarks.rig import free_port, is_listening, nginx, running, scratch, wait_for
from benchmarks.sites import Work

DOMAIN = "web.test"

_DISCOUNT, _STRENGTH = 0.83, 30
_HTTPS_SHARE = 0.6


def hosts_in_order(count: int) -> list[int]:
    """Return the number of each row's host."""
    chance, rows, sizes = random.Random(0), [], []
    while len(rows) < count:
        if chance.random() * (_STRENGTH + len(rows)) < _STRENGTH + _DISCOUNT * len(sizes):
            host = len(sizes)
            sizes.append(0)
        else:
            while chance.random() * sizes[host := chance.choice(rows)] < _DISCOUNT:
                pass
        sizes[host] += 1
        rows.append(host)
    return rows


def is_https(host: int) -> bool:
    return random.Random(host).random() < _HTTPS_SHARE


def write_certificates(folder: Path, *, with_system_bundle: bool) -> str:
    """Write the sites' chain and the `bundle` that trusts it, and return nginx's lines for TLS."""
    root = trustme.CA(key_type=trustme.KeyType.RSA)
    issuer = root.create_child_ca(key_type=trustme.KeyType.RSA)
    leaf = issuer.issue_cert(f"*.{DOMAIN}", key_type=trustme.KeyType.ECDSA)
    leaf.private_key_and_cert_chain_pem.write_to_path(site := folder / "site")
    system = Path(ssl.get_default_verify_paths().cafile).read_bytes()
    (folder / "bundle").write_bytes(system * with_system_bundle + root.cert_pem.bytes())
    return f'ssl_protocols TLSv1.3; ssl_certificate "{site}"; ssl_certificate_key "{site}";'


@contextmanager
def serving(
    pictures: Path,
    hosts: list[int],
    *,
    path_of: Callable[[int], str] = corpus.path_of,
    trust: Literal["bundle", "one certificate", "no TLS"] = "bundle",
    dns: int = 0,
) -> Iterator[Work]:
    """Run dnsmasq, and nginx with TLS 1.3 and an intermediate certificate."""
    with scratch() as folder:
        tls = write_certificates(folder, with_system_bundle=trust == "bundle")
        plain, dns = free_port(), dns or free_port()
        extra = f"listen 127.0.0.1:{plain} backlog=4096; {tls}"
        dnsmasq = [
            shutil.which("dnsmasq") or "/usr/sbin/dnsmasq",
            "--keep-in-foreground",
            "--conf-file=/dev/null",
            "--no-resolv",
            "--no-hosts",
            "--pid-file=",
            "--user=root",
            "--group=",
            "--bind-interfaces",
            "--listen-address=127.0.0.1",
            f"--port={dns}",
            "--local=/#/",
            f"--address=/{DOMAIN}/127.0.0.1",
            "--local-ttl=300",
        ]
        with nginx(pictures, extra=extra) as secure, running(dnsmasq, folder):
            wait_for(lambda: is_listening(dns))
            starts = {
                False: f"http://h{{}}.{DOMAIN}:{plain}",
                True: f"https://h{{}}.{DOMAIN}:{secure}",
            }
            urls = [
                starts[is_https(host) and trust != "no TLS"].format(host) + path_of(row)
                for row, host in enumerate(hosts)
            ]
            environment = {
                "SSL_CERT_FILE": folder / "bundle",
                "PICSPIDER_NAMESERVERS": f"127.0.0.1:{dns}",
                "PICSPIDER_ALLOW_NETWORKS": "127.0.0.0/8",
            }
            yield Work(urls, len(urls), environment=environment)
