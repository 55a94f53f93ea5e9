"""Passes over the rows of a Parquet list that are another `--part`'s, without parsing them."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from hashlib import blake2b
from typing import Any

import numpy
import pyarrow
import pyarrow.compute

from picspider.bulk.shares import Share
from picspider.contract.outcomes import TaskError
from picspider.contract.signatures import unsigned
from picspider.contract.urls import parse_url
from picspider.lists.cells import urls_in
from picspider.lists.entry_maker import EntryMaker
from picspider.queues.limits import number_of

_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_HOST = rf"(([a-z0-9-]+\.)+[a-z]+|({_OCTET}\.){{3}}{_OCTET})(:[1-9]\d{{3}}|:[1-5]\d{{4}})?"
# A URL that has the first shape and none of the second is as a browser would write it, and has no
# signature. So it can be hashed as it stands.
_PLAIN = rf"^https?://{_HOST}/"
_DOUBTFUL = (
    r"[^\w.~!$&()*+,;=:%/?-]|[,;]$|/\.|://.*://"
    r"|(?i:%2e|xn--|\?.*(sig|x-|q-|key|token|hdn|hmac|accessid))"
)


class ShareSieve:
    """Tells which rows of an Arrow batch may be in a share, or have one of some other `url_id`s."""

    def __init__(self, share: Share, maker: EntryMaker, also: Collection[str] = ()) -> None:
        self._share = share
        self._maker = maker
        self._searching = ThreadPoolExecutor(2, thread_name_prefix="sieve")
        self._also = numpy.sort(numpy.array([int(one, 16) for one in also], numpy.uint64))

    def __call__(self, batch: Any) -> Any:
        """Return a mask of the rows to read, or None if that can't be told from one column."""
        name = self._maker.only_column_of_urls(batch.schema.names)
        try:
            cells = batch[name].cast(pyarrow.large_string()).fill_null("") if name else None
        except pyarrow.ArrowException:
            return None
        if cells is None:
            return None
        # Arrow's searches free the interpreter, so they run beside the hashing.
        has_plain_start, is_doubtful = (
            self._searching.submit(pyarrow.compute.match_substring_regex, cells, pattern)
            for pattern in (_PLAIN, _DOUBTFUL)
        )
        urls = cells.cast(pyarrow.large_binary()).to_numpy(zero_copy_only=False).tolist()
        digests = [blake2b(url, digest_size=8).digest() for url in urls]
        is_plain = pyarrow.compute.and_not(has_plain_start.result(), is_doubtful.result())
        is_wanted = numpy.zeros(len(urls), bool)
        for index in numpy.flatnonzero(~is_plain.to_numpy(zero_copy_only=False)).tolist():
            urls[index] = url = _as_hashed(urls[index].decode())
            digests[index], is_wanted[index] = blake2b(url, digest_size=8).digest(), not url
        numbers = numpy.frombuffer(b"".join(digests), ">u8").astype(numpy.uint64)
        if len(self._also):
            places = numpy.searchsorted(self._also, numbers) % len(self._also)
            is_wanted |= self._also[places] == numbers
        if spread := self._share.spread:
            hosts = [url.split(b"/", 3)[2].decode() if url else "" for url in urls]
            numbers = numpy.array([*map(number_of, hosts)], numpy.uint64) + numbers % spread
        return is_wanted | (numbers % self._share.parts == self._share.part - 1)


def _as_hashed(cell: str) -> bytes:
    """Return the URL by which a cell's share is decided, or nothing unless it holds just one."""
    if len(urls := urls_in(cell)) == 1:
        with suppress(TaskError):
            return unsigned(parse_url(urls[0]).href).encode()
    return b""
