"""Scrolling, actions, screenshots and what else a render can be asked for, in real Chromium."""

import io
import json
from html import escape
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from picspider.pages.redaction import redacted, without
from tests.support.pictures import saved
from tests.support.processes import BIN, FORBIDDEN, Process, command_of, fetch, outcome, wait_for
from tests.support.shops import endless_shop, growing_shop
from tests.support.site import hang, hang_up, in_turn, page, redirect, reply

RED, BLUE = (255, 0, 0), (0, 0, 255)


def render(gateway, site, html, **fields):
    return gateway.act("html", url=site.serve("/", page(html)), **fields)


def test_what_an_observer_swaps_in_is_always_there(gateway, site):
    html = """<img data-src=/a.jpg width=50 height=50><script>
        new IntersectionObserver(([one]) => one.target.src = one.target.dataset.src)
            .observe(document.images[0])</script>"""
    site.serve("/", page(html))
    gateway.submit([{"url": site.url("/"), "batch": site.host}] * 12, "html")
    gateway.wait_until_done(site.host, 90)
    bodies = [r["data"]["responseBody"] for r in gateway.lines(f"/batches/{site.host}/records")]
    assert [' src="/a.jpg"' in body for body in bodies] == [True] * 12


@pytest.mark.parametrize(
    "draw",
    [
        "document.fonts.load('1em Shop').then(([face]) => face.family)",
        "own.load().then(() => 'Shop')",
    ],
)
def test_a_page_that_waits_for_its_font_is_drawn(gateway, site, draw):
    html = f"""<style>@font-face {{font-family: Shop; src: url(/a.woff)}}</style><body><script>
        own = new FontFace('Own', 'url(/b.woff)');
        {draw}.then((name) => document.body.append(name + name))</script>"""
    assert "ShopShop" in render(gateway, site, html)["responseBody"]
    assert len(site.visits) == 1


@pytest.mark.parametrize("trigger", ["scroll", "observer", "panel"])
@pytest.mark.parametrize("height", [200, 0], ids=["tall", "unstyled"])
def test_scrolling_brings_all_sixty_products(gateway, site, trigger, height):
    answer = gateway.act("html", url=growing_shop(site, trigger, height), scroll=True)
    assert (answer["responseBody"].count('class="product"'), answer.get("warnings")) == (60, None)


def stylesheet(site, css):
    url = site.serve("/a.css", reply(css, headers={"Content-Type": "text/css"}))
    return f"<link rel=stylesheet href={url}>"


def test_a_page_that_a_dialogs_styles_lock_in_place_is_scrolled(gateway, site):
    lock = stylesheet(site, "body {position: fixed}")
    answer = gateway.act("html", url=growing_shop(site, extra=lock), scroll=True)
    assert answer["responseBody"].count('class="product"') == 60


def test_steps_take_what_the_stylesheets_show_and_reach_what_they_cover(gateway, site):
    css = ".off {display: none} .banner {position: fixed; inset: 0}"
    html = f"""{stylesheet(site, css)}<script>log = []</script>
        <input class=off oninput="log.push('hidden field')"><input oninput="log.push('field')">
        <textarea class=off oninput="log.push('folded')"></textarea>
        <button class=off onclick="log.push('hidden button')">more</button>
        <button onclick="if (log.push('more') == 4) className = 'off'">more</button>
        <nav class=off><a onclick="log.push('menu')">next</a></nav>
        <b onclick="log.push('covered')">buy</b><div id=banner></div>"""
    actions = [
        {"fill": "input", "value": "a"}, {"fill": "textarea", "value": "b"},
        {"click": "button", "repeat": 5}, {"click": "nav a"},
        {"evaluate": "banner.className = 'banner'"}, {"click": "b"}, {"evaluate": "log"},
    ]  # fmt: skip
    log = render(gateway, site, html, actions=actions)["actionResults"][-1]
    assert log == ["field", "folded", "more", "more", "menu", "covered"]


def test_steps_do_without_stylesheets_that_fail_or_never_come(gateway, site):
    site.pages |= {"/never.css": hang, "/cut.css": hang_up, "/busy.css": reply(status=503)}
    links = "".join(
        f"<link rel=stylesheet href=/{name}.css onload=loaded++>"
        for name in ("never", "cut", "busy")
    )
    html = f"<script>loaded = 0</script>{links}<script>0</script><button>b</button>"
    answer = render(gateway, site, html, actions=[{"click": "button"}, {"evaluate": "loaded"}])
    assert (answer["actionResults"], answer.get("incomplete")) == ([1, 3], None)


