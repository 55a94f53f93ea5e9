"""Gives all the processes of one run their turns at a site that has a `Crawl-delay`."""

import fcntl
import hashlib
import time
from pathlib import Path


def seconds_until_turn(folder: Path, host: str, delay: float) -> float:
    """Take a host's next free turn, and return how long it is until then."""
    if not delay > 0:
        return 0
    with (folder / hashlib.sha256(host.encode()).hexdigest()).open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        now = time.time()
        turn = max(now, float(file.read() or 0))
        file.truncate(0)
        file.write(str(turn + delay))
    return turn - now
