"""The Python client, its Scrapy pipeline, and a client that is generated from the schema."""

import asyncio
import json
import os
import re
import subprocess
import sys
import threading
import uuid

import httpx
import pytest
from openapi_spec_validator import validate

from picspider.client import AsyncClient, Client, GatewayError
from picspider.gateway import schemas
from tests.support.pictures import JPEG
from tests.support.processes import BIN, ROOT, clean_environment, free_port, outcome, picture_tasks
from tests.support.site import hang_up, in_turn, page, reply

GENERATOR = ROOT / ".tools/openapi/bin"


def run_python(code, folder, *arguments):
    command = [sys.executable, "-c", code, *arguments]
    done = subprocess.run(
        command, cwd=folder, env=clean_environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_docs_example_runs_and_imports_no_scrapy(gateway, site, tmp_path):
    example = re.findall(r"```python\n(.*?)```", (ROOT / "docs/client.md").read_text(), re.DOTALL)[
        0
    ]
    example = example.replace("http://127.0.0.1:9001", gateway.url)
    example = example.replace("https://example.org", site.origin).replace(
        "spring", uuid.uuid4().hex
    )
    ending = "\nimport sys; assert not {'scrapy', 'twisted', 'redis'} & set(sys.modules)"
    lines = run_python(example + ending, tmp_path).splitlines()
    assert (lines[0], len(lines)) == ("100 succeeded, 0 failed", 101)


def test_it_submits_any_number_and_tells_of_bad_ones(deployment, site):
    gateway = deployment.serve(workers=0, PICSPIDER_TOKEN="hush")
    tasks = [*picture_tasks(site, 2000, headers={}), {"key": "no url"}]
    with Client(gateway.url, token="hush") as client:
        assert client.configure("..", priority=2).priority == 2
        submission = client.submit(iter(tasks), batch="..")
        assert (submission.accepted, len(submission.warnings)) == (2000, 1)
        assert list(map(outcome, submission.refused)) == [(1005, "bad_field")]
        assert (client.steer("..", "pause").state, client.batch("..").total) == ("paused", 2000)
        with pytest.raises(TimeoutError, match="paused, with 2,000 pending"):
            client.wait("..", timeout=0.3)
        with pytest.raises(GatewayError, match="No such batch"):
            list(client.records("none"))
    with Client(gateway.url) as client, pytest.raises(GatewayError) as caught:
        client.batch("..")
    assert (caught.value.status, caught.value.reason) == (401, "unauthorized")


def test_the_asynchronous_one_does_the_same(gateway, site):
    name, text = uuid.uuid4().hex + "/春", "one\u2028line"

    async def run():
        async with AsyncClient(gateway.url) as client:
            calls = [
                {"url": site.serve("/api", text)},
                {"url": site.serve("/no", reply(status=404))},
            ]
            await client.submit(calls, batch=name, spider="interface")
            record = await client.download(site.url(), bucket="b", key=name, batch=name)
            assert await client.find(key=name) == [record]
            assert (await client.wait(name)).succeeded == 2
            assert [one["http_code"] async for one in client.records(name, failed=True)] == [404]
            return [one["data"].get("responseBody") async for one in client.records(name)]

    assert text in asyncio.run(run())


def test_it_waits_out_an_outage_and_a_slow_task(deployment, site):
    gateway = deployment.serve(PICSPIDER_REPLY_SECONDS=0.5)
    with Client(gateway.url) as client:
        slow = client.download(site.serve("/slow", reply(JPEG, delay=1.5)), bucket="b", key="k")
        assert outcome(slow) == (1000, None)
        deployment.server.kill()
        threading.Timer(1, deployment.server.start).start()
        assert client.submit(picture_tasks(site, 3)).accepted == 3
        assert client.wait("b").succeeded == 4


def test_a_fault_with_no_text_is_named():
    assert str(GatewayError.of(httpx.ReadTimeout(""))).endswith("does not answer (ReadTimeout).")


def test_a_data_frames_blank_is_sent_as_null(site):
    site.default = reply(b"[]", 202)
    with Client(site.origin) as client:
        client.submit([{"meta": {"width": float("nan")}}])
    assert site.visits[0].body == b'[{"meta":{"width":null}}]'


def test_it_never_sends_tasks_again_that_may_have_been_accepted(site):
    site.default = in_turn(hang_up, reply(b"[]", 202))
    with Client(site.origin) as client, pytest.raises(GatewayError, match="does not answer"):
        client.submit([{"url": "http://a.test/", "method": "POST"}], spider="interface")
    assert len(site.visits) == 1
    with Client(f"http://127.0.0.1:{free_port()}", patience=0) as client:
        with pytest.raises(GatewayError) as caught:
            client.batch("b")
        assert caught.value.reason == "unreachable"


SHOP_SPIDER = """
import scrapy

class Shop(scrapy.Spider):
    name = "shop"

    async def start(self):
        yield scrapy.Request(self.url)

    def parse(self, response):
        yield {"image_urls": [response.urljoin(one) for one in response.css("img::attr(src)").getall()]}
        yield {"title": "no pictures"}
"""


def test_another_project_hands_over_its_image_urls(gateway, shared, site, tmp_path):
    site.serve("/gone", reply(status=404))
    url = site.serve("/shop", page("<img src=1.jpg><img src=gone><img src=2.jpg>"))
    (tmp_path / "shop.py").write_text(SHOP_SPIDER)
    command = [BIN / "scrapy", "runspider", "shop.py", "-a", f"url={url}", "-O", "items.json"]
    command += ["-s", 'ITEM_PIPELINES={"picspider.client.pipeline.ImagesPipeline": 1}']
    command += ["-s", f"PICSPIDER_URL={gateway.url}", "-s", "TELNETCONSOLE_ENABLED=0"]
    done = subprocess.run(
        command, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True
    )
    items = json.loads((tmp_path / "items.json").read_text())
    empty, images = sorted((item["images"] for item in items), key=len)
    assert (empty, [one["url"] for one in images]) == ([], [site.url("/1.jpg"), site.url("/2.jpg")])
    assert {(shared.output / "save" / one["path"]).read_bytes() for one in images} == {JPEG}
    assert images[0]["path"].startswith("shop/")
    assert "'file_status_count/downloaded': 2" in done.stderr
    assert "/gone was not stored: The site answered 404" in done.stderr


GENERATED_USE = """
import sys
from picspider_client import Client, models
from picspider_client.api.default import (
    act_act_post as act,
    find_records_records_get as find,
    picture_download_picture_download_post as download,
    put_site_sites_pattern_put as put_site,
    steer_batch_batches_name_action_post as steer,
)

client, (url, name) = Client(sys.argv[1]), sys.argv[2:]
task = models.PictureTask(url=url, bucket=name, key=name, real=1)
print(download.sync(client=client, body=task).data.width)
task.real = 0
print([one.task_result for one in download.sync(client=client, body=[task])])
call = models.HtmlCall(url=url + ".html", role="crawler.plugin.downloader", cmd="html", engine=models.HtmlCallEngine.HTTP)
print(act.sync(client=client, body=call).response_body)
print(find.sync(client=client, key=name).records[-1].bucket == name)
print(steer.sync(name, models.SteerBatchBatchesNameActionPostAction.PAUSE, client=client).state)
print(put_site.sync(name + ".test", client=client, body=models.SiteRule(rate=2)).rate)
"""


def test_the_schema_is_valid_and_a_client_generated_from_it_works(gateway, site, tmp_path):
    document = gateway.get("/openapi.json").json
    validate(document)
    named = document["components"]["schemas"]
    assert set(re.findall(r'"#/components/schemas/(\w+)"', json.dumps(document))) <= set(named)
    assert {"503", "504"} <= set(document["paths"]["/act"]["post"]["responses"])
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    command = [GENERATOR / "openapi-python-client", "generate", "--path", "openapi.json"]
    environment = os.environ | {"PATH": f"{GENERATOR}{os.pathsep}{os.environ['PATH']}"}
    command += ["--meta", "none", "--fail-on-warning"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    site.serve("/a.jpg.html", "hello")
    printed = run_python(GENERATED_USE, tmp_path, gateway.url, site.url(), uuid.uuid4().hex)
    assert printed.split() == ["64", "[0]", "hello", "True", "paused", "2.0"]


def test_the_schemas_record_names_every_field_of_a_real_one(gateway, site):
    record = gateway.download(site.url(), batch="b", headers={})
    parsed = schemas.Record.model_validate(record)
    assert parsed.model_dump(by_alias=True, exclude_unset=True) == record
    assert not parsed.data.model_extra
