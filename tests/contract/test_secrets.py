"""Secrets go to the site that they are for, and into nothing that is made to be passed on."""

import base64
import csv
import json
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from picspider.contract.secrets import is_credential_header, mask_logs, masked
from picspider.contract.sites import SiteRule, SiteRules, names_one_site
from tests.support.datasets import shards_in
from tests.support.lists import manifest, write_list
from tests.support.pictures import JPEG
from tests.support.site import redirect, reply

MASKED = {
    "https://ann:pw@a.test/1.jpg": "https://ann@a.test/1.jpg",
    "see ftp://ann:p@ss@a.test/x, or https://bob:pw@b.test": "see ftp://ann@a.test/x, or https://bob@b.test",
    "https://a:1@a.test|https://b:2@b.test": "https://a@a.test|https://b@b.test",
    "https://ann:wJal/K7+bPx@a.test/owl@2x.jpg": "https://ann@a.test/owl@2x.jpg",
    "at ftp://ann:p#1?@s@a.test/x": "at ftp://ann@a.test/x",
    "htps:/ann:pw@a.test/": "htps:/ann@a.test/",
    "https://sk_live_1:@a.test/": "https://(hidden)@a.test/",
    "https://ghp_0123456789abcdefghij@a.test/": "https://(hidden)@a.test/",
    "/1?X-Amz-Date=1&X-Amz-Credential=c&X-Amz-Signature=s": "/1?X-Amz-Date=1&X-Amz-Credential=(hidden)&X-Amz-Signature=(hidden)",
    "/1?sv=2020&sig=a%2Bb%3D&w=5": "/1?sv=2020&sig=(hidden)&w=5",
    "/1?w=5&amp;apiKey=k#access_token=t": "/1?w=5&amp;apiKey=(hidden)#access_token=(hidden)",
    "/1?key=AIzaSyD0123456789abcdef": "/1?key=(hidden)",
    "http://a.test/1?token=t,http://a.test/2": "http://a.test/1?token=(hidden),http://a.test/2",
    "/p?url=http://a.test/1?api_key=k&w=5": "/p?url=http://a.test/1?api_key=(hidden)&w=5",
    "/p?url=http%3A%2F%2Fann%3Apw%40a.test%2F1%3FSignature%3Ds%26v%3D2&w=5": "/p?url=http%3A%2F%2Fann%40a.test%2F1%3FSignature%3D(hidden)%26v%3D2&w=5",
    r'{"u": "http:\/\/ann:pw@a.test\/1?w=5\u0026token=t"}': r'{"u": "http:\/\/ann@a.test\/1?w=5\u0026token=(hidden)"}',
    '{"Authorization": "Bearer t", "Cookie": "id=1; b=2"}': '{"Authorization": "Bearer (hidden)", "Cookie": "(hidden)"}',
    "{b'Authorization': [b'Basic dXA=']}": "{b'Authorization': [b'Basic (hidden)']}",
    "ann:pw@proxy.test:3128": "proxy.test:3128",
    "192.0.2.1:3128:ann:pw": "192.0.2.1:3128",
    "redis://:pw@127.0.0.1:6379/0": "redis://@127.0.0.1:6379/0",
}
SPARED = [
    "https://a.test/1.jpg?w=500&v=1699&author=ann&keyword=owl&monkey=1",
    "https://a.test/get?key=photos/2024/owl.jpg&sig=17&sign=aquarius&policy=crop",
    "https://a.test:8080/@ann/owl@2x.jpg?by=ann@a.test",
    "https://a.test:8080 ann@a.test",
    "http://[::1]:8080/@ann/owl.jpg",
    "https://a.test/wiki/File:Owl/owl@2x.jpg",
    "mailto:ann@a.test",
    "Cookie: chocolate chip",
    "Authorization: pending, at 12:30:45",
    "a token = a gift; password=hunter is a film",
    "1.5:10:20",
]


@pytest.mark.parametrize("text", MASKED)
def test_a_secret_is_masked_and_the_rest_stays(text):
    assert masked(text) == MASKED[text]
    assert masked(MASKED[text]) == MASKED[text]


@pytest.mark.parametrize("text", SPARED)
def test_what_only_looks_like_a_secret_is_spared(text):
    assert masked(text) == text


