"""Running a test where it has every port to itself, Redis's default one included."""

import os
import subprocess
import sys

from tests.support.processes import ROOT

_INSIDE = "IN_PRIVATE_NETWORK"
_LOOPBACK_UP = """
import fcntl, os, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


def run_in_private_network(file, *options):
    """Run a file of tests with pytest in a new network namespace, and fail if any of them does."""
    command = ["unshare", "--map-root-user", "--net", sys.executable, "-c", _LOOPBACK_UP]
    command += ["-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "no:xdist", str(file)]
    command += options
    environment = {name: value for name, value in os.environ.items() if "PYTEST" not in name}
    result = subprocess.run(
        command, cwd=ROOT, env=environment | {_INSIDE: "1"}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def is_in_private_network():
    return _INSIDE in os.environ
