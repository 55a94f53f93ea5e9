"""Measures `engine: auto` beside rendering every page."""

import json
import statistics
import time

from parsel import Selector

from benchmarks import pages
from benchmarks.rig import nginx, scratch, service, wait_for

_PAGES, _ROUNDS, _TARGET = 300, 3, 4


def crawl(port: int, engine: str) -> tuple[float, int, dict[str, list[str]]]:
    """Return the pages a second, how many were rendered, and each page's text."""
    urls = (f"http://127.0.0.1:{port}/mix-{number}.html" for number in range(_PAGES))
    with scratch() as folder, service(folder, "html", workers=1) as served:
        started = time.monotonic()
        served.push("html", [json.dumps({"url": url, "engine": engine}) for url in urls])
        wait_for(lambda: served.finished("html") >= _PAGES, seconds=900)
        rate = _PAGES / (time.monotonic() - started)
        found = [
            json.loads(file.read_text())["data"]
            for file in folder.glob("output/results/*/*/*.json")
        ]
    texts = {one["finalUrl"]: Selector(one["responseBody"]).css("::text").getall() for one in found}
    return rate, sum(one.get("engine") != "http" for one in found), texts


def race_the_engines() -> None:
    """Race `auto` with `browser`, on nine plain pages to one scripted."""
    rates: dict[str, list[float]] = {"browser": [], "auto": []}
    contents = []
    with scratch() as files, nginx(files) as port:
        pages.build_mix(files, _PAGES)
        for _ in range(_ROUNDS):
            for engine in rates:
                rate, rendered, texts = crawl(port, engine)
                print(f"{engine}: {rate:.1f} a second, {rendered} of {_PAGES} rendered", flush=True)
                rates[engine].append(rate)
                contents.append(texts)
    if any(texts != contents[0] for texts in contents):
        raise SystemExit("The engines gave different content.")
    ratio = statistics.median(rates["auto"]) / statistics.median(rates["browser"])
    print(
        f"{ratio:.1f} times; the target of {_TARGET} is {'met' if ratio >= _TARGET else 'MISSED'}"
    )


if __name__ == "__main__":
    race_the_engines()