def test_a_password_that_breaks_its_url_is_named_as_the_cause_and_not_shown(gateway):
    task = {"url": "https://ann:pl/anted@a.test/1.jpg", "bucket": "b", "key": "k", "real": 1}
    record = gateway.post("/picture_download", task).body.decode()
    assert "write / as %2F" in record
    assert "anted" not in record


def test_secret_columns_go_at_any_depth_and_their_namesakes_stay():
    own = {"cookie": "oatmeal", "token_id": 7, "header_image": "a.jpg", "key": "k"}
    secret = {"Cookies": "a", "headers": {}, "header": "h", "proxy_info": "p", "API Key": "k"}
    assert masked(own | secret | {"more": [{"cookie": "id=1"}]}) == own | {"more": [{}]}


@given(
    before=st.text("ab /:?=&", max_size=12),
    password=st.text("Zz9!$*+=@:-", min_size=1, max_size=8),
    value=st.text("Zz9%+/=-_", max_size=8),
    name=st.sampled_from(["api_key", "X-Goog-Signature", "access_token", "client_secret"]),
)
def test_no_planted_secret_is_left(before, password, value, name):
    text = f"{before} https://ann:Q{password}@a.test/1.jpg?w=5&{name}=Q{value}&h=6"
    assert masked(text).endswith(f" https://ann@a.test/1.jpg?w=5&{name}=(hidden)&h=6")


def test_a_logged_message_and_its_traceback_are_masked(caplog):
    factory = logging.getLogRecordFactory()
    mask_logs()
    try:
        raise ValueError("http://a.test/?token=" + "planted")
    except ValueError:
        logging.getLogger("any.library").exception("At %s", "http://ann:" + "planted@a.test/")
    finally:
        logging.setLogRecordFactory(factory)
    assert "ValueError: http://a.test/?token=(hidden)" in caplog.text
    assert "At http://ann@a.test/" in caplog.text


def test_which_headers_are_credentials():
    credentials = "Authorization cookie X-API-Key X-Auth-Token PRIVATE-TOKEN x-amz-security-token"
    credentials += " Ocp-Apim-Subscription-Key apikey X-Session-Id CF-Access-Client-Secret"
    others = "Referer User-Agent Accept Accept-Language Origin X-Author Idempotency-Key X-Trace"
    assert all(map(is_credential_header, credentials.split()))
    assert not any(map(is_credential_header, others.split()))


def test_which_patterns_name_one_site():
    one = ["a.test", "*.example.org", "img*.example.co.uk:8443", "10.0.0.*", "*.ann.github.io"]
    many = ["*", "*.com", "*.co.uk", "*example.org", "example.*", "*.*", "*.github.io", "*:8443"]
    assert [name for name in one + many if names_one_site(name)] == one


def test_a_stored_rule_for_every_host_keeps_all_but_its_credential():
    headers = {"Authorization": "Bearer t", "Referer": "https://a.test/"}
    rules = SiteRules({name: SiteRule(header=headers) for name in ("*", "10.0.0.*")})
    assert rules.headers_for("10.0.0.evil.test") == {"Referer": "https://a.test/"}
    assert rules.headers_for("10.0.0.7:81") == headers


def test_a_rule_may_give_a_credential_to_one_site_only(gateway, shared):
    rule = {"header": {"X-Api-Key": "k"}}
    refused = gateway.put("/sites/*", rule)
    assert (refused.status, "X-Api-Key is a credential" in refused.body.decode()) == (400, True)
    assert shared.run("site", "set", "*.com", "-H", "Cookie: a=1").returncode == 2
    assert gateway.put("/sites/*.secrets.test", rule).status == 200
    assert shared.run("site", "unset", "*.secrets.test").returncode == 0