def test_without_scroll_there_are_twelve(gateway, site):
    body = gateway.act("html", url=growing_shop(site, "observer", 200))["responseBody"]
    assert body.count('class="product"') == 12


def test_a_page_that_never_ends_is_returned_with_a_warning(gateway, site):
    answer = gateway.act("html", url=endless_shop(site), scroll=True, timeout=8)
    assert (answer["statusCode"], answer["responseBody"].count("<div") > 3) == (200, True)
    assert "The page goes on after" in answer["warnings"][0]
    assert answer["incomplete"]


def test_every_kind_of_step_and_its_result(gateway, site):
    site.serve("/more", reply("row", delay=0.2))
    html = """<input id=q onkeydown="if (event.key == 'Enter') out.append(value.toUpperCase())">
        <select hidden onchange="chosen.textContent = 'size ' + value"><option>S<option value=m>Medium</select>
        <p id=out></p><p id=chosen></p><button class=more hidden></button><button class=more>more</button>
        <a id=icon onclick="setTimeout(() => this.className = 'late', 2200)"><img src=/a.png></a><script>
        document.querySelectorAll('.more')[1].onclick = async ({target}) => {
            target.before(await (await fetch('/more')).text() + '!');
            if ((window.clicks = (window.clicks ?? 0) + 1) == 3) target.style.display = 'none';
        }</script>"""
    actions = [
        {"fill": "#q", "value": "owl"}, {"press": "Enter"}, {"select": "select", "value": "Medium"},
        {"click": ".more", "repeat": 10}, {"click": ".absent", "repeat": 2}, {"click": "#icon"},
        {"waitFor": ".late"}, {"wait": 0.1}, {"scroll": True},
        {"evaluate": "Promise.resolve({clicks, text: '词'})"}, {"evaluate": "() => 6 * 7"},
    ]  # fmt: skip
    answer = render(gateway, site, html, actions=actions)
    results = [None, None, None, 3, 0, 1, None, None, 0, {"clicks": 3, "text": "词"}, 42]
    assert answer["actionResults"] == results
    assert all(text in answer["responseBody"] for text in ("OWL", "size m", "row!row!row!"))


@pytest.mark.parametrize(
    ("step", "named"),
    [
        (
            {"click": "#absent"},
            "(click #absent) was not over within the 8 s that the task has: nothing matched",
        ),
        ({"click": "#slow"}, "(click #slow) was not over"),
        ({"click": "#cut"}, "(click #cut) led to a page that did not come"),
        ({"fill": "p", "value": "hush"}, "(fill p) failed"),
        ({"evaluate": "throw new Error('mine')"}, "(evaluate) failed: Error: mine"),
        ({"evaluate": "for (;;);"}, "(evaluate) was not over"),
        ({"evaluate": "a = {}; a.a = a"}, "(evaluate) failed: its result is not JSON"),
        ({"wait": 60}, "(wait) was not over"),
    ],
)
def test_a_step_that_fails_is_named_and_the_page_is_as_it_stood(gateway, site, step, named):
    first = {"evaluate": "document.body.append('fir' + 'st')"}
    site.pages |= {"/slow": hang, "/cut": hang_up}
    html = "<p>a <a id=slow href=/slow>slow</a> <a id=cut href=/cut>cut</a>"
    answer = render(gateway, site, html, actions=[first, step, first], timeout=8)
    assert (answer["task_result"], answer["error"]["reason"]) == (1003, "action")
    assert f"Step 2 of `actions` {named}" in answer["error"]["detail"]
    assert "hush" not in answer["error"]["detail"]
    assert (answer["responseBody"].count("first"), answer["actionResults"]) == (1, [None])
    assert (answer["statusCode"], len(site.visits_to("/"))) == (200, 1)


def test_the_limit_on_redirects_starts_anew_with_each_step(gateway, site):
    form = page("<form method=post action=/next><button>next</button></form>")
    hops = {f"/hop{number}": redirect(f"/hop{number + 1}") for number in range(9)}
    site.pages |= hops | {"/next": redirect("/hop0", 303), "/hop9": form}
    answer = gateway.act("html", url=site.serve("/", form), actions=[{"click": "button"}] * 3)
    assert (answer["actionResults"], answer.get("error")) == ([1, 1, 1], None)


