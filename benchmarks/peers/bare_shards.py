"""Does the least that shards need: pycurl, picspider's own resizing, and a tar for each core.

It has no queue, retries, limits, guard, checksums, flushes or Scrapy, so it shows what those cost.
"""

import io
import json
import os
import sys
import tarfile
from multiprocessing import Process
from pathlib import Path

import pycurl

from picspider.imaging.conversion import Conversion
from picspider.imaging.decoding import format_of, read_header

_AT_ONCE, _MAX_PIXELS = 32, 250_000_000


def add_sample(tar: tarfile.TarFile, url: str, body: bytes) -> None:
    header = read_header(body, format_of(body), _MAX_PIXELS)
    copy = Conversion("jpeg", 95, 256, "pad", _MAX_PIXELS).copy_of(body, header, check=True)
    stem = os.urandom(12).hex()
    for ending, data in (("jpg", copy.data), ("json", json.dumps({"url": url}).encode())):
        member = tarfile.TarInfo(f"{stem}.{ending}")
        member.size = len(data)
        tar.addfile(member, io.BytesIO(data))


def download_all(urls: list[str], path: Path) -> None:
    transfers, free, left = pycurl.CurlMulti(), [pycurl.Curl() for _ in range(_AT_ONCE)], len(urls)
    with tarfile.open(path, "w") as tar:
        while left:
            while urls and free:
                handle = free.pop()
                handle.url, handle.body = urls.pop(), io.BytesIO()
                handle.setopt(pycurl.URL, handle.url)
                handle.setopt(pycurl.WRITEDATA, handle.body)
                handle.setopt(pycurl.CAINFO, os.environ["SSL_CERT_FILE"])
                handle.setopt(pycurl.CAPATH, None)
                transfers.add_handle(handle)
            transfers.perform()
            _, done, failed = transfers.info_read()
            if failed:
                raise SystemExit(failed[0][2])
            for handle in done:
                transfers.remove_handle(handle)
                add_sample(tar, handle.url, handle.body.getvalue())
            free, left = free + done, left - len(done)
            if not done:
                transfers.select(0.005)


if __name__ == "__main__":
    cores, urls = int(sys.argv[1]), Path("list.txt").read_text().split()
    Path("dataset").mkdir()
    processes = [
        Process(target=download_all, args=(urls[core::cores], Path(f"dataset/{core}.tar")))
        for core in range(cores)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
