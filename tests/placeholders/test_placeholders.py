"""Sites' stand-ins for missing pictures, which are found with no hash given in advance."""

import json
import random
import tracemalloc

import pytest

from picspider.placeholders.addresses import Sighting
from picspider.placeholders.evidence import Evidence
from tests.support.datasets import all_files, samples_in, shards_in
from tests.support.following import KeptDataset
from tests.support.lists import write_list
from tests.support.pictures import png
from tests.support.placeholder_web import GUILTY, INNOCENT, STAND_IN, UNCAUGHT, photo
from tests.support.processes import wait_for
from tests.support.site import redirect, reply


def manifest_of(deployment):
    return list(map(json.loads, (deployment.output / "manifest.jsonl").read_text().splitlines()))


def urls_of(site, kind="answers_200"):
    return [[site.url(path) for path in paths] for paths in GUILTY[kind](site)]


def probes_of(site, urls):
    return [visit for visit in site.visits if site.url(visit.target) not in urls]


@pytest.mark.parametrize(("workers", "seed"), [pytest.param(1, 0, marks=pytest.mark.long), (2, 1)])
def test_a_web_of_many_kinds_of_host(deployment, make_site, workers, seed):
    kinds, sites, is_real = GUILTY | INNOCENT | UNCAUGHT, {}, {}
    for name, make in kinds.items():
        sites[name] = site = make_site()
        real, dead = make(site)
        is_real |= {(name, site.url(path)): path in real for path in real + dead}
    rows = [f"{name},{url}" for name, url in is_real]
    random.Random(seed).shuffle(rows)
    command = ["download", write_list(deployment, ["kind,url", *rows]), "--dataset", "set"]
    command += ["--workers", workers, "--shard-size", 50, "--summary", "summary.json"]
    result = deployment.run(*command)
    assert result.returncode == 1, result.stderr

    kept = {(one["kind"], one["url"]) for one in samples_in(deployment.folder / "set")}
    assert {name for name, url in is_real.keys() - kept if is_real[name, url]} == set()
    assert {name for name, url in kept if not is_real[name, url]} == UNCAUGHT.keys()
    assert {(row["kind"], row["url"]): row["reason"] for row in manifest_of(deployment)} == {
        row: None if row in kept else "placeholder" for row in is_real
    }
    *full, _ = map(len, shards_in(deployment.folder / "set").values())
    assert set(full) == {50}
    summary = json.loads((deployment.folder / "summary.json").read_text())
    assert summary["changes"]["new"] == summary["stored"] == len(kept)
    assert not summary["changes"]["removed"]
    for name in ("forbids_all_hotlinks_with_a_200", "has_only_ever_sent_one_picture"):
        assert summary["hosts_with_one_picture"][sites[name].host] == 6
        assert f"{sites[name].host} sent the same picture for all 6" in result.stdout
        assert len(sites[name].visits) == 6

    before = all_files(deployment.folder / "set")
    for site in sites.values():
        site.visits.clear()
    assert deployment.run(*command).returncode == 1
    assert not any(site.visits for site in sites.values())
    assert all_files(deployment.folder / "set") == before


def test_originals_have_no_file_and_one_failed_record_for_each(deployment, download, site):
    real, dead = urls_of(site)
    name = write_list(deployment, dead + real)
    assert download(name, "--backup", "copies", "--per-host", 1).returncode == 1
    assert [row["reason"] for row in manifest_of(deployment)] == ["placeholder"] * 6 + [None] * 4
    assert sorted(one["task_result"] for one in deployment.records()) == [1000] * 4 + [1006] * 6
    assert STAND_IN not in all_files(deployment.folder).values()
    assert deployment.run("verify", PICSPIDER_BACKUP="copies").returncode == 0

    assert download(name, "--keep-placeholders").returncode == 0
    assert list(all_files(deployment.output / "save").values()).count(STAND_IN) == 6


def test_evidence_adds_up_over_runs_and_named_files_go_too(deployment, site):
    kept = KeptDataset(deployment, site, "--name", "{key}.{ext}")
    real, dead = GUILTY["answers_200"](site)
    rows = [(f"k{number}", path, "") for number, path in enumerate(real + dead)]
    assert kept.run(rows[:6])["stored"] == 6
    summary = kept.run(rows[:7], status=1)
    assert (summary["failures"], summary["changes"]["removed"]) == ({"placeholder": 3}, 2)
    assert sorted(path.name for path in kept.folder.glob("k*")) == [f"k{n}.jpg" for n in range(4)]
    # The dataset knows it now, even to a run from another folder.
    assert kept.run(rows, "--output", "other", status=1)["failures"] == {"placeholder": 6}
    assert kept.fetched == sorted(dead)
    assert kept.run(rows, "--output", "other", "--keep-placeholders")["samples"] == 10


@pytest.mark.parametrize("flags", [["--dataset", "set"], []])
def test_one_picture_that_has_become_a_placeholder_stays(deployment, download, site, flags):
    site.default = reply(STAND_IN)
    urls = [site.serve(f"/{number}.jpg", photo(number)) for number in (1, 2)]
    name = write_list(deployment, urls)
    assert download(name, *flags).returncode == 0
    del site.pages["/1.jpg"]
    site.serve("/2.jpg", larger := photo("new", 100, 80))
    download(name, *flags, "--revalidate")
    if flags:
        pictures = [one["picture"] for one in samples_in(deployment.folder / "set")]
    else:
        pictures = all_files(deployment.output / "save").values()
    assert sorted(pictures) == sorted([photo(1), larger])


