"""Pages in the shapes that shop platforms, news sites and galleries give them."""

import json
from typing import NamedTuple


class Shape(NamedTuple):
    head: str
    body: str
    pictures: str  # their paths, in order
    sku: str | None = None
    title: str = "Oak Stool"
    body_class: str = "has-sidebar header-fixed"

    @property
    def html(self):
        return f"""<!doctype html><html><head><title>{self.title} | Hearth</title>{self.head}</head>
        <body class="{self.body_class}">{HEADER}{self.body}{FOOTER}</body></html>"""


def linked(*things):
    return "".join(
        f'<script type="application/ld+json">{json.dumps(one)}</script>' for one in things
    )


def product(**fields):
    return {"@context": "https://schema.org", "@type": "Product", "name": "Oak Stool"} | fields


def shared(address):
    return f'<meta property="og:image" content="{address}">'


HEADER = """<header><h1 class=site-logo><a href=/><img src=/media/hearth.png alt=Hearth></a></h1>
<nav><a href=/sale><img src=/media/sale-week.jpg></a><img src=/media/menu-chairs.jpg></nav></header>"""
FOOTER = (
    """<div id=pageFooter><img src=/media/cards/visa.png><img src=/media/cards/ideal.png></div>"""
)
DOT = "data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="
PROSE = "<p>" + "It is made by hand, of oak from the hills, and it is oiled twice. " * 4 + "</p>"
MAGENTO = "/media/catalog/product"
CACHE = f"{MAGENTO}/cache/{'0f' * 16}"
UPLOADS = "/wp-content/uploads/2026/03"

