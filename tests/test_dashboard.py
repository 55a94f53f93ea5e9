"""The dashboard, in real Chromium."""

import re
import shlex
import shutil
import signal
import subprocess

import pillow_heif
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from picspider.transport.browser.chromium import find_program
from tests.support.pictures import JPEG, noise, saved
from tests.support.processes import ROOT, Process, free_port, is_listening, picture_tasks, wait_for
from tests.support.site import page, reply

MARKUP = "<img src=x onerror=alert(1)><b>粗</b>"

# The page refreshes every 2 s, which the tests would mostly wait for.
QUICKER = """
    const setTimer = setTimeout;
    window.setTimeout = (wake, ms, ...more) => setTimer(wake, ms === 2000 ? 400 : ms, ...more);
"""

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_program(""))
        yield browser
        browser.close()


@pytest.fixture
def tab(browser):
    """A page that fails its test on a script error, an alert or a request to any other server."""
    tab, faults, hosts = browser.new_page(locale="en-GB", ignore_https_errors=True), [], set()
    tab.add_init_script(QUICKER)
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("dialog", lambda box: faults.append(box) if box.type == "alert" else box.accept("7"))
    tab.on("request", lambda request: hosts.add(request.url.split("/")[2].rpartition("@")[2]))
    yield tab
    assert (faults, len(hosts), tab.locator("b, img[onerror]").count()) == ([], 1, 0)
    tab.context.close()


def row(tab, panel, text):
    return tab.locator(f"#{panel} tbody tr", has_text=text)


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def assert_it_fits_a_phone(tab):
    tab.set_viewport_size({"width": 360, "height": 740})
    too_wide = """() => [...document.querySelectorAll("main :is(td, button, input, select, pre)")]
        .filter((one) => one.getBoundingClientRect().right > 344).map((one) => one.outerHTML)"""
    assert tab.evaluate(too_wide) == []


def figure(tab, spider, name):
    return tab.locator(f"section.{spider} dl > div", has_text=name).locator("dd")


def wait_until_shown(pictures, count):
    expect(pictures).to_have_count(count)
    widths = pictures.evaluate_all(
        "(all) => Promise.all(all.map((i) => i.decode().then(() => i.naturalWidth)))"
    )
    assert all(widths)


def test_it_follows_the_queues_and_names_what_is_down(deployment, tab, site):
    gateway = deployment.serve(PICSPIDER_TOKEN="hush")
    tab.goto(gateway.url.replace("//", "//anyone:hush@"))
    expect(tab.locator("#gallery")).to_contain_text("No pictures yet")
    expect(tab.locator("#workers tbody tr")).to_have_count(1)
    deployment.push(*picture_tasks(site, 5), "junk")
    deployment.push(site.url(), spider="html")
    expect(figure(tab, "picture_download", "Finished")).to_have_text("6")
    expect(figure(tab, "html", "Backlog")).to_have_text("1")
    expect(tab.locator("section.html")).to_contain_text("no worker is running")
    expect(tab.locator("#chart g")).to_have_count(2)

    deployment.server.process.popen.send_signal(signal.SIGSTOP)
    expect(tab.locator("#connection")).to_have_text("Redis does not answer.")
    deployment.server.kill()
    expect(tab.locator("#connection")).to_contain_text("Redis is down")
    deployment.server.start()
    expect(tab.locator("#connection")).to_have_text("Live")


def test_it_says_when_redis_would_lose_tasks(deployment, tab):
    tab.goto(deployment.serve(workers=0).url)
    expect(tab.locator("#connection")).to_have_text("Live")
    expect(tab.locator("#warnings")).to_be_hidden()
    deployment.redis.config_set("appendonly", "no")
    expect(tab.get_by_role("alert")).to_contain_text("would not persist the queue")


