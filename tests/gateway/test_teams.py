"""Teams on one service: what each may reach, their shares, and the audit."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, urlsplit

import pytest

from tests.support.callers import OPERATORS_TOKEN, Caller, add_team
from tests.support.pictures import JPEG, jpeg
from tests.support.placeholder_web import GUILTY
from tests.support.processes import fetch, outcome, picture_tasks, wait_for
from tests.support.route_parts import WITH_MEDIA_PIPELINES, serve_with_media_stores
from tests.support.site import Site, json_page, page, reply

SECRET = "only-red-knows"
ACT = {"role": "crawler.plugin.downloader"}


class Service:
    """A service with the teams red and blue. Red has one picture and one failure."""

    def __init__(self, deployment):
        self.deployment, self.site = deployment, Site()
        spiders = "picture_download,html,interface"
        self.gateway = deployment.serve(spiders=spiders, PICSPIDER_TOKEN=OPERATORS_TOKEN)
        self.operator = Caller(self.gateway, OPERATORS_TOKEN)
        self.red, self.blue = (add_team(deployment, self.gateway, name) for name in ("red", "blue"))
        self.url, gone = self.site.url(f"/{SECRET}.jpg"), self.site.serve("/x", reply(status=404))
        own = {"bucket": "red", "batch": "spring", "key": "k", "meta": {"note": SECRET}, "real": 1}
        self.record = self.red.post("/picture_download", own | {"url": self.url}).json
        self.red.post("/picture_download", own | {"url": gone})
        wait_for(lambda: len(self.red.records("spring")) == 2)
        self.picture = urlsplit(self.record["data"]["src"]).path


@pytest.fixture(scope="module")
def service(make_deployment):
    deployment = make_deployment()
    service = Service(deployment)
    yield service
    service.site.close()
    deployment.close()


def test_no_route_gives_or_changes_anything_of_another_team(service):
    """Walks the OpenAPI document, so a new route fails here until it has been thought about."""
    record, (_, _, bucket, key, file) = service.record, service.picture.split("/")
    (kept,) = service.deployment.output.glob(f"results/red/*/{record['task_id']}.json")
    in_path = {
        "bucket": bucket,
        "key": key,
        "file": file,
        "name": "spring",
        "action": "cancel",
        "task_id": record["task_id"],
        "day": kept.parent.name,
        "date": kept.parent.name,
        "spider": "picture_download",
        "pattern": "example.org",
    }
    task = {"url": service.url, "key": "k", "bucket": "red"}
    requests = {
        "POST /picture_download": (task, 403),
        "POST /queues/{spider}": ([task], 403),
        "POST /act": (ACT | task | {"cmd": "interface", "save": True}, 403),
        "POST /links": ({"urls": [record["data"]["src"]]}, 404),
        # These two are blue's own batch of that name.
        "PUT /batches/{name}": ({"priority": -5}, 200),
        "POST /batches/{name}/list": (None, 400),
    }
    open_to_all = {"GET /healthz", "GET /batches", "GET /records"}
    paths = service.blue.get("/openapi.json").json["paths"]
    routes = [f"{method.upper()} {path}" for path in paths for method in paths[path]]
    assert len(routes) > 20
    for route in sorted(routes, key=requests.__contains__):
        method, path = route.split()
        path = path.format(**in_path)
        path = re.sub(r"^(/results/.*/).*", rf"\g<1>{kept.name}", path) if file in path else path
        query = f"?url={quote(service.url)}" if route == "GET /records" else ""
        body, status = requests.get(route, (None if method == "GET" else {}, None))
        answer = service.blue.call(method, path + query, body)
        allowed = {status} if status else {200} if route in open_to_all else {403, 404}
        assert answer.status in allowed, (route, answer.body)
        assert SECRET.encode() not in answer.body, route
        if method == "GET" and route not in open_to_all and "/sites" not in route:
            assert service.operator.get(f"{path}?team=red").status == 200, route
        assert service.blue.call(method, f"{path}?team=red", body).status == 403 or "health" in path
    spring = service.red.get("/batches/spring").json
    assert (spring["state"], spring["priority"], spring["total"]) == ("open", 0, 2)


def test_the_dashboards_routes_show_a_team_only_its_own(service):
    cause = {"spider": "picture_download", "reason": "status", "code": "404"}
    for path in (
        "buckets",
        "gallery?bucket=red",
        "pictures?key=k",
        "batch/pictures?name=spring",
        "failures",
        "failures/tasks?spider=picture_download&reason=status",
    ):
        assert re.search(rb'"red"|"404"', service.red.get(f"/dashboard/{path}").body), path
        assert not re.search(rb'"red"|"404"', service.blue.get(f"/dashboard/{path}").body), path
    thumbnail = service.picture.replace("/save/", "/dashboard/thumbnails/")
    assert [one.get(thumbnail).status for one in (service.red, service.blue)] == [200, 404]
    assert service.blue.post("/dashboard/failures/dismiss", cause).json == {"dismissed": 0}
    assert not service.blue.post("/dashboard/failures/retry", cause).json.get("retried")
    assert service.red.get("/dashboard/failures").json[0]["count"] == 1
    assert service.blue.get("/dashboard/fleet").status == 403
    assert service.blue.post("/dashboard/site", {"pattern": "a.org", "rule": {}}).status == 403


def test_a_team_reads_its_own_and_the_operator_reads_all(service):
    for caller in (service.red, service.operator):
        assert caller.get(service.picture).body == JPEG
        assert caller.get(f"/tasks/{service.record['task_id']}").json["meta"] == {"note": SECRET}
        assert len(caller.get(f"/records?url={quote(service.url)}").json["records"]) == 1
    assert (service.record["team"], service.record["batch"]) == ("red", "spring")
    assert service.operator.get("/batches/spring").status == 404
    shown = service.deployment.run("batch", "show", "spring", "--team", "red", "--json")
    assert json.loads(shown.stdout)["total"] == 2


def test_a_task_can_not_claim_another_team_or_send_its_children_there(service, site):
    claim = {"picspiderTeam": {"name": "red", "buckets": ["*"]}, "url": site.url(), "key": "c"}
    assert service.blue.post("/picture_download", claim | {"bucket": "red"}).status == 403
    address = site.serve("/page", page('<img src="/child.jpg">'))
    task = {"url": address, "bucket": "blue", "batch": "pages", "engine": "http"}
    assert service.blue.post("/queues/html", task | {"pictures": {"bucket": "red"}}).status == 403
    assert service.blue.post("/queues/html", task | {"pictures": {}}).status == 202
    assert service.blue.finished("pages")["succeeded"] == 2
    assert {(one["team"], one["bucket"]) for one in service.blue.records("pages")} == {
        ("blue", "blue")
    }
    rows = f"url,bucket\n{site.url()},blue\n{site.url()},red\n"
    assert service.blue.upload("mixed", rows).status == 403
    assert service.blue.get("/batches/mixed").status == 404


def test_sessions_and_reply_lists_are_a_teams_own(service, site):
    login = site.serve("/login", reply("in", headers={"Set-Cookie": f"sid={SECRET}"}))
    for caller, name, url in (
        (service.red, "red", login),
        (service.blue, "blue", site.url("/blue")),
        (service.red, "red", site.url("/red")),
    ):
        task = {"cmd": "interface", "url": url, "bucket": name, "session": "s"}
        assert caller.post("/act", ACT | task).status == 200
    assert [site.visits_to(path)[0].headers["Cookie"] for path in ("/blue", "/red")] == [
        None,
        f"sid={SECRET}",
    ]
    task = {"url": site.url(), "key": "r", "bucket": "blue", "reply_to": "done"}
    assert service.blue.post("/queues/picture_download", task).status == 202
    (name,) = wait_for(lambda: service.deployment.redis.keys("*done"))
    assert name.endswith(b"blue/done")


def test_a_site_rules_secret_goes_only_with_the_tasks_of_teams_that_it_names(service, site):
    rule = {"header": {"X-Key": SECRET, "Referer": "https://shop.example/"}, "teams": ["red"]}
    assert service.operator.call("PUT", f"/sites/{site.host}", rule).status == 200

    def headers_sent_for(caller, bucket):
        task = {"cmd": "interface", "url": site.url(f"/{bucket}"), "bucket": bucket}
        caller.post("/act", ACT | task)
        headers = site.visits_to(f"/{bucket}")[-1].headers
        return headers["Referer"] and (headers["X-Key"],)

    assert wait_for(lambda: headers_sent_for(service.red, "red")) == (SECRET,)
    assert headers_sent_for(service.operator, "any") == (SECRET,)
    assert headers_sent_for(service.blue, "blue") == (None,)


def test_what_is_fetched_beside_a_teams_task_has_no_secret_of_a_site_rule(deployment, site):
    gateway = deployment.serve(PICSPIDER_TOKEN=OPERATORS_TOKEN, ROBOTSTXT_OBEY="true")
    rule = {"header": {"X-Partner": SECRET, "Referer": "https://shop.example/"}}
    Caller(gateway, OPERATORS_TOKEN).call("PUT", f"/sites/{site.host}", rule)
    team, tasks = add_team(deployment, gateway, "red"), picture_tasks(site, 10, "red")
    site.serve("/robots.txt", "User-agent: *\nAllow: /\n")
    site.default = reply(JPEG)  # One picture at many addresses makes the worker probe the site.
    for number in range(4):
        site.serve(f"/{number}.jpg", jpeg(seed=number + 1))
    team.post("/queues/picture_download", tasks)
    team.finished("red")
    beside = {site.url(visit.target) for visit in site.visits} - {task["url"] for task in tasks}
    assert beside > {site.url("/robots.txt")}
    sent = {(visit.headers["Referer"], visit.headers["X-Partner"]) for visit in site.visits}
    assert sent == {("https://shop.example/", None)}


def test_what_a_pipeline_fetches_for_a_page_has_the_headers_of_that_pages_team(deployment, site):
    gateway = serve_with_media_stores(
        deployment, WITH_MEDIA_PIPELINES, spiders="plain", PICSPIDER_TOKEN=OPERATORS_TOKEN
    )
    operator, red = Caller(gateway, OPERATORS_TOKEN), add_team(deployment, gateway, "red")
    operator.call("PUT", f"/sites/{site.host}", {"header": {"X-Key": SECRET}})
    for caller, bucket, sent in ((operator, "any", SECRET), (red, "red", None)):
        url = site.serve(f"/{bucket}", json_page(item={"file_urls": [site.url(f"/{bucket}.pdf")]}))
        caller.post("/queues/plain", {"url": url, "bucket": bucket, "engine": "http"})
        caller.finished(bucket)
        assert [visit.headers["X-Key"] for visit in site.visits_to(f"/{bucket}.pdf")] == [sent]


def test_a_teams_own_proxy_can_not_make_a_picture_a_placeholder(service, site, make_proxy):
    real, dead = ([site.url(path) for path in paths] for paths in GUILTY["answers_200"](site))

    def results(caller, bucket, **fields):
        task = {"bucket": bucket, "key": "k", "real": 1, **fields}
        replies = [caller.post("/picture_download", task | {"url": url}) for url in real + dead]
        return {outcome(one.json)[1] for one in replies}

    assert results(service.blue, "blue-proxied", proxyInfo=make_proxy().url) == {None}
    assert results(service.blue, "blue-direct") == {None, "placeholder"}


def test_neither_uploads_at_once_nor_a_retry_take_a_team_past_its_limit(service, site):
    team = add_team(service.deployment, service.gateway, "grey", "--max-pending", 5)
    site.default = reply(status=404)
    team.call("PUT", "/batches/grey", {})
    team.post("/batches/grey/pause")

    def upload(name):
        rows = "\n".join(site.url(f"/{name}{number}.jpg") for number in range(3))
        return team.upload("grey", rows, bucket="grey").status

    with ThreadPoolExecutor() as threads:
        assert sorted(threads.map(upload, "ab")) == [202, 429]
    team.post("/batches/grey/resume")
    team.finished("grey")
    choice = {"spider": "picture_download", "reason": "status", "code": "404"}
    assert team.post("/dashboard/failures/retry", choice).json["retried"] == 3
    team.finished("grey")
    assert upload("c") == 202
    assert team.finished("grey")["failed"] == 6
    assert team.post("/dashboard/failures/retry", choice).status == 429


def test_a_link_needs_no_token_until_it_expires_and_can_not_be_changed(service):
    def link(**fields):
        return service.red.post("/links", {"urls": [service.record["data"]["src"]], **fields})

    (whole,), (small,) = link().json["urls"], link(width=10).json["urls"]
    assert fetch(whole).body == JPEG
    assert len(JPEG) > len(fetch(small).body) > 0
    for changed in (small.replace("width=10", "width=99"), whole.replace("expires=", "expires=9")):
        assert fetch(changed).status == 403
    (brief,) = link(seconds=1).json["urls"]
    wait_for(lambda: fetch(brief).status == 403)
    assert service.red.post("/links", {"urls": ["https://example.org/a.jpg"]}).status == 400


def test_limits_hold_and_a_token_ends_when_it_is_rotated_or_its_team_removed(service, site):
    run = service.deployment.run
    limits = ("--max-pending", 5, "--max-priority", 3)
    green = add_team(service.deployment, service.gateway, "green", *limits)
    assert green.token.encode() not in b"".join(
        service.deployment.redis.hvals("picspider:shared:teams")
    )
    assert [green.call("PUT", "/batches/green", {"priority": n}).status for n in (4, 3)] == [
        403,
        200,
    ]
    green.post("/batches/green/pause")
    assert green.post("/queues/picture_download", picture_tasks(site, 5, "green")).status == 202
    for refused in (
        green.post("/picture_download", picture_tasks(site, 1, "green")[0]),
        green.upload("more", site.url(), bucket="green"),
    ):
        assert (refused.status, bool(refused.headers["Retry-After"])) == (429, True)
    assert (
        b'picspider_team_tasks{state="pending",team="green"} 5'
        in service.operator.get("/metrics").body
    )
    green.post("/batches/green/resume")
    green.finished("green")
    assert green.upload("more", site.url(), bucket="green").status == 202

    rotated = Caller(service.gateway, run("team", "rotate", "green").stdout.splitlines()[-1])
    assert [one.get("/batches").status for one in (green, rotated)] == [401, 200]
    assert run("team", "remove", "green").returncode == 0
    assert rotated.get("/batches").status == 401
    assert "PICSPIDER_TOKEN" in run("team", "add", "late", "--bucket", "x").stderr

    entries = json.loads(run("audit", "--json").stdout)["entries"]
    assert [(one["who"], one["action"]) for one in entries if one["what"] == "batch green"] == [
        ("green", "set"),
        ("green", "pause"),
        ("green", "resume"),
    ]
    assert [one["action"] for one in entries if one["what"] == "team green"] == [
        "add",
        "rotate",
        "remove",
    ]
    assert SECRET not in json.dumps(entries)


def test_teams_share_the_workers_and_priority_counts_within_a_team(deployment, site):
    gateway = deployment.serve(workers=0, PICSPIDER_TOKEN=OPERATORS_TOKEN)
    large, small = (add_team(deployment, gateway, name) for name in ("large", "small"))
    large.call("PUT", "/batches/urgent", {"priority": 10**12})
    for caller, bucket, batch, count in (
        (large, "large-later", "later", 20),
        (large, "large", "urgent", 600),
        (small, "small", "few", 20),
    ):
        tasks = picture_tasks(site, count, bucket, batch=batch)
        for task in tasks:
            task["url"] += f"?{batch}"
        assert caller.post("/queues/picture_download", tasks).status == 202
    deployment.crawl()
    assert large.finished("later")["succeeded"] == 20
    order = [visit.target.partition("?")[2] for visit in site.visits]
    assert order[:200].count("few") == 20
    assert "later" not in order[:400]
    assert {outcome(one) for one in deployment.records()} == {(1000, None)}
