"""Does the least that a picture needs: aiohttp, and picspider's own check and writes.

It has no queue, no retries, no limits and no Scrapy, so it shows what those cost.
"""

import asyncio
import gc
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path

import aiohttp
import uvloop

from picspider.contract.records import encode
from picspider.imaging.inspection import PictureInspector
from picspider.storage.local import LocalStore


async def download_all(rows: Iterator[tuple[int, str]], at_once: int) -> None:
    store, backup, results = (
        LocalStore(f"output/{name}") for name in ("save", "backup", "results")
    )
    inspector = PictureInspector(250_000_000)

    async def download_each(session: aiohttp.ClientSession) -> None:
        for key, url in rows:
            async with session.get(url, raise_for_status=True) as response:
                body = await response.read()
            picture = await inspector.inspect(body)
            name = f"bench/{key}/{uuid.uuid4()}.{picture.extension}"
            await asyncio.gather(store.put(name, body), backup.put(name, body))
            record = encode({"url": url, "file": name, **picture._asdict()})
            await results.create(f"bench/today/{uuid.uuid4()}.json", record)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=32)) as session:
        await asyncio.gather(*(download_each(session) for _ in range(at_once)))


if __name__ == "__main__":
    share, shares, at_once = map(int, sys.argv[1:])
    numbered = list(enumerate(Path("list.txt").read_text().split()))
    gc.freeze()
    uvloop.run(download_all(iter(numbered[share::shares]), at_once))