def test_probes_keep_to_the_route_the_headers_the_limits_and_robots(
    deployment, download, make_site, make_proxy
):
    site, forbidding, api, proxy = make_site(), make_site(), make_site(), make_proxy()
    urls = [url for one in (site, forbidding) for some in urls_of(one) for url in some]
    urls += [f"{url}?api_key=secret" for some in urls_of(api) for url in some]
    api.default = lambda h: h.answer(photo(h.path) if "/10" in h.path else STAND_IN)
    for one in (site, api):
        one.serve("/robots.txt", "")
    forbidding.serve(
        "/robots.txt", "User-agent: *\nAllow: /photos/10\nAllow: /photos/20\nDisallow: /"
    )
    flags = ["--proxy", proxy.url, "-H", "Referer: https://shop.example/", "--rate", 10]
    download(write_list(deployment, urls), "--dataset", "set", *flags, ROBOTSTXT_OBEY="true")
    urls += [one.url("/robots.txt") for one in (site, forbidding, api)]
    probes = probes_of(site, urls)
    assert [(one.client[0], one.headers["Referer"]) for one in probes] == [
        (proxy.exit, "https://shop.example/")
    ] * 5
    assert probes[-1].time - probes[0].time > 0.3
    assert (probes_of(forbidding, urls), probes_of(api, urls)) == ([], [])
    assert len(samples_in(deployment.folder / "set")) == 4 + 10 + 10


def test_a_host_of_many_repeats_is_asked_once(deployment, download, site):
    urls = [site.serve(f"/p{number}.jpg", photo(number // 3)) for number in range(300)]
    site.default = reply(status=404)
    assert download(write_list(deployment, urls), "--dataset", "set").returncode == 0
    assert len(probes_of(site, urls)) == 1


def test_the_service_tells_its_other_workers_and_rewrites_no_record(deployment, site):
    gateway, (real, dead) = deployment.serve(), urls_of(site)
    replies = [gateway.download(url) for url in real + dead]
    assert [one["task_result"] for one in replies] == [1000] * 6 + [1006] * 4
    assert sorted(one["task_result"] for one in deployment.records()) == [1000] * 6 + [1006] * 4
    assert gateway.download(dead[0])["error"]["reason"] == "placeholder"
    assert gateway.download(dead[3], keep_placeholders=True)["task_result"] == 1000
    assert gateway.download(dead[4], sha256=replies[4]["data"]["sha256"])["task_result"] == 1000

    (worker,) = gateway.workers("picture_download")
    worker.kill()
    wait_for(lambda: gateway.workers("picture_download") not in ([], [worker]))
    site.visits.clear()
    # At the third it would know for itself, so only the same URL is asked for.
    wait_for(lambda: gateway.download(dead[5], refresh=True)["task_result"] == 1006)
    assert not probes_of(site, dead)


def test_a_batchs_dataset_is_free_of_them_when_it_is_done(deployment, site):
    deployment.serve()
    real, dead = urls_of(site)
    command = ["push", write_list(deployment, dead + real), "--dataset", "set", "--shard-size", 3]
    deployment.run(*command, "--wait", "--rate", 20)
    folder = deployment.output / "datasets/set"
    assert sorted(one["url"] for one in samples_in(folder)) == real
    assert sorted(map(len, shards_in(folder).values())) == [1, 3]


def test_tracking_pixels_are_left_out_of_shards_only(deployment, site):
    kept = KeptDataset(deployment, site)
    for side in (1, 2, 3):
        site.serve(f"/{side}.png", png(300, side))
    rows = [(side, f"/{side}.png", "") for side in (1, 2, 3)]
    assert kept.run(rows, status=1)["failures"] == {"too_small": 2}
    assert kept.run(rows, "--min-side", 0)["samples"] == 3
    # Those that it has are no reason to refuse a run, and a sync takes them out.
    assert kept.run(rows)["samples"] == 3
    assert kept.run(rows, "--sync", status=1)["samples"] == 1
    named = deployment.run("download", "list.csv", "--name", "{key}.{ext}", "--workers", 1)
    assert named.returncode == 0


def test_a_redirect_to_another_host_is_followed_by_its_probes(deployment, download, make_site):
    site, static = make_site(), make_site()
    site.default = redirect(static.serve("/x.png", STAND_IN))
    urls = [site.url(f"/{number}.jpg") for number in range(4)]
    download(write_list(deployment, [*urls, static.url("/x.png")]), "--dataset", "set")
    assert [one["url"] for one in samples_in(deployment.folder / "set")] == [static.url("/x.png")]


def test_what_a_worker_remembers_does_not_grow(monkeypatch):
    monkeypatch.setattr("picspider.placeholders.evidence._HOSTS_KEPT", 80)
    monkeypatch.setattr("picspider.placeholders.evidence._PICTURES_KEPT", 200)
    evidence, sizes = Evidence(), []
    tracemalloc.start()
    for number in range(12_000):
        name = f"host{number // 50 if number % 2 else 0}"
        url = f"http://{name}/{number}.jpg"
        sighting = Sighting(url, url, f"{number // 8 if number % 3 else 0:064}", 64, 48)
        evidence.add(evidence.host(name), sighting, replaces_another=False)
        if number % 6000 == 5999:
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] < sizes[0] * 1.1