def test_failures_open_to_their_tasks_stay_put_and_drop(deployment, tab, site, make_site):
    gateway, other = deployment.serve(RETRY_TIMES=0), make_site()
    site.default, other.default = reply(status=404), reply(status=410)
    deployment.push(*picture_tasks(site, 25, MARKUP), *picture_tasks(other, 2), "junk")
    deployment.wait_until_drained()
    tab.goto(gateway.url)
    groups = tab.locator("#failures tbody td:first-child")
    expect(groups).to_contain_text(["not_json", "status 404", "status 410"])
    expect(figure(tab, "picture_download", "Failed")).to_have_text("28")

    press(row(tab, "failures", "status 404"), "Open")
    expect(row(tab, "failed-tasks", site.origin)).to_have_count(20)
    press(tab.locator("#failed-tasks"), "Later")
    expect(row(tab, "failed-tasks", MARKUP)).to_have_count(5)
    record = tab.request.get(tab.locator("#failed-tasks a").first.get_attribute("href")).json()
    assert record["message"] == "status_code error: 404"

    retry = row(tab, "failures", "status 410").get_by_role("button", name="Retry")
    retry.hover()
    place, site.default = retry.bounding_box(), reply(JPEG)
    gateway.batch(MARKUP, "retry")
    deployment.push({"url": "nowhere", "key": "k", "bucket": "b"})
    expect(groups).to_contain_text(["not_json", "status 404", "status 410", "bad_url"])
    assert retry.bounding_box() == place

    other.default = reply(JPEG)
    retry.click()
    expect(tab.locator("#failures-outcome")).to_have_text("Queued again: 2.")
    press(row(tab, "failures", "not_json"), "Retry")
    expect(tab.locator("#failures-outcome")).to_contain_text("not valid tasks: 1")
    press(row(tab, "failures", "not_json"), "Dismiss")
    expect(figure(tab, "picture_download", "Failed")).to_have_text("1")
    press(row(tab, "failures", "bad_url"), "Open")
    expect(tab.locator("#failed-tasks")).to_contain_text("nowhere")
    assert_it_fits_a_phone(tab)


def test_a_batch_is_watched_and_steered_and_its_site_slowed(deployment, tab, make_site):
    gateway, site = deployment.serve(), make_site()
    for number in range(10):
        gateway.put(f"/batches/older{number}", {})
    tab.goto(gateway.url)
    form = tab.locator("#site-rule")
    for label, text in {"Hosts": site.host, "a second": "20", "Header": "X-Key: hush"}.items():
        form.get_by_label(label).fill(text)
    press(form, "Save")
    expect(row(tab, "sites", site.host)).to_contain_text("20 a second, sends X-Key")
    assert "hush" not in tab.content()

    gateway.submit(picture_tasks(site, 1000, batch=MARKUP))
    batch = row(tab, "batches", MARKUP)
    left = batch.locator("td").nth(2)
    expect(batch).to_contain_text("of 1,000")
    assert left.inner_text() == "–"
    expect(left).to_have_text(re.compile(r"\d+ s"))
    assert 0.6 < int(left.inner_text().split()[0]) / (gateway.batch(MARKUP)["pending"] / 20) < 1.6

    site.close()
    expect(left).to_contain_text(f"–waiting for host {site.host}")
    for words in (site.host, "no answer (connection)", "giving up in"):
        expect(tab.locator("#waiting tbody tr")).to_contain_text(words)
    assert_it_fits_a_phone(tab)
    make_site(port=site.port)
    expect(tab.locator("#waiting")).to_have_text("No host is waited for.")

    batch.get_by_role("button", name="Pause").dblclick(delay=150)
    expect(batch).to_contain_text("paused")
    press(batch, "0")
    expect(batch.get_by_title("Change the priority")).to_have_text("7")
    press(batch, "Cancel")
    expect(batch).to_contain_text(re.compile(r"done1,000 of 1,000, \d+ cancelled"))
    press(tab.locator("#batches"), "Older")
    expect(tab.locator("#batches tbody a")).to_have_text(["older0"])
    press(row(tab, "sites", site.host), "Remove")
    wait_for(lambda: gateway.get("/sites").json == {"sites": []})