def test_a_credential_for_a_whole_list_goes_to_one_host(deployment, download, make_site):
    ours, other = make_site(), make_site("127.0.0.2")
    rows = [ours.url(f"/{n}.jpg") for n in range(3)]
    flags = ["-H", "Authorization: Bearer t", "-H", "X-Shop: 1"]
    long = "".join(f"{url}\n" for url in [*rows * 300, other.url()])
    for command in ("download", "push"):
        refused = deployment.run(command, "-", *flags, input=long)
        assert (refused.returncode, "--header-for PATTERN" in refused.stderr) == (2, True)
    cookies = deployment.run("push", "-", "--field", 'cookies={"id": "1"}', input=long)
    assert "cookies is a credential" in cookies.stderr
    assert "other people's sites" in download("-", *flags, "--header-for", "*", input=long).stderr
    assert (ours.visits, other.visits, deployment.unfinished()) == ([], [], 0)

    assert download("-", *flags, input="\n".join(rows[:2])).returncode == 0
    assert download("-", *flags, "--header-for", ours.host, input=long).returncode == 0
    sent = [(one.headers["Authorization"], one.headers["X-Shop"]) for one in ours.visits]
    assert sent == [("Bearer t", "1")] * 3
    assert [(v.headers["Authorization"], v.headers["X-Shop"]) for v in other.visits] == [
        (None, None)
    ]


def everything_in(*folders):
    """Return the names and bytes of all files, but for records, which are their owner's."""
    files = (file for folder in folders for file in folder.rglob("*") if file.is_file())
    return {str(file): file.read_bytes() for file in files if "results" not in file.parts}


LEAKY_PIPELINE = """
import logging
class Leaky:
    def process_item(self, item):
        logging.getLogger("leaky").warning("Got %s for %s", item.final_url, item.meta["source"])
        if item.key == "raises":
            raise ValueError(item.final_url)
        return item
"""


@pytest.mark.parametrize("format", ["webdataset", "folder"])
def test_no_planted_secret_is_in_a_runs_outputs_or_logs(
    deployment, download, site, make_proxy, format
):
    (deployment.folder / "leaky.py").write_text(LEAKY_PIPELINE)
    proxy = make_proxy(password="planted")
    site.serve("/gone", reply(status=404))
    site.serve("/away", redirect("ftp://ann:planted@a.test/?token=planted"))
    login, query = f"http://ann:planted@{site.host}", "?w=5&X-Amz-Signature=planted&api_key=planted"
    urls = {key: f"{login}/{key}{query}" for key in ("good", "gone", "away", "raises")}
    urls["typo"] = f"htp://ann:planted@a.test/{query}"
    shared = {"source": f"{login}/page", "cookies": "id=planted", "headers": {"X": "planted"}}
    shared |= {"header": {"Authorization": "planted"}, "proxyInfo": proxy.url}
    shared |= {"caption": f"from {login}/{query}", "nested": {"links": [f"{login}/{query}"]}}
    rows = [json.dumps({"key": key, "url": url, **shared}) for key, url in urls.items()]
    name = write_list(deployment, rows, "list.jsonl")
    flags = ["-s", 'ITEM_PIPELINES={"leaky.Leaky": 300}', "-s", "LOG_LEVEL=DEBUG"]

    if format == "folder":
        runs = [download(name, *flags, PYTHONPATH=".")]
        runs += [deployment.run("export", "set", "--format", format)]
    else:
        runs = [
            download(
                name, *flags, "--dataset", "set", "--summary", "output/summary.json", PYTHONPATH="."
            )
        ]
        ((facts,),) = shards_in(deployment.folder / "set").values()
        assert (
            facts["url"]
            == f"http://ann@{site.host}/good?w=5&X-Amz-Signature=(hidden)&api_key=(hidden)"
        )
        assert set(facts["meta"]) == {"source", "caption", "nested"}
    assert "1 stored and 4 failed" in runs[0].stdout
    assert "Got http" in runs[0].stderr and "ValueError: http" in runs[0].stderr
    assert site.visits_to("/good")[0].target == f"/good{query}"
    outputs = everything_in(deployment.output, deployment.folder / "set")
    outputs |= {str(n): (run.stdout + run.stderr).encode() for n, run in enumerate(runs)}
    assert any("README" in name for name in outputs) and any("failures.csv" in n for n in outputs)
    assert [name for name, data in outputs.items() if b"planted" in data or "planted" in name] == []


def mend(file, change):
    with file.open(encoding="utf-8-sig", newline="") as lines:
        rows = list(csv.DictReader(lines))
    with file.open("w", newline="") as lines:
        writer = csv.DictWriter(lines, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | change(row) for row in reversed(rows))


