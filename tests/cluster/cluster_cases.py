"""`download --on`, on real clusters. test_clusters.py runs these in a private network."""

import json
import signal
import sys
import threading
from collections import Counter

import pytest

from tests.support.clusters import RayCluster, SparkCluster, has_a_worker
from tests.support.datasets import (
    pictures_by_address,
    shard_numbers,
    shards_in,
)
from tests.support.lists import manifest, parquet, write_list
from tests.support.processes import FORBIDDEN, Process, wait_for
from tests.support.site import Gauge, when


@pytest.fixture(scope="module", params=[RayCluster, SparkCluster], ids=["ray", "spark"])
def cluster(request, tmp_path_factory):
    cluster = request.param(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.close()


def start_on(cluster, deployment, *arguments, **settings):
    command = ["download", *arguments, "--on", cluster.name]
    return deployment.start(*command, **cluster.settings, **settings)


def run_on(cluster, deployment, *arguments, status=0, **settings):
    process = start_on(cluster, deployment, *arguments, **settings)
    assert process.popen.wait(180) == status, process.log
    assert "Traceback" not in process.log
    return process.log


def write_parquet(deployment, urls, name="list.parquet", **columns):
    table = {"key": [f"k{n}" for n in range(len(urls))], "url": urls, **columns}
    (deployment.folder / name).parent.mkdir(exist_ok=True)
    (deployment.folder / name).write_bytes(parquet(table))
    return name


def keys_of(folder):
    return sorted(facts["key"] for shard in shards_in(folder).values() for facts in shard)


def test_a_list_to_a_folder_with_a_transform_a_proxy_and_the_guard(
    cluster, deployment, make_site, make_proxy
):
    large, small, forbidden = make_site(), make_site("127.0.0.2"), make_site(FORBIDDEN)
    large.default = small.default = pictures_by_address
    urls = [large.url(f"/{n}.jpg") for n in range(1090)] + [
        small.url(f"/{n}.jpg") for n in range(9)
    ]
    write_parquet(deployment, urls, "lists/a.parquet", score=list(range(len(urls))))
    signed = small.url("/x.jpg?X-Amz-Signature=hush")
    lines = ["key,url,score", f"signed,{signed},0.5", f"guarded,{forbidden.url()},", "none,,"]
    write_list(deployment, lines, "lists/b.csv")
    (deployment.folder / "helper.py").write_text("import os\nnode = os.getppid")
    source = "import helper\ndef mark(sample):\n    sample.columns['node'] = helper.node()\n    return sample"
    (deployment.folder / "marking.py").write_text(source)
    proxy = make_proxy(password="sesame")
    write_list(deployment, [proxy.url], "proxies.txt")
    command = ["lists", "--dataset", "set", "--shard-size", 400, "--transform", "marking:mark"]

    log = run_on(cluster, deployment, *command, "--proxy", "@proxies.txt", status=1)

    folder = deployment.folder / "set"
    assert "1,100 stored and 2 failed" in log and "this machine reads it" not in log
    assert keys_of(folder) == sorted([*(f"k{n}" for n in range(1099)), "signed"])
    assert (sorted(map(len, shards_in(folder).values())), shard_numbers(folder)) == (
        [300, 400, 400],
        [0, 1, 2],
    )
    assert {visit.client[0] for visit in large.visits + small.visits} == {proxy.exit}
    # On a busy machine a request may time out, and be made again.
    assert (1090 <= len(large.visits) < 1100, forbidden.visits) == (True, [])
    # One host has nearly all the rows, and still neither node stood idle.
    by_node = Counter(facts["node"] for shard in shards_in(folder).values() for facts in shard)
    assert len(by_node) == 2 and min(by_node.values()) > 450
    rows = manifest(deployment.output)
    assert [row["row"] for row in rows] == [*range(1, 1100), 2, 3, 4]
    assert [row["reason"] for row in rows[-3:]] == [None, "address_refused", "bad_field"]
    assert (deployment.output / "report.html").exists()
    assert deployment.run("dataset", "check", "set").returncode == 0
    assert not [*folder.glob(".picspider/jobs/*"), *folder.glob(".picspider/leftovers/*")]
    assert not [one for one in folder.rglob("*") if one.is_file() and b"hush" in one.read_bytes()]


def test_from_python_to_s3_within_the_jobs_limits(cluster, deployment, site, s3):
    site.default = gauge = Gauge(pictures_by_address, delay=0.02)
    location = s3.new_location()
    connect = {
        "ray": "import ray; ray.init()",
        "spark": "import os, pyspark.sql; "
        "spark = pyspark.sql.SparkSession.builder.master(os.environ.pop('SPARK_MASTER')).getOrCreate()",
    }
    still_connected = {"ray": "ray.is_initialized()", "spark": "spark.range(3).count() == 3"}
    script = f"""
{connect[cluster.name]}
import picspider
rows = [dict(key=n, url=f"{site.origin}/{{n}}.jpg") for n in range(60)]
flags = dict(dataset="{location}", on="{cluster.name}", shard_size=25, per_host=1, rate=30)
def widen(sample):
    sample.columns["wide"] = True
    return sample
first = picspider.download(rows, transform=widen, **flags)
rows[0]["url"] += "?mended"
second = picspider.download(rows, transform=widen, sync=True, **flags)
print("result", first.stored, second.samples, second.changes["changed"], {still_connected[cluster.name]})
"""
    environment = deployment.environment(**cluster.settings, **s3.environment)
    process = Process([sys.executable, "-c", script], deployment.folder, environment)
    deployment.processes.append(process)
    assert process.popen.wait(180) == 0, process.log
    assert "result 60 60 1 True" in process.log
    assert (len(site.visits), gauge.most) == (61, 1)
    assert site.visits[59].time - site.visits[0].time > 59 / 30 - 0.1
    assert sum(json.loads(s3.read(location, "sizes.json").body).values()) == 60
    assert not [name for name in s3.names(location) if "/jobs/" in name or "/leftovers/" in name]


def test_a_destination_that_a_node_lacks_is_refused(cluster, deployment, site):
    name = write_list(deployment, [site.url()])
    log = run_on(cluster, deployment, name, "--dataset", cluster.private / "set", status=2)
    assert "does not share" in log and site.visits == []


def test_originals_from_a_list_that_a_node_lacks(cluster, deployment, site):
    site.default = pictures_by_address
    name = cluster.private / "list.txt"
    name.write_text("".join(f"{site.url(f'/{n}.jpg')}\n" for n in range(40)))
    assert "this machine reads it" in run_on(cluster, deployment, name)
    assert len(deployment.records()) == len(deployment.files("save")) == len(site.visits) == 40
    assert deployment.run("download", name).returncode == 0
    assert len(site.visits) == 40


def test_an_interrupted_job_keeps_what_it_has_fetched(cluster, deployment, site):
    released = threading.Event()
    site.default = pictures_by_address
    site.serve("/late", when(released, pictures_by_address))
    urls = [site.url(f"/{n}.jpg") for n in range(50)] + [site.url(f"/late?{n}") for n in range(4)]
    name, folder = write_parquet(deployment, urls), deployment.folder / "set"
    process = start_on(cluster, deployment, name, "--dataset", "set")
    wait_for(lambda: len(site.visits) == 54)
    assert process.stop(signal.SIGINT) == 130
    # A takedown reaches the samples that are in no shard yet.
    left = len([*folder.glob(".picspider/leftovers/*.tar")])
    assert deployment.run("dataset", "remove", "set", "--key", "k0", "--yes").returncode < 2
    assert len([*folder.glob(".picspider/leftovers/*.tar")]) == left - 1 == 1
    released.set()
    site.visits.clear()
    assert deployment.run("download", name, "--dataset", "set").returncode == 0
    assert keys_of(folder) == sorted(f"k{n}" for n in range(1, 54))
    assert 4 < len(site.visits) < 45


def test_the_short_shards_of_many_parts_are_joined(cluster, deployment, site):
    site.default = pictures_by_address
    name = write_parquet(deployment, [site.url(f"/{n}.jpg") for n in range(170)])
    run_on(cluster, deployment, name, "--dataset", "set", "--shard-size", 50, "--workers", 9)
    folder = deployment.folder / "set"
    assert sorted(map(len, shards_in(folder).values())) == [20, 50, 50, 50]
    assert (len(set(keys_of(folder))), len(site.visits)) == (170, 170)


def test_a_lost_node_costs_only_its_unfinished_work(cluster, deployment, site):
    """It comes last, since the cluster has one node afterwards."""
    released, folder = threading.Event(), deployment.folder / "set"
    site.default = pictures_by_address
    site.serve("/late", when(released, pictures_by_address))
    urls = [site.url(f"/{n}.jpg") for n in range(200)] + [site.url(f"/late?{n}") for n in range(20)]
    name = write_parquet(deployment, urls)
    process = start_on(cluster, deployment, name, "--dataset", "set", "--shard-size", 20)
    wait_for(lambda: len(site.visits) == 220 and len([*folder.glob("*.tar")]) >= 9)
    assert has_a_worker(cluster.nodes[1])
    cluster.nodes[1].kill()
    released.set()
    assert process.popen.wait(180) == 0, process.log
    assert keys_of(folder) == sorted(f"k{n}" for n in range(220))
    assert 220 < len(site.visits) < 220 + 20 + 20
    assert shard_numbers(folder) == list(range(11))
    assert deployment.run("dataset", "check", "set").returncode == 0