def test_the_gallery_pages_through_every_bucket_and_previews_anything(deployment, tab, site):
    gateway = deployment.serve(PICSPIDER_KEEP_PLACEHOLDERS="true")
    odd = {"TIFF": noise(), "HEIF": noise(), "PNG": Image.new("1", (9000, 8000))}
    pillow_heif.register_heif_opener()
    for format, image in odd.items():
        gateway.download(site.serve(f"/{format}", saved(image, format)), bucket=MARKUP, key=format)
    gateway.submit([picture_tasks(site, 1, bucket)[0] for bucket in range(21)])
    deployment.wait_until_drained()
    gateway.submit(picture_tasks(site, 30, "many"))
    deployment.wait_until_drained()
    tab.goto(gateway.url)
    pictures, choice = tab.locator("#gallery img"), tab.locator("#gallery-bucket")
    wait_until_shown(pictures, 24)
    press(tab.locator("#gallery-pages"), "Older")
    wait_until_shown(pictures, 6)
    expect(choice.locator("option")).to_have_count(23)

    choice.select_option(label=MARKUP)
    wait_until_shown(pictures, 3)
    for format in ("TIFF", "HEIF"):
        link = tab.locator("#gallery a", has_text=format).get_attribute("href")
        assert tab.request.get(link).headers["content-type"] == "image/jpeg"
    url = site.serve("/TIFF", saved(noise(33, 20), "TIFF"))
    gateway.download(url, bucket=MARKUP, key="TIFF", refresh=True)
    expect(tab.locator("#gallery a", has_text="TIFF").locator("img")).to_have_js_property(
        "naturalWidth", 33
    )


def fill_trial(tab, spider, url, **fields):
    trial = tab.locator("#try")
    trial.get_by_label("Spider").select_option(spider)
    for label, text in {"URL": url, **fields}.items():
        field = trial.get_by_label(label)
        field.select_option(text) if label == "Method" else field.fill(text)
    return trial.get_by_role("button")


def test_each_task_can_be_tried_and_is_sent_once_and_as_shown(gateway, tab, site):
    tab.goto(gateway.url)
    answer, big = tab.locator("#answer"), '{"a":9007199254740993}'
    run = fill_trial(tab, "picture_download", site.url(), Key=MARKUP, Bucket="../a b")
    run.click()
    expect(answer).to_contain_text("successful")
    wait_until_shown(answer.locator("img"), 1)
    run.click()
    expect(answer.locator(".note")).to_contain_text("duplicate")
    fill_trial(tab, "picture_download", MARKUP).click()
    expect(answer).to_contain_text(f"'{MARKUP}' is not an http or https URL")
    long_page = page("x" * 30_000 + "<b>bold</b><script>document.write(6 * 7)</script>")
    fill_trial(tab, "html", site.serve("/page", long_page)).click()
    expect(answer).to_contain_text("<b>bold</b><script>document.write(6 * 7)</script>42")

    url = site.serve("/api", reply(big, 418))
    fill_trial(tab, "interface", url, Method="POST", Body=big).dblclick(delay=200)
    expect(answer).to_contain_text("The site answered 418.")
    expect(answer.locator(".body")).to_have_text(big)
    tab.goto(f"{gateway.url}/docs")
    tab.go_back()
    expect(tab.locator("#try").get_by_label("Method")).to_be_visible()
    press(tab.locator("#try"), "Run")
    expect(answer).to_contain_text("The site answered 418.")
    assert [(one.method, one.body) for one in site.visits_to("/api")] == [
        ("POST", big.encode())
    ] * 2


def test_anything_can_be_looked_up(deployment, tab, site):
    gateway = deployment.serve(PICSPIDER_TASK_SECONDS=0)
    gateway.download(site.url(), key=MARKUP, meta={"n": 9007199254740993})
    failed = gateway.download(site.serve("/gone", reply(status=410)), key="failed")
    gateway.put("/batches/held", {})
    gateway.batch("held", "pause")
    pending = gateway.submit({"url": site.url("/later"), "key": "春/1", "bucket": "held"})
    tab.goto(gateway.url)
    for text, found in [
        ("failed", "status_code error: 410"),
        ("春/1", f"Pending in picture_download: {site.url('/later')}"),
        (f" {failed['task_id']} ", "status_code error: 410"),
        (pending["task_id"], "That task is pending."),
        (site.url("/gone"), "status_code error: 410"),
        ("no such key", "Nothing is stored"),
        (f" {MARKUP}  ", '"n": 9007199254740993'),
    ]:
        tab.locator("#look-up").get_by_label("Key").fill(text)
        press(tab.locator("#look-up"), "Look up")
        expect(tab.locator("#found")).to_contain_text(found)
    assert tab.request.get(tab.locator("#found a").get_attribute("href")).body() == JPEG
    assert_it_fits_a_phone(tab)