def test_a_failure_is_tried_again_by_its_route_and_with_its_login(
    deployment, download, make_site, make_proxy
):
    site, other, proxy = make_site(), make_site("127.0.0.2"), make_proxy(password="pw")
    site.default = reply(status=404)
    login = f"http://ann:pw@{site.host}"
    rows = [
        {"key": "proxied", "url": site.url("/proxied"), "proxyInfo": proxy.url},
        {"key": "mended", "url": f"{login}/tpyo?api_key=k&w=1"},
        {"key": "header", "url": site.url("/header"), "header": {"X-Token": "t"}},
        {"key": "moved", "url": f"{login}/moved?api_key=k"},
        {"key": "moved header", "url": site.url("/moved"), "header": {"X-Token": "t"}},
    ]
    assert download(write_list(deployment, map(json.dumps, rows), "list.jsonl")).returncode == 1
    assert site.visits_to("/proxied")[0].client[0] == proxy.exit
    failures = deployment.output / "failures.csv"

    def mended(row):
        url = row["url"].replace("tpyo", "typo").replace("w=1", "w=2")
        return {"url": url.replace(site.host, other.host) if "moved" in url else url}

    mend(failures, mended)
    site.default = reply(JPEG)
    site.visits.clear()

    (deployment.folder / "copy.csv").write_bytes(failures.read_bytes())
    assert "only with the --output" in download("copy.csv", "--output", "elsewhere").stdout
    assert download("elsewhere/failures.csv", "--output", "elsewhere").returncode == 1
    assert site.visits == []

    assert "3 stored and 2 failed" in download(failures).stdout
    assert site.visits_to("/proxied")[0].client[0] == proxy.exit
    assert site.visits_to("/header")[0].headers["X-Token"] == "t"
    (visit,) = site.visits_to("/typo")
    assert visit.target == "/typo?api_key=k&w=2"
    assert visit.headers["Authorization"] == f"Basic {base64.b64encode(b'ann:pw').decode()}"
    assert ["another host" in (row["detail"] or "") for row in manifest(deployment.output)][:2] == [
        True
    ] * 2
    assert download(failures).returncode == 1
    assert other.visits == []


def test_default_headers_may_not_carry_a_credential(download, deployment, site):
    (deployment.folder / "one.txt").write_text(site.url())
    refused = download("one.txt", "-s", 'DEFAULT_REQUEST_HEADERS={"X-Api-Key": "planted"}')
    assert (refused.returncode, site.visits) == (2, [])
    assert "picspider site set" in refused.stderr and "planted" not in refused.stderr
    spared = download("one.txt", "-s", 'DEFAULT_REQUEST_HEADERS={"Accept-Language": "de"}')
    assert (spared.returncode, site.visits[0].headers["Accept-Language"]) == (0, "de")


def test_rows_that_went_through_a_proxy_never_come_back_direct_unasked(
    deployment, download, site, make_proxy
):
    site.serve("/a", reply(status=404))
    proxy, failures = make_proxy(), deployment.output / "failures.csv"
    assert download(write_list(deployment, [site.url("/a")]), "--proxy", proxy.url).returncode == 1
    refused = download(failures)
    assert (refused.returncode, "--proxy direct" in refused.stderr) == (2, True)
    assert download(failures, "--proxy", proxy.url).returncode == 1
    assert [visit.client[0] for visit in site.visits] == [proxy.exit] * 2
    assert download(failures, "--proxy", "direct").returncode == 1
    assert site.visits[2].client[0] != proxy.exit


def test_a_key_that_is_a_signed_url_names_no_folder_with_its_secret(deployment, download, site):
    keys = ["http://ann:PLANTED@x.example/a?token=PLANTED&w=1", "shop.example:80:red:xl"]
    assert download(write_list(deployment, ["key,url", *(f"{k},{site.url()}" for k in keys)]))
    files = [row["file"] for row in manifest(deployment.output)]
    assert all((deployment.output / file).exists() for file in files)
    assert ("PLANTED" in files[0], "shop.example%3A80%3Ared%3Axl" in files[1]) == (False, True)