def test_a_page_is_retried_until_its_click_and_never_after(shared, gateway, site):
    form = page("<form method=post action=/buy><button>buy</button></form>")
    site.serve("/buy", page("busy", 503))
    url = site.serve("/", in_turn(page("<button>busy</button>", 503), form))
    record = shared.result_of({"url": url, "actions": [{"click": "button"}]}, "html")
    assert (outcome(record), record["http_code"]) == ((1002, "status"), 503)
    gateway.batch(record["bucket"], "retry")
    assert gateway.wait_until_done(record["bucket"])["failed"] == 1
    assert [visit.target for visit in site.visits] == ["/", "/", "/buy"]


def test_a_dead_workers_page_is_run_again_only_if_it_had_not_clicked(deployment, site):
    site.serve("/buy", hang)
    site.serve("/late.js", in_turn(hang, reply("")))
    button = "<button onclick=\"fetch('/buy')\">buy</button>"
    urls = [
        site.serve("/a", page(button)),
        site.serve("/b", page("<script src=/late.js></script><button>b")),
    ]
    worker = deployment.crawl("html", PICSPIDER_LEASE_SECONDS=1, PICSPIDER_SETTLE_SECONDS=20)
    deployment.push(
        *({"url": url, "actions": [{"click": "button"}]} for url in urls), spider="html"
    )
    wait_for(lambda: site.visits_to("/buy") and site.visits_to("/late.js"))
    worker.kill()
    deployment.crawl("html", PICSPIDER_LEASE_SECONDS=1)
    outcomes = {r["parames"]["url"]: outcome(r) for r in deployment.wait_for_records(2)}
    assert outcomes == {urls[0]: (1003, "maybe_delivered"), urls[1]: (1000, None)}
    assert len(site.visits_to("/buy")) == 1


def test_what_is_filled_in_stays_out_of_records_and_logs(deployment, site):
    mirror = "oninput=\"this.setAttribute('value', value)\""
    form = f"<form action=/next><input name=u {mirror}><input name=p type=password {mirror}><button></form>"
    site.serve(
        "/next", lambda handler: page(f"<a href='{handler.path.partition('&')[2]}'>in</a>")(handler)
    )
    fills = [{"fill": "[name=u]", "value": "alice"}, {"fill": "[name=p]", "value": "s3 cr&t"}]
    task = {"url": site.serve("/", page(form)), "capture": ["*"], "timeout": 20}
    worker = deployment.crawl("html", LOG_LEVEL="DEBUG")
    endings = [
        [],
        [{"press": "Enter"}],
        [{"evaluate": "throw document.forms[0].p.value"}],
        [{"fill": 1}],
    ]
    deployment.push(*(task | {"actions": fills + ending} for ending in endings), spider="html")
    records = deployment.wait_for_records(4)
    assert sorted(record["task_result"] for record in records) == [1000, 1000, 1003, 1005]
    assert site.visits_to("/next")[0].target == "/next?u=alice&p=s3+cr%26t"
    kept = json.dumps(records) + worker.log
    assert ("alice" in kept, "s3" in kept, "/next?u=***&p=***" in kept) == (False, False, True)


@given(st.text(st.characters(codec="utf-8", min_codepoint=32), min_size=4))
def test_a_password_is_hidden_however_it_is_escaped(text):
    password = f"Q{text}Q"
    in_scripts = quote(password, safe="!*'()")
    spellings = [in_scripts, quote_plus(password), escape(password), json.dumps(password)[1:-1]]
    assert redacted(spellings, [password], [password]) == ["***"] * 4


@pytest.mark.parametrize("passwords", [["hush", "hush2025"], ["hush2025", "hush"]])
def test_a_password_that_starts_with_another_is_hidden_whole(passwords):
    assert redacted("hush2025 hush", passwords, passwords) == "*** ***"
    assert without("hush2025 hush", passwords) == "*** ***"


def test_other_filled_values_are_hidden_in_queries_and_the_pages_text_is_spared():
    body = '<a href="/?u=a%40b.org&amp;q=owl&amp;n=2">owls for a@b.org</a>'
    data = {"responseBody": body, "finalUrl": "/?q=owl&r=owls"}
    assert redacted(data, ["a@b.org", "owl", "2"], []) == {
        "responseBody": body.replace("a%40b.org", "***"),
        "finalUrl": "/?q=***&r=owls",
    }


