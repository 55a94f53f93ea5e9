"""The servers of a fleet: SeaweedFS as S3, OpenSearch, and scrapyd."""

import configparser
import json
import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, urlencode

from tests.support.processes import BIN, ROOT, Process, fetch, free_port, wait_for

# Where `make test-fleet` installs its programs.
SERVERS = ROOT / ".tools" / "fleet"
_SERVER_SECONDS = 120


def _answers(url, **options):
    with suppress(OSError):
        return fetch(url, timeout=5, **options).status < 300
    return False


def forward_to(origin):
    """A site's behaviour: pass the request on, so that a test can watch or interrupt a server."""

    def behave(handler):
        visit = handler.visit
        answer = fetch(origin + visit.target, visit.body or None, dict(visit.headers), visit.method)
        framing = ("content-length", "transfer-encoding", "connection", "date", "server")
        headers = [pair for pair in answer.headers.items() if pair[0].lower() not in framing]
        handler.answer(answer.body, answer.status, headers)

    return behave


class S3Server:
    def __init__(self, folder):
        services = ("master", "volume", "filer", "s3")
        ports = {f"{name}.port{kind}": free_port() for name in services for kind in ("", ".grpc")}
        self.origin = f"http://127.0.0.1:{ports['s3.port']}"
        self._filer = f"http://127.0.0.1:{ports['filer.port']}/buckets/pictures"
        # With no keys, a client would ask the cloud's metadata address for some.
        self.environment = {
            "AWS_ENDPOINT_URL": self.origin,
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": uuid.uuid4().hex,
        }
        command = [SERVERS / "bin/weed", "server", "-s3", "-ip=127.0.0.1", f"-dir={folder}"]
        command += ["-s3.port.iceberg=0", "-master.volumeSizeLimitMB=256", "-volume.max=50"]
        command += [f"-{name}={port}" for name, port in ports.items()]
        self.process = Process(command, folder, os.environ | self.environment)
        wait_for(lambda: _answers(f"{self._filer}/", method="POST"), _SERVER_SECONDS, "a bucket")
        wait_for(lambda: _answers(f"{self._filer}/a", body=b"a", method="PUT"), 60, "a volume")
        wait_for(lambda: _answers(f"{self.origin}/healthz"), what="S3")

    def new_location(self):
        return f"s3://pictures/{uuid.uuid4().hex}"

    def read(self, location, name):
        """Through SeaweedFS's own interface, which knows nothing of our client's escaping."""
        return fetch(f"{self._filer}/{quote(location.split('/', 3)[3])}/{quote(name)}")

    def write(self, location, name, data):
        url = f"{self._filer}/{quote(location.split('/', 3)[3])}/{quote(name)}"
        assert fetch(url, data, method="PUT").status < 300

    def names(self, location, folder=""):
        url = f"{self._filer}/{quote(location.split('/', 3)[3])}/{quote(folder)}?limit=100000"
        listing = fetch(url, headers={"Accept": "application/json"})
        found = []
        for entry in (listing.status == 200 and listing.json["Entries"]) or ():
            name = folder + entry["FullPath"].rpartition("/")[2]
            found += self.names(location, f"{name}/") if entry["Mode"] >> 31 else [name]
        return sorted(found)

    def close(self):
        self.process.kill()


