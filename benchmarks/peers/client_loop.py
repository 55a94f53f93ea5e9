"""Fetches a file of URLs with whichever picspider is on the path, and prints its CPU seconds.

It uses the first release's names, which every release has.
"""

import asyncio
import gc
import sys
import time
from collections import defaultdict
from pathlib import Path

import uvloop

from picspider import settings
from picspider.config import Config
from picspider.contract.urls import parse_url
from picspider.transport.attempt import DIRECT, Attempt
from picspider.transport.client import HttpClient, Question

_AT_ONCE = 128


async def main(urls: list[str]) -> None:
    config = Config.from_settings(vars(settings))
    client, left = HttpClient(config), iter(urls)
    turns = defaultdict(lambda: asyncio.Semaphore(config.host_concurrency))

    async def fetch_some() -> None:
        for url in map(parse_url, left):
            async with turns[url.host], asyncio.timeout(config.timeout) as deadline:
                attempt = Attempt(
                    route=DIRECT,
                    seconds=config.timeout,
                    max_size=config.max_size,
                    deadline=deadline,
                )
                request = Question("GET", url, {"User-Agent": config.user_agent})
                answer = await client.send(request, attempt, wants_body=lambda _: True)
            if answer.status != 200 or not answer.body.endswith(b"\xff\xd9"):
                raise SystemExit(f"{url.href} gave no whole picture.")

    # As in a worker.
    gc.freeze()
    gc.set_threshold(10_000, 10, 10)
    started = time.process_time()
    await asyncio.gather(*(fetch_some() for _ in range(_AT_ONCE)))
    await client.close()
    print(time.process_time() - started)


if __name__ == "__main__":
    uvloop.run(main(Path(sys.argv[1]).read_text().split()))
