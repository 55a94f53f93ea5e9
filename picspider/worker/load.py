"""Whether a worker's event loop is short of time."""

import time

_SAMPLE_SECONDS = 0.25
_BUSY_SHARE = 0.4


class LoadMeter:
    """Tells whether a worker is busy, and so would gain by doing things in groups."""

    def __init__(self) -> None:
        self._sampled_at, self._cpu = time.monotonic(), time.thread_time()
        self._is_busy = False

    @property
    def is_busy(self) -> bool:
        now = time.monotonic()
        if now - self._sampled_at >= _SAMPLE_SECONDS:
            cpu = time.thread_time()
            self._is_busy = cpu - self._cpu > (now - self._sampled_at) * _BUSY_SHARE
            self._sampled_at, self._cpu = now, cpu
        return self._is_busy
