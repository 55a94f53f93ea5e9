"""Times a list of one row, and a `--part` that has next to nothing of a long Parquet list."""

import random
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import pyarrow.parquet
from PIL import Image

from benchmarks.rig import BIN, nginx, running, scratch

_ROWS, _PARTS = 5_000_000, 100_000


def _seconds_for(list_file: Path, flags: Sequence[object] = ()) -> float:
    command = [BIN / "picspider", "download", list_file, "--dataset", "set", "--resize", 256]
    with scratch() as folder:
        began = time.monotonic()
        with running([*command, "--allow-network", "127.0.0.1", *flags], folder) as process:
            if process.wait():
                raise SystemExit("It failed.")
            return time.monotonic() - began


def _write_long_list(path: Path, origin: str) -> None:
    """Write URLs of about 100 characters, one in 50 of which has to be parsed, with captions."""
    chance = random.Random(0)
    urls = [
        f"{origin}/a.jpg?uploads/2021/{chance.getrandbits(240):060x}{'_é' * (n % 50 == 0)}"
        for n in range(_ROWS)
    ]
    captions = [
        f"A photograph from row {n}, with a caption of a usual length" for n in range(_ROWS)
    ]
    pyarrow.parquet.write_table(pyarrow.table({"url": urls, "caption": captions}), path)


def main() -> None:
    with scratch() as files, nginx(files) as port:
        Image.effect_noise((640, 480), 40).convert("RGB").save(files / "a.jpg")
        (one_row := files / "one.txt").write_text(f"http://127.0.0.1:{port}/a.jpg")
        seconds = [_seconds_for(one_row) for _ in range(7)]
        median = statistics.median(seconds)
        print(f"one row: {median:.2f} s ({min(seconds):.2f} to {max(seconds):.2f})")
        _write_long_list(long_list := files / "long.parquet", f"http://127.0.0.1:{port}")
        whole = _seconds_for(long_list, ["--part", f"1/{_PARTS}"])
        print(f"passing over {_ROWS:,} rows: {whole:.1f} s, or {_ROWS / whole:,.0f} a second")


if __name__ == "__main__":
    main()
