"""Pages in real Chromium, one test for each kind of trouble."""

import base64
import gzip
import hashlib
import signal
import socket
from contextlib import suppress

import psutil
import pytest

from tests.support.pictures import JPEG
from tests.support.processes import FORBIDDEN, command_of, is_gone, outcome, wait_for
from tests.support.site import hang, in_turn, page, redirect, reply, stream

# The word is put together by the script, so that its source can't be taken for its result.
DONE = "document.body.append('ren' + 'dered')"
SCRIPT = {"Content-Type": "text/javascript"}
PROSE = "中华人民共和国国家知识产权局公布了今年的发明专利申请数量，比去年同期有明显的增长。"


def render(gateway, site, html, **fields):
    return gateway.act("html", url=site.serve("/", page(html)), **fields)


@pytest.mark.parametrize(
    "script",
    [
        "fetch('/data').then(r => r.json()).then(show)",
        "fetch('/data').then(() => fetch('/data')).then(r => r.json()).then(show)",
        "setTimeout(() => fetch('/data').then(r => r.json()).then(show), 700)",
        "x = new XMLHttpRequest(); x.open('GET', '/data'); x.onload = show; x.send()",
        "import('/module.js').then(m => m.default(show))",
        "requestAnimationFrame(() => requestAnimationFrame(show))",
        "s = document.createElement('script'); s.src = '/late.js'; document.head.append(s)",
    ],
)
def test_content_that_comes_after_load_is_there(gateway, site, script):
    site.serve("/data", reply("{}", delay=0.4))
    site.serve("/module.js", reply("export default (f) => f()", headers=SCRIPT, delay=0.2))
    site.serve("/late.js", reply("show()", headers=SCRIPT, delay=0.2))
    html = f"<body><script>show = () => {DONE}; onload = () => {{ {script} }}</script>"
    assert "rendered" in render(gateway, site, html)["responseBody"]


def test_the_site_sees_no_request_for_images_css_fonts_or_media(gateway, site, make_site):
    other = make_site("127.0.0.2")
    heavy = """
        <link rel=stylesheet href=/a.css><link rel=icon href=/a.ico><link rel=prefetch href=/b.css>
        <link rel=preload as=image href=/b.png><link rel=preload as=style href=/c.css>
        <style>@import '/d.css'; @font-face {font-family: f; src: url(/a.woff)}
        body {background: url(/c.png); font-family: f}</style>
        <body>text<img src=/a.png srcset="/e.png 2x"><video src=/a.mp4 poster=/d.png autoplay></video>
        <audio src=/a.mp3 autoplay></audio><script>new Image().src = '/f.png'</script>
        <script src=/a.js></script>"""
    other.serve("/frame", page(heavy))
    for one in (site, other):
        one.serve("/a.js", reply("", headers=SCRIPT))
    render(gateway, site, f"{heavy}<iframe src={other.url('/frame')}></iframe>")
    assert [visit.target for visit in site.visits] == ["/", "/a.js"]
    assert [visit.target for visit in other.visits] == ["/frame", "/a.js"]


@pytest.mark.parametrize(
    "html",
    [
        f"""<img src=/a.png onerror="this.src='/b.png?'+Math.random()"><script>onload = () => {DONE}</script>""",
        f"""<link rel=stylesheet href=/a.css onload="{DONE}">""",
        f"""<script>l = document.createElement('link'); l.rel = 'stylesheet'; l.href = '/a.css';
            l.onload = () => {DONE}; document.head.append(l)</script>""",
        f"""<img src=/a.png onload="{DONE}">""",
        f"""<script>i = new Image(); i.src = '/a.png'; i.onload = () => {DONE}</script>""",
        f"""<script>i = new Image(); i.src = '/a.png'; i.decode().then(() => {DONE})</script>""",
        f"""<script>alert(1); confirm(2); prompt(3); {DONE}</script>""",
        f"""<script>for (n = 0; n < 5; n++) open('/popup'); {DONE}</script>""",
        f"""<script>document.body.append('\\u{{1F600}}'[0]); {DONE}</script>""",
        f"""<script>XMLSerializer = Symbol = null; {DONE}</script>""",
    ],
    ids=[
        "onerror",
        "link",
        "added link",
        "img",
        "new Image",
        "decode",
        "dialogs",
        "popups",
        "half emoji",
        "replaced globals",
    ],
)
def test_pages_that_wait_for_what_is_never_fetched_render_normally(gateway, site, html):
    assert (
        render(gateway, site, f"<!doctype html><body>{html}")["responseBody"].count("rendered") == 1
    )
    assert [visit.target for visit in site.visits] == ["/"]


