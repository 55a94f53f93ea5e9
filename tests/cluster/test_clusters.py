"""`download --on`: its division of a list, and the cases that need real Ray and Spark clusters."""

import hashlib
import random
from collections import Counter

import pytest

from picspider.cli.options import checked_config
from picspider.cluster.division import Division, count_parts, slice_size
from picspider.queues.limits import Sharing
from tests.support.network_namespace import run_in_private_network
from tests.support.processes import ROOT

CASES = ROOT / "tests/cluster/cluster_cases.py"
# Between them they use both engines, write to a folder and to S3, and lose a node.
MAIN_CASES = "(lost_node and ray) or (to_s3 and spark)"


@pytest.mark.fleet
def test_the_main_cases_on_ray_and_spark():
    run_in_private_network(CASES, "-k", MAIN_CASES)


@pytest.mark.long
def test_the_other_cases_on_ray_and_spark():
    run_in_private_network(CASES, "-k", f"not ({MAIN_CASES})")


def divided(sizes, cores, per_host=None, **settings):
    """Return how many rows each part has of each host."""
    config, rows = checked_config(settings), sum(sizes.values())
    parts = count_parts(rows, cores)
    large = [one for one in Counter(sizes).most_common() if one[1] > slice_size(rows, parts)]
    division = Division.of(rows, parts, large, Sharing().among(cores, per_host, config), config)
    return Counter(
        (host, division.part_of(host, hashlib.md5(f"{host}/{n}".encode()).hexdigest()))
        for host, size in sizes.items()
        for n in range(size)
    )


@pytest.mark.parametrize("seed", range(3))
def test_hosts_of_very_different_sizes_give_even_parts(seed):
    chance = random.Random(seed)
    sizes = {f"h{chance.random()}": 20_000 // rank**2 + 3 for rank in range(1, 3000)}
    rows, by_part = divided(sizes, cores=16), Counter()
    for (_, part), count in rows.items():
        by_part[part] += count
    assert len(by_part) == 16 and max(by_part.values()) < 1.1 * by_part.total() / 16
    parts_of = Counter(host for host, _ in rows)
    assert {parts_of[host] for host in sizes if sizes[host] < 20} == {1}


def test_a_host_is_spread_no_further_than_its_limits_allow():
    sizes = {"large.test": 5000, "a.shared.test": 300, "b.shared.test": 3}
    rows = divided(sizes, cores=16, per_host=3, PICSPIDER_HOST_RATES="*.shared.test=5")
    assert len({part for host, part in rows if host == "large.test"}) == 3
    assert len({part for host, part in rows if host != "large.test"}) == 1
