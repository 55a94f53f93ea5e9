"""Who may call the gateway."""

import base64

import pytest

from tests.support.processes import fetch

BEARER = {"Authorization": "Bearer open-sesame"}
BASIC = {"Authorization": "Basic " + base64.b64encode(b"anyone:open-sesame").decode()}


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "rebound.example"},
        {"Host": "rebound.example:9001", "Origin": "http://rebound.example:9001"},
    ],
)
def test_another_page_cannot_call_through_a_visitors_browser(gateway, site, headers):
    task = {"url": site.url(), "key": "k", "bucket": "b", "real": 1}
    assert gateway.post("/picture_download", task, headers=headers).status == 403
    assert site.visits == []


@pytest.mark.parametrize("name", ["Forwarded", "X-Forwarded-For", "X-Real-IP"])
def test_a_reverse_proxy_does_not_open_a_gateway_that_has_no_token(gateway, name):
    refused = gateway.get("/batches", headers={name: "192.0.2.1"})
    assert (refused.status, b"PICSPIDER_TOKEN" in refused.body) == (403, True)
    assert gateway.get("/healthz", headers={name: "192.0.2.1"}).status == 200


def test_a_proxy_that_checks_its_callers_itself_can_be_trusted(deployment):
    gateway = deployment.serve(workers=0, PICSPIDER_TRUSTED_CLIENTS="127.0.0.1")
    assert gateway.get("/batches", headers={"X-Forwarded-For": "192.0.2.1"}).status == 200


def test_the_gateways_own_pages_can(gateway):
    assert gateway.get("/docs", headers={"Origin": gateway.url}).status == 200
    assert gateway.get("/docs", headers={"Host": f"localhost:{gateway.port}"}).status == 200


def test_a_token_guards_every_route_but_healthz(deployment):
    gateway = deployment.serve(
        workers=0, PICSPIDER_TOKEN="open-sesame", PICSPIDER_TRUSTED_CLIENTS="127.0.0.7/32"
    )
    for path in ("/", "/docs", "/openapi.json", "/metrics", "/tasks/a", "/save/a/b/c.jpg"):
        assert gateway.get(path).status == 401
    assert gateway.post("/picture_download", {}).status == 401
    assert gateway.get("/docs").headers["WWW-Authenticate"].startswith("Basic")
    for wrong in ("Bearer open", "Bearer", "Basic !", "Bearer é", "open-sesame"):
        assert gateway.get("/docs", headers={"Authorization": wrong}).status == 401
    assert gateway.get("/docs", headers={"X-Forwarded-For": "127.0.0.7"}).status == 401

    assert gateway.get("/docs", headers=BEARER | {"Host": "any.example"}).status == 200
    assert gateway.get("/docs", headers=BASIC).status == 200
    assert gateway.get("/docs", headers=BASIC | {"Origin": "http://other.example"}).status == 403
    assert gateway.get("/docs", source="127.0.0.7").status == 200
    assert "open-sesame" not in gateway.log


def test_listening_beyond_loopback_needs_a_token_or_trusted_clients(deployment):
    refused = deployment.run("serve", "--host", "0.0.0.0", "--port", "0")
    assert refused.returncode == 2
    assert "PICSPIDER_TOKEN" in refused.stderr

    gateway = deployment.serve(
        "--host", "0.0.0.0", workers=0, PICSPIDER_TRUSTED_CLIENTS="127.0.0.7"
    )
    assert (
        fetch(f"{gateway.url}/docs", source="127.0.0.7", headers={"Host": "crawler"}).status == 200
    )
    assert fetch(f"{gateway.url}/docs", source="127.0.0.8").status == 403
