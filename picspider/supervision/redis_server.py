"""Starting a Redis of our own."""

import asyncio
import shutil
import socket
from pathlib import Path
from urllib.parse import unquote, urlsplit

from redis.asyncio import Redis
from redis.exceptions import AuthenticationError, BusyLoadingError, RedisError

from picspider.broker.diagnosis import is_on_this_machine
from picspider.config import Config, ConfigError
from picspider.supervision.child import ChildProcess

_START_SECONDS = 15


def needs_starting(config: Config) -> bool:
    """Whether REDIS_URL is a plain loopback address where nothing listens."""
    if not (config.redis_url.startswith("redis:") and is_on_this_machine(config)):
        return False
    url = urlsplit(config.redis_url)
    try:
        socket.create_connection((url.hostname, url.port or 6379), timeout=2).close()
    except OSError:
        return True
    return False


def start_durable(config: Config) -> ChildProcess:
    url = urlsplit(config.redis_url)
    options = {
        "bind": "127.0.0.1" if url.hostname in (None, "localhost") else str(url.hostname),
        "port": str(url.port or 6379),
        "appendonly": "yes",
        # With `everysec`, Redis may answer before it has written, and a kill would lose that task.
        "appendfsync": "always",
    }
    if url.password:
        options["requirepass"] = unquote(url.password)
    return _start(Path(config.output, "redis"), options)


def start_private(folder: Path, socket_folder: Path) -> tuple[ChildProcess, str]:
    """A server that only this user can reach, and its URL."""
    path = socket_folder / "redis.sock"
    options = {"port": "0", "unixsocket": str(path), "unixsocketperm": "700"}
    # It has to outlive its own death, but not the machine's, which ends the run as well.
    options |= {"appendonly": "yes", "appendfsync": "no"}
    return _start(folder, options), f"unix://{path}"


async def wait_until_ready(child: ChildProcess, redis: Redis, folder: Path) -> None:
    loop = asyncio.get_running_loop()
    deadline = loop.time() + _START_SECONDS
    while child.is_running and loop.time() < deadline:
        try:
            await redis.ping()
            return
        except BusyLoadingError:
            deadline = loop.time() + _START_SECONDS
        except AuthenticationError as error:
            raise ConfigError(f"Redis refuses the login in REDIS_URL: {error}") from None
        except RedisError:
            pass
        await asyncio.sleep(0.02)
    log = folder / "redis.log"
    last_lines = log.read_text(errors="replace").splitlines()[-3:] if log.exists() else []
    raise ConfigError("\n".join(["redis-server did not start.", *last_lines]))


def _start(folder: Path, options: dict[str, str]) -> ChildProcess:
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if not program:
        raise ConfigError(
            "redis-server is not installed. Run `sudo apt-get install redis-server` "
            "(macOS: `brew install redis`)."
        )
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)  # Tasks hold headers.
    except OSError as error:
        raise ConfigError(
            f"{folder} can't be made ({error.strerror}); change the output."
        ) from None
    options |= {"dir": str(folder), "logfile": str(folder / "redis.log"), "save": ""}
    # On standard input, so that a password shows neither in `ps` nor in a file.
    lines = "".join(f'{name} "{_escaped(value)}"\n' for name, value in options.items())
    return ChildProcess("Redis", [program, "-"], standard_input=lines.encode())


def _escaped(value: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in value.encode())
