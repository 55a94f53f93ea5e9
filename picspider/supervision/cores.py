"""Finds how many cores this process may keep busy."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def core_count() -> int:
    """Return the number of cores that this process may run on, or its CPU quota if that is less."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    return min([len(os.sched_getaffinity(0)), *cpu_quotas()])


def cpu_quotas(root: Path = Path("/")) -> Iterator[int]:
    """Yield the quota of this process's cgroup and of each one above it, rounded up to cores.

    loky and joblib read only the top of the tree. That is where a container sees its quota, but
    not where systemd's `CPUQuota` is.
    """
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers:  # cgroup v2
            top, files = "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            top, files = "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            # A level with no quota has no such file, or one that says `max` or -1.
            with suppress(OSError, ValueError):
                text = " ".join((root / top / level / name).read_text() for name in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield math.ceil(quota / period)
