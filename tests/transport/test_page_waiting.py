"""A page's own data is waited for, and what only keeps it busy is not."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from picspider.contract.urls import parse_url
from picspider.pages.addresses import is_advert_or_analytics, is_long_poll
from tests.support.site import hang, in_turn, page, redirect, reply, stream

SHOW = "show = () => document.body.append('ren' + 'dered')"
SCRIPT = {"Content-Type": "text/javascript"}
ANY_ORIGIN = {"Access-Control-Allow-Origin": "*"}
# Well past the one second that these tests' worker waits for a page to go quiet.
SLOW = 3


@pytest.fixture(scope="module")
def impatient(make_deployment):
    deployment = make_deployment()
    yield deployment.serve(spiders="html", PICSPIDER_SETTLE_SECONDS=1)
    deployment.close()


def render_all(gateway, site, pages, **fields):
    """Each page is its markup, or that and its own fields. All are rendered side by side."""

    def render(name):
        html, own = pages[name] if isinstance(pages[name], tuple) else (pages[name], {})
        html = f"<!doctype html><body>Birds<script>{SHOW}</script>{html}"
        url = site.serve(f"/pages/{name.replace(' ', '-')}", page(html))
        return gateway.act("html", url=url, **fields | own)

    with ThreadPoolExecutor(8) as pool:
        return dict(zip(pages, pool.map(render, pages), strict=True))


def states(answers):
    return {
        name: (answer.get("error"), "rendered" in answer["responseBody"], answer.get("incomplete"))
        for name, answer in answers.items()
    }


@pytest.mark.long
def test_slow_data_is_waited_for(impatient, site, make_site):
    api = make_site("127.0.0.2")

    def late_body(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n\r\n[")
        time.sleep(SLOW)
        handler.wfile.write(b"]")
        handler.close_connection = True

    def late_and_unmeasured(handler):
        time.sleep(SLOW)
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n\r\n")
        time.sleep(0.5)
        handler.close_connection = True

    def trickle(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: application/x-ndjson\r\n\r\n{}\n")
        time.sleep(2 * SLOW)
        handler.close_connection = True

    for one in (site, api):
        one.serve("/slow", reply("{}", headers=ANY_ORIGIN, delay=SLOW))
        one.serve("/slow.js", reply("show()", headers=SCRIPT, delay=SLOW))
    site.serve(
        "/frame",
        reply("<script>parent.show()</script>", delay=SLOW, headers={"Content-Type": "text/html"}),
    )
    site.pages |= {
        "/part": reply("{}", delay=0.7),
        "/body": late_body,
        "/lines": trickle,
        "/unmeasured": late_and_unmeasured,
        "/job": in_turn(*[reply(status=202)] * 6, reply("{}")),
        "/flaky": in_turn(reply(status=503), reply("{}", delay=SLOW)),
        "/more": in_turn(reply("{}"), reply("{}", delay=SLOW)),
    }
    scripts = {
        "fetch": "fetch('/slow').then(r => r.json()).then(show)",
        "await": "(async () => show(await fetch(new Request('/slow#a'))))()",
        "catch first": "fetch('/slow').catch(() => {}).then(show)",
        "xhr": "x = new XMLHttpRequest(); x.open('GET', '/slow'); x.onload = show; x.send()",
        "another site": f"fetch('{api.url('/slow')}').then(show)",
        "then a timer": "fetch('/slow').then(() => setTimeout(() => fetch('/part').then(show), 500))",
        "paging": "(async () => { for (n = 0; n < 7; n++) await fetch('/part?page=' + n); show() })()",
        "late body": "fetch('/body').then(r => r.json()).then(show)",
        "read whole": "fetch('/lines').then(r => r.text()).then(show)",
        "no length": "fetch('/unmeasured').then(() => setTimeout(show, 200))",
        "all": "Promise.all([fetch('/slow')]).then(() => fetch('/a').constructor == Promise && show())",
        "job": "(ask = () => fetch('/job').then(r => r.status == 200 ? show() : setTimeout(ask, 600)))()",
        "retry": "fetch('/flaky').then(() => fetch('/flaky')).then(show)",
        "while polling": "setInterval(() => fetch('/tick').then(Date), 200); fetch('/slow').then(show)",
    }
    pages = {name: f"<script>{script}</script>" for name, script in scripts.items()} | {
        "async script": "<script async src=/slow.js></script>",
        "script on a CDN": f"<script defer src={api.url('/slow.js')}></script>",
        "frame": "<iframe src=/frame></iframe>",
        "click": (
            "<script>fetch('/more')</script><button onclick=\"fetch('/more').then(show)\">b</button>",
            {"actions": [{"click": "button"}]},
        ),
        "scroll": (
            """<div style="height: 900px"></div><script>
            addEventListener('scroll', () => fetch('/slow').then(show), {once: true})</script>""",
            {"scroll": True},
        ),
    }
    answers = render_all(impatient, site, pages, timeout=50)
    assert states(answers) == dict.fromkeys(pages, (None, True, None))


def test_data_that_takes_seven_seconds_is_there_under_the_default_settings(gateway, site):
    site.serve("/slow", reply("{}", delay=7))
    answers = render_all(gateway, site, {"a": "<script>fetch('/slow').then(show)</script>"})
    assert states(answers) == {"a": (None, True, None)}


def test_what_only_keeps_a_page_busy_is_not_waited_for(impatient, site, make_site):
    """Had it been, the page would be `incomplete`, or the gateway would have given up on it."""
    other = make_site("127.0.0.2")
    site.default = other.default = hang
    other.serve("/widget.js", reply(f"fetch('{other.url('/offers')}').then(Date)", headers=SCRIPT))
    site.pages |= {
        "/tick": reply("{}"),
        "/news": in_turn(reply("{}"), hang),
        "/events": stream(b"data: 1\n\n", 0.05, b"Content-Type: text/event-stream\r\n"),
        "/lines": stream(b"{}\n", 0.05, b"Content-Type: application/x-ndjson\r\n"),
    }
    scripts = {
        "polling": "setInterval(() => fetch('/tick?_=' + Date.now()).then(Date), 100); show()",
        "counting": "n = 0; setInterval(() => fetch('/tick?n=' + n++).then(Date), 400); show()",
        "named long poll": "fetch('/chat/poll').then(Date); show()",
        "long poll": "n = 0; (ask = () => fetch('/news?since=' + n++).then(ask))(); show()",
        "events": "new EventSource('/events'); show()",
        "stream": "fetch('/lines').then(r => r.body.getReader().read()).then(show)",
        "unread": "fetch('/log', {method: 'POST'}).catch(Date); show()",
        "aborted": "fetch('/data', {signal: AbortSignal.timeout(1500)}).then(Date, show)",
        "analytics": f"fetch('{other.url('/g/collect')}').then(Date); show()",
    }
    on_load = "<script>onload = () => fetch('/tick').then(show)</script>"
    pages = {name: f"<script>{script}</script>" for name, script in scripts.items()} | {
        "advert in a frame": f"<iframe src={other.url('/banner')}></iframe>{on_load}",
        "async script": f"<script async src={other.url('/tag.js')}></script>{on_load}",
        "blocking advert": f"<script src={other.url('/ads.js')}></script>{on_load}",
        "widget": f"<script async src={other.url('/widget.js')}></script>{on_load}",
        "steps": (
            f"<script>{scripts['polling']}; fetch('/poll').then(Date)</script><button>b</button>",
            {"actions": [{"click": "button"}], "scroll": True},
        ),
    }
    answers = render_all(impatient, site, pages, timeout=300)
    assert states(answers) == dict.fromkeys(pages, (None, True, None))


def test_a_page_without_its_data_is_incomplete(impatient, site):
    site.pages |= {"/never": hang, "/broken": reply(status=503), "/endless": stream(b"1", 0.05)}
    pages = {
        "body": "<script>fetch('/endless').then(r => r.text()).then(show)</script>",
        "data": "<script>fetch('/never').then(show)</script>",
        "script": "<script src=/never></script>",
        "failure": "<script>fetch('/broken').then(r => r.ok && show())</script>",
        "click": (
            "<button onclick=\"fetch('/never').then(show)\">b</button>",
            {"actions": [{"click": "button"}]},
        ),
    }
    answers = render_all(impatient, site, pages, timeout=10)
    assert states(answers) == dict.fromkeys(pages, (None, False, True))
    record = impatient.get(f"/tasks/{answers['data']['task_id']}").json
    assert (record["task_result"], record["data"]["incomplete"]) == (1000, True)
    schemas = impatient.get("/openapi.json").json["components"]["schemas"]
    assert all("incomplete" in schemas[name]["properties"] for name in ("ActReply", "RecordData"))


def test_a_stream_gets_the_tasks_headers_on_its_own_origin_only(impatient, site, make_site):
    other = make_site("127.0.0.2")
    events = b"Content-Type: text/event-stream\r\nAccess-Control-Allow-Origin: *\r\n"
    other.serve("/events", stream(b"data: 1\n\n", 0.05, events))
    site.serve("/events", redirect(other.url("/events")))
    html = "<script>new EventSource('/events').onmessage = e => document.body.id = 'fed'</script>"
    header = {"X-Api-Key": "hush", "Cookie": "id=hush"}
    answers = render_all(impatient, site, {"a": html}, header=header, waitFor="#fed")
    assert answers["a"].get("error") is None
    assert site.visits_to("/events")[0].headers["X-Api-Key"] == "hush"
    assert "hush" not in str(other.visits[0].headers)


@pytest.mark.parametrize(
    "path", ["/uploads/1", "/api/poll/12", "/polls", "/roads.json", "/track/RR1", "/?q=poll+ads"]
)
def test_ordinary_addresses_are_not_taken_for_polls_or_adverts(path):
    url, home = parse_url(f"https://api.example.org{path}"), parse_url("https://example.com/")
    assert (is_long_poll(url), is_advert_or_analytics(url, home)) == (False, False)