def test_shadow_roots_and_frames_are_there_on_request(gateway, site, make_site):
    other = make_site("127.0.0.2")
    shadow = """<div id=host></div><script>host.attachShadow({mode: 'open'}).innerHTML = '<p></p>';
        host.shadowRoot.firstChild.attachShadow({mode: 'open'}).append('in' + 'ner')</script>"""
    inner = other.serve(
        "/inner", page("<body><script>setTimeout(() => document.body.append(6 * 7), 300)</script>")
    )
    outer = other.serve("/outer", page(f"{shadow}<iframe src={inner}></iframe>"))
    html = f"<!doctype html><html lang=en>{shadow}<iframe src={outer}></iframe>"
    plain = render(gateway, site, html)
    assert "frames" not in plain
    assert "shadowrootmode" not in plain["responseBody"]
    answer = render(gateway, site, html, shadowDom=True, frames=True)
    written = '<template shadowrootmode="open"><p><template shadowrootmode="open">inner</template>'
    assert answer["responseBody"].startswith('<!DOCTYPE html><html lang="en"><head>')
    assert [frame["url"] for frame in answer["frames"]] == [outer, inner]
    assert written in answer["responseBody"]
    assert written in answer["frames"][0]["responseBody"]
    assert "42" in answer["frames"][1]["responseBody"]


def test_capture_returns_the_matching_requests(gateway, site):
    site.serve("/api/a", reply('{"a": "词"}', 201, {"Content-Type": "application/json"}))
    site.serve("/api/b", reply(b"\xff\x00", 404, {"Content-Type": "application/octet-stream"}))
    html = "<script>(async () => { for (u of ['/api/a?[1]', '/other', '/api/b']) await fetch(u) })()</script>"
    assert render(gateway, site, html, capture=["*/api/a?[1]", "/api/b*"])["captured"] == [
        {"url": site.url("/api/a?[1]"), "statusCode": 201, "responseBody": '{"a": "词"}'},
        {
            "url": site.url("/api/b"),
            "statusCode": 404,
            "responseBody": "/wA=",
            "encoding": "base64",
        },
    ]


def test_screenshots_have_the_pages_images_and_styles_under_the_guard(gateway, site, make_site):
    refused = make_site(FORBIDDEN)
    site.serve(
        "/a.css",
        reply(
            "body {margin: 0; background: blue} img {display: block; margin-top: 4000px}",
            headers={"Content-Type": "text/css"},
        ),
    )
    site.serve("/red.png", saved(Image.new("RGB", (40, 30), RED), "PNG"))
    site.serve("/away.png", redirect(refused.url()))
    html = f"""<!doctype html><link rel=stylesheet href=/a.css><img src=/red.png loading=lazy width=40 height=30>
        <div style="background: url(/away.png), url({refused.url()}); height: 10px"></div>"""

    def shot(wanted):
        answer = render(gateway, site, html, screenshot=wanted)
        return Image.open(io.BytesIO(fetch(answer["screenshot"]).body)).convert("RGB")

    screen, full, part = shot(True), shot("full"), shot("img")
    assert (screen.size, screen.getpixel((5, 5))) == ((1280, 720), BLUE)
    assert (full.size, full.getpixel((5, 4005))) == ((1280, 4040), RED)
    assert (part.size, part.getcolors()) == ((40, 30), [(1200, RED)])
    assert (bool(site.visits_to("/away.png")), refused.connections) == (True, 0)
    missing = render(gateway, site, html, screenshot="#absent", timeout=4)
    assert (missing["error"]["reason"], "screenshot" in missing) == ("action", False)


def test_a_screenshot_that_cannot_be_stored_waits_or_fails_a_waiting_caller(shared, gateway, site):
    blocker = shared.output / "save" / "blocked"
    blocker.parent.mkdir(parents=True, exist_ok=True)
    blocker.touch()
    task = {"url": site.serve("/", page("<p>")), "screenshot": True, "bucket": "blocked"}
    assert gateway.act("html", **task)["error"]["reason"] == "store"
    gateway.submit(task | {"batch": site.host}, "html")
    wait_for(lambda: shared.redis.zcard("picspider:html:delayed"))
    blocker.unlink()
    assert gateway.wait_until_done(site.host)["succeeded"] == 1


def test_load_lets_through_the_kinds_that_it_names_within_the_size_limit(gateway, site):
    html = "<link rel=stylesheet href=/a.css><img src=/a.png>"
    for load, fetched in ((["css"], "/a.css"), (["image"], "/a.png"), ([], None)):
        site.visits.clear()
        render(gateway, site, html, load=load)
        assert [visit.target for visit in site.visits[1:]] == [fetched][: bool(fetched)]
    site.serve("/a.png", bytes(5_000_000))
    assert render(gateway, site, html, load=["image"])["error"]["reason"] == "too_large"


