"""The dashboard, in real Chromium."""

import re
import shutil
import signal
import subprocess
import zipfile

import pillow_heif
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from picspider.transport.browser.chromium import find_program
from tests.support.callers import OPERATORS_TOKEN, add_team, rows_in
from tests.support.pictures import JPEG, noise, saved
from tests.support.processes import (
    ROOT,
    Process,
    fetch,
    free_port,
    is_listening,
    picture_tasks,
    wait_for,
)
from tests.support.site import page, reply

MARKUP = "<img src=x onerror=alert(1)><b>粗</b>"

# The page refreshes every 2 s, which the tests would mostly wait for.
QUICKER = """
    const setTimer = setTimeout;
    window.setTimeout = (wake, ms, ...more) => setTimer(wake, ms === 2000 ? 400 : ms, ...more);
"""

# The form of Try rests for a second after an answer. With this, only an edit can end the rest.
ENDLESS_REST = """
    const setOtherTimer = setTimeout;
    window.setTimeout = (wake, ms, ...more) => (ms === 1000 ? 0 : setOtherTimer(wake, ms, ...more));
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
    tab.on("dialog", lambda box: faults.append(box) if box.type == "alert" else box.accept())
    tab.on("request", lambda request: hosts.add(request.url.split("/")[2].rpartition("@")[2]))
    yield tab
    assert (faults, len(hosts), tab.locator("b, img[onerror]").count()) == ([], 1, 0)
    tab.context.close()


def card(tab, title):
    return tab.get_by_role("region", name=title, exact=True)


def row(place, text):
    return place.locator("tbody tr", has_text=text)


def cause(tab, name):
    return tab.get_by_role("listitem", name=name, exact=True)


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def press(place, name):
    button(place, name).click()


def open_view(tab, title):
    tab.get_by_role("navigation").get_by_role("link", name=title).click()


def fill(place, fields):
    for label, text in fields.items():
        field = place.get_by_label(re.compile(f"^{label}"))
        is_a_choice = field.evaluate("(one) => one.tagName") == "SELECT"
        field.select_option(label=text) if is_a_choice else field.fill(text)


def sign_in(tab, url, token):
    tab.goto(url)
    fill(tab, {"Token": token})
    press(tab, "Sign in")


def downloaded(tab, name):
    with tab.expect_download() as download:
        card(tab, "Downloads").get_by_text(name).click()
    return download.value.path()


def figure(place, name):
    return place.locator("dl > div", has_text=name).locator("dd")


def assert_it_fits_a_phone(tab):
    tab.set_viewport_size({"width": 360, "height": 740})
    too_wide = """() => [...document.querySelectorAll("main :is(td, button, input, select, pre)")]
        .filter((one) => one.getBoundingClientRect().right > 344).map((one) => one.outerHTML)"""
    assert tab.evaluate(too_wide) == []
    tab.set_viewport_size({"width": 1280, "height": 720})


def wait_until_shown(pictures, count):
    expect(pictures).to_have_count(count)
    widths = pictures.evaluate_all(
        "(all) => Promise.all(all.map((i) => i.decode().then(() => i.naturalWidth)))"
    )
    assert all(widths)


def test_a_team_signs_in_drops_a_spreadsheet_and_takes_the_pictures(deployment, tab, site):
    gateway = deployment.serve(PICSPIDER_TOKEN=OPERATORS_TOKEN)
    team = add_team(deployment, gateway, "shop")
    sign_in(tab, f"{gateway.url}/#/start", "wrong")
    expect(tab.get_by_role("status")).to_contain_text("not the operator's token")
    fill(tab, {"Token": team.token})
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("navigation").get_by_role("link")).to_have_count(6)

    gone = site.serve("/gone", reply(status=404))
    rows = [("A-1", site.url("/a"), "x"), ("B-2", site.url("/b"), MARKUP), ("C-3", gone, "")]
    lines = [f"{sku};{url};{site.url(f'/about/{sku}')};{note}" for sku, url, note in rows]
    content = "\r\n".join(["Artikel;Vorne;Seite;Größe", *lines]).encode("cp1252", "ignore")
    tab.get_by_label("File").set_input_files({"name": "a.csv", "mimeType": "", "buffer": content})
    expect(button(tab, "Start")).to_be_disabled()
    fill(tab, {"Encoding": "cp1252"})
    tab.keyboard.press("Tab")
    tab.get_by_label("Vorne", exact=True).check()
    expect(row(tab, "A-1")).to_have_count(1)
    assert_it_fits_a_phone(tab)
    assert site.visits == []
    fill(tab, {"Name of the batch": MARKUP})
    press(tab, "Start")

    expect(tab.get_by_role("heading", level=1)).to_have_text(f"{MARKUP} done")
    tab.reload()
    wait_until_shown(card(tab, "Latest pictures").locator("img"), 2)
    expect(cause(tab, "status 404")).to_contain_text("Mend the link")
    fill(tab, {"Name the files by": "Artikel"})
    archive = zipfile.ZipFile(downloaded(tab, "Pictures (.zip)"))
    assert sorted(archive.namelist()) == ["A-1_1.jpg", "B-2_1.jpg", "manifest.csv"]
    assert [one["Artikel"] for one in rows_in(downloaded(tab, "Failed rows").read_bytes())] == [
        "C-3"
    ]
    assert len(downloaded(tab, "Records (").read_bytes().splitlines()) == 3
    fill(tab, {"Template": "{colour}.{ext}"})
    press(tab, "Pictures (.zip)")
    expect(card(tab, "Downloads")).to_contain_text("has the field {colour}")
    assert_it_fits_a_phone(tab)
    press(tab, "Sign out")
    expect(tab.get_by_label("Token")).to_be_visible()


def test_a_job_starts_from_pasted_links_or_from_a_page(gateway, tab, site):
    tab.goto(f"{gateway.url}/#/start")
    press(tab, "Links")
    fill(tab, {"Links": f"{site.url('/1.jpg')}\n {site.url('/2.jpg')}\n"})
    press(tab, "Start")
    wait_until_shown(card(tab, "Latest pictures").locator("img"), 2)

    markup = '<!doctype html><meta property="og:image" content="/shoe.jpg"><img src="/logo.png">'
    open_view(tab, "Start a job")
    press(tab, "A page, feed or sitemap")
    fill(tab, {"Address": site.serve("/shoe", page(markup))})
    tab.keyboard.press("Enter")
    expect(tab.get_by_label("The links")).to_have_value("main")
    press(tab, "Start")
    wait_until_shown(card(tab, "Latest pictures").locator("img"), 1)
    assert (len(site.visits_to("/shoe.jpg")), site.visits_to("/logo.png")) == (1, [])


def test_it_follows_the_fleet_and_keeps_what_is_down_in_view(deployment, tab, site):
    gateway, worker = deployment.serve(workers=0, PICSPIDER_TOKEN="hush"), deployment.crawl()
    sign_in(tab, f"{gateway.url}/#/fleet", "hush")
    notices = tab.get_by_role("alert")
    expect(row(card(tab, "Workers"), "Idle")).to_have_count(1)
    expect(notices).to_have_text("")
    deployment.push(*picture_tasks(site, 5), "junk")
    deployment.push(site.url(), spider="html")
    expect(figure(card(tab, "picture_download"), "Finished")).to_have_text("6")
    expect(figure(card(tab, "html"), "Backlog")).to_have_text("1")
    expect(notices).to_contain_text("No html worker is running")
    expect(tab.locator(".chart g")).to_have_count(2)
    assert_it_fits_a_phone(tab)
    deployment.redis.config_set("appendonly", "no")
    expect(notices).to_contain_text("would not persist the queue")

    tab.set_viewport_size({"width": 800, "height": 300})
    card(tab, "Workers").scroll_into_view_if_needed()
    worker.stop()
    expect(notices.get_by_text("has stopped")).to_be_in_viewport()
    deployment.server.process.popen.send_signal(signal.SIGSTOP)
    expect(notices.get_by_text("Redis does not answer.")).to_be_in_viewport()
    deployment.server.kill()
    expect(notices).to_contain_text("Redis is down")
    deployment.server.start()
    expect(notices).not_to_contain_text("Redis is down")


def test_a_cause_has_its_own_hosts_and_its_buttons_obey_its_filter(deployment, tab, make_site):
    gateway, sites = deployment.serve(RETRY_TIMES=0), [make_site() for _ in range(3)]
    for site, status, count in zip(sites, (403, 403, 404), (25, 5, 2), strict=True):
        site.default = reply(status=status)
        deployment.push(*picture_tasks(site, count, MARKUP))
    deployment.push("junk")
    deployment.wait_until_drained()
    tab.goto(f"{gateway.url}/#/failures")
    refused, gone = cause(tab, "status 403"), cause(tab, "status 404")
    expect(refused.locator("option")).to_have_count(3)
    press(refused, "Show")
    expect(row(refused, MARKUP)).to_have_count(20)
    press(refused, "Later")
    expect(row(refused, MARKUP)).to_have_count(10)
    fill(refused, {"Host": f"{sites[1].host} (5)"})
    expect(row(refused, sites[1].origin)).to_have_count(5)
    press(gone, "Show")
    assert_it_fits_a_phone(tab)

    for site in sites:
        site.default = reply(JPEG)
    press(refused, "Retry 5")
    expect(tab.get_by_role("status")).to_have_text("Queued again: 5.")
    expect(button(refused, "Retry 0")).to_be_disabled()
    expect(button(cause(tab, "not_json"), "Retry 1")).to_be_disabled()
    fill(refused, {"Host": f"{sites[0].host} (25)"})
    press(refused, "Dismiss")
    expect(tab.get_by_role("status")).to_have_text("Dismissed: 25.")
    gone.get_by_role("link", name="Record").first.click()
    expect(tab.locator("details")).to_contain_text("status_code error: 404")

    open_view(tab, "Batches")
    press(row(tab, MARKUP), "Retry")
    expect(row(tab, MARKUP)).to_contain_text("32 of 32, 25 failed")
    expect(button(row(tab, MARKUP), "Retry")).to_be_disabled()
    open_view(tab, "Failures")
    expect(tab.get_by_role("heading", level=3)).to_have_text(["not_json 1"])


def test_running_batches_come_first_and_the_keyboard_stays_on_its_batch(deployment, tab, site):
    gateway = deployment.serve(workers=0)
    for name in ("first", "second"):
        gateway.submit(picture_tasks(site, 2, name))
    for number in range(20):
        gateway.put(f"/batches/idle{number}", {})
    tab.goto(gateway.url)
    names = tab.locator("tbody a")
    expect(names).to_contain_text(["second", "first", "idle19"])
    expect(row(tab, "first")).to_contain_text("No picture_download worker is running.")
    button(row(tab, "first"), "Pause").focus()
    gateway.submit(picture_tasks(site, 2, "third"))
    expect(row(tab, "third")).to_be_visible()
    tab.keyboard.press("Enter")
    expect(button(row(tab, "first"), "Resume")).to_be_focused()
    states = [gateway.batch(name)["state"] for name in ("first", "second", "third")]
    assert states == ["paused", "open", "open"]

    press(tab, "Next")
    expect(names).to_have_text(["idle2", "idle1", "idle0"])
    fill(tab, {"Search": "IR"})
    tab.reload()
    expect(names).to_have_text(["third", "first"])
    assert_it_fits_a_phone(tab)


def test_a_site_rule_is_edited_and_a_batch_says_why_it_waits(deployment, tab, make_site):
    gateway, site = deployment.serve(), make_site()
    tab.goto(f"{gateway.url}/#/sites")
    rule = row(tab, site.host)
    for fields, words in [
        ({"Requests": "1", "At once": "9", "Headers": "X-Key: hush"}, "1 a second, 9 at once"),
        ({"Requests": "", "Headers": "X-Two: 2"}, f"{site.host}9 at once, sends X-Key and X-Two"),
        ({"Requests": "20"}, "20 a second, 9 at once, sends X-Key and X-Two"),
    ]:
        fill(tab, {"Hosts": site.host} | fields)
        press(tab, "Save")
        expect(rule).to_contain_text(words)
    press(rule, "Edit")
    press(tab, "Stop sending X-Two")
    press(tab, "Save")
    expect(rule).not_to_contain_text("X-Two")
    assert "hush" not in tab.content()
    press(rule, "Pause")
    expect(rule).to_contain_text("paused")
    assert_it_fits_a_phone(tab)

    gateway.submit(picture_tasks(site, 1000, batch="slow"))
    open_view(tab, "Fleet")
    expect(row(card(tab, "Waiting for"), site.host)).to_contain_text("The site is paused.")
    assert f"The site {site.host} is paused" in deployment.run("status").stdout
    assert f'kind="site",name="{site.host}"'.encode() in gateway.get("/metrics").body
    tab.goto(f"{gateway.url}/#/batch?name=slow")
    progress = card(tab, "Progress")
    expect(progress).to_contain_text(f"The site {site.host} is paused.")
    assert deployment.run("site", "set", site.host, "--no-paused").returncode == 0
    left = figure(progress, "Time left")
    expect(left).to_have_text(re.compile(r"\d+ s"))
    assert 0.6 < int(left.inner_text().split()[0]) / (gateway.batch("slow")["pending"] / 20) < 1.6
    assert (site.visits[-1].headers["X-Key"], site.visits[-1].headers["X-Two"]) == ("hush", None)

    site.close()
    expect(progress).to_contain_text(f"It waits for {site.host}: no answer (connection)")
    button(tab, "Pause").dblclick(delay=150)
    expect(tab.get_by_role("heading", level=1)).to_have_text("slow paused")
    fill(tab, {"Priority": "7"})
    press(tab, "Set")
    expect(progress).to_contain_text("Its priority is 7.")
    press(tab, "Cancel")
    expect(tab.get_by_role("heading", level=1)).to_have_text("slow cancelled")
    expect(progress).to_contain_text(re.compile(r"1,000 of 1,000, \d+ cancelled"))
    pace = gateway.get("/dashboard/fleet").json["queues"]["picture_download"]["pace"]
    assert sum(finished for _, finished, _ in pace) == gateway.batch("slow")["succeeded"]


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
    tab.goto(f"{gateway.url}/#/gallery")
    pictures = tab.locator(".pictures img")
    wait_until_shown(pictures, 24)
    press(tab, "Next")
    tab.reload()
    wait_until_shown(pictures, 6)
    expect(tab.get_by_role("main")).to_contain_text(re.compile("30 pictures.*Page 2 of 2"))
    expect(tab.get_by_label("Bucket").locator("option")).to_have_count(23)

    fill(tab, {"Bucket": MARKUP})
    wait_until_shown(pictures, 3)
    for format in ("TIFF", "HEIF"):
        link = tab.get_by_role("link", name=format).get_attribute("href")
        assert tab.request.get(link).headers["content-type"] == "image/jpeg"
    url = site.serve("/TIFF", saved(noise(33, 20), "TIFF"))
    gateway.download(url, bucket=MARKUP, key="TIFF", refresh=True)
    replaced = tab.get_by_role("link", name="TIFF").locator("img")
    expect(replaced).to_have_js_property("naturalWidth", 33)
    assert_it_fits_a_phone(tab)


def test_each_task_can_be_tried_and_is_sent_once_and_as_written(gateway, tab, site):
    tab.add_init_script(ENDLESS_REST)
    tab.goto(f"{gateway.url}/#/try")
    answer = card(tab, "Answer")
    fill(tab, {"URL": site.url(), "Key": MARKUP, "Bucket": "../a b", "Headers": "X-A: 1"})
    press(tab, "Run")
    expect(answer).to_contain_text("successful")
    wait_until_shown(answer.locator("img"), 1)
    assert site.visits[0].headers["X-A"] == "1"
    fill(tab, {"URL": MARKUP})
    press(tab, "Run")
    expect(answer).to_contain_text(f"'{MARKUP}' is not an http or https URL")

    press(tab, "A page")
    long_page = page("x" * 30_000 + "<b>bold</b><script>document.write(6 * 7)</script>")
    fill(tab, {"URL": site.serve("/page", long_page), "Wait for": "b", "Pictures": "all"})
    tab.get_by_label("Scroll to the end").check()
    press(tab, "Run")
    expect(answer).to_contain_text("<b>bold</b><script>document.write(6 * 7)</script>42")
    assert_it_fits_a_phone(tab)

    press(tab, "An API")
    body = '{"amt": 1.10, "10": "a", "2": 9007199254740993}'
    url = site.serve("/api", reply(body, 418))
    fill(tab, {"URL": url, "Method": "POST", "Body": body, "Time-out": "9"})
    tab.get_by_label("URL").press("Enter")
    expect(answer).to_contain_text("The site answered 418.")
    expect(button(tab, "Run")).to_be_disabled()
    tab.get_by_label("URL").press("Enter")
    expect(answer.locator(".body")).to_have_text(body)
    fill(tab, {"Time-out": "8"})
    expect(button(tab, "Run")).to_be_enabled()
    (visit,) = site.visits_to("/api")
    assert (visit.method, visit.body) == ("POST", body.encode())
    assert visit.headers["Content-Type"] == "application/json"


def test_anything_can_be_looked_up(deployment, tab, site):
    gateway = deployment.serve(PICSPIDER_TASK_SECONDS=0)
    gateway.download(site.url(), key=MARKUP, meta={"n": 9007199254740993})
    failed = gateway.download(site.serve("/gone", reply(status=410)), key="failed")
    gateway.put("/batches/held", {})
    gateway.batch("held", "pause")
    pending = gateway.submit({"url": site.url("/later"), "key": "春/1", "bucket": "held"})
    tab.goto(f"{gateway.url}/#/look-up")
    is_held = "Pending in the batch held. It is paused."

    def look_up(text, found):
        fill(tab, {"Key": text})
        press(tab, "Look up")
        expect(tab.locator(".answer")).to_contain_text(found)

    look_up("failed", "status_code error: 410")
    look_up("春/1", is_held)
    look_up(f" {failed['task_id']} ", "status_code error: 410")
    look_up(pending["task_id"], is_held)
    look_up(site.url("/gone"), "status_code error: 410")
    look_up(site.url("/later"), is_held)
    look_up("no such key", "Nothing is stored")
    look_up(f" {MARKUP}  ", '"n": 9007199254740993')
    assert tab.request.get(tab.locator(".pictures a").get_attribute("href")).body() == JPEG
    assert_it_fits_a_phone(tab)
    gateway.kill()
    look_up("failed", "The gateway does not answer.")
    expect(tab.locator(".answer")).not_to_contain_text("Nothing is stored")


def test_the_api_page_has_contents_the_codes_and_examples_that_run(shared, gateway, tab, site):
    tab.goto(f"{gateway.url}/docs")
    expect(tab.locator("#PictureTask")).to_contain_text("sha256")
    expect(tab.locator("#Record")).to_contain_text("1005 parame error")
    expect(tab.locator("#Failure")).to_contain_text("too_many_redirects")
    tab.get_by_role("navigation").get_by_role("link", name="POST /act").click()
    expect(tab.locator("section:target")).to_contain_text("504")
    site.serve("/shoe", page('<meta property="og:image" content="/shoe.jpg">'))
    lines = [line for text in tab.locator("pre").all_inner_texts() for line in text.splitlines()]
    commands = [
        line.replace("https://example.org", site.origin)
        .replace("spring", f"spring{site.port}")
        .replace("curl", "curl --fail --noproxy '*'")
        for line in lines
        if line.startswith(("curl", "printf"))
    ]
    assert len(commands) == 20

    def busy_batches():
        batches = fetch(f"{gateway.url}/batches?limit=100").json["batches"]
        return {batch["name"] for batch in batches if batch["pending"]}

    of_other_tests = busy_batches()
    for command in commands:
        command = command.replace("http://127.0.0.1:9001", gateway.url)
        subprocess.run(command, shell=True, check=True, capture_output=True, cwd=shared.folder)
        wait_for(lambda: busy_batches() <= of_other_tests)
    assert shared.run("site", "unset", "example.org").returncode == 0
    assert zipfile.ZipFile(shared.folder / "autumn.zip").read("A-1_1.jpg") == JPEG
    assert len(zipfile.ZipFile(shared.folder / "shoes.zip").namelist()) == 2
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

    sign_in(tab, f"{public}/#/start?from=links", "hush")
    gone = site.serve("/gone", reply(status=404))
    # It is larger than what nginx takes by default.
    notes = "".join(f"\t{'x' * 100_000}\n" for _ in range(11))
    fill(tab, {"Links": f"url\tnote\n{site.url()}\t\n{gone}\t\n{notes}"})
    fill(tab, {"Name of the batch": "春 100%", "Bucket": "春/夏"})
    press(tab, "Start")
    wait_until_shown(card(tab, "Latest pictures").locator("img"), 1)
    expect(cause(tab, "status 404")).to_be_visible()
    assert len(zipfile.ZipFile(downloaded(tab, "Pictures (.zip)")).namelist()) == 2
    assert public in downloaded(tab, "Records (").read_text()
    open_view(tab, "Gallery")
    read = "(link) => fetch(link.href).then((answer) => answer.text())"
    assert "JFIF" in tab.locator(".pictures a").evaluate(read)
    tab.get_by_role("link", name="API").click()
    expect(tab.get_by_role("main")).to_contain_text(f"{public}/picture_download")
