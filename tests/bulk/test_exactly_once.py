"""Whatever happens to a dataset and its runs, a run that finishes leaves it equal to a model."""

import io
import json
import random
import shutil
import tarfile
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from tests.support.datasets import picture_at, rows_in, shard_numbers
from tests.support.following import KeptDataset
from tests.support.processes import wait_for

ON_S3 = [pytest.mark.fleet, pytest.mark.xdist_group("servers")]


class Model:
    """What the dataset must hold. Each key has one row, which is (key, path, caption)."""

    def __init__(self, chance):
        self.chance = chance
        self.listed, self.blocked = {}, set()
        self.offered = set()  # every row that some run may have stored
        self.safe = {}  # the rows that are stored, and that nothing may have taken since
        self.made = 0
        self.add(14)

    def new_text(self):
        self.made += 1
        return str(self.made)

    def add(self, count):
        for key in (f"k{self.new_text()}" for _ in range(count)):
            self.listed[key] = (key, f"/{self.new_text()}.jpg", self.new_text())

    def edit(self):
        keys = self.chance.sample(sorted(self.listed), 6)
        for key in keys[:2]:
            self.listed[key] = (key, self.listed[key][1], self.new_text())
        for key in keys[1:4]:
            self.listed[key] = (key, f"/{self.new_text()}.jpg", self.listed[key][2])
        # A row goes back to what it once was, or comes back.
        if earlier := sorted(self.offered):
            row = self.chance.choice(earlier)
            self.listed[row[0]] = row
        for key in keys[4:]:
            del self.listed[key]
        self.add(self.chance.randint(2, 5))

    def offer(self, *, is_sync):
        rows = list(self.listed.values())
        self.chance.shuffle(rows)
        self.offered.update(rows)
        self.safe = {
            key: row
            for key, row in self.safe.items()
            if self.listed.get(key, None if is_sync else row) == row
        }
        return rows

    def check(self, rows, *, is_sync):
        wanted = {row for key, row in self.listed.items() if key not in self.blocked}
        assert len({key for key, *_ in rows}) == len(rows)
        assert {row for row in rows if row[0] in self.listed} == wanted
        assert set(self.safe.values()) <= set(rows) <= (wanted if is_sync else self.offered)
        assert not self.blocked & {key for key, *_ in rows}
        self.safe = {row[0]: row for row in rows}


@contextmanager
def watched_by_a_reader(folder):
    """Fails if a tar is ever seen that is not whole."""
    stopped, broken = threading.Event(), []

    def read():
        while not stopped.wait(0.01):
            for path in folder.glob("*.tar"):
                with suppress(FileNotFoundError):
                    data = path.read_bytes()
                    if not (data.endswith(bytes(1024)) and is_whole(data)):
                        broken.append(path)

    def is_whole(data):
        with suppress(tarfile.TarError), tarfile.open(fileobj=io.BytesIO(data)) as tar:
            return len(tar.getnames()) % 3 == 0
        return False

    (reader := threading.Thread(target=read)).start()
    try:
        yield
    finally:
        stopped.set(), reader.join()
    assert not broken


