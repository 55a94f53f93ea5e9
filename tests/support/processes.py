"""Real Redis servers, workers and gateways, each in a process of its own."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from urllib.parse import quote, urlsplit

import psutil
import redis

from tests.support.warm_start import SERVER_NAME, WarmPopen

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
# Sites on 127.0.0.x may be reached; one on FORBIDDEN stands for the network that must not be.
ALLOWED, FORBIDDEN = "127.0.0.0/25", "127.0.0.200"


def wait_for(condition, seconds=90, what=None):
    deadline, pause = time.monotonic() + seconds, 0.02
    while True:
        asked = time.monotonic()
        if result := condition():
            return result
        assert asked < deadline, f"timed out waiting for {what or condition}"
        # A condition that starts a process must not take the cores from what it waits for.
        pause = min(pause * 1.1, 0.1)
        time.sleep(max(pause, min(2 * (time.monotonic() - asked), 1)))


def _own_ports():
    """A process holds the first port of each block that it uses, which keeps others out of it."""
    with ExitStack() as held:
        for first in range(10_000, 32_000, 200):
            with suppress(OSError):
                held.enter_context(socket.create_server(("127.0.0.1", first)))
                yield from range(first + 1, first + 200)


_ports = _own_ports()


def free_port():
    """Below the range that the kernel hands out, so that no connection takes it in the meantime."""
    for port in _ports:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no free port")


def is_listening(port, host="127.0.0.1"):
    with suppress(OSError), socket.create_connection((host, port), timeout=1):
        return True
    return False


def clean_environment(**settings):
    ours = re.compile(r"PICSPIDER_(?!BROWSER$)|REDIS_|SCRAPY_|AWS_|(?i:\w+_proxy$)")
    kept = {name: value for name, value in os.environ.items() if not ours.match(name)}
    return kept | {name: str(value) for name, value in settings.items()}


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def command_of(process):
    """Empty once it has ended."""
    with suppress(psutil.NoSuchProcess):
        return " ".join(process.cmdline())
    return ""


def popen_for(command):
    is_ours = command[0] in (BIN / "picspider", BIN / "scrapy")
    return WarmPopen if is_ours and sys.platform == "linux" else subprocess.Popen


class Process:
    def __init__(self, command, folder, environment=None, cwd=None, user=None):
        self.log_file = Path(folder, f"{Path(command[0]).name}-{uuid.uuid4().hex[:6]}.log")
        with self.log_file.open("wb") as log:
            self.popen = popen_for(command)(
                [str(word) for word in command],
                cwd=cwd or folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                user=user,
            )

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def descendants(self):
        family = []
        with suppress(psutil.NoSuchProcess):
            for member in psutil.Process(self.popen.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    family += [member] if member.name() != SERVER_NAME else []
        return family

    def wait_for_log(self, text):
        wait_for(lambda: text in self.log or self.popen.poll() is not None, what=text)
        assert text in self.log, self.log

    def stop(self, number=signal.SIGINT):
        self.popen.send_signal(number)
        return self.popen.wait(40)

    def kill(self):
        """The process and all that it started."""
        family = self.descendants() if self.popen.poll() is None else []
        self.popen.kill()
        self.popen.wait()
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()


class RedisServer:
    def __init__(self, folder, *options, program="redis-server"):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis(port=self.port, retry=None)
        self._folder = folder
        self._command = [program, "--port", self.port, "--bind", "127.0.0.1", "--save", ""]
        # What it has written outlasts its being killed, flushed or not.
        self._command += ["--appendonly", "yes", "--appendfsync", "no", *options]
        self.start()

    def start(self):
        self.process = Process(self._command, self._folder)
        wait_for(self._answers, what="Redis")

    def kill(self):
        self.process.kill()

    def _answers(self):
        with suppress(redis.RedisError):
            return self.client.ping()
        return False


@dataclass
class Reply:
    status: int
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def fetch(url, body=None, headers=None, method=None, source=None, timeout=70):
    parts = urlsplit(url)
    if body is not None and not isinstance(body, bytes | str):
        body = json.dumps(body)
    connection = http.client.HTTPConnection(
        parts.netloc, timeout=timeout, source_address=source and (source, 0)
    )
    try:
        connection.request(
            method or ("GET" if body is None else "POST"),
            url.removeprefix(f"http://{parts.netloc}"),
            body.encode() if isinstance(body, str) else body,
            headers or {},
        )
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())
    finally:
        connection.close()


class Gateway(Process):
    def wait_until_healthy(self):
        self.wait_for_log("Try it:")
        self.url = f"http://127.0.0.1:{self.port}"
        wait_for(lambda: self.get("/healthz").status == 200, what="/healthz")
        return self

    def get(self, path, **options):
        return fetch(self.url + path, **options)

    def post(self, path, body, **options):
        return fetch(self.url + path, body, **options)

    def put(self, path, body):
        return fetch(self.url + path, body, method="PUT")

    def batch(self, name, action=""):
        """A batch as it is, or as an action leaves it."""
        path = f"/batches/{quote(name, safe='')}"
        reply = self.post(f"{path}/{action}", b"") if action else self.get(path)
        assert reply.status == 200, reply.body
        return reply.json

    def wait_until_done(self, name, seconds=90):
        self.batch(name, "close")
        wait_for(lambda: self.batch(name)["state"] == "done", seconds, f"the batch {name}")
        return self.batch(name)

    def lines(self, path):
        reply = self.get(path)
        assert reply.status == 200, reply.body
        return [json.loads(line) for line in reply.body.splitlines()]

    def submit(self, tasks, spider="picture_download"):
        reply = self.post(f"/queues/{spider}", tasks)
        assert reply.status == 202, reply.body
        return reply.json

    def download(self, url, **fields):
        """The record of a real-time picture task."""
        task = {"url": url, "key": uuid.uuid4().hex, "bucket": "b", "real": 1, **fields}
        reply = self.post("/picture_download", task)
        assert reply.status == 200, reply.body
        return reply.json

    def act(self, cmd, **fields):
        reply = self.post("/act", {"role": "crawler.plugin.downloader", "cmd": cmd, **fields})
        assert reply.status == 200, reply.body
        return reply.json

    def workers(self, spider):
        children = psutil.Process(self.popen.pid).children()
        living = [child for child in children if not is_gone(child)]
        return [
            child for child in living if spider in child.cmdline() or child.name() == spider[:15]
        ]


class Deployment:
    """A Redis and an output folder, and whichever processes a test starts on them."""

    def __init__(self, folder, server=None, **settings):
        self.folder = folder
        self.output = folder / "output"
        self.server = server or RedisServer(folder)
        self.redis = self.server.client
        self.settings = {
            "REDIS_URL": self.server.url,
            "PICSPIDER_OUTPUT": self.output,
            "PICSPIDER_ALLOW_NETWORKS": ALLOWED,
            **settings,
        }
        self.processes = []

    def environment(self, **settings):
        return clean_environment(**(self.settings | settings))

    def crawl(self, spider="picture_download", *arguments, wait=True, **settings):
        command = [BIN / "scrapy", "crawl", spider, *arguments]
        worker = Process(command, self.folder, self.environment(**settings), cwd=ROOT)
        self.processes.append(worker)
        if wait:
            worker.wait_for_log("Waiting for tasks")
        return worker

    def serve(self, *arguments, spiders="picture_download", workers=1, **settings):
        port = free_port()
        command = [BIN / "picspider", "serve", "--port", port, "--workers", workers]
        command += ["--spiders", spiders, *arguments]
        gateway = Gateway(command, self.folder, self.environment(**settings))
        gateway.port = port
        self.processes.append(gateway)
        return gateway.wait_until_healthy()

    def start(self, *arguments, **settings):
        """A `picspider` command that runs beside the test."""
        command = [BIN / "picspider", *arguments]
        self.processes.append(Process(command, self.folder, self.environment(**settings)))
        return self.processes[-1]

    def run(self, *arguments, input=None, **settings):
        """A `picspider` command that ends by itself."""
        command = [BIN / "picspider", *map(str, arguments)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = {"cwd": self.folder, "env": self.environment(**settings), "text": True}
        with popen_for(command)(command, **pipes, **options) as process:
            try:
                output, errors = process.communicate(input, timeout=120)
            finally:
                process.kill()
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def push(self, *tasks, spider="picture_download"):
        messages = [task if isinstance(task, bytes | str) else json.dumps(task) for task in tasks]
        self.redis.rpush(f"{spider}:start_urls", *messages)

    def records(self, bucket="*"):
        files = self.output.glob(f"results/{bucket}/*/*.json")
        return [json.loads(file.read_bytes()) for file in files]

    def wait_for_records(self, count, bucket="*", seconds=90):
        def enough():
            return sum(1 for _ in self.output.glob(f"results/{bucket}/*/*.json")) >= count

        wait_for(enough, seconds, f"{count} records")
        return self.records(bucket)

    def result_of(self, task, spider="picture_download"):
        bucket = uuid.uuid4().hex
        self.push({"key": "k", **task, "bucket": bucket}, spider=spider)
        return self.wait_for_records(1, bucket)[0]

    def counts(self, spider="picture_download"):
        """Finished tasks by their outcome, as Redis has counted them."""
        counts = self.redis.hgetall(f"picspider:{spider}:counts")
        names = {tuple(name.decode().split(":")): int(count) for name, count in counts.items()}
        return {(int(n[1]), n[2] or None): count for n, count in names.items() if n[0] == "result"}

    def queue(self, spider="picture_download"):
        return json.loads(self.run("status", "--json").stdout)[spider]

    def unfinished(self, spider="picture_download"):
        with self.redis.pipeline() as transaction:
            transaction.llen(f"{spider}:start_urls").hlen(f"picspider:{spider}:states")
            transaction.llen(f"picspider:{spider}:seals")
            return sum(transaction.execute())

    def wait_until_drained(self, spider="picture_download", seconds=90):
        wait_for(lambda: not self.unfinished(spider), seconds, "an empty queue")

    def files(self, root):
        return sorted(path for path in (self.output / root).rglob("*") if path.is_file())

    def close(self):
        for process in self.processes:
            process.kill()
            print(process.log)  # pytest shows it if the test failed
        self.server.kill()


def picture_tasks(site, count, bucket="b", **fields):
    return [
        {"url": site.url(f"/{number}.jpg"), "key": str(number), "bucket": bucket, **fields}
        for number in range(count)
    ]


def outcome(record):
    return record["task_result"], record["error"] and record["error"]["reason"]


def counts_of(batch):
    return tuple(batch[count] for count in ("total", "pending", "succeeded", "failed", "cancelled"))