@pytest.mark.parametrize("engine", ["browser", "request"])
@pytest.mark.parametrize(
    ("content_type", "meta", "encoding", "charset"),
    [
        ("text/html; charset=gbk", "", "gbk", None),
        ("text/html", "<meta charset=gb2312>", "gbk", None),
        ("text/html", "", "gbk", None),
        ("text/html", "", "utf-8", None),
        ("text/html; charset=iso-8859-1", "<meta charset=big5>", "gbk", "gbk"),
    ],
)
def test_charsets(gateway, site, engine, content_type, meta, encoding, charset):
    html = f"{meta}<body><p>{PROSE * 3}</p><script>document.body.append('\\u{{1F600}}')</script>"
    url = site.serve("/", reply(html.encode(encoding), headers={"Content-Type": content_type}))
    text = gateway.act("html", url=url, engine=engine, charset=charset)["responseBody"]
    assert PROSE * 3 in text
    assert ("😀" in text) == (engine == "browser")


@pytest.mark.parametrize(
    "behaviour",
    [
        page("<meta http-equiv=refresh content='0; url=/end'>start"),
        page("start", headers={"Refresh": "0; url=/end"}),
        page("<script>location = '/end'</script>start"),
        page("start<script>onload = () => setTimeout(() => location.replace('/end'), 50)</script>"),
        page("<form action=/end method=post></form><script>document.forms[0].submit()</script>"),
        redirect("/end"),
    ],
    ids=["meta", "header", "location", "timer", "form", "302"],
)
def test_a_page_that_moves_on_at_once_gives_its_destination(gateway, site, behaviour):
    def slowly(handler):
        reply(f"<body><script>{DONE}</script>", 201, {"Content-Type": "text/html"}, 0.2)(handler)

    site.serve("/end", slowly)
    answer = gateway.act("html", url=site.serve("/", behaviour))
    assert (answer["statusCode"], answer["finalUrl"]) == (201, site.url("/end"))
    assert "rendered" in answer["responseBody"]


def test_the_fragment_reaches_the_page(gateway, site):
    url = site.serve(
        "/", page("<body><script>document.body.append(location.hash.repeat(2))</script>")
    )
    assert "#/a#/a" in gateway.act("html", url=f"{url}#/a")["responseBody"]


@pytest.mark.parametrize(
    "html",
    [
        "<script>setInterval(() => fetch('/poll'), 20)</script>",
        "<script>(function again() { setTimeout(again, 10) })()</script>",
        "<script>fetch('/never')</script>",
        "<script>new EventSource('/events')</script>",
        "<iframe src=/never></iframe>",
    ],
)
def test_a_page_that_is_never_quiet_is_returned_within_the_deadline(gateway, site, html):
    site.serve("/never", hang)
    site.serve("/events", stream(b"data: 1\n\n", 0.05, b"Content-Type: text/event-stream\r\n"))
    answer = render(gateway, site, f"<body>{html}<script>{DONE}</script>", timeout=4)
    assert "rendered" in answer["responseBody"]


