"""`picspider ship`, against real OpenSearch."""

import asyncio
import json
import re
import time
import uuid

import pytest
import trustme

from picspider.config import ConfigError
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.records import EchoedFields, TaskHistory, build_record, encode
from picspider.contract.tasks import PictureTask
from picspider.shipping.cluster import SearchCluster
from picspider.transport.client import basic_auth
from tests.support.fleet import forward_to
from tests.support.processes import ROOT, fetch, free_port, picture_tasks, wait_for
from tests.support.site import hang, hang_up, in_turn, reply

pytestmark = [pytest.mark.fleet, pytest.mark.long, pytest.mark.xdist_group("servers")]


@pytest.fixture
def prefix():
    return uuid.uuid4().hex


@pytest.fixture
def front(make_site, search):
    front = make_site()
    front.default = forward_to(search.origin)
    return front


def write_record(deployment, *, date="2026-03-02", meta=None, changes=None):
    echo = EchoedFields("b", "k", "http://example.org/a.jpg", 0, 0, meta)
    history = TaskHistory(task_id=str(uuid.uuid4()), started=time.time())
    record = build_record(PictureTask, echo, history, error=TaskError(Reason.DNS, "No such host."))
    file = deployment.output / f"results/b/{date}/{history.task_id}.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(encode(record | (changes or {})))
    return history.task_id


def indexed(search, prefix):
    documents = search.documents(prefix)
    assert all(document["_version"] == 1 for document in documents)
    return sorted(document["_id"] for document in documents)


def test_each_record_once_and_the_mapping_never_grows(deployment, search, prefix, site):
    deployment.crawl(), deployment.crawl("interface")
    metas = [{"a": 1}, {"a": {"b": "text"}}, {"a": [1, "x", {}], "": 10**30, ".": None, "a.b": 1}]
    tasks = picture_tasks(site, 30, "k" * 40_000)
    deployment.push(*(task | {"meta": metas[n % 3] | {f"f{n}": n}} for n, task in enumerate(tasks)))
    deployment.push("junk", {"url": "nowhere", "key": "专" * 20_000, "bucket": "b"})
    url = site.serve("/api", reply("a body", headers={"X-One-Off": "1", "X.Dotted.": "2"}))
    deployment.push({"url": url}, spider="interface")
    records = {record["task_id"]: record for record in deployment.wait_for_records(33)}

    first, again = (deployment.run("ship", search.origin, "--index", prefix) for _ in range(2))
    assert (first.returncode, first.stderr) == (0, "")
    assert re.match("Indexed 33 .* 0 were there", first.stdout)
    assert re.match("Indexed 0 .* 33 were there", again.stdout)
    assert indexed(search, prefix) == sorted(records)
    for document in search.documents(prefix):
        source = document["_source"]
        assert source["meta"] == records[document["_id"]]["meta"]
        assert "responseBody" not in source["data"]
        assert (deployment.output / "results" / source["record"]).exists()
    (index,) = search.ask(f"{prefix}-*/_mapping").values()
    shipped = json.loads((ROOT / "picspider/shipping/mappings.json").read_text())
    assert index["mappings"]["properties"] == shipped["properties"]
    assert search.ask(f'{prefix}-*/_count?q=host:"{site.host}"')["count"] == 31


def test_a_bad_record_is_named_and_stops_no_other(deployment, search, prefix):
    good = [write_record(deployment, meta={"big": "x" * 900_000}) for _ in range(4)]
    good.append(write_record(deployment, date="2026-03-03", meta={"k" * 60_000: 1}))
    write_record(deployment, date="2026-03-01")
    wrong_type = write_record(deployment, changes={"http_code": "many"})
    too_large = write_record(deployment, meta={"big": "x" * 3_000_000})
    (deployment.output / "results/b/2026-03-02/cut.json").write_text('{"task_id"')

    result = deployment.run("ship", search.origin, "--index", prefix, "--since", "2026-03-02")
    assert result.returncode == 1
    assert "Rejected or unreadable: 3." in result.stdout
    assert all(name in result.stderr for name in (wrong_type, too_large, "cut.json"))
    assert indexed(search, prefix) == sorted(good)


