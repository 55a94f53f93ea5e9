"""Starts a Python command as a fork of a process that has imported its libraries.

Importing those is most of what the suite's hundreds of processes would cost. Each still has its own
pid, environment, signals and exit, and imports picspider afresh. What `serve` and `download` start
in their turn begins cold, as do the commands of test_installed.py.
"""

import ctypes
import gc
import importlib
import json
import os
import runpy
import socket
import subprocess
import sys
import threading
import time
from functools import cache

_LIBRARIES = """
    ada_url aiodns aiohttp aiohttp_socks attrs cachetools fastapi numpy OpenSSL.SSL PIL.Image
    pillow_heif playwright.async_api prometheus_client protego psutil pybloom_live pydantic.main
    redis.asyncio redis.sentinel rich.console rich.progress rich.table scrapy.cmdline
    scrapy.core.engine scrapy.crawler scrapy.extensions.feedexport scrapy_redis.spiders simplejpeg
    tenacity typer uvicorn uvloop"""
_PR_SET_CHILD_SUBREAPER = 36
_one_at_a_time = threading.Lock()


class WarmPopen(subprocess.Popen):
    """For a script of this environment, with all three of its streams given."""

    def _execute_child(self, command, _program, _hook, _close, _passed, cwd, env, *rest):
        pipes = rest[3:9]
        order = json.dumps([[str(word) for word in command], str(cwd), env]).encode()
        with _one_at_a_time:
            # The fork's parent exits at once, and for that moment orphans come to this process.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
            socket.send_fds(_server(), [order], [pipes[0], pipes[3], pipes[5]])
            self.pid, self._child_created = int(_server().recv(16)), True
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 0)
        self._close_pipe_fds(*pipes)


@cache
def _server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    _server.process = subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs)
    theirs.close()
    return ours


def _serve():
    """Returns only in a fork, with its order. It ends when the tests close their socket."""
    with socket.socket(fileno=os.dup(0)) as tests:
        while True:
            order, streams, _, _ = socket.recv_fds(tests, 1 << 18, 3)
            if not order:
                sys.exit()
            reader, writer = os.pipe()
            if not (parent := os.fork()):
                if not (pid := os.fork()):
                    os.close(reader), os.close(writer)
                    return json.loads(order), streams
                os.write(writer, b"%d" % pid)
                os._exit(0)
            os.waitpid(parent, 0)
            tests.send(os.read(reader, 16))
            for descriptor in (reader, writer, *streams):
                os.close(descriptor)


def _become(command, folder, environment, streams):
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout, sys.stderr = (os.fdopen(number, "w", 1, closefd=False) for number in (1, 2))
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    sys.argv = command
    runpy.run_path(command[0], run_name="__main__")


if __name__ == "__main__":
    for library in _LIBRARIES.split():
        importlib.import_module(library)
    gc.freeze()
    order, streams = _serve()
    _become(*order, streams)
