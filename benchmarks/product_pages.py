"""Measures how many ordinary product pages `download --pages` reads in a second, on one core."""

import json
import time
from pathlib import Path

from benchmarks.rig import BIN, nginx, running, scratch
from tests.support.shop_pages import PROSE, SHAPES

_FEW, _MANY = 200, 1200


def _ordinary_page(number: int) -> str:
    """Return a platform's page, with menus, related items and scripts of the usual weight."""
    shapes = [shape for shape in SHAPES.values() if shape.sku and shape.head]
    shape = shapes[number % len(shapes)]
    links = "".join(
        f'<li class="menu__item level-{n % 3}"><a class=menu__link href="/c/{n}" data-track="menu">'
        f"<span>Category {n}</span></a>"
        for n in range(300)
    )
    cards = "".join(
        f'<div class="grid__item product-card"><a href="/p/{n}"><img alt="Item {n}" width=300 '
        f'src="/i/{number}-{n}.jpg?width=300" srcset="/i/{number}-{n}.jpg?width=600 600w">'
        f"<h3>Item {n}</h3></a><span class=price>9.00</span></div>"
        for n in range(24)
    )
    state = json.dumps({"texts": {f"key {n}": f"A translated text {n}" for n in range(2000)}})
    body = f"<nav><ul>{links}</ul></nav>{shape.body}{PROSE * 10}<section>{cards}</section>"
    script = f"<script>window.state = {state}; fetch('/cart.js')</script>"
    return (
        shape._replace(body=body + script).html.replace("//shop.test", "").replace("http:/c", "/c")
    )


def _seconds_for(count: int, origin: str, engine: str) -> float:
    """Return the seconds until the last page has been read, which is when the plan begins."""
    with scratch() as folder:
        (folder / "list.txt").write_text("".join(f"{origin}/{n}.html\n" for n in range(count)))
        command = [BIN / "picspider", "download", "list.txt", "--pages", "--engine", engine]
        began = time.monotonic()
        with running([*command, "--workers", 1, "--allow-network", "127.0.0.1"], folder) as run:
            while not _has_begun_on_pictures(folder):
                if run.poll() is not None:
                    raise SystemExit("It failed.")
                time.sleep(0.01)
            return time.monotonic() - began


def _has_begun_on_pictures(folder: Path) -> bool:
    return any(folder.glob("output/.download/work/*.inbox"))


def main() -> None:
    with scratch() as files, nginx(files, extra="types { text/html html; }") as port:
        for number in range(_MANY):
            size = (files / f"{number}.html").write_text(_ordinary_page(number))
        for engine in ("http", "auto"):
            few, many = (_seconds_for(n, f"http://127.0.0.1:{port}", engine) for n in (_FEW, _MANY))
            rate = (_MANY - _FEW) / (many - few)
            print(f"--engine {engine}: {rate:.0f} pages a second, of {size / 1000:.0f} KB each")


if __name__ == "__main__":
    main()
