"""Measures the memory of an `html` worker and its browser after 200 pages, and after 2,000."""

import statistics
import time

from benchmarks import pages
from benchmarks.rig import MB, Meter, nginx, scratch, service, wait_for

_EARLY, _LATE = 200, 2000
_ALLOWED_GROWTH = 1.2


def main() -> None:
    with (
        scratch() as files,
        nginx(files) as port,
        scratch() as folder,
        service(folder, "html", workers=1) as served,
    ):
        pages.build(files)
        (worker,) = served.workers("html")
        meter, samples, started = Meter(worker.pid), [], time.monotonic()

        def sample_until_done() -> bool:
            samples.append((served.finished("html"), meter.sample()))
            return samples[-1][0] >= _LATE

        served.push("html", pages.urls(port, range(_LATE + 50)))
        wait_for(sample_until_done, seconds=1800, pause=0.5)
        seconds = time.monotonic() - started
        records = folder.glob("output/results/*/*/*.json")
        if sum(pages.PROOF in record.read_text() for record in records) < _LATE:
            raise SystemExit("Some pages were not rendered.")

    # Memory swings as pages open and the browser is renewed, so each figure is the median over
    # the hundred pages before its mark. The two stretches are at the same point between renewals.
    early, late = (
        statistics.median(size for done, size in samples if mark - 100 <= done < mark)
        for mark in (_EARLY, _LATE)
    )
    print(
        f"{_LATE / seconds:.1f} pages a second; worker and browser: {early / MB:.0f} MB at "
        f"{_EARLY} pages, {late / MB:.0f} MB at {_LATE:,} ({late / early - 1:+.0%}), "
        f"{meter.peak_bytes / MB:.0f} MB at the peak"
    )
    raise SystemExit(late > early * _ALLOWED_GROWTH)


if __name__ == "__main__":
    main()
