"""Pages that show more as they are scrolled."""

import json
from urllib.parse import parse_qs, urlsplit

from tests.support.site import page

_TRIGGERS = {
    "scroll": "onscroll = () => scrollY + innerHeight >= document.body.scrollHeight - 50 && more()",
    "observer": "new IntersectionObserver(([one]) => one.isIntersecting && more()).observe(end)",
    "panel": """list.style = 'height: 400px; overflow: auto';
        list.onscroll = () => list.scrollTop + 450 >= list.scrollHeight && setTimeout(more, 100)""",
}


def growing_shop(site, trigger="observer", height=200, extra=""):
    """Loads 12 more products at each scroll, 60 in all."""

    def products(handler):
        start = int(parse_qs(urlsplit(handler.path).query)["from"][0])
        handler.answer(json.dumps(list(range(60))[start : start + 12]))

    site.serve("/products", products)
    html = f"""<!doctype html>{extra}<div id=list></div><div id=end></div><script>
        add = (n) => list.insertAdjacentHTML('beforeend',
            `<div class=product style="height: {height}px"><img src=/p/${{n}}.jpg alt="Product ${{n}}"></div>`);
        for (n = 0; n < 12; n++) add(n);
        busy = false;
        async function more() {{
            if (busy) return;
            busy = true;
            (await (await fetch('/products?from=' + list.children.length)).json()).forEach(add);
            busy = false;
        }}
        {_TRIGGERS[trigger]}</script>"""
    return site.serve("/shop", page(html))


def virtual_shop(site):
    """Shows 40 products through eight elements, which start as stand-ins."""
    html = """<!doctype html><body style="height: 6000px; margin: 0"><main></main><img src=/logo.jpg><script>
        rows = Array.from({length: 8}, () => document.querySelector('main').appendChild(new Image()));
        (onscroll = () => rows.forEach((row, place) => {
            const n = Math.min(Math.floor(scrollY / 150), 32) + place;
            row.style = `position: absolute; top: ${n * 150}px; height: 150px; width: 150px`;
            row.src = n * 150 <= scrollY + innerHeight ? `/p/${n}.jpg` : `/blur/${n}.jpg`;
        }))()</script>"""
    return site.serve("/virtual", page(html))


def endless_shop(site):
    html = """<!doctype html><body><script>
        (onscroll = () => document.body.insertAdjacentHTML('beforeend', '<div style="height: 900px"></div>'))()
        </script>"""
    return site.serve("/endless", page(html))