class Downloads:
    """Steps on a dataset in a folder that `download` keeps."""

    STEPS = ("killed", "killed", "killed", "remove", "damage", "two_at_once", "lose_output")

    def __init__(self, deployment, site, seed, *flags):
        self.chance = random.Random(seed)
        self.model, self.deployment = Model(self.chance), deployment
        self.kept = KeptDataset(deployment, site, "--shard-size", 3, "--yes", *flags)
        self.location = self.kept.folder
        self.is_damaged = False

    def play(self, count):
        self.finished()
        for step in [*self.chance.sample(self.STEPS, len(self.STEPS)) * 3][:count]:
            print("step:", step)
            self.model.edit()
            with watched_by_a_reader(
                self.kept.folder / ("unwatched" if self.is_damaged or step == "damage" else "")
            ):
                getattr(self, step)()
                if self.chance.random() < 0.5:
                    self.finished()
        self.finished(is_sync=True)
        assert self.dataset("check").returncode == 0

    def command(self, *, is_sync):
        name = self.kept.write(self.model.offer(is_sync=is_sync))
        return [
            "download",
            name,
            *self.kept.flags,
            "--dataset",
            self.location,
            *["--sync"] * is_sync,
        ]

    def dataset(self, name, *arguments, **settings):
        return self.deployment.run("dataset", name, self.location, *arguments, **settings)

    def stored(self):
        return self.kept.folder

    def finished(self, is_sync=None):
        is_sync = self.chance.random() < 0.3 if is_sync is None else is_sync
        self.run_to_its_end(self.command(is_sync=is_sync))
        self.model.check(self.rows(folder := self.stored()), is_sync=is_sync)
        assert shard_numbers(folder) == list(range(len(shard_numbers(folder))))
        self.is_damaged = False

    def run_to_its_end(self, command):
        result = self.deployment.run(*command, "--workers", 2, "--per-host", 1)
        assert result.returncode == 0, result.stderr

    def rows(self, folder):
        return rows_in(folder)

    def killed(self):
        victim, step = self.chance.choice([("WORKER", (7, 45)), *[("COMMAND", (30, 260))] * 2])
        fault = {f"KILL_{victim}_AT_STEP": self.chance.randint(*step)}
        result = self.deployment.run(*self.command(is_sync=self.chance.random() < 0.3), **fault)
        print(fault, result.returncode)
        assert result.returncode in (0, -9), result.stderr

    def remove(self):
        key = self.chance.choice(sorted(self.model.listed))
        self.dataset(
            "remove", "--key", key, "--yes", KILL_COMMAND_AT_STEP=self.chance.randint(20, 90)
        )
        assert self.dataset("remove", "--key", key, "--yes").returncode < 2
        self.model.blocked.add(key), self.model.safe.pop(key, None)

    def damage(self):
        files = [one for one in sorted(self.kept.folder.rglob("*")) if one.is_file()]
        files = [one for one in files if one.suffix in (".tar", ".jpg", ".parquet")]
        files = [one for one in files if one.parent.name != "spare-index"]
        for file in self.chance.sample(files, 2) + sorted(self.deployment.output.rglob("*.tar")):
            data = file.read_bytes()
            file.unlink()
            if self.chance.random() < 0.7:
                file.write_bytes(data[: self.chance.randrange(len(data) + 1)])
        self.model.safe, self.is_damaged = {}, True

    def two_at_once(self):
        command = self.command(is_sync=False)
        runs = [
            self.deployment.start(*command, "--part", f"{n}/2", "--output", f"part{n}")
            for n in (1, 2)
        ]
        assert [run.popen.wait(120) for run in runs] == [0, 0]
        self.model.check(self.rows(self.stored()), is_sync=False)

    def lose_output(self):
        self.killed()
        wait_for(
            lambda: (
                shutil.rmtree(self.deployment.output, ignore_errors=True)
                or not self.deployment.output.exists()
            )
        )


class NamedFiles(Downloads):
    """A file says nothing of its row but for its name and its picture."""

    def rows(self, folder):
        by_file = {
            (f"{key}-{caption}.jpg", picture_at(path)): (key, path, caption)
            for key, path, caption in self.model.offered
        }
        return [by_file[file.name, file.read_bytes()] for file in folder.glob("*.jpg")]


class DownloadsToS3(Downloads):
    STEPS = ("killed", "two_at_once", "remove", "damage", "lose_output")

    def use(self, s3):
        self.s3, self.location = s3, s3.new_location()
        self.deployment.settings |= s3.environment
        return self

    def stored(self):
        shutil.rmtree(copy := self.deployment.folder / "copy", ignore_errors=True)
        for name in self.s3.names(self.location):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_bytes(self.s3.read(self.location, name).body)
        return copy

    def damage(self):
        name = self.chance.choice([one for one in self.s3.names(self.location) if one[0] == "0"])
        self.s3.write(self.location, name, self.s3.read(self.location, name).body[:200])
        self.model.safe = {}