SHAPES = {
    "Shopify, with a modal that repeats the gallery": Shape(
        shared("http://shop.test/cdn/shop/files/front.jpg?v=1712345678")
        + linked(product(image=["//shop.test/cdn/shop/files/front.jpg?v=1712345678&width=1920"], offers=[{"sku": "OAK-1"}])),
        """<main><section><div class="product__media-wrapper"><media-gallery><ul class="product__media-list slider">
        <li><img src="//shop.test/cdn/shop/files/front.jpg?v=1712345678&amp;width=1946" srcset="//shop.test/cdn/shop/files/front.jpg?v=1712345678&amp;width=246 246w">
        <li><img src="//shop.test/cdn/shop/files/back.jpg?v=1712345679&amp;width=1946"></ul></media-gallery></div>
        <div class=product__info><h1>Oak Stool</h1><div class="icon-with-text"><img src="//shop.test/cdn/shop/files/leaf.png?v=1"></div>
        <div class="product__description rte"><img src="//shop.test/cdn/shop/files/care.jpg?v=2"></div></div>
        <product-modal><img src="//shop.test/cdn/shop/files/back.jpg?v=1712345679&amp;width=1445"></product-modal></section>
        <product-recommendations class=related-products><div class=card><img src="//shop.test/cdn/shop/files/desk.jpg?v=3&amp;width=533"></div></product-recommendations></main>""",
        "/cdn/shop/files/front.jpg?v=1712345678 /cdn/shop/files/back.jpg?v=1712345679",
        "OAK-1",
    ),
    "Shopify, with sizes in the names": Shape(
        shared("/cdn/shop/products/front_1200x1200.jpg") + '<meta property=og:type content=product>',
        f"""<div class=product-single><div class=photos><img src="{DOT}" data-src="/cdn/shop/products/front_{{width}}x.jpg" data-widths="[180, 900]">
        <noscript><img src=/cdn/shop/products/front_530x@2x.jpg></noscript>
        <ul class=thumbnails><li><a href=/cdn/shop/products/front_1024x1024@2x.jpg><img src=/cdn/shop/products/front_110x110@2x.jpg></a>
        <li><a href=/cdn/shop/products/side_1024x1024@2x.jpg><img src=/cdn/shop/products/side_compact_crop_center.jpg></a></ul></div>
        <div><h1>Oak Stool</h1><span class=variant-sku>OAK-2</span></div></div>""",
        "/cdn/shop/products/front.jpg /cdn/shop/products/side.jpg",
        "OAK-2",
    ),
    "WooCommerce, which has no SKU and declares the post's number": Shape(
        linked({"@graph": [{"@type": "BreadcrumbList"}, product(sku=412, image=f"{UPLOADS}/stool.jpg")]}),
        f"""<div class="product type-product product_tag-logo"><div class=woocommerce-product-gallery><figure>
        <div data-thumb={UPLOADS}/stool-100x100.jpg><a href={UPLOADS}/stool.jpg><img src={UPLOADS}/stool-600x600.jpg data-large_image={UPLOADS}/stool.jpg></a></div>
        <div data-thumb={UPLOADS}/leg-100x100.jpg><a href={UPLOADS}/leg.jpg><img src={UPLOADS}/leg-600x450.jpg></a></div></figure></div>
        <div class=summary><h1>Oak Stool</h1><span class=sku_wrapper>SKU: <span class=sku>N/A</span></span></div>
        <section class="up-sells products"><a href=/desk><img src={UPLOADS}/desk-300x300.jpg></a><span class=sku>D-9</span></section></div>""",
        f"{UPLOADS}/stool.jpg {UPLOADS}/leg.jpg",
        body_class="single-product postid-412",
    ),
    "Magento, whose gallery is JSON": Shape(
        shared(f"{CACHE}/o/a/oak_1.jpg"),
        f"""<main itemscope itemtype=http://schema.org/Product><h1><span itemprop=name>Oak Stool</span></h1>
        <div class="product attribute sku"><strong>SKU</strong><div itemprop=sku>24-MB01</div></div>
        <div class="product media"><div class=gallery-placeholder><img src={CACHE}/o/a/oak_1.jpg></div>
        <script type=text/x-magento-init>{json.dumps({"[data-gallery-role]": {"mage/gallery/gallery": {"data": [dict.fromkeys(("thumb", "img", "full"), f"{CACHE}/o/a/oak_{n}.jpg") for n in (1, 2)]}}})}</script></div>
        <div class="block upsell"><img src={CACHE}/d/e/desk.jpg></div></main>""",
        f"{MAGENTO}/o/a/oak_1.jpg {MAGENTO}/o/a/oak_2.jpg",
        "24-MB01",
    ),
    "BigCommerce": Shape(
        shared("/s-ab/products/7/images/21/oak__91234.1600000000.386.513.jpg?c=1") + '<meta property=og:type content=product>',
        """<div class=productView><section class=productView-images><figure data-zoom-image="/s-ab/images/stencil/1280x1280/products/7/21/oak__91234.1600000000.jpg?c=1">
        <img data-main-image src="/s-ab/images/stencil/500x659/products/7/21/oak__91234.1600000000.jpg?c=1" alt="Oak Stool"></figure>
        <ul class=productView-thumbnails><li><a href="/s-ab/images/stencil/1280x1280/products/7/22/top__5.1600000001.jpg?c=1"><img src=/loading.svg data-src="/s-ab/images/stencil/50x50/products/7/22/top__5.1600000001.jpg?c=1"></a></ul></section>
        <section><h1>Oak Stool</h1><dl><dt>SKU:</dt><dd data-product-sku>OS100</dd></dl></section></div>""",
        "/s-ab/images/stencil/original/products/7/21/oak__91234.1600000000.jpg?c=1 /s-ab/images/stencil/original/products/7/22/top__5.1600000001.jpg?c=1",
        "OS100",
    ),
    "PrestaShop, whose related items have microdata too": Shape(
        "",
        """<section id=main itemscope itemtype=https://schema.org/Product><div class=images-container>
        <div class=product-cover><img itemprop=image src=/31-large_default/oak-stool.jpg></div>
        <ul class=product-images><li><img data-image-large-src=/31-large_default/oak-stool.jpg src=/31-home_default/oak-stool.jpg>
        <li><img data-image-large-src=/32-large_default/oak-stool.jpg src=/32-home_default/oak-stool.jpg></ul></div>
        <h1 itemprop=name>Oak Stool</h1><div class=product-manufacturer><img src=/img/m/1.jpg></div><span itemprop=sku>demo_1</span></section>
        <article itemscope itemtype=https://schema.org/Product><img itemprop=image src=/40-home_default/desk.jpg><h3 itemprop=name>Desk</h3><meta itemprop=sku content=demo_2></article>""",
        "/31/oak-stool.jpg /32/oak-stool.jpg",
        "demo_1",
    ),
    "OpenCart, which declares nothing": Shape(
        "",
        """<div id=content><div class=col-sm-8><ul class=thumbnails><li><a href=/image/cache/catalog/oak-500x500.jpg><img src=/image/cache/catalog/oak-228x228.jpg alt="Oak Stool"></a>
        <li><a href=/image/cache/catalog/oak2-500x500.jpg><img src=/image/cache/catalog/oak2-74x74.jpg></a></ul></div>
        <div class=col-sm-4><h1>Oak Stool</h1><ul><li>Product Code: OS 16</li></ul></div>
        <div class=product-thumb><a href="/index.php?product_id=9"><img src=/image/cache/catalog/desk-200x200.jpg></a></div></div>""",
        "/image/catalog/oak.jpg /image/catalog/oak2.jpg",
        "OS 16",
    ),
    "a shop of its own make, which shares its logo": Shape(
        shared("/media/hearth.png"),
        """<div><div><img id=big src=/p/77-m.jpg data-zoom-image=/p/77.jpg>
        <div><img src=/p/77-s.jpg data-zoom-image=/p/77.jpg><a href=/p/78.jpg><img src=/p/78-s.jpg width=40></a></div></div>
        <div><h1>Oak Stool</h1><p>Art.-Nr.: 77.0815</p><img src=/i/free-delivery.png><img src=/i/paypal.png></div></div>
        <h2>Others bought</h2><div><a href=/desk><img src=/p/90-s.jpg></a></div>""",
        "/p/77.jpg /p/78.jpg",
        "77.0815",
    ),
    "a table layout": Shape(
        "",
        """<table><tr><td><img src=/gfx/corner.gif width=12 height=12><td><font size=4><h1>Oak Stool</h1></font>
        <img src=/photos/stool.jpg alt="Oak stool"><b>Item #</b> 5521<td><a href=cart.asp><img src=/gfx/add.gif></a></table>""",
        "/photos/stool.jpg",
        "5521",
    ),
    "a framework's resizer, and broken JSON-LD": Shape(
        '<script type="application/ld+json">//<![CDATA[\n{"@type": ["Product"], "name": "Oak\nStool", "sku": "N-1", "image": ["/a/1.jpg",],}\n//]]></script>',
        """<main><div><div class="css-1x"><img srcset="/_next/image?url=%2Fa%2F1.jpg&w=640&q=75 640w"><img srcset="/_next/image?url=%2Fa%2F2.jpg&w=640&q=75 640w"></div>
        <h1>Oak Stool</h1></div></main>""",
        "/a/1.jpg /a/2.jpg",
        "N-1",
    ),
    "variants, of which none is the page's": Shape(
        linked({"@type": "ProductGroup", "name": "Oak Stool", "hasVariant": [product(sku="S", image="/s.jpg"), product(sku="L", image="/l.jpg")]}),
        "<h1>Oak Stool</h1>",
        "/s.jpg /l.jpg",
    ),
    "related products that are declared first": Shape(
        linked(product(name="Desk", sku="D", image="/desk.jpg"), product(sku="OAK", image={"@id": "#photo"}), {"@type": "ImageObject", "@id": "#photo", "url": "/oak.jpg"}),
        "<h1>Oak Stool</h1>",
        "/oak.jpg",
        "OAK",
    ),
    "a product that is named as furniture is": Shape(
        "",
        """<main><h1>Logo Flag</h1><div class=gallery><img src=/p/logo-flag-1.jpg><img src=/p/logo-flag-2.jpg><img src=/p/arrow.png></div>SKU: LF-1</main>""",
        "/p/logo-flag-1.jpg /p/logo-flag-2.jpg",
        "LF-1",
        "Logo Flag",
    ),
    "a listing": Shape(
        linked(product(name="Desk", url="/desk", image="/desk.jpg", sku="1"), product(name="Lamp", url="/lamp", image="/lamp.jpg", sku="2")),
        "<h1>Furniture</h1><a href=/desk><img src=/desk.jpg></a><a href=/lamp><img src=/lamp.jpg></a>",
        "",
        title="Furniture",
    ),
    "a listing that declares nothing": Shape(
        shared("/og-default.png"),
        "<h1>Furniture</h1><a href=/desk><img src=/desk.jpg></a> SKU: D-1 <a href=/lamp><img src=/lamp.jpg></a> SKU: L-1",
        "",
        title="Furniture",
    ),
    "a news article": Shape(
        linked({"@type": "NewsArticle", "headline": "Floods recede", "image": [f"/n/{shape}/flood.jpg" for shape in ("16x9", "4x3", "1x1")], "publisher": {"logo": {"url": "/masthead.png"}}})
        + shared("/n/16x9/flood.jpg?width=1200"),
        f"""<main><article><header><h1>Floods recede</h1><div class=byline><img src=/staff/ann.jpg></div></header>
        <figure><img src="/n/16x9/flood.jpg?width=700"></figure>{PROSE}<figure><img src={DOT} data-img-src=/n/bridge.jpg></figure>
        <div class=ad-slot><img src=/x/300x250.jpg></div><div id=comments><img src=/u/7.jpg></div></article>
        <aside><img src=/n/other.jpg></aside></main>""",
        "/n/16x9/flood.jpg /n/bridge.jpg",
        title="Floods recede",
    ),
    "a gallery of photographs": Shape(
        "",
        """<main><h1>Iceland</h1><div class=grid><a href=/full/1.jpg><img src=/t/a.jpg></a><a href=/full/2.jpg><img src=/t/b.jpg></a>
        <a href=/wiki/File:Geyser.jpg><img src=/images/thumb/a/ab/Geyser.jpg/220px-Geyser.jpg></a></div></main>""",
        "/full/1.jpg /full/2.jpg /images/a/ab/Geyser.jpg",
        title="Iceland",
    ),
}  # fmt: skip