def test_the_api_page_has_the_record_the_codes_and_examples_that_run(shared, gateway, tab, site):
    tab.goto(f"{gateway.url}/docs")
    expect(tab.locator("#PictureTask")).to_contain_text("sha256")
    expect(tab.locator("#Record")).to_contain_text("1005 parame error")
    expect(tab.locator("#Failure")).to_contain_text("too_many_redirects")
    expect(tab.locator("section", has_text="POST /act")).to_contain_text("504")
    commands = [line for text in tab.locator("pre").all_inner_texts() for line in text.splitlines()]
    commands = [
        line.replace("https://example.org", site.origin).replace("spring", f"spring{site.port}")
        for line in commands
        if "curl" in line
    ]
    assert len(commands) == 9
    for command in commands:
        subprocess.run(
            [*shlex.split(command), "--fail", "--noproxy", "*"], check=True, capture_output=True
        )
    assert shared.run("site", "unset", "example.org").returncode == 0
    for spider in ("picture_download", "html", "interface"):
        shared.wait_until_drained(spider)
    assert_it_fits_a_phone(tab)


@pytest.mark.fleet
@pytest.mark.xdist_group("servers")
@pytest.mark.long
def test_it_works_on_s3_behind_nginx_with_tls_and_a_prefix(deployment, tab, site, s3, authority):
    port, folder = free_port(), deployment.folder
    public = f"https://127.0.0.1:{port}/tools/pics"
    places = {"PICSPIDER_STORE": s3.new_location(), "PICSPIDER_RESULTS": s3.new_location()}
    gateway = deployment.serve(
        PICSPIDER_PUBLIC_URL=public, PICSPIDER_TOKEN="hush", **places, **s3.environment
    )
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "pem")
    (location,) = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/fleet.md").read_text(), re.DOTALL)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{ access_log off; {" ".join(f"{kind}_temp_path .;" for kind in kinds)} server {{
            listen 127.0.0.1:{port} ssl; ssl_certificate pem; ssl_certificate_key pem;
            {location.replace("9001", str(gateway.port))}
        }} }}""")
    nginx = [
        shutil.which("nginx") or "/usr/sbin/nginx",
        "-p",
        folder,
        "-c",
        "nginx.conf",
        "-e",
        "stderr",
    ]
    deployment.processes.append(Process(nginx, folder))
    wait_for(lambda: is_listening(port))

    tab.goto(public.replace("//", "//anyone:hush@") + "/")
    fill_trial(tab, "picture_download", site.url(), Key="a/b 100%", Bucket="春/夏").click()
    wait_until_shown(tab.locator("#answer img"), 1)
    wait_until_shown(tab.locator("#gallery img"), 1)
    press(row(tab, "batches", "春/夏"), "Close")
    expect(row(tab, "batches", "春/夏")).to_contain_text("done")
    fill_trial(tab, "picture_download", site.serve("/gone", reply(status=404))).click()
    press(row(tab, "failures", "status 404"), "Open")
    read = "(link) => fetch(link.href).then((answer) => answer.text())"
    for links, content in {
        "#failed-tasks a": "error: 404",
        "#batches a": public,
        "#gallery a": "JFIF",
    }.items():
        assert content in tab.locator(links).evaluate(read)
    assert_it_fits_a_phone(tab)
    tab.get_by_role("link", name="API").click()
    expect(tab.locator("#routes")).to_contain_text(f"{public}/picture_download")