def test_endless_scripts_time_out_once_and_leave_nothing_open(deployment, site):
    gateway = deployment.serve(spiders="html")

    def renderers():
        return [p for p in gateway.descendants() if "--type=renderer" in command_of(p)]

    assert [p for p in gateway.descendants() if "node" in p.name() or "chrom" in p.name()] == []
    for script in ("for (;;);", "onload = () => setTimeout(() => { for (;;); })"):
        answer = render(gateway, site, f"<script>{script}</script>", timeout=2)
        assert (answer["statusCode"], answer["error"]["reason"]) == (0, "timeout")
    assert len(site.visits) == 2
    wait_for(lambda: not renderers())
    family = gateway.descendants()
    assert gateway.stop() == 0
    wait_for(lambda: all(map(is_gone, family)))
    assert "Traceback" not in gateway.log


def test_wait_for_and_wait(gateway, site):
    html = "<body><script>setTimeout(() => document.body.innerHTML = '<p id=late>', 2500)</script>"
    assert '<p id="late">' not in render(gateway, site, html)["responseBody"]
    assert '<p id="late">' in render(gateway, site, html, waitFor="#late")["responseBody"]
    assert '<p id="late">' in render(gateway, site, html, wait=3)["responseBody"]
    for fields in ({"waitFor": "#never", "timeout": 2}, {"waitFor": "<<"}):
        assert "`waitFor`" in render(gateway, site, html, **fields)["error"]["detail"]


def test_tasks_share_no_cookies_or_storage(gateway, site):
    html = """<body><script>
        document.body.append(`[${document.cookie}|${localStorage.a}|${sessionStorage.a}|${name}]`);
        document.cookie = 'a=1'; localStorage.a = sessionStorage.a = name = 1; fetch('/next')</script>"""
    url = site.serve("/", page(html, headers={"Set-Cookie": "b=2; HttpOnly"}))
    for _ in range(2):
        assert "[|undefined|undefined|]" in gateway.act("html", url=url)["responseBody"]
    assert [visit.headers["Cookie"] for visit in site.visits] == [None, "b=2; a=1"] * 2


def test_a_tasks_headers_go_to_its_own_origin_only(gateway, site, make_site):
    other = make_site("127.0.0.2")
    site.serve("/away", redirect(other.url("/redirected")))
    html = f"""<iframe src={other.url("/frame")}></iframe><script src={other.url("/a.js")}></script>
        <script>fetch('/own'); fetch('/away').catch(() => location = '{other.url("/last")}')</script>"""
    header = {"X-Api-Key": "hush", "Cookie": "id=hush", "User-Agent": "mine"}
    render(gateway, site, html, header=header)
    assert {visit.target for visit in other.visits} == {"/frame", "/a.js", "/redirected", "/last"}
    assert not any("hush" in str(visit.headers) for visit in other.visits)
    assert {visit.target for visit in site.visits} == {"/", "/own", "/away"}
    assert all({name: visit.headers[name] for name in header} == header for visit in site.visits)


@pytest.mark.parametrize(
    ("status", "headers", "body"),
    [
        (200, {"Content-Type": "application/json"}, '{"a": "<b>词"}'),
        (404, {"Content-Type": "text/html"}, ""),
        (204, {}, ""),
        (200, {"Content-Type": "text/html", "Content-Disposition": "attachment"}, "<p>file"),
        (200, {"Content-Type": "text/html", "Content-Disposition": "Attachment; a=b"}, "<p>file"),
        (200, {"Content-Type": "text/html", "Content-Disposition": "download"}, "<p>file"),
        (200, {"Content-Type": "text/xml"}, "<a><b/></a>"),
    ],
)
def test_what_is_not_a_page_comes_with_its_real_body_and_status(
    gateway, site, status, headers, body
):
    answer = gateway.act("html", url=site.serve("/", reply(body, status, headers)))
    assert (answer["statusCode"], answer["responseBody"], len(site.visits)) == (status, body, 1)


@pytest.mark.parametrize("disposition", ["inline; filename=attachment.html", "filename=a.html"])
def test_a_page_with_a_file_name_is_still_a_page(gateway, site, disposition):
    html = page(f"<body><script>{DONE}</script>", headers={"Content-Disposition": disposition})
    assert "rendered" in gateway.act("html", url=site.serve("/", html))["responseBody"]