class Pushes(Downloads):
    """Steps on a dataset that the fleet keeps."""

    STEPS = (
        "killed",
        "worker_killed",
        "lose_redis",
        "roll_back",
        "lose_segments",
        "remove",
        "damage",
    )

    def start(self):
        self.deployment.settings |= {
            "PICSPIDER_LEASE_SECONDS": 1,
            "PICSPIDER_DATASETS": self.deployment.folder,
        }
        self.worker = self.deployment.crawl()
        return self

    def restart_worker(self, meanwhile=lambda: None, **settings):
        self.worker.kill()
        meanwhile()
        self.worker = self.deployment.crawl(**settings)

    def command(self, *, is_sync):
        name = self.kept.write(self.model.offer(is_sync=is_sync))
        return ["push", name, "--dataset", "set", "--shard-size", 3, "--yes", *["--sync"] * is_sync]

    def wait_for_the_batch(self):
        def is_done():
            closed = self.deployment.run("batch", "close", "set", "--json")
            return closed.returncode or json.loads(closed.stdout)["state"] == "done"

        wait_for(is_done)

    def run_to_its_end(self, command):
        self.wait_for_the_batch()
        result = self.deployment.run(*command, "--wait")
        assert result.returncode == 0, result.stderr

    def push(self):
        self.wait_for_the_batch()
        result = self.deployment.run(*self.command(is_sync=False))
        assert result.returncode == 0, result.stderr
        time.sleep(self.chance.uniform(0, 0.6))

    def killed(self):
        self.wait_for_the_batch()
        result = self.deployment.run(
            *self.command(is_sync=False), KILL_COMMAND_AT_STEP=self.chance.randint(30, 200)
        )
        assert result.returncode in (0, -9), result.stderr

    def worker_killed(self):
        self.wait_for_the_batch()
        self.restart_worker(KILL_WORKER_AT_STEP=self.chance.randint(25, 70))
        assert self.deployment.run(*self.command(is_sync=False)).returncode == 0
        self.deployment.run("batch", "close", "set")
        wait_for(lambda: self.worker.popen.poll() is not None)
        self.restart_worker()

    def lose_redis(self):
        self.push()
        self.restart_worker(self.deployment.redis.flushall)

    def roll_back(self):
        redis, snapshot = self.deployment.redis, {}
        self.push()
        self.restart_worker(lambda: snapshot.update({key: redis.dump(key) for key in redis.keys()}))  # noqa: SIM118
        self.finished()
        self.model.edit()
        self.finished()

        def restore():
            redis.flushall()
            for key, value in snapshot.items():
                value and redis.restore(key, 0, value)

        self.restart_worker(restore)
        self.wait_for_the_batch()
        assert sorted(self.rows(self.stored())) == sorted(self.model.safe.values())

    def lose_segments(self):
        def lose():
            for file in self.kept.folder.glob(".picspider/segments/*"):
                file.write_bytes(b"") if self.chance.random() < 0.5 else file.unlink()

        self.push()
        self.restart_worker(lose)
        self.wait_for_the_batch()
        self.model.check(self.rows(self.stored()), is_sync=False)


def seeds(*in_ci):
    return [*in_ci, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(100, 104))]


@pytest.mark.parametrize("seed", [*seeds(1), pytest.param(2, marks=pytest.mark.long)])
def test_shards_in_a_folder(deployment, site, seed):
    format = ["folder", "webdataset", "parquet", "webdataset"][seed % 4]
    Downloads(deployment, site, seed, "--dataset-format", format).play(7)


@pytest.mark.parametrize("seed", seeds())
def test_named_files(deployment, site, seed):
    NamedFiles(deployment, site, seed, "--name", "{key}-{caption}.{ext}").play(7)


@pytest.mark.parametrize("seed", seeds())
def test_the_fleet(deployment, site, seed):
    Pushes(deployment, site, seed).start().play(7)


class TestOnS3:
    pytestmark = ON_S3

    @pytest.mark.parametrize("seed", seeds(5))
    @pytest.mark.long
    def test_shards(self, deployment, site, s3, seed):
        format = ["folder", "webdataset"][seed % 2]
        DownloadsToS3(deployment, site, seed, "--dataset-format", format).use(s3).play(5)
