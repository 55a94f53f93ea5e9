"""Real Ray and Spark clusters of two nodes each. They may be started only in a private network."""

import secrets
import shlex
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.network_namespace import is_in_private_network
from tests.support.processes import BIN, Process, clean_environment, is_listening, wait_for


def hiding(folder, command):
    """Return a command that finds a folder empty, as it would on another machine."""
    mount = f"mount -t tmpfs none {shlex.quote(str(folder))}"
    return ["unshare", "--mount", "sh", "-c", f'{mount} && exec "$@"', "sh", *command]


class RayCluster:
    """Two nodes with a core each. The second lacks the folder `private`."""

    name = "ray"

    def __init__(self, folder):
        assert is_in_private_network()
        self.private = folder / "private"
        self.private.mkdir()
        self._temporary = tempfile.TemporaryDirectory()  # The paths of its sockets must be short.
        shared = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_TOKEN": secrets.token_hex()}
        self.settings = shared | {"RAY_ADDRESS": "127.0.0.1:6380"}
        # A node that is killed is missed within three seconds, instead of a minute.
        checks = {
            "initial_delay_ms": 0,
            "period_ms": 500,
            "timeout_ms": 5000,
            "failure_threshold": 5,
        }
        environment = clean_environment(
            **shared, **{f"RAY_health_check_{n}": v for n, v in checks.items()}
        )
        start = [BIN / "ray", "start", "--block", "--num-cpus=1", "--node-ip-address=127.0.0.1"]
        start += ["--object-store-memory=100000000"]
        head = [*start, "--head", "--port=6380", "--include-dashboard=false"]
        self.nodes = [Process([*head, f"--temp-dir={self._temporary.name}"], folder, environment)]
        self.nodes[0].wait_for_log("--block")
        second = hiding(self.private, [*start, "--address=127.0.0.1:6380"])
        self.nodes.append(Process(second, folder, environment))
        self.nodes[1].wait_for_log("--block")

    def close(self):
        for node in self.nodes:
            node.kill()
        self._temporary.cleanup()


class SparkCluster:
    """A standalone master, and two workers with a core each. The second lacks `private`."""

    name = "spark"

    def __init__(self, folder):
        assert is_in_private_network()
        self.private = folder / "private"
        self.private.mkdir()
        master = "spark://127.0.0.1:7077"
        quick = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
        shared = {"SPARK_LOCAL_IP": "127.0.0.1", "JAVA_TOOL_OPTIONS": quick}
        conf = "--conf spark.ui.enabled=false --conf spark.scheduler.minRegisteredResourcesRatio=1"
        self.settings = shared | {
            "SPARK_MASTER": master,
            "PYSPARK_PYTHON": sys.executable,
            "PYSPARK_SUBMIT_ARGS": f"{conf} --conf spark.cores.max=2 pyspark-shell",
        }
        home = subprocess.check_output([sys.executable, BIN / "find_spark_home.py"], text=True)
        environment = clean_environment(**shared, SPARK_HOME=home.strip())
        start = Path(home.strip(), "bin/spark-class")
        self._master = Process(
            [start, "org.apache.spark.deploy.master.Master", "--host", "127.0.0.1"],
            folder,
            environment,
        )
        wait_for(lambda: is_listening(7077) or self._master.popen.poll(), what="Spark's master")
        worker = [start, "org.apache.spark.deploy.worker.Worker", master, "--cores", 1]
        self.nodes = [
            Process([*worker, "--work-dir", folder / "first"], folder, environment),
            Process(
                hiding(self.private, [*worker, "--work-dir", folder / "second"]),
                folder,
                environment,
            ),
        ]
        for node in self.nodes:
            node.wait_for_log("Successfully registered")

    def close(self):
        for process in (*self.nodes, self._master):
            process.kill()


def has_a_worker(node):
    """Return whether one of picspider's workers runs on a node."""
    for process in node.descendants():
        with suppress(psutil.Error):
            if "picture_download" in process.cmdline():
                return True
    return False
