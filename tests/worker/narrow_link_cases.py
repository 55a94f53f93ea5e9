"""A link that the kernel holds to 8 Mbit/s. test_load.py runs this in a private network."""

import os
import subprocess

from tests.support.lists import write_list
from tests.support.network_namespace import is_in_private_network
from tests.support.pictures import JPEG
from tests.support.site import reply


def test_no_row_is_lost_to_the_workers_own_load(deployment, download, make_site):
    assert is_in_private_network()
    path = {"PATH": f"{os.environ['PATH']}:/usr/sbin"}
    for command in (
        "ip link set lo mtu 1500",
        "tc qdisc add dev lo root tbf rate 8mbit burst 16kb latency 100ms",
    ):
        subprocess.run(command.split(), env=path, check=True)
    sites = [make_site() for _ in range(15)]
    for site in sites:
        site.default = reply(JPEG + bytes(60_000))
    name = write_list(deployment, [site.url(f"/{n}.jpg") for site in sites for n in range(14)])
    # All at once, each would take 13 s.
    result = download(name, "--timeout", 4, "--retries", 0)
    assert "210 stored and 0 failed" in result.stdout
    assert "limited by the link" in result.stderr
