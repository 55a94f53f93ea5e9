"""The dashboard, in real Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from picspider.transport.browser.chromium import find_program
from tests.support.pictures import JPEG, noise, saved
from tests.support.processes import picture_tasks
from tests.support.site import page, reply

MARKUP = "<img src=x onerror=alert(1)><b>粗</b>"

expect.set_options(timeout=30_000)


@pytest.fixture
def tab():
    """A page that fails its test on a script error, a dialog or a request to any other server."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_program(""))
        tab, faults, hosts = browser.new_page(locale="en-GB"), [], set()
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("dialog", lambda dialog: faults.append(dialog))
        tab.on("request", lambda request: hosts.add(request.url.split("/")[2].rpartition("@")[2]))
        yield tab
        assert (faults, len(hosts), tab.locator("b, img[onerror]").count()) == ([], 1, 0)
        browser.close()


def figure(tab, spider, name):
    return tab.locator(f"section.{spider} dl > div", has_text=name).locator("dd")


def wait_until_shown(pictures, count):
    expect(pictures).to_have_count(count)
    widths = pictures.evaluate_all(
        "(all) => Promise.all(all.map((i) => i.decode().then(() => i.naturalWidth)))"
    )
    assert all(widths)


def test_it_follows_the_queues_and_retries_failures(deployment, tab, site, make_site):
    gateway, broken = deployment.serve(PICSPIDER_TOKEN="hush"), make_site()
    tab.goto(gateway.url.replace("//", "//anyone:hush@"))
    expect(tab.locator("#gallery")).to_contain_text("No pictures yet")
    expect(tab.locator("#workers tbody tr")).to_have_count(1)

    broken.default, site.default = reply(status=404), reply(saved(noise(), "TIFF"))
    deployment.push(*picture_tasks(broken, 3, MARKUP), *picture_tasks(site, 5, "first"), "junk")
    deployment.push(site.url(), spider="html")
    expect(figure(tab, "picture_download", "Finished")).to_have_text("9")
    expect(figure(tab, "html", "Backlog")).to_have_text("1")
    expect(tab.locator("section.html")).to_contain_text("no worker is running")
    expect(tab.locator("#chart g")).to_have_count(2)
    wait_until_shown(tab.locator("#gallery img"), 5)

    broken.default = reply(JPEG)
    tab.locator("#failures tr", has_text=broken.host).get_by_role("button").click()
    expect(tab.locator("#retried")).to_have_text("Queued again: 3.")
    expect(tab.locator("#failures tbody tr")).to_have_count(1)
    tab.locator("#failures").get_by_role("button").click()
    expect(tab.locator("#retried")).to_contain_text("not valid tasks: 1")
    tab.locator("#gallery-bucket").select_option(label=MARKUP)
    wait_until_shown(tab.locator("#gallery img"), 3)

    tab.set_viewport_size({"width": 360, "height": 740})
    tab.wait_for_function("() => document.documentElement.scrollWidth <= 360")

    deployment.server.kill()
    expect(tab.locator("#connection")).to_contain_text("Redis is down")
    deployment.server.start()
    expect(tab.locator("#connection")).to_have_text("Live")


def test_it_says_which_host_is_waited_for_and_why(deployment, tab, make_site):
    gateway, site = deployment.serve(), make_site()
    gateway.download(site.url())
    site.close()
    tab.goto(gateway.url)
    deployment.push(*picture_tasks(site, 30))
    row = tab.locator("#waiting tbody tr")
    for words in (site.host, "no answer (connection)", "giving up in"):
        expect(row).to_contain_text(words)
    make_site(port=site.port)
    expect(tab.locator("#waiting-panel")).to_be_hidden()


def test_each_task_can_be_tried_and_looked_up(gateway, tab, site):
    tab.goto(gateway.url)
    trial, answer, search = tab.locator("#try"), tab.locator("#answer"), tab.locator("#look-up")

    def run(spider, url, **fields):
        trial.get_by_label("Spider").select_option(spider)
        for label, text in {"URL": url, **fields}.items():
            trial.get_by_label(label).fill(text)
        trial.get_by_role("button").click()

    def look_up(text):
        search.get_by_label("Key or task id").fill(text)
        search.get_by_role("button").click()

    run("picture_download", site.url(), Key=MARKUP, Bucket="../a b")
    expect(answer).to_contain_text("successful")
    wait_until_shown(answer.locator("img"), 1)
    run("picture_download", MARKUP)
    expect(answer).to_contain_text(f"'{MARKUP}' is not an http or https URL")
    run("html", site.serve("/page", page("<b>bold</b><script>document.write(6 * 7)</script>")))
    expect(answer).to_contain_text("<b>bold</b><script>document.write(6 * 7)</script>42")
    trial.get_by_label("Spider").select_option("interface")
    trial.get_by_label("Method").select_option("PUT")
    run("interface", site.serve("/api", reply(MARKUP, 418)), Body='{"a": 1}')
    expect(answer).to_contain_text("The site answered 418.")
    assert (site.visits[-1].method, site.visits[-1].body) == ("PUT", b'{"a":1}')

    look_up(MARKUP)
    expect(tab.locator("#found a")).to_have_text(MARKUP)
    assert tab.request.get(tab.locator("#found a").get_attribute("href")).body() == JPEG
    look_up(gateway.download(site.serve("/gone", reply(status=410)))["task_id"])
    expect(tab.locator("#found pre")).to_contain_text("status_code error: 410")
    look_up("no such key")
    expect(tab.locator("#found")).to_contain_text("No picture is stored")


def test_the_api_page_lists_the_routes(gateway, tab):
    tab.goto(f"{gateway.url}/docs")
    expect(tab.locator("section", has_text="POST /picture_download")).to_contain_text("sha256")
    expect(tab.locator("section", has_text="GET /metrics")).to_have_count(1)