class SearchServer:
    def __init__(self):
        # OpenSearch refuses root, and another user may not be able to read the checkout.
        self._folder = Path(tempfile.mkdtemp(prefix="picspider-search-"))
        same_disk = self._folder.stat().st_dev == SERVERS.stat().st_dev
        copy = os.link if same_disk else shutil.copy2
        for part in ("lib", "libexec"):
            shutil.copytree(SERVERS / part, self._folder / part, symlinks=True, copy_function=copy)
        home, user = self._folder / "libexec/opensearch", "nobody" if os.geteuid() == 0 else None
        self._folder.chmod(0o755)
        for name in ("plugins", "extensions", "logs", "data", "config", "tmp"):
            (home / name).mkdir(exist_ok=True)
            (home / name).chmod(0o777)
        port = free_port()
        self.origin = f"http://127.0.0.1:{port}"
        settings = {
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": port,
            "transport.port": free_port(),
            "http.max_content_length": "2mb",
            "cluster.routing.allocation.disk.threshold_enabled": "false",
        }
        environment = {
            "PATH": os.defpath,
            "OPENSEARCH_JAVA_HOME": str(self._folder / "lib/jvm"),
            "OPENSEARCH_JAVA_OPTS": "-Xms512m -Xmx512m -XX:TieredStopAtLevel=1",
            "OPENSEARCH_TMPDIR": str(home / "tmp"),
        }
        command = [home / "bin/opensearch", *(f"-E{name}={v}" for name, v in settings.items())]
        self.process = Process(command, self._folder, environment, user=user)
        health = f"{self.origin}/_cluster/health?wait_for_status=green"
        wait_for(lambda: _answers(health) or self.process.popen.poll(), _SERVER_SECONDS, "search")
        assert self.process.popen.poll() is None, self.process.log

    def ask(self, path, body=None, method=None):
        answer = fetch(f"{self.origin}/{path}", body, {"Content-Type": "application/json"}, method)
        assert answer.status < 300, answer.body
        return answer.json

    def documents(self, prefix):
        self.ask(f"{prefix}-*/_refresh", method="POST")
        return self.ask(f"{prefix}-*/_search?size=10000&version=true")["hits"]["hits"]

    def close(self):
        self.process.kill()
        shutil.rmtree(self._folder)


class ScrapydNode:
    """scrapyd with the shipped configuration, on a port and in a folder of its own."""

    def __init__(self, deployment, **settings):
        self.folder = Path(tempfile.mkdtemp(prefix="node-", dir=deployment.folder))
        port = free_port()
        self.origin = f"http://127.0.0.1:{port}"
        config = configparser.ConfigParser()
        config.read(ROOT / "deploy/scrapyd.conf")
        config["scrapyd"]["http_port"] = str(port)
        with (self.folder / "scrapyd.conf").open("w") as file:
            config.write(file)
        environment = deployment.environment(**settings)
        del environment["PICSPIDER_OUTPUT"]
        self.process = Process([BIN / "scrapyd"], self.folder, environment)
        deployment.processes.append(self.process)
        wait_for(lambda: _answers(f"{self.origin}/daemonstatus.json"), what="scrapyd")

    def deploy(self, checkout):
        """scrapyd-deploy has no flag for an address, but it reads one from the user's own file."""
        (self.folder / "scrapy.cfg").write_text(f"[deploy:node]\nurl = {self.origin}/\n")
        environment = os.environ | {"XDG_CONFIG_HOME": str(self.folder), "no_proxy": "*"}
        command = [BIN / "scrapyd-deploy", "node"]
        return json.loads(subprocess.check_output(command, cwd=checkout, env=environment))

    def call(self, name, *fields):
        form = urlencode([("project", "picspider"), *fields])
        kind = {"Content-Type": "application/x-www-form-urlencoded"}
        answer = fetch(f"{self.origin}/{name}.json", form, kind).json
        assert answer["status"] == "ok", answer
        return answer

    def schedule(self, spider, **settings):
        overrides = [("setting", f"{name}={value}") for name, value in settings.items()]
        return self.call("schedule", ("spider", spider), *overrides)["jobid"]

    def state_of(self, job):
        return fetch(f"{self.origin}/status.json?job={job}").json["currstate"]

    def log_of(self, job):
        return "".join(file.read_text() for file in self.folder.glob(f"logs/*/*/{job}.log"))


def clean_clone(folder):
    """A repository of the working tree's files, so that uncommitted work is tested too."""
    for name in ("picspider", "docs"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ROOT.iterdir():
        if file.is_file() and file.name != ".git":
            shutil.copy(file, folder)
    subprocess.run("git init -q && git add -A", shell=True, cwd=folder, check=True)
    return folder
