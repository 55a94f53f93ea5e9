"""Measures how the search for pictures that look alike grows with their number."""

import argparse
import time
from contextlib import closing

from benchmarks.rig import scratch
from picspider.datasets.fingerprints import find_alike
from picspider.storage.tables import Tables

# Random hashes, of which every twentieth is the one before it with two bits changed.
_PICTURES = """
    SELECT n AS rank, printf('%016x', if(n % 20 = 1, xor(hash(n - 1), 257::UBIGINT), hash(n)))
        || repeat('80', 48) AS fingerprint
    FROM range({count}) AS numbers (n)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="*", default=[10**5, 10**6, 10**7])
    for count in parser.parse_args().counts:
        with scratch() as folder, closing(Tables(folder)) as tables:
            began = time.monotonic()
            find_alike(tables, _PICTURES.format(count=count))
            seconds = time.monotonic() - began
            if (pairs := tables.value("SELECT count(*) FROM alike")) < count // 20:
                raise SystemExit(f"Only {pairs:,} pairs were found.")
        print(f"{count:,} pictures: {seconds:.1f} s, {seconds / count * 1e6:.0f} microseconds each")


if __name__ == "__main__":
    main()
