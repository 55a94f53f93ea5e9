"""`picspider status`, `retry` and `verify`."""

import json

from picspider.storage.layout import picture_name_in
from tests.support.pictures import JPEG, jpeg, png
from tests.support.processes import free_port, outcome, picture_tasks, wait_for
from tests.support.site import hang, hang_up, reply


def test_status(deployment, make_site):
    gone, slow = make_site(), make_site()
    gone.default, slow.default = reply(status=404), hang
    deployment.crawl(CONCURRENT_REQUESTS_PER_DOMAIN=2)
    deployment.push(*picture_tasks(gone, 3), *picture_tasks(slow, 5), "junk")
    deployment.push(slow.url(), spider="html")
    wait_for(lambda: deployment.unfinished() == 5)

    report = json.loads(deployment.run("status", "--json").stdout)
    pictures = report["picture_download"]
    assert (pictures["backlog"], pictures["in_flight"], report["html"]["backlog"]) == (3, 2, 1)
    assert [worker["held"] for worker in pictures["workers"]] == [2]
    assert pictures["failure_reasons"] == {"status": 3, "not_json": 1}
    assert pictures["failures"][0] == {"reason": "status", "host": gone.host, "count": 3}
    text = " ".join(deployment.run("status").stdout.split())
    assert "picture_download 3 2 1" in text
    assert f"3 status 404 {gone.host}" in text
    assert "no worker is running" in text


def test_commands_say_when_there_is_no_redis(deployment):
    for command in ("status", "retry"):
        result = deployment.run(command, REDIS_URL=f"redis://:hush@127.0.0.1:{free_port()}")
        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert "redis-server" in result.stderr
        assert "hush" not in result.stderr


def test_retry_makes_new_tasks_of_the_chosen_failures(deployment, site):
    site.default = reply(status=404)
    deployment.crawl()
    header = {"X-Key": "kept"}
    deployment.push(
        *picture_tasks(site, 150, "one", header=header), *picture_tasks(site, 2, "other"), "junk"
    )
    deployment.push({"url": site.serve("/text", "hello"), "key": "text", "bucket": "one"})
    deployment.wait_until_drained()
    failed = {
        record["task_id"] for record in deployment.records("one") if record["http_code"] == 404
    }

    site.default = reply(JPEG)
    assert (
        "Queued again: 150."
        in deployment.run("retry", "--bucket", "one", "--reason", "status").stdout
    )
    deployment.wait_until_drained()
    retried = [record for record in deployment.records() if "retry_of" in record]
    assert {record["retry_of"] for record in retried} == failed
    assert [outcome(record) for record in retried] == [(1000, None)] * 150
    assert site.visits[-1].headers["X-Key"] == "kept"

    rest = deployment.run("retry").stdout
    assert "Queued again: 3." in rest
    assert "not valid tasks: 1." in rest
    assert deployment.run("retry", "--reason", "bad_luck").returncode == 2


def test_retry_leaves_calls_that_may_have_been_delivered(deployment, site):
    deployment.crawl("interface", RETRY_TIMES=0)
    urls = (
        site.serve("/lost", hang_up),
        site.serve("/error", reply(status=500)),
        f"http://127.0.0.1:{free_port()}/",
    )
    deployment.push(*({"url": url, "method": "POST"} for url in urls), spider="interface")
    deployment.wait_until_drained("interface")
    printed = deployment.run("retry").stdout
    assert "Queued again: 1." in printed
    assert "may have been delivered: 2." in printed
    deployment.wait_until_drained("interface")
    assert len(site.visits) == 2


def test_verify_finds_faults_and_repair_mends_them(deployment, site):
    deployment.crawl()
    deployment.push(*picture_tasks(site, 6))
    deployment.wait_until_drained()
    # Only the latest record of a refreshed picture counts.
    for key, body in (("4", jpeg(seed=1)), ("5", png())):
        deployment.push(
            {"url": site.serve(f"/{key}.jpg", body), "key": key, "bucket": "b", "refresh": 1}
        )
    deployment.wait_until_drained()
    clean = deployment.run("verify")
    assert (clean.returncode, clean.stdout) == (0, "Pictures: 6 whole.\n")

    store, backup = deployment.files("save"), deployment.files("backup")
    store[0].write_bytes(JPEG[:-1] + b"!"), store[1].unlink(), backup[2].unlink()
    found = deployment.run("verify")
    assert (found.returncode, store[1].exists()) == (1, False)
    assert f"{store[0].name}: damaged in the store" in found.stdout
    assert "3 repairable, 3 whole" in found.stdout

    deployment.redis.delete(*deployment.redis.keys("picspider:bloom:*"))
    assert deployment.run("verify", "--repair").returncode == 0
    assert [path.read_bytes() for path in (store[0], store[1], backup[2])] == [JPEG] * 3
    (bloom,) = deployment.redis.keys("picspider:bloom:*")
    assert deployment.redis.getbit(bloom, 0) == 1
    assert deployment.redis.bitcount(bloom) == 2 + 6 * 7

    store[3].unlink(), backup[3].write_bytes(b"")
    lost = deployment.run("verify", "--repair")
    assert (lost.returncode, "1 lost" in lost.stdout, store[3].exists()) == (1, True, False)


def test_repair_stores_what_only_reached_the_backup(deployment, site):
    (deployment.output / "save").mkdir(parents=True)
    (deployment.output / "save/专利").write_text("a file where a folder should be")
    gateway = deployment.serve()
    task = {"url": f"http://me:secret@{site.host}/图.jpg", "key": "a/b", "bucket": "专利"}
    assert outcome(gateway.download(**task)) == (2001, "store")
    (deployment.output / "save/专利").unlink()
    assert "1 repaired" in deployment.run("verify", "--repair").stdout
    again = gateway.download(**task)
    assert (again["data"]["duplicate"], len(site.visits)) == (True, 1)
    assert (deployment.output / "save" / picture_name_in(again["data"]["src"])).read_bytes() == JPEG


def test_push_takes_a_selector_in_brackets_and_headers_from_both_flags(deployment):
    push = ("push", "-", "--spider", "html", "-H", "A: 1", "--field", 'header={"B": "2"}')
    pushed = deployment.run(*push, "--field", "waitFor=[data-ready]", input="http://a.test/")
    assert pushed.returncode == 0
    task = json.loads(deployment.redis.lpop("html:start_urls"))
    assert (task["waitFor"], task["header"]) == ("[data-ready]", {"A": "1", "B": "2"})


def test_a_flag_that_cannot_work_is_named_before_any_work(deployment, site):
    (deployment.folder / "list.txt").write_text(site.url())
    for command, ending in {
        "push --field session=[1]": "--field: `session`: Input should be a valid string.",
        "push --name {url}.{ext}": "--name {url}.{ext} needs --dataset.",
        "push --caption-column Title": "--caption-column Title needs --dataset.",
        "download --summary nowhere/counts.json": "must name a file, in a folder that exists.",
        "download --summary list.txt": "would overwrite list.txt; name another --summary.",
    }.items():
        refused = deployment.run(*command.split(), "list.txt")
        assert (refused.returncode, refused.stderr.strip()[-len(ending) :]) == (2, ending)
    assert not site.visits
