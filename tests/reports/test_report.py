"""report.html, as Chromium shows it."""

import shlex

import pytest
from playwright.sync_api import sync_playwright

from picspider.cli.command_line import command_without_secrets
from picspider.transport.browser.chromium import find_program
from tests.support.datasets import samples_in
from tests.support.following import KeptDataset
from tests.support.lists import write_list
from tests.support.pictures import jpeg
from tests.support.placeholder_web import GUILTY, photo
from tests.support.site import reply

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b> & {{ 7 * 7 }}'


@pytest.fixture(scope="module")
def shown():
    """Opens a page, and returns its text, its captions, its commands and its pictures' widths."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_program(""))

        def show(path):
            page, requests = browser.new_page(viewport={"width": 390, "height": 800}), []
            page.on("request", lambda request: requests.append(request.url))
            page.goto(path.as_uri())
            assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
            assert page.evaluate("document.documentElement.scrollWidth") == 390
            return (
                page.inner_text("body"),
                page.locator("figcaption").all_text_contents(),
                page.locator("code").all_text_contents(),
                page.evaluate("[...document.images].map(one => one.naturalWidth)"),
            )

        yield show
        browser.close()


@pytest.fixture
def kept(deployment, site):
    kept = KeptDataset(deployment, site)
    real, dead = GUILTY["answers_200"](site)
    extras = {"/gone.jpg": reply(status=404), "/banner.jpg": jpeg(400, 80)}
    extras |= {"/same1.jpg": photo("same", 90, 90), "/same2.jpg": photo("same", 90, 90)}
    for path, behaviour in extras.items():
        site.serve(path, behaviour)
    caption = '"' + MARKUP.replace('"', '""') + '"'
    rows = [f"{site.url(path)},{caption}" for path in (*real, *dead, *extras)]
    write_list(deployment, ["url,caption", *rows], "list.csv")
    return kept


def test_it_shows_the_run_and_each_command_acts_on_its_finding(kept, deployment, site, shown):
    kept.run(None, status=1)
    text, captions, commands, widths = shown(deployment.output / "report.html")
    for part in ("50.0%", "6 rows", "status 404", site.host, "2 times", "JPEG", "under 64"):
        assert part in text
    assert captions == [MARKUP] * 7
    assert (len(widths), all(widths)) == (7 + 1 + 1, True)
    assert str(deployment.folder) not in (deployment.output / "report.html").read_text()

    kept.command("report")
    assert (
        shown(deployment.folder / "report.html")[0].split("Yield")[1][:60]
        == text.split("Yield")[1][:60]
    )

    assert shown(deployment.folder / "report.html")[2] == commands

    def after(flag, *more):
        (command,) = {one for one in commands if flag in one}
        result = deployment.run(*shlex.split(command)[1:], *more)
        assert result.returncode in (0, 1), result.stderr
        return len(samples_in(kept.folder))

    assert after("--max-aspect-ratio") == 6
    assert after("--sha256", "--yes") == 4
    assert after("--keep-placeholders") == 11
    assert after("--drop-identical", "--keep-placeholders") == 6


@pytest.mark.parametrize("flags", [[], ["--dataset", "set", "--dataset-format", "parquet"]])
def test_originals_and_parquet_have_a_sheet_too(kept, deployment, download, shown, flags):
    download("list.csv", *flags)
    _, captions, _, widths = shown(deployment.output / "report.html")
    assert (captions, all(widths)) == ([MARKUP] * 7, True)


def test_a_run_that_stored_nothing_has_a_report(deployment, download, site, shown):
    download(
        write_list(deployment, [site.serve("/a", reply(status=403)), "no URL"]), "--dataset", "set"
    )
    text, captions, *_ = shown(deployment.output / "report.html")
    assert ("0.0%" in text, "Referer" in text, captions) == (True, True, [])


def test_its_command_has_no_secret_and_no_flag_of_that_one_run():
    given = """download 'my list.csv' -H 'X-Api-Key: k1' -HCookie:a=k2 --header='Referer: https://a/'
        --proxy=me:k3@host:80 -s REDIS_URL=redis://:k4@host --sync --sample 5 --summary=s.json
        --url-template https://a/{id}?token=k5 --resize 256"""
    assert shlex.split(command_without_secrets(shlex.split(given))) == [
        *("picspider", "download", "my list.csv", "-H", "X-Api-Key: (hidden)"),
        *("-H", "Cookie: (hidden)", "--header", "Referer: https://a/", "--proxy", "(hidden)"),
        *("-s", "REDIS_URL=(hidden)", "--url-template", "https://a/{id}?token=(hidden)"),
        *("--resize", "256"),
    ]