@pytest.mark.parametrize("fields", [{}, {"scroll": True, "actions": [{"click": "a"}]}])
def test_a_page_that_may_run_no_scripts_is_returned(gateway, site, fields):
    site.serve("/frame", reply("slow", headers={"Content-Type": "text/html"}, delay=0.3))
    html = f"<a href=#end>text</a><iframe src=/frame></iframe><script>{DONE}</script>"
    url = site.serve("/", page(html, headers={"Content-Security-Policy": "sandbox"}))
    answer = gateway.act("html", url=url, frames=True, timeout=20, **fields)
    assert (answer.get("error"), "slow" in answer["frames"][0]["responseBody"]) == (None, True)
    assert (">text<" in answer["responseBody"], "rendered" in answer["responseBody"]) == (
        True,
        False,
    )


def test_a_picture_comes_as_base64(gateway, site):
    assert base64.b64decode(gateway.act("html", url=site.url())["responseBody"]) == JPEG


@pytest.mark.parametrize("status", [401, 404, 499])
def test_an_error_page_is_rendered_too(gateway, site, status):
    url = site.serve(
        "/", page(f"<body><script>{DONE}</script>", status, {"WWW-Authenticate": "Basic"})
    )
    answer = gateway.act("html", url=url)
    assert (answer["statusCode"], "rendered" in answer["responseBody"]) == (status, True)


def test_nothing_in_a_page_can_touch_a_refused_address(gateway, site, make_site, nameserver):
    target = make_site(FORBIDDEN)
    nameserver.names["inner.test"] = [FORBIDDEN]
    site.serve("/bounce", redirect(target.url()))
    reach = f"fetch('{target.url()}'); new WebSocket('ws://{target.host}/')"
    site.serve("/worker.js", reply(reach, headers=SCRIPT))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.bind((FORBIDDEN, target.port))
        html = f"""<body><iframe src={target.url()}></iframe><iframe src=/bounce></iframe>
            <link rel=preconnect href={target.origin}><script src={target.url()}></script><script>
            {reach}; fetch('/bounce'); new WebSocket('ws://inner.test:{target.port}/');
            new Worker('/worker.js'); new SharedWorker('/worker.js'); open('{target.url()}');
            new EventSource('/bounce'); navigator.sendBeacon('{target.url()}');
            peer = new RTCPeerConnection({{iceServers: [{{urls: 'stun:{target.host}'}},
                {{urls: 'turn:{target.host}?transport=tcp', username: 'a', credential: 'b'}}]}});
            peer.createDataChannel(''); peer.setLocalDescription(); {DONE}</script>"""
        assert "rendered" in render(gateway, site, html, wait=1.5)["responseBody"]
        udp.setblocking(False)
        with pytest.raises(BlockingIOError):
            udp.recv(1)
    for start in (
        target.url(),
        site.url("/bounce"),
        site.serve("/go", page("<script>location = '/bounce'</script>")),
    ):
        assert gateway.act("html", url=start)["error"]["reason"] == "address_refused"
    assert target.connections == 0


def test_a_websocket_to_an_allowed_address_works(gateway, site):
    def greet(handler):
        key = handler.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest())
        handler.wfile.write(
            b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Accept: " + accept + b"\r\n\r\n\x81\x05<hr/>"
        )
        hang(handler)

    site.serve("/socket", greet)
    html = f"<script>new WebSocket('ws://{site.host}/socket').onmessage = e => document.body.innerHTML = e.data</script>"
    assert "<hr>" in render(gateway, site, html, waitFor="hr")["responseBody"]


@pytest.mark.parametrize(
    "behaviour",
    [
        stream(b"<p>" * 20_000, headers=b"Content-Type: text/html\r\n"),
        page(gzip.compress(bytes(20_000_000)), headers={"Content-Encoding": "gzip"}),
        page("<body hidden><script>document.body.append('x'.repeat(5e6))</script>"),
        page("<script>fetch('/endless')</script>"),
    ],
    ids=["endless", "bomb", "built by a script", "a resource"],
)
def test_the_size_limit_holds(gateway, site, behaviour):
    site.serve("/endless", stream(bytes(65536)))
    assert gateway.act("html", url=site.serve("/", behaviour))["error"]["reason"] == "too_large"