def test_records_wait_for_a_read_only_index(deployment, search, prefix):
    ids = [write_record(deployment)]
    deployment.run("ship", search.origin, "--index", prefix)
    search.ask(f"{prefix}-*/_settings", {"index.blocks.write": True}, "PUT")
    ids += [write_record(deployment), write_record(deployment, date="2026-03-03")]
    shipper = deployment.start("ship", search.origin, "--index", prefix)
    shipper.wait_for_log("cluster_block_exception")
    search.ask(f"{prefix}-*/_settings", {"index.blocks.write": False}, "PUT")
    assert shipper.popen.wait(30) == 0
    assert indexed(search, prefix) == sorted(ids)


def test_records_wait_at_the_shard_limit(deployment, search, prefix):
    def limit(shards):
        search.ask(
            "_cluster/settings", {"persistent": {"cluster.max_shards_per_node": shards}}, "PUT"
        )

    ids = [write_record(deployment, date=f"2026-03-0{day}") for day in (1, 2, 3)]
    limit(1)
    try:
        shipper = deployment.start("ship", search.origin, "--index", prefix)
        shipper.wait_for_log("puts records off")
    finally:
        limit(None)
    assert shipper.popen.wait(30) == 0
    assert indexed(search, prefix) == sorted(ids)


def test_a_serverless_cluster_gets_a_template_without_replicas(deployment, search, prefix, front):
    working = front.default
    refusal = (
        "Settings [index.auto_expand_replicas] are not available when running in serverless mode"
    )
    front.default = lambda handler: (
        reply(json.dumps({"error": {"reason": refusal}}), 400)
        if b"replicas" in handler.visit.body
        else working
    )(handler)
    ids = [write_record(deployment)]
    assert deployment.run("ship", front.origin, "--index", prefix).returncode == 0
    assert indexed(search, prefix) == ids
    (index,) = search.ask(f"{prefix}-*/_mapping").values()
    assert index["mappings"]["properties"]["host"]["type"] == "keyword"


def test_a_lost_answer_doubles_nothing(deployment, search, prefix, front):
    def index_and_hang_up(handler):
        fetch(f"{search.origin}/_bulk", handler.visit.body, dict(handler.visit.headers))
        hang_up(handler)

    front.serve("/_bulk", in_turn(reply(status=429), index_and_hang_up, front.default))
    ids = [write_record(deployment) for _ in range(5)]
    assert deployment.run("ship", front.origin, "--index", prefix).returncode == 0
    assert indexed(search, prefix) == sorted(ids)


def test_following_through_outages_restarts_and_a_trimmed_stream(
    deployment, search, prefix, front, site
):
    def finish(bucket):
        deployment.push(*picture_tasks(site, 10, bucket))
        deployment.wait_for_records(10, bucket), deployment.wait_until_drained()

    def wait_until_shipped():
        ids = sorted(record["task_id"] for record in deployment.records())
        wait_for(lambda: indexed(search, prefix) == ids)

    deployment.crawl()
    command = ("ship", front.origin, "--index", prefix, "--follow")
    finish("before")
    shipper = deployment.start(*command)
    shipper.wait_for_log("following new records")
    working, front.default = front.default, hang_up
    finish("cluster-down")
    shipper.wait_for_log("waiting for it")
    front.default = working
    deployment.server.kill(), deployment.server.start()
    finish("redis-restarted")
    wait_until_shipped()

    shipper.kill()
    finish("shipper-down")
    shipper = deployment.start(*command)
    wait_until_shipped()
    assert shipper.stop() == 0
    assert "Looking through" not in shipper.log

    finish("trimmed")
    deployment.redis.xtrim("picspider:finished", 3, approximate=False)
    deployment.redis.config_set("maxmemory", 1)
    shipper = deployment.start(*command)
    wait_until_shipped()

    deployment.redis.config_set("maxmemory", 0)
    deployment.redis.xadd("picspider:finished", {"r": "b/2026-03-02/on-another-node.json"})
    shipper.wait_for_log("PICSPIDER_RESULTS")


