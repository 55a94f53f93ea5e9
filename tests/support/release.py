"""Earlier releases, run beside this code, and a stored sample of what the first leaves behind.

`python -m tests.support.release` writes the sample again.
"""

import compileall
import io
import json
import re
import signal
import socket
import subprocess
import sys
import tarfile
import tempfile
import threading
from pathlib import Path

from redis import Redis

from picspider.contract.records import server_host
from tests.support.pictures import JPEG
from tests.support.processes import ROOT, Deployment, is_gone, wait_for
from tests.support.site import Site, reply, when

FORMAT_1, FORMAT_2 = "1b21385", "93c4abf"
SAMPLE = ROOT / "tests/data/release-1/state.tar.gz"
# A picture is named after its URL, so the sample's site has to keep its address.
SAMPLE_SITE = ("127.0.0.77", 9877)

_KEPT_FILES = ("output", "birds", "birds.txt")


def is_available():
    found = subprocess.run(["git", "cat-file", "-e", FORMAT_1], cwd=ROOT, capture_output=True)
    return found.returncode == 0


def check_out(folder, commit=FORMAT_1):
    """Returns the settings under which a process runs a release instead of this code."""
    archive = subprocess.check_output(["git", "archive", commit, "picspider"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    # Its HEIC decoder is no longer installed, and the one that replaced it has the same interface.
    (folder / "pi_heif.py").write_text("from pillow_heif import *\n")
    compileall.compile_dir(folder, quiet=1)
    where = [sys.executable, "-P", "-c", "import picspider; print(picspider.__file__)"]
    assert subprocess.check_output(where, env={"PYTHONPATH": folder}, text=True).startswith(
        str(folder)
    )
    return {"PYTHONPATH": folder}


def tasks(site, kind, count):
    return [
        {"url": site.url(f"/{kind}?{number}"), "key": f"{kind}/{number}", "bucket": "专利"}
        for number in range(count)
    ]


def leave_work_behind(deployment, site, release):
    """The release finishes some tasks and fails some, and is killed with the rest undone."""
    never = threading.Event()
    site.serve("/gone", reply(status=404))
    site.serve("/held", when(never, reply(JPEG)))
    site.serve("/later", reply(status=500, headers={"Retry-After": "3"}))
    site.serve("/page", "<title>Birds</title>")

    rows = [site.url(f"/row?{number}") for number in range(6)] + [site.url("/held?row")]
    (deployment.folder / "birds.txt").write_text("\n".join(rows))
    run = deployment.start("download", "birds.txt", "--output", "birds", "--workers", 1, **release)
    wait_for(lambda: len(list(deployment.folder.glob("birds/results/*/*/*.json"))) == 6)
    wait_for(lambda: site.visits_to("/held"))
    kill_family(run)

    limits = {"CONCURRENT_REQUESTS_PER_DOMAIN": 3, "PICSPIDER_LEASE_SECONDS": 2, **release}
    spiders = "picture_download,html,interface"
    gateway = deployment.serve(spiders=spiders, PICSPIDER_LOOKAHEAD=8, **limits)
    deployment.push(*tasks(site, "stored", 5), *tasks(site, "gone", 3))
    deployment.push({"url": site.url("/page"), "engine": "http"}, spider="html")
    deployment.wait_for_records(9)
    deployment.wait_until_drained()
    deployment.push({"url": site.url("/held?call"), "method": "POST"}, spider="interface")
    deployment.push(*tasks(site, "held", 3))
    # With two workers dead under them, these three are suspects, of which one is tried at a time.
    for visits in (5, 8):
        wait_for(lambda: len(site.visits_to("/held")) == visits)  # noqa: B023
        gateway.workers("picture_download")[0].kill()
    wait_for(lambda: len(site.visits_to("/held")) == 9)
    other = deployment.start("crawl", "picture_download", PICSPIDER_LOOKAHEAD=8, **limits)
    deployment.push(*tasks(site, "later", 1))
    wait_for(lambda: deployment.redis.zcard("picspider:picture_download:delayed"))
    kill_family(other)
    deployment.push(*tasks(site, "backlog", 12))
    wait_for(lambda: deployment.redis.llen("picture_download:start_urls") == 8)
    kill_family(gateway)


def kill_family(process):
    """Children first, or they would notice and hand their tasks back."""
    family = process.descendants()
    process.popen.send_signal(signal.SIGSTOP)
    for member in family:
        member.kill()
    process.kill()
    wait_for(lambda: all(map(is_gone, family)))


def restore_sample(deployment):
    with tarfile.open(SAMPLE) as files:
        files.extractall(deployment.folder, filter="data")
    redis = deployment.redis
    for key, (kind, value) in json.loads((deployment.folder / "redis.json").read_text()).items():
        match kind:
            case "string":
                redis.set(key, value)
            case "list":
                redis.rpush(key, *value)
            case "set":
                redis.sadd(key, *value)
            case "hash":
                redis.hset(key, mapping=value)
            case "zset":
                redis.zadd(key, dict(value))
            case "stream":
                # Under new ids, since a failure is forgotten a week after its entry was made.
                for _, fields in value:
                    redis.xadd(key, fields)


def _dump(redis):
    read = {
        "string": redis.get,
        "list": lambda key: redis.lrange(key, 0, -1),
        "set": lambda key: sorted(redis.smembers(key)),
        "hash": redis.hgetall,
        "zset": lambda key: redis.zrange(key, 0, -1, withscores=True),
        "stream": redis.xrange,
    }
    # The Bloom filter is named after the store's path, so it is of no use elsewhere.
    keys = sorted(key for key in redis.scan_iter() if ":bloom:" not in key)
    return {key: (redis.type(key), read[redis.type(key)](key)) for key in keys}


def _write_sample(folder):
    deployment, site = Deployment(folder), Site(*SAMPLE_SITE)
    try:
        leave_work_behind(deployment, site, check_out(folder / "release"))
        state = _dump(Redis(port=deployment.server.port, decode_responses=True))
    finally:
        deployment.close()
    text = re.sub(rf"{re.escape(socket.gethostname())}(?=:\d+:)", "node", json.dumps(state))
    (folder / "redis.json").write_text(text)
    for record in folder.glob("*/results/*/*/*.json"):
        record.write_text(record.read_text().replace(f'"{server_host()}"', '"192.0.2.7"'))

    def wanted(entry):
        is_scratch = ".download/redis" in entry.name or entry.name.endswith("rows.sqlite")
        return None if is_scratch else entry

    with tarfile.open(SAMPLE, "w:gz") as files:
        for name in (*_KEPT_FILES, "redis.json"):
            files.add(folder / name, name, filter=wanted)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        _write_sample(Path(scratch))
