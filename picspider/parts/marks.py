"""Keeps a few bytes for each row, by which a worker that is started again knows its state.

They say which rows are finished, and which the dead worker held. Tasks that workers keep dying with
are tried in groups that each death halves, as broker/lua/renew.lua and suspects.lua do for a fleet.
"""

import os
import re
from pathlib import Path

from picspider.queues.tickets import SUSPECT_AFTER_ORPHANINGS, TaskState

_WAITING, _HELD, _FINISHED = b"\0", b"\xfe", b"\xff"
# After the row's state: how many workers died with it, how many of those alone, and the bit length
# of its group's size. None of these can be as high as the two states.
_WIDTH, _MOST = 4, 100


class RowMarks:
    """Keeps one part's marks. Writing one is a system call, so it outlasts a killed process."""

    def __init__(self, path: Path) -> None:
        path.touch()
        self._descriptor = os.open(path, os.O_WRONLY)
        self._earlier = bytearray(path.read_bytes())
        self._earlier += bytes(-len(self._earlier) % _WIDTH)
        self.orphans = self._count_a_death()

    def is_finished(self, number: int) -> bool:
        """Return whether an earlier worker finished a row."""
        return self._earlier[number * _WIDTH : number * _WIDTH + 1] == _FINISHED

    def history_into(self, state: TaskState, number: int) -> None:
        """Add to a task's state what it has been through with earlier workers."""
        mark = self._earlier[number * _WIDTH + 1 : (number + 1) * _WIDTH]
        if any(mark):
            state["redelivered"], state["orphaned"], state["died_alone"] = True, mark[0], mark[1]
            if mark[2]:
                state["group"] = 1 << mark[2] - 1

    def hold(self, number: int) -> None:
        """Mark a row as being worked on."""
        os.pwrite(self._descriptor, _HELD, number * _WIDTH)

    def put_off(self, number: int) -> None:
        """Mark a row as waiting. It has run and killed no worker, so it is in no group."""
        os.pwrite(self._descriptor, _WAITING, number * _WIDTH)
        os.pwrite(self._descriptor, b"\0", (number + 1) * _WIDTH - 1)

    def finish(self, number: int) -> None:
        """Mark a row as finished."""
        os.pwrite(self._descriptor, _FINISHED, number * _WIDTH)

    def _count_a_death(self) -> int:
        marks = self._earlier
        held = [found.start() for found in re.finditer(_HELD, bytes(marks))]
        suspects = sum(marks[at + 1] + 1 >= SUSPECT_AFTER_ORPHANINGS for at in held)
        half = max((suspects - 1).bit_length(), 1)
        for at in held:
            deaths, alone, group = marks[at + 1 : at + _WIDTH]
            deaths, alone = min(deaths + 1, _MOST), min(alone + (group == 1), _MOST)
            group = half if deaths >= SUSPECT_AFTER_ORPHANINGS else 0
            marks[at : at + _WIDTH] = _WAITING + bytes([deaths, alone, group])
            os.pwrite(self._descriptor, marks[at : at + _WIDTH], at)
        return len(held)