def test_a_field_that_does_not_fit_or_needs_the_browser_is_refused(gateway, site):
    unfit = {
        "actions": [{"wait": 0}] * 51,
        "load": ["smell"],
        "pictures": "mine",
        "cookies": "a=hush",
        "scroll": True,
    }
    call = {"role": "crawler.plugin.downloader", "cmd": "html", "url": site.url(), "engine": "http"}
    for name, value in unfit.items():
        answer = gateway.post("/act", call | {name: value})
        assert (answer.status, answer.json["error"]["reason"]) == (400, "bad_field")
        assert f"`{name}" in answer.json["error"]["detail"]
        assert b"hush" not in answer.body
    assert site.visits == []


def test_a_page_that_allocates_without_end_fails_alone(deployment, site):
    deployment.crawl("html", PICSPIDER_PAGE_MEMORY=400 * 2**20)
    grow = "all = []; setInterval(() => all.push(new Uint8Array(2e7).fill(1)), 20)"
    greedy = site.serve("/greedy", page(f"<script>{grow}</script>"))
    modest = site.serve("/modest", page("<script>kept = new Uint8Array(1e8).fill(1)</script>"))
    deployment.push({"url": greedy, "wait": 20}, {"url": modest, "wait": 3}, spider="html")
    records = {record["parames"]["url"]: record for record in deployment.wait_for_records(2)}
    assert (outcome(records[greedy]), outcome(records[modest])) == (
        (1003, "too_large"),
        (1000, None),
    )
    assert "400 MiB of memory; raise PICSPIDER_PAGE_MEMORY" in records[greedy]["error"]["detail"]
    assert len(site.visits) == 2


@pytest.mark.parametrize("machine", ["root", "user", "user with no namespaces"])
@pytest.mark.long
def test_chromium_is_in_its_sandbox_or_the_log_says_why_not(deployment, site, machine):
    as_root, as_user = ["unshare", "--map-root-user"], ["unshare", "--map-user=7", "--map-group=7"]
    last_namespace = ["sh", "-c", 'echo 1 > /proc/sys/user/max_user_namespaces && exec "$@"', "-"]
    wrapper = {"root": as_root, "user": as_user}.get(machine, [*as_root, *last_namespace, *as_user])
    command = [*wrapper, BIN / "picspider", "crawl", "html"]
    deployment.processes.append(
        worker := Process(command, deployment.folder, deployment.environment())
    )
    record = deployment.result_of(
        {"url": site.serve("/", page("<script>document.write(6 * 7)</script>"))}, "html"
    )
    assert "42" in record["data"]["responseBody"]
    is_bare = any("--no-sandbox" in command_of(one) for one in worker.descendants())
    assert is_bare == (machine != "user")
    assert worker.log.count("Chromium runs without its sandbox") == is_bare


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"actions": [{"click": "#order"}, {"click": "a[href"}]}, "step 2 of `actions`"),
        ({"actions": [{"click": "#order"}, {"fill": "a:nope", "value": "x"}]}, "step 2"),
        ({"actions": [{"click": "#order"}, {"waitFor": "//a[@id]"}]}, "step 2"),
        ({"actions": [{"click": "#order"}, {"press": "Entr"}]}, "Step 2 of `actions`"),
        ({"actions": [{"click": "#order"}], "screenshot": "#1"}, "`screenshot`"),
        ({"waitFor": "a[href"}, "`waitFor`"),
        ({"pictures": {"selector": "a[["}}, "`pictures.selector`"),
        ({"pictures": {"selector": "a[["}, "engine": "http"}, "`pictures.selector`"),
    ],
)
def test_a_mistyped_selector_or_key_is_refused_before_any_request(gateway, site, fields, named):
    answer = render(gateway, site, "<form method=post><button id=order>Order</button>", **fields)
    assert (answer["task_result"], answer["error"]["reason"]) == (1005, "bad_field")
    assert named in answer["error"]["detail"]
    assert not site.visits


def test_checking_the_steps_spares_playwrights_selectors_and_presses_nothing(gateway, site):
    html = """<body onkeyup="document.title += event.key">
        <button onclick="this.textContent = 'Done' + event.shiftKey">More</button>"""
    steps = [{"click": "button:has-text('More'):visible"}, {"press": "Shift+Q"}, {"press": "+"}]
    body = render(gateway, site, html, actions=steps)["responseBody"]
    assert "Donefalse" in body
    assert "<title>QShift+</title>" in body
