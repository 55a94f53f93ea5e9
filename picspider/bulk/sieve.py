"""Passing over the rows of a Parquet list that are another `--part`'s, without parsing them."""

from collections.abc import Collection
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
from picspider.lists.entries import EntryMaker
from picspider.queues.limits import number_of

_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_HOST = rf"(([a-z0-9-]+\.)+[a-z]+|({_OCTET}\.){{3}}{_OCTET})(:[1-9]\d{{3}}|:[1-5]\d{{4}})?"
# A URL that has the first shape and none of the second is as a browser would write it, and has no
# signature. So it can be hashed as it stands.
_PLAIN = rf"^https?://{_HOST}/[\w.~!$&()*+,;=:%/?-]*$"
_DOUBTFUL = r"(?i)/\.|%2e|xn--|://.*://|[,;]$|\?.*(sig|x-|q-|key|token|hdn|hmac|accessid)"


class ShareSieve:
    """Tells which rows of an Arrow batch may be in a share, or have one of some other `url_id`s."""

    def __init__(self, share: Share, maker: EntryMaker, also: Collection[str] = ()) -> None:
        self._share = share
        self._maker = maker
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
        matches = pyarrow.compute.match_substring_regex
        is_plain = pyarrow.compute.and_not(matches(cells, _PLAIN), matches(cells, _DOUBTFUL))
        urls = cells.cast(pyarrow.large_binary()).to_numpy(zero_copy_only=False)
        is_wanted = numpy.zeros(len(urls), bool)
        for index in numpy.flatnonzero(~is_plain.to_numpy(zero_copy_only=False)):
            urls[index] = _as_hashed(urls[index].decode())
            is_wanted[index] = not urls[index]
        digests = b"".join([blake2b(url, digest_size=8).digest() for url in urls.tolist()])
        numbers = numpy.frombuffer(digests, ">u8").astype(numpy.uint64)
        if len(self._also):
            places = numpy.searchsorted(self._also, numbers) % len(self._also)
            is_wanted |= self._also[places] == numbers
        if spread := self._share.spread:
            hosts = [url.split(b"/", 3)[2].decode() if url else "" for url in urls.tolist()]
            numbers = numpy.array([*map(number_of, hosts)], numpy.uint64) + numbers % spread
        return is_wanted | (numbers % self._share.parts == self._share.part - 1)


def _as_hashed(cell: str) -> bytes:
    """Return the URL by which a cell's share is decided, or nothing unless it holds just one."""
    if len(urls := urls_in(cell)) == 1:
        with suppress(TaskError):
            return unsigned(parse_url(urls[0]).href).encode()
    return b""
