"""Starts a Python command as a fork of a process that has imported its libraries.

Importing those is most of what the suite's hundreds of processes would cost. Each still has its own
pid, environment, signals and exit. One with a PYTHONPATH imports picspider afresh, and what it
starts in its turn begins cold, as do the commands of test_installed.py.
"""

import ctypes
import gc
import importlib
import itertools
import json
import os
import pkgutil
import runpy
import signal
import socket
import subprocess
import sys
import threading
import time
from functools import cache
from pathlib import Path

SERVER_NAME = "warm server"

_LIBRARIES = """
    ada_url aiodns duckdb pyarrow.parquet aiohttp aiohttp_socks attrs cachetools fastapi numpy OpenSSL.SSL PIL.Image
    pillow_heif playwright.async_api prometheus_client protego psutil pydantic.main
    redis.asyncio redis.sentinel rich.console rich.progress rich.table scrapy.cmdline
    scrapy.core.engine scrapy.crawler scrapy.extensions.feedexport scrapy_redis.spiders simplejpeg
    scrapy_playwright.handler
    typer uvicorn uvloop"""
_OWN_PACKAGES = ("cli", "middlewares", "pipelines", "spiders", "transport.browser")
_WORKER = [sys.executable, "-P", "-m", "picspider"]
_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_PR_SET_CHILD_SUBREAPER = 36
_one_at_a_time = threading.Lock()


class WarmPopen(subprocess.Popen):
    """For a script of this environment, with all three of its streams given."""

    def _execute_child(self, command, _program, _hook, _close, _passed, cwd, env, *rest):
        self.pid, self._child_created = _fork_from(_server(), command, cwd, env, rest[3:9]), True
        self._close_pipe_fds(*rest[3:9])


def _fork_from(server, command, cwd, env, pipes, parent=None):
    order = json.dumps([[str(word) for word in command], str(cwd), env, parent]).encode()
    with _one_at_a_time:
        # The fork's parent exits at once, and for that moment orphans come to this process.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
        socket.send_fds(server, [order], [pipes[0], pipes[3], 2 if pipes[5] < 0 else pipes[5]])
        pid = int(server.recv(16))
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 0)
    return pid


@cache
def _server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    _server.process = subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs)
    theirs.close()
    return ours


def _start_workers_warm():
    """Leaves a server behind for them, which ends when this process does."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if not os.fork():
        ours.close()
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        os.setsid()
        ctypes.CDLL(None).prctl(_PR_SET_NAME, SERVER_NAME.encode())
        _become(*_serve(theirs))
    theirs.close()
    cold = subprocess.Popen._execute_child

    def start(self, command, *arguments):
        if list(command[:4]) == _WORKER:
            script, pipes = [sys.argv[0], *command[4:]], arguments[9:15]
            self.pid = _fork_from(ours, script, Path.cwd(), arguments[5], pipes, os.getpid())
            self._child_created = True
            return self._close_pipe_fds(*pipes)
        return cold(self, command, *arguments)

    subprocess.Popen._execute_child = start


def _serve(tests):
    """Returns only in a fork, with its order. It ends when the tests close their socket."""
    with tests:
        while True:
            order, streams, _, _ = socket.recv_fds(tests, 1 << 18, 3)
            if not order:
                os._exit(0)
            reader, writer = os.pipe()
            if not (parent := os.fork()):
                if not (pid := os.fork()):
                    os.close(reader), os.close(writer)
                    return *json.loads(order), streams
                os.write(writer, b"%d" % pid)
                os._exit(0)
            os.waitpid(parent, 0)
            tests.send(os.read(reader, 16))
            for descriptor in (reader, writer, *streams):
                os.close(descriptor)


def _die_at_store_call(number):
    """Have a process, and its command, killed just before or after one of its calls to a dataset."""
    store = sys.modules["picspider.storage.blocking"].BlockingStore
    wait, steps = store._wait, itertools.count(1)

    def step():
        if next(steps) == number:
            if "PICSPIDER_WORKER_PART" in os.environ:
                os.kill(os.getppid(), signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)

    def waiting(self, call):
        step()
        result = wait(self, call)
        step()
        return result

    store._wait = waiting


def _become(command, folder, environment, parent, streams):
    os.setsid()
    while parent and os.getppid() != parent:
        time.sleep(0.001)
    if parent:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
        # Its command line is the server's, so tests know a worker by this.
        ctypes.CDLL(None).prctl(_PR_SET_NAME, command[2].encode())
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
    if "PYTHONPATH" in environment:
        for name in [name for name in sys.modules if name.partition(".")[0] == "picspider"]:
            del sys.modules[name]
    else:
        if command[1:2] in (["serve"], ["download"]):
            _start_workers_warm()
        victim = "WORKER" if "crawl" in command else "COMMAND"
        if number := environment.get(f"KILL_{victim}_AT_STEP"):
            _die_at_store_call(int(number))
        importlib.reload(sys.modules["picspider.settings"])
    runpy.run_path(command[0], run_name="__main__")
    sys.exit()


if __name__ == "__main__":
    for library in _LIBRARIES.split():
        importlib.import_module(library)
    for package in (importlib.import_module(f"picspider.{name}") for name in _OWN_PACKAGES):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    gc.freeze()
    _become(*_serve(socket.socket(fileno=os.dup(0))))
