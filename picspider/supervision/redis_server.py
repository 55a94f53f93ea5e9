"""Starts a Redis of our own."""

import asyncio
import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from redis.asyncio import Redis
from redis.exceptions import AuthenticationError, BusyLoadingError, RedisError

from picspider.config import Config, ConfigError
from picspider.supervision.child import ChildProcess

_START_SECONDS = 15


def start_durable(config: Config, *, lock: int) -> ChildProcess:
    """Start the service's Redis. It inherits `lock`, and so holds its folder until it exits."""
    url = urlsplit(config.redis_url)
    options = {
        "bind": "127.0.0.1" if url.hostname in (None, "localhost") else str(url.hostname),
        "port": str(url.port or 6379),
        "appendonly": "yes",
        # With `everysec`, Redis may answer before it has written, and a kill would lose that task.
        "appendfsync": "always",
    }
    given = (config.token, unquote(url.password or ""), config.redis_params.get("password"))
    passwords = [str(password) for password in given if password]
    return _start(config.redis_folder, options, passwords=passwords, inherited_files=[lock])


async def wait_until_ready(child: ChildProcess, redis: Redis, folder: Path) -> None:
    """Wait until a new Redis has loaded its data and answers. Raises ConfigError."""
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


def make_private_folder(folder: Path) -> None:
    """Make a folder that only this user can enter, since the tasks in it hold headers."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)  # It may have been restored from a copy, or made for a volume.
    except OSError as error:
        raise ConfigError(
            f"{folder} can't be made ({error.strerror}); change the output."
        ) from None


def _start(
    folder: Path,
    options: dict[str, str],
    *,
    passwords: Sequence[str] = (),
    inherited_files: Sequence[int] = (),
) -> ChildProcess:
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if not program:
        raise ConfigError(
            "redis-server is not installed. Run `sudo apt-get install redis-server` "
            "(macOS: `brew install redis`)."
        )
    make_private_folder(folder)
    options |= {"dir": str(folder), "logfile": str(folder / "redis.log"), "save": ""}
    lines = [f'{name} "{_escaped(value)}"\n' for name, value in options.items()]
    if passwords:
        hashes = " ".join(f"#{hashlib.sha256(one.encode()).hexdigest()}" for one in passwords)
        lines.append(f"user default on {hashes} ~* &* +@all\n")
    # On standard input, so that nothing about a password shows in `ps` or in a file.
    return ChildProcess(
        "Redis",
        [program, "-"],
        standard_input="".join(lines).encode(),
        inherited_files=inherited_files,
    )


def _escaped(value: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in value.encode())
