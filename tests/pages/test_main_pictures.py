"""A page's own subject, and knowing the sizes of one picture."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from picspider.pages.documents import documents_in, parse_html
from picspider.pages.pictures import find_pictures
from picspider.pages.platforms import original_of
from picspider.pages.subject import subject_of
from tests.support.pictures import JPEG, jpeg
from tests.support.processes import counts_of
from tests.support.shop_pages import SHAPES, product_page
from tests.support.site import page, reply

HOME = "https://shop.test"


@pytest.mark.parametrize("name", SHAPES)
def test_a_page_gives_its_subject(name):
    shape = SHAPES[name]
    subject = subject_of(parse_html(shape.html), f"{HOME}/oak-stool")
    assert [one.url for one in subject.pictures] == [HOME + path for path in shape.pictures.split()]
    assert (subject.sku, subject.title) == (shape.sku, shape.title)


WORDS = " ".join(shape.html for shape in SHAPES.values()).split()


@given(st.integers(0, len(WORDS)), st.lists(st.sampled_from([*WORDS, "<", '"', "[", "\0"])))
def test_any_markup_gives_a_subject_whose_pictures_differ(start, words):
    html = " ".join([*WORDS[start : start + 150], *words])
    urls = [one.url for one in subject_of(parse_html(html), f"{HOME}/").pictures]
    assert len(set(urls)) == len(urls)
    assert all(url.startswith("http") for url in urls)


@pytest.mark.parametrize(
    ("sized", "original"),
    [
        ("cdn.shopify.com/s/files/1/a_600x.progressive.jpg?v=1", "cdn.shopify.com/s/files/1/a.jpg?v=1"),
        ("i0.wp.com/a.test/wp-content/uploads/b.jpg?resize=9,9&ssl=1", "i0.wp.com/a.test/wp-content/uploads/b.jpg?ssl=1"),
        (f"a.test/media/catalog/product/cache/1/image/265x/{'a' * 32}/b/c.jpg", "a.test/media/catalog/product/b/c.jpg"),
        ("a.test/thumbnail/aa/bb/cc/17/b_400x400.jpg", "a.test/media/aa/bb/cc/17/b.jpg"),
        ("a.test/dw/image/v2/A/on/demandware.static/-/b.jpg?sw=200&sh=200", "a.test/dw/image/v2/A/on/demandware.static/-/b.jpg"),
        ("a.test/arquivos/ids/155-500-auto?v=6&width=500", "a.test/arquivos/ids/155?v=6"),
        ("static.wixstatic.com/media/b~mv2.jpg/v1/fill/w_50,h_50/b.jpg", "static.wixstatic.com/media/b~mv2.jpg"),
        ("a.test/sites/default/files/styles/large/public/b.jpg.webp?itok=x", "a.test/sites/default/files/b.jpg"),
        ("1.bp.blogspot.com/-a/b/s320/c.jpg", "1.bp.blogspot.com/-a/b/s0/c.jpg"),
        ("res.cloudinary.com/a/image/upload/w_300,c_fill/q_auto/v1/b.jpg", "res.cloudinary.com/a/image/upload/v1/b.jpg"),
        ("a.test/cdn-cgi/image/width=80/b/c.jpg", "a.test/b/c.jpg"),
        ("a.imgix.net/b.jpg?w=80&rect=1,2,3,4", "a.imgix.net/b.jpg?rect=1,2,3,4"),
        # No convention is known for these, or a change would break them.
        ("a.test/b-300x200.jpg?width=300", None),
        ("a.test/b_small.jpg", None),
        ("a.imgix.net/b.jpg?w=80&s=0a1b", None),
        ("a.test/cdn/shop/files/rug_5x7.jpg", None),
        ("a.test/images/thumb/a/ab/B.svg/220px-B.svg.png", None),
        ("a.test/_next/image?url=file:///etc/passwd", None),
    ],
)  # fmt: skip
def test_a_size_is_taken_off_only_by_a_known_convention(sized, original):
    assert original_of(f"https://{sized}") == f"https://{original or sized}"


@pytest.mark.parametrize(
    ("markup", "kept"),
    [
        ("<img src=a-150x150.jpg><img src=a-900x600.jpg><img src=a_thumb.jpg>", "a-900x600.jpg"),
        ("<img src=small/a.jpg><img src=a.jpg?w=400><img src=large/a.jpg>", "large/a.jpg"),
        ("<img src=m.jpg><img src=s.jpg srcset='m.jpg 400w, l.jpg 900w'>", "l.jpg"),
        ("<img src=a.jpg data-zoom=b.jpg><img src=b.jpg data-zoom=a.jpg>", "b.jpg"),
        ("<img src=wait.jpg data-src=a.jpg><img src=wait.jpg data-src=b.jpg>", "a.jpg b.jpg"),
        ("<img src=rug-5x7.jpg><img src=rug-8x10.jpg>", "rug-5x7.jpg rug-8x10.jpg"),
        ("<img src=mug-small.jpg alt='Small mug'><img src=mug-large.jpg alt='Large mug'>", "mug-small.jpg mug-large.jpg"),
        ("<img src=a.jpg?v=1><img src=a.jpg?v=2><img src=i?q=a><img src=i?q=b>", "a.jpg?v=1 a.jpg?v=2 i?q=a i?q=b"),
        ("<img src=a.jpg><img src=a.png><img src=1/b.jpg><img src=2/b.jpg>", "a.jpg a.png 1/b.jpg 2/b.jpg"),
        ("<a href=big.jpg><img src=a.jpg><img src=b.jpg></a>", "a.jpg b.jpg"),
    ],
)  # fmt: skip
def test_sizes_of_one_picture_are_joined_and_other_pictures_are_not(markup, kept):
    found = find_pictures(documents_in(markup, f"{HOME}/"))
    assert [one.url for one in found] == [f"{HOME}/{name}" for name in kept.split()]


@pytest.mark.parametrize("engine", ["http", "auto", "browser"])
def test_the_reply_has_the_subject_and_its_pictures_have_its_sku(gateway, site, engine):
    url = site.serve("/7", page(product_page(7)))
    answer = gateway.act("html", url=url, pictures={"main": True}, engine=engine, batch=site.host)
    assert [one["url"] for one in answer["pictures"]] == [
        site.url(f"/photos/7-{n}.jpg") for n in (1, 2)
    ]
    assert (answer["sku"], answer["title"], answer.get("engine", "http")) == (
        "S7",
        "Stool 7",
        "http",
    )
    gateway.wait_until_done(site.host)
    record = gateway.get(f"/tasks/{answer['pictures'][1]['task_id']}").json
    assert record["meta"] == {"page": url, "alt": "View 2", "title": "Stool 7", "sku": "S7"}


def test_auto_renders_a_page_whose_gallery_a_script_draws(gateway, site):
    html = """<main><h1>Stool</h1><div class=gallery id=g></div></main>
        <script>g.innerHTML = '<img src=/' + 'drawn.jpg>'</script>"""
    url = site.serve("/", page(html))
    answer = gateway.act("html", url=url, pictures={"main": True}, engine="auto")
    assert ([one["url"] for one in answer["pictures"]], answer["sku"]) == (
        [site.url("/drawn.jpg")],
        None,
    )


def test_the_pages_own_address_is_used_if_the_original_fails(gateway, site, make_site):
    other, uploads = make_site("127.0.0.2"), "/wp-content/uploads"
    site.serve(f"{uploads}/gone.jpg", reply(status=404))
    site.serve(f"{uploads}/soft.jpg", page("<html>Not found</html>"))
    site.serve("/big.jpg", reply(status=403))
    site.serve("/tiny.jpg", jpeg(8, 8))
    html = f"""<img src={uploads}/gone-300x200.jpg><img src={uploads}/soft-300x200.jpg>
        <img src={uploads}/there-300x200.jpg><a href=/big.jpg><img src={other.url()}></a><img src=/tiny.jpg>"""
    task = {"engine": "http", "pictures": {"min_side": 9}, "header": {"X-Key": "hush"}}
    answer = gateway.act("html", url=site.serve("/", page(html)), batch=site.host, **task)
    assert counts_of(gateway.wait_until_done(site.host)) == (6, 0, 5, 1, 0)
    *stored, tiny = (gateway.get(f"/tasks/{one['task_id']}").json for one in answer["pictures"])
    paths = [f"{uploads}/{name}.jpg" for name in ("gone-300x200", "soft-300x200", "there")]
    assert [one["data"]["final_url"] for one in stored] == [*map(site.url, paths), other.url()]
    assert (stored[0]["data"]["size"], tiny["error"]["reason"]) == (len(JPEG), "too_small")
    assert "hush" not in str(other.visits[0].headers)


CHECK = """<!doctype html><title>Just a moment...</title><p>Checking your browser.
    <script>document.cookie = 'passed=1'; location = '/inside'</script>"""


@pytest.mark.parametrize("engine", ["http", "auto", "browser"])
@pytest.mark.parametrize("status", [200, 403])
def test_a_bot_check_is_reported_and_never_run(gateway, site, engine, status):
    url = site.serve("/", page(CHECK, status))
    answer = gateway.act("html", url=url, pictures=True, engine=engine)
    assert (answer["task_result"], answer["error"]["reason"]) == (1003, "challenge")
    assert (answer["statusCode"], [visit.target for visit in site.visits]) == (status, ["/"])


@pytest.mark.parametrize(
    "html",
    [
        "<html><title>Just a moment</title><h1>Just a moment</h1><img src=/print.jpg>",
        "<html><title>Just a moment in Paris</title>A poem.",
        f"<html><title>On bots</title><code>_cf_chl_opt</code>{'Some words about it. ' * 50}",
        "<html><script src=//ct.captcha-delivery.com/c.js></script><img src=/stool.jpg>",
    ],
)
def test_a_real_page_is_not_taken_for_a_bot_check(gateway, site, html):
    assert "error" not in gateway.act("html", url=site.serve("/", page(html)), engine="http")


@pytest.mark.parametrize("engine", ["http", "browser"])
def test_fifty_thousand_images_give_a_thousand_and_a_warning(deployment, site, engine):
    deployment.crawl("html")
    html = "".join(f"<img src=/{number}.jpg>" for number in range(50_000))
    task = {"url": site.serve("/", page(html)), "engine": engine, "pictures": True}
    record = deployment.result_of(task, "html")
    assert (record["error"], len(record["data"]["pictures"])) == (None, 1000)
    assert "Only 1,000 of its" in record["warnings"][0]
