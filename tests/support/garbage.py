"""A Scrapy extension that tells which large values only the garbage collector would free."""

import gc
import io
import json
import os
import sys
import types
from pathlib import Path

from PIL import Image
from scrapy import signals

LARGE_BYTES = 200_000


class GarbageWatcher:
    """Writes what holds a large value in a reference cycle to the file that GARBAGE_FILE names."""

    @classmethod
    def from_crawler(cls, crawler):
        watcher = cls()
        crawler.signals.connect(watcher.start, signals.spider_opened)
        crawler.signals.connect(watcher.report, signals.spider_closed)
        return watcher

    def start(self):
        gc.collect()
        gc.set_debug(gc.DEBUG_SAVEALL)

    def report(self):
        gc.collect()
        holders = {_name_of(holder) for holder in gc.garbage if _holds_large(holder)}
        Path(os.environ["GARBAGE_FILE"]).write_text(json.dumps(sorted(holders)))


def _holds_large(holder):
    for value in gc.get_referents(holder):
        if isinstance(value, Image.Image):
            return True
        if isinstance(value, bytes | bytearray | str | io.BytesIO):
            if sys.getsizeof(value) > LARGE_BYTES:
                return True
        # The collector does not list a tuple or a dict of plain values.
        elif not gc.is_tracked(value) and _holds_large(value):
            return True
    return False


def _name_of(holder):
    if isinstance(holder, types.FrameType):
        return f"a frame of {holder.f_code.co_qualname}"
    return type(holder).__qualname__