def test_a_login_and_a_private_authority(deployment, search, prefix, make_site, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    front = make_site(certificate=authority.issue_cert("127.0.0.1"))
    accepted = (basic_auth("me", "p@ss:word"), "ApiKey a2V5")
    front.default = lambda handler: (
        forward_to(search.origin)
        if handler.headers["Authorization"] in accepted
        else reply(status=401)
    )(handler)
    ids = [write_record(deployment)]

    def ship(url, *options, **environment):
        result = deployment.run("ship", url, "--index", prefix, *options, **environment)
        assert "word" not in result.stdout + result.stderr
        return result.returncode, result.stderr

    trust = ("--ca-file", tmp_path / "ca.pem")
    for options, advice in (((), "--ca-file"), ((*trust, "--login", "me:word"), "--login")):
        status, message = ship(front.origin, *options)
        assert (status, advice in message) == (2, True)
    assert ship(front.origin.replace("//", "//me:p%40ss:word@"), *trust) == (0, "")
    assert ship(front.origin, *trust, PICSPIDER_SHIP_LOGIN="me:p@ss:word") == (0, "")
    assert ship(front.origin, *trust, "--api-key", "a2V5") == (0, "")
    assert indexed(search, prefix) == ids


def test_a_wrong_address_is_named(deployment, site):
    for url, words in (
        (f"http://127.0.0.1:{free_port()}", "does not answer"),
        (site.origin, "is it Elasticsearch or OpenSearch?"),
        (site.origin.replace("http", "https"), "does not speak TLS"),
        ("search:9200", "must be like"),
    ):
        result = deployment.run("ship", url, "--patience", 0)
        assert (result.returncode, words in result.stderr) == (2, True)


def test_a_cluster_that_hangs_is_said_to_have_timed_out(site, monkeypatch):
    monkeypatch.setattr("picspider.shipping.cluster._REQUEST_SECONDS", 0.1)
    site.default = hang

    async def ask():
        cluster = SearchCluster(site.origin, login=None, api_key=None, ca_file=None, patience=0)
        async with cluster:
            await cluster.ask("GET", "", b"")

    with pytest.raises(ConfigError, match=r"does not answer \(timed out\)"):
        asyncio.run(ask())


def test_the_kibana_objects_use_fields_that_the_index_has(deployment, search, site):
    deployment.crawl()
    deployment.push(*picture_tasks(site, 1), site.serve("/gone", reply(status=404)))
    deployment.wait_for_records(2)
    assert deployment.run("ship", search.origin).returncode == 0
    text = (ROOT / "deploy/kibana.ndjson").read_text()
    objects = {one["id"]: one for one in map(json.loads, text.splitlines())}
    for saved in objects.values():
        assert all(objects[used["id"]]["type"] == used["type"] for used in saved["references"])

    view = objects["picspider"]["attributes"]
    aggregated = {view["timeFieldName"], *re.findall(r'\\"field\\": ?\\"([^\\]+)', text)}
    filtered = set(re.findall(r'\\"query\\": ?\\"(?:not )?([\w.]+) ?:', text))
    listed = {name for one in objects.values() for name in one["attributes"].get("columns", ())}
    assert len(aggregated) > 5 and filtered and listed
    search.ask(f"{view['title']}/_refresh", method="POST")
    fields = search.ask(f"{view['title']}/_field_caps?fields=*")["fields"]
    for name in aggregated | filtered | listed:
        (abilities,) = fields[name].values()
        assert abilities["aggregatable" if name in aggregated else "searchable"], name
        assert search.ask(f"{view['title']}/_count", {"query": {"exists": {"field": name}}})[
            "count"
        ]