def product_page(number, photos=2, sku=True):
    """A page of a shop that declares its first photograph, and links to the originals of all."""
    name, facts = f"Stool {number}", {"sku": f"S{number}"} if sku else {}
    gallery = "".join(
        f'<a href=/photos/{number}-{n}.jpg><img src=/small/{number}-{n}.jpg alt="View {n}"></a>'
        for n in range(1, photos + 1)
    )
    head = linked(product(name=name, image=f"/photos/{number}-1.jpg", **facts))
    body = f"<main><div class=gallery>{gallery}</div><h1>{name}</h1>{PROSE}</main>"
    return Shape(f"{head}<script>fetch('/cart')</script>", body, "", title=name).html


def sitemap(entries, root="urlset", item="url"):
    inner = "".join(
        f"<{item}>{one if '<' in one else f'<loc>{one}</loc>'}</{item}>" for one in entries
    )
    return f"""<?xml version="1.0" encoding="UTF-8"?>
    <{root} xmlns="http://www.sitemaps.org/schemas/sitemap/0.9"
      xmlns:image="http://www.google.com/schemas/sitemap-image/1.1">{inner}</{root}>"""


def sitemap_index(urls):
    return sitemap(urls, "sitemapindex", "sitemap")


def merchant_feed(products):
    """Each product is its id, and then its pictures."""
    items = "".join(
        f"<item><g:id>{id}</g:id><title>Stool {id}</title><link>http://shop.test/{id}</link>"
        + "".join(f"<g:additional_image_link>{url}</g:additional_image_link>" for url in urls[1:])
        + "".join(f"<g:image_link>{url}</g:image_link>" for url in urls[:1])
        + "<g:price>9 EUR</g:price></item>"
        for id, *urls in products
    )
    return f"""<?xml version="1.0"?><rss version="2.0" xmlns:g="http://base.google.com/ns/1.0">
    <channel><title>Hearth</title>{items}</channel></rss>"""
