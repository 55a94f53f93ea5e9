"""Runs each contender on a piece of work, and says when each good result was written.

All get one process for each core, a time-out of 10 s and no retries, which are img2dataset's
defaults. The peers' other settings were the fastest of those tried.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import redis

from benchmarks.rig import (
    BIN,
    ROOT,
    WORK,
    free_port,
    is_listening,
    push,
    running,
    service,
    wait_for,
)
from benchmarks.sites import Work
from picspider.transport.browser.chromium import find_program

CORES = len(os.sched_getaffinity(0))

_PEERS = ROOT / "benchmarks" / "peers"
_SAME_LIMITS = {"DOWNLOAD_TIMEOUT": 10, "RETRY_TIMES": 0}
_LONGEST_SECONDS = 1200

# Called once the work is done, before anything is stopped or counted.
Done = Callable[[], None]
Contender = Callable[[Work, Path, Done], list[float]]


def install_peers() -> None:
    for pins in _PEERS.glob("*.txt"):
        installed = WORK / pins.stem / pins.name
        if not (installed.exists() and installed.read_text() == pins.read_text()):
            print(f"Installing {pins.stem} in an environment of its own", flush=True)
            subprocess.run([sys.executable, "-m", "venv", installed.parent], check=True)
            subprocess.run([installed.parent / "bin/pip", "install", "-qr", pins], check=True)
            installed.write_text(pins.read_text())


def picspider_download(work: Work, folder: Path, done: Done) -> list[float]:
    command = [BIN / "picspider", "download", "list.txt", "--allow-network", "127.0.0.0/8"]
    _run_to_the_end([command], work, folder, _SAME_LIMITS)
    done()
    return _picspider_times(work, folder)


def picspider_serve(
    spider: str, work: Work, folder: Path, done: Done, workers: int = CORES, **settings: object
) -> list[float]:
    settings = _SAME_LIMITS | work.environment | settings
    with service(folder, spider, workers, **settings) as served:
        served.push(spider, tasks_for(work.urls))
        wait_for(lambda: served.finished(spider) >= len(work.urls), _LONGEST_SECONDS)
        done()
    return _picspider_times(work, folder)


def img2dataset(work: Work, folder: Path, done: Done, *, threads: int) -> list[float]:
    command = [WORK / "img2dataset/bin/img2dataset", "--url_list", "list.txt"]
    command += ["--resize_mode", "no", "--skip_reencode", "True", "--output_format", "files"]
    # One shard for each process, since a process waits for its slowest URL at each shard's end.
    command += ["--processes_count", CORES, "--thread_count", threads]
    command += ["--number_sample_per_shard", -(-len(work.urls) // CORES)]
    _run_to_the_end([command], work, folder, {"NO_ALBUMENTATIONS_UPDATE": 1})
    done()
    return _written(folder.glob("images/*/*.jpg"))


def bare_loop(work: Work, folder: Path, done: Done, *, at_once: int) -> list[float]:
    command = [sys.executable, _PEERS / "bare_loop.py"]
    _run_to_the_end([[*command, core, CORES, at_once] for core in range(CORES)], work, folder, {})
    done()
    return _picspider_times(work, folder)


def stock_scrapy(
    spider: str, work: Work, folder: Path, done: Done, workers: int = CORES, **settings: object
) -> list[float]:
    port = free_port()
    launch = {"executable_path": find_program(""), "args": ["--disable-gpu"]}
    settings = _SAME_LIMITS | settings
    settings |= {"REDIS_URL": f"redis://127.0.0.1:{port}"}
    settings |= {"PLAYWRIGHT_LAUNCH_OPTIONS": json.dumps(launch)}
    command = [WORK / "scrapy/bin/python", _PEERS / "stock_spiders.py", "crawl", spider]
    command += [f"--set={name}={value}" for name, value in settings.items()]
    with ExitStack() as processes:
        start = partial(running, folder=folder, environment=work.environment)
        processes.enter_context(start(["redis-server", "--port", port, "--bind", "127.0.0.1"]))
        wait_for(lambda: is_listening(port))
        push(redis.Redis(port=port), spider, tasks_for(work.urls))
        for _ in range(workers):
            processes.enter_context(start(command))
        count = ["sh", "-c", "cat *.jsonl 2>/dev/null | wc -l"]
        lines = partial(subprocess.check_output, count, cwd=folder)
        wait_for(lambda: int(lines()) >= len(work.urls), _LONGEST_SECONDS, pause=0.5)
        done()
    items = [json.loads(line) for file in folder.glob("*.jsonl") for line in file.open()]
    if work.proof:
        return [item["time"] for item in items if work.proof in item["responseBody"]]
    return _written(folder.glob("images/full/*.jpg"))


def tasks_for(urls: Iterable[str]) -> list[str]:
    return [json.dumps({"url": url, "key": key, "bucket": "bench"}) for key, url in enumerate(urls)]


def _run_to_the_end(
    commands: Sequence[Sequence[object]], work: Work, folder: Path, environment: dict[str, object]
) -> None:
    (folder / "list.txt").write_text("\n".join(work.urls))
    with ExitStack() as processes:
        start = partial(running, folder=folder, environment=work.environment | environment)
        for process in [processes.enter_context(start(command)) for command in commands]:
            # picspider's 1 means that some rows failed, as they should in some work.
            if process.wait(_LONGEST_SECONDS) > (work.good < len(work.urls)):
                raise SystemExit(f"{commands[0][0]} failed.")


def _picspider_times(work: Work, folder: Path) -> list[float]:
    """Return when each record was written, which is after its picture was flushed."""
    records = list(folder.glob("output/results/*/*/*.json"))
    good = [file for file in records if (work.proof or '"sha256"') in file.read_text()]
    pictures = sum(1 for _ in folder.glob("output/save/*/*/*.jpg"))
    if len(records) != len(work.urls) or pictures != (0 if work.proof else len(good)):
        raise SystemExit(f"Incomplete: {len(records)} records and {pictures} pictures.")
    return _written(good)


def _written(files: Iterable[Path]) -> list[float]:
    return [file.stat().st_mtime for file in files]
