"""GET /metrics."""

import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.pictures import JPEG
from tests.support.processes import free_port, picture_tasks, wait_for
from tests.support.proxies import ProxyServer
from tests.support.site import reply

pytestmark = pytest.mark.fleet


def samples(gateway):
    families = text_string_to_metric_families(gateway.get("/metrics").body.decode())
    return {
        (sample.name.removeprefix("picspider_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_a_gateway_reports_the_whole_fleet(deployment, site, tmp_path):
    proxy = ProxyServer(tmp_path, "http", "127.0.0.9")
    deployment.processes.append(proxy.process)
    gateway = deployment.serve(workers=0)
    deployment.crawl(PICSPIDER_PROXIES=f"{proxy.url},127.0.0.1:{free_port()}")
    deployment.crawl(CONCURRENT_REQUESTS=2, PICSPIDER_PROXIES=proxy.url)
    deployment.push(*picture_tasks(site, 30, "secret-bucket"), site.serve("/x", reply(status=404)))
    deployment.push(site.url(), site.url(), spider="html")
    deployment.wait_until_drained()
    spider = "picture_download"
    wait_for(lambda: samples(gateway)["healthy_proxies", spider] == 1)

    found = samples(gateway)
    assert found["results_total", "none", spider, "1000"] == 30
    assert found["results_total", "status", spider, "1002"] == 1
    assert found["downloaded_bytes_total", spider] == 30 * len(JPEG)
    assert found["task_duration_seconds_bucket", "+Inf", spider] == 31
    assert found["task_duration_seconds_sum", spider] > 0
    assert (found["workers", spider], found["proxies", spider]) == (2, 2)
    assert (found["backlog_tasks", "html"], found["workers", "html"]) == (2, 0)
    assert found[("bloom_complete",)] == 1
    assert 0 < found[("bloom_fill_ratio",)] < 0.001

    text = gateway.get("/metrics").body
    assert b"secret-bucket" not in text and b"127.0.0" not in text
    subprocess.run(["promtool", "check", "metrics"], input=text, check=True)