def test_https_and_a_redirect_loop(gateway, make_site):
    site = make_site(https=True)
    site.serve("/a.js", reply(DONE, headers=SCRIPT))
    assert "rendered" in render(gateway, site, "<body><script src=/a.js></script>")["responseBody"]
    looping = gateway.act("html", url=site.serve("/loop", redirect("/loop")))
    assert looping["error"]["reason"] == "too_many_redirects"


def test_crawler_count(gateway, site):
    def count(**item):
        return gateway.act("html", engine="superagent", queueItem={"url": site.url(), **item})[
            "crawlerCount"
        ]

    assert [count(), count(), count(crawlerCount=0), count(path="/ignored")] == [1, 2, 1, 4]


def test_a_killed_driver_browser_or_page_costs_a_retry(deployment, site):
    worker = deployment.crawl("html")
    url = site.serve("/", page("<body><script src=/a.js></script>"))
    for victim in ("node", "--remote-debugging-pipe", "--type=renderer"):
        site.visits.clear()
        site.serve("/a.js", in_turn(hang, reply(DONE, headers=SCRIPT)))
        bucket = victim.strip("-").partition("=")[0]
        deployment.push({"url": url, "bucket": bucket}, spider="html")
        wait_for(lambda: site.visits_to("/a.js"))
        family = worker.descendants()
        for process in family:
            words = command_of(process).split() or [""]
            if victim in words or words[0].endswith(f"/{victim}"):
                process.kill()
        (record,) = deployment.wait_for_records(1, bucket, seconds=20)
        assert (outcome(record), record["parames"]["attempts"]) == ((1000, None), 2), victim
        assert outcome(deployment.result_of({"url": url}, "html")) == (1000, None), victim
        if victim != "--type=renderer":
            wait_for(lambda old=family[1:]: all(map(is_gone, old)), what=f"the end of {victim}")


def test_a_page_is_handed_back_when_its_browser_is_stopped_with_its_worker(deployment, site):
    worker = deployment.crawl("html")
    deployment.push(site.serve("/", in_turn(hang, page("<p>Birds"))), spider="html")
    wait_for(lambda: site.visits)
    for process in worker.descendants():
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    worker.stop(signal.SIGTERM)
    deployment.crawl("html")
    assert [outcome(record) for record in deployment.wait_for_records(1)] == [(1000, None)]


def test_the_browser_is_renewed_under_load(deployment, site):
    worker = deployment.crawl("html", PICSPIDER_BROWSER_RENEW_AFTER=4)
    url = site.serve("/", page(f"<body><script>{DONE}</script>"))
    deployment.result_of({"url": url}, "html")
    first_family = worker.descendants()
    deployment.push(*[url] * 6, spider="html")
    records = deployment.wait_for_records(6, "html")
    assert {(outcome(record), record["parames"]["attempts"]) for record in records} == {
        ((1000, None), 1)
    }
    assert first_family
    wait_for(lambda: all(map(is_gone, first_family)))


@pytest.mark.parametrize("setting", ["PICSPIDER_BROWSER", "PATH"])
def test_with_no_browser_a_render_says_how_to_install_one(deployment, site, tmp_path, setting):
    nothing = {
        "PICSPIDER_BROWSER": "",
        setting: tmp_path / "nothing",
        "PLAYWRIGHT_BROWSERS_PATH": tmp_path,
    }
    deployment.crawl("html", **nothing)
    task = {"url": site.serve("/", page("hi"))}
    error = deployment.result_of(task, "html")["error"]
    assert error["reason"] == "no_browser"
    assert "apt-get install chromium-headless-shell" in error["detail"]
    assert deployment.result_of(task | {"engine": "http"}, "html")["data"]["responseBody"] == "hi"
