"""Warns when the disks will not have room for the whole list."""

import os
from collections import Counter
from pathlib import Path

from picspider.config import Config

_BLOCK = 4096


def shortages(config: Config, rows_left: int, picture_bytes: float) -> dict[str, str]:
    """Return a warning for each resource that will run out, given a row's average bytes."""
    inodes: Counter[int] = Counter()
    space: Counter[int] = Counter()
    folders = {}
    # A picture takes a file, and a folder for its key. A record takes a file.
    picture = (2, round(picture_bytes) + _BLOCK * 3 // 2)
    for location, (files, size) in (
        (config.store, picture),
        (config.backup, picture),
        (config.results, (1, _BLOCK)),
    ):
        if location and "://" not in location:
            folder = next(
                path for path in (Path(location), *Path(location).parents) if path.exists()
            )
            disk = folder.stat().st_dev
            folders[disk] = folder
            inodes[disk] += files * rows_left
            space[disk] += size * rows_left
    warnings = {}
    for disk, folder in folders.items():
        free = os.statvfs(folder)
        free_bytes = free.f_bavail * free.f_frsize
        # File systems that make inodes as they need them report none at all.
        if free.f_files and inodes[disk] > free.f_favail:
            warnings[f"inodes {disk}"] = (
                f"The list needs about {inodes[disk]:,} more inodes at {folder}, which has "
                f"{free.f_favail:,}. Split the list, or use another disk."
            )
        if picture_bytes and space[disk] > free_bytes:
            warnings[f"space {disk}"] = (
                f"The list needs about {space[disk] / 1e9:,.1f} GB more at {folder}, which has "
                f"{free_bytes / 1e9:,.1f} GB free. Split the list, or use another disk."
            )
    return warnings
