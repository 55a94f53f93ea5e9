"""Everything together: two scrapyd nodes, one Redis, one S3 and one OpenSearch."""

import json
import uuid

import pytest

from tests.support.fleet import ScrapydNode, clean_clone
from tests.support.pictures import jpeg
from tests.support.processes import outcome, picture_tasks, wait_for
from tests.support.site import reply

pytestmark = [pytest.mark.fleet, pytest.mark.long, pytest.mark.xdist_group("servers")]

TASKS = 300


def test_a_node_dies_and_every_picture_and_record_is_there_once(
    deployment, s3, search, site, tmp_path
):
    store, results, prefix = s3.new_location(), s3.new_location(), uuid.uuid4().hex
    deployment.settings |= s3.environment | {"PICSPIDER_STORE": store, "PICSPIDER_RESULTS": results}
    for number in range(TASKS):
        site.serve(f"/{number}.jpg", reply(jpeg(seed=number), delay=0.2))
    checkout = clean_clone(tmp_path)
    doomed, survivor = nodes = [ScrapydNode(deployment) for _ in range(2)]
    for node in nodes:
        node.deploy(checkout)
    jobs = {node: node.schedule("picture_download", PICSPIDER_LEASE_SECONDS=5) for node in nodes}
    wait_for(lambda: all("Waiting for tasks" in node.log_of(job) for node, job in jobs.items()))
    deployment.start("ship", search.origin, "--index", prefix, "--follow")

    deployment.push(*picture_tasks(site, TASKS))
    wait_for(lambda: len(list(doomed.folder.glob("output/backup/b/*/*"))) >= 20)
    doomed.process.kill()
    deployment.wait_until_drained(seconds=90)
    assert "tasks from a dead worker" in survivor.log_of(jobs[survivor])

    pictures = s3.names(store)
    assert sorted(int(name.split("/")[1]) for name in pictures) == list(range(TASKS))
    for name in pictures:
        assert s3.read(store, name).body == jpeg(seed=int(name.split("/")[1]))
    records = [json.loads(s3.read(results, name).body) for name in s3.names(results)]
    assert sorted(int(record["data"]["key"]) for record in records) == list(range(TASKS))
    assert {outcome(record) for record in records} == {(1000, None)}

    wait_for(lambda: len(search.documents(prefix)) >= TASKS)
    documents = sorted((one["_id"], one["_version"]) for one in search.documents(prefix))
    assert documents == sorted((record["task_id"], 1) for record in records)
