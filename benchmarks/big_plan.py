"""Measures the plan's memory for millions of rows, and how soon a huge list's fetching starts."""

import argparse
import os
import socket
import time
from pathlib import Path

from benchmarks.rig import BIN, MB, running, scratch
from picspider.contract import sample_ids
from picspider.contract.datasets import Shaping
from picspider.datasets.catalog import Commit
from picspider.datasets.leases import Lease
from picspider.datasets.opening import new_spec, writing
from picspider.datasets.samples import BLANK_INFO, SampleInfo

_SHARD, _HUGE = 10_000, 5_000_000
_DOWNLOAD = [BIN / "picspider", "download", "list.csv", "--dataset", "set"]
_DOWNLOAD += ["--allow-network", "127.0.0.1"]


def _url(port: int, number: int) -> str:
    return f"http://127.0.0.1:{port}/photographs/{number}.jpg"


def _caption(number: int) -> str:
    return f"A photograph from row {number}"


def _write_list(folder: Path, port: int, rows: int) -> None:
    with (folder / "list.csv").open("w") as file:
        file.write("key,url,caption\n")
        file.writelines(f"{n},{_url(port, n)},{_caption(n)}\n" for n in range(rows))
    os.sync()


def _sample(port: int, number: int) -> SampleInfo:
    url, key = _url(port, number), str(number)
    return BLANK_INFO._replace(
        serial=os.urandom(8).hex(),
        sha256=os.urandom(32).hex(),
        format="jpeg",
        width=640,
        height=480,
        picture_id=sample_ids.picture_id("default", key, url),
        cells_id=sample_ids.cells_id({"caption": _caption(number)}),
        url_id=sample_ids.url_id(url),
        bucket="default",
        key=key,
        has_key=True,
        url=url,
        host=f"127.0.0.1:{port}",
        list_name="list.csv",
        file=f"{os.urandom(16).hex()}.jpg",
    )


def _write_catalog(folder: Path, port: int, rows: int) -> None:
    """Make a dataset that has the list's rows. No plan reads its shards, which are one byte."""
    with writing(str(folder / "set"), Lease(), new_spec(Shaping(), has_captions=True)) as dataset:
        typed_as = dataset.catalog.columns.digest
        for start in range(0, rows, _SHARD):
            samples = [_sample(port, number) for number in range(start, start + _SHARD)]
            shard = dataset.stage_index(
                samples, size=1, checksum="", has_captions=True, typed_as=typed_as
            )
            stem = dataset.catalog.free_stem()
            (folder / "set" / dataset.name_of(stem)).write_bytes(b"0")
            dataset.commit(lambda: Commit(shards={stem: shard}))  # noqa: B023


def plan(rows: int) -> None:
    """Run a list whose rows are all in the dataset. Any request would be refused, and fail it."""
    with scratch() as folder:
        _write_list(folder, 9, rows)
        _write_catalog(folder, 9, rows)
        began = time.monotonic()
        with running(_DOWNLOAD, folder) as process:
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                raise SystemExit("It failed.")
        seconds, peak = time.monotonic() - began, usage.ru_maxrss * 1024 / MB
    print(f"{rows:,} rows and samples: {seconds:.0f} s, and {peak:.0f} MB at the peak", flush=True)


def first_request() -> None:
    """Time a first run of a huge list until it connects to its site."""
    with scratch() as folder, socket.create_server(("127.0.0.1", 0)) as site:
        _write_list(folder, site.getsockname()[1], _HUGE)
        site.settimeout(60)
        began = time.monotonic()
        with running(_DOWNLOAD, folder):
            site.accept()[0].close()
            print(f"{_HUGE:,} rows: the first request after {time.monotonic() - began:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[1_000_000, 10_000_000])
    first_request()
    for rows in parser.parse_args().rows:
        plan(rows)


if __name__ == "__main__":
    main()
