"""Times an upload of a million rows, a small team's task behind it, and an archive."""

import argparse
import os
import statistics
import subprocess
import threading
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
from PIL import Image

from benchmarks.contenders import CORES
from benchmarks.rig import BIN, MB, Service, nginx, scratch, service, wait_for

_TOKEN = "the-operators-token"


def _client_of(team: str, served: Service, folder: Path) -> httpx.Client:
    port = served.redis.connection_pool.connection_kwargs["port"]
    settings = {"REDIS_URL": f"redis://127.0.0.1:{port}/0", "PICSPIDER_TOKEN": _TOKEN}
    command = [BIN / "picspider", "team", "add", team, "--bucket", team]
    token = subprocess.check_output(command, cwd=folder, env=os.environ | settings, text=True)
    return httpx.Client(
        base_url=f"http://127.0.0.1:{served.port}",
        headers={"Authorization": f"Bearer {token.split()[-1]}"},
        timeout=3600,
        trust_env=False,
    )


@contextmanager
def _watched(title: str, served: Service, client: httpx.Client) -> Iterator[None]:
    """Print how long the block takes, and the gateway's memory and other calls meanwhile."""
    gateway, ended = psutil.Process(served.process.pid), threading.Event()
    sizes, waits = [gateway.memory_info().rss], []

    def watch() -> None:
        while not ended.wait(0.1):
            sizes.append(gateway.memory_info().rss)
            waits.append(client.get("/batches").elapsed.total_seconds() * 1000)

    began = time.monotonic()
    (watcher := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
    print(
        f"{title}: {time.monotonic() - began:.0f} s; the gateway from {sizes[0] / MB:.0f} to at "
        f"most {max(sizes) / MB:.0f} MB; other calls {statistics.median(waits):.0f} ms, and at "
        f"most {max(waits):.0f} ms",
        flush=True,
    )


def _upload(client: httpx.Client, url: str, rows: int, folder: Path) -> None:
    with (folder / "list.csv").open("w+b") as file:
        file.write(b"sku,url\n")
        file.writelines(f"S{number},{url}?{number}\n".encode() for number in range(rows))
        file.flush()
        answer = client.post("/batches/all/list", files={"file": file}, data={"bucket": "large"})
    answer.raise_for_status()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--pictures", type=int, default=100_000, help="of 45 KB, in the archive")
    options = parser.parse_args()
    settings = {"PICSPIDER_TOKEN": _TOKEN, "PICSPIDER_KEEP_PLACEHOLDERS": 1, "PICSPIDER_BACKUP": ""}
    with (
        scratch() as folder,
        nginx(folder) as port,
        service(folder, "picture_download", CORES, **settings) as served,
    ):
        Image.frombytes("RGB", (122, 123), os.urandom(122 * 123 * 3)).save(folder / "a.bmp")
        url = f"http://127.0.0.1:{port}/a.bmp"
        large, small = (_client_of(team, served, folder) for team in ("large", "small"))
        large.put("/batches/all", json={"priority": 10**12})
        large.post("/batches/all/pause")
        with _watched(f"Uploading {options.rows:,} rows", served, small):
            _upload(large, url, options.rows, folder)

        large.post("/batches/all/resume")
        wait_for(lambda: large.get("/batches/all").json()["succeeded"] > 1000)
        began = time.monotonic()
        tasks = [{"url": url, "key": str(number), "bucket": "small"} for number in range(10)]
        small.post("/queues/picture_download", json=tasks)
        wait_for(lambda: small.get("/batches/small").json()["succeeded"], pause=0.01)
        print(f"Another team's first task is done in {time.monotonic() - began:.2f} s", flush=True)

        wait_for(lambda: large.get("/batches/all").json()["succeeded"] > options.pictures, 3600, 1)
        large.post("/batches/all/pause")
        with (
            _watched("The archive", served, small),
            large.stream("GET", "/batches/all/pictures.zip?name={sku}.{ext}") as answer,
            (folder / "all.zip").open("wb") as file,
        ):
            file.writelines(answer.raise_for_status().iter_raw())
        count, size = len(zipfile.ZipFile(file.name).namelist()), Path(file.name).stat().st_size
        subprocess.run(["unzip", "-tq", file.name], check=True)
        print(f"It has {count:,} files and {size / MB:,.0f} MB")


if __name__ == "__main__":
    main()
