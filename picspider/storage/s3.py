"""Stores files under a prefix of an S3 bucket. obstore reads the usual `AWS_*` variables."""

import asyncio
import errno
import logging
import math
import os
import re
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from obstore.exceptions import AlreadyExistsError, NotSupportedError
from obstore.store import S3Store as Bucket

from picspider.concurrency.grouping import Grouper
from picspider.config import ConfigError
from picspider.imaging.formats import CONTENT_TYPES
from picspider.storage.layout import stem_of
from picspider.storage.notes import MAX_NOTE_LENGTH
from picspider.storage.store import FileInfo, Store, StoredFile

if TYPE_CHECKING:
    from obstore.store import ClientConfig, RetryConfig

logger = logging.getLogger(__name__)

_REQUESTS_AT_ONCE = 128
_LISTED_AT_ONCE = 1000
_PARTS_AT_ONCE = 8
_PART_BYTES_AT_ONCE = 256 * 1024 * 1024
# S3's limits for an upload in parts.
_MOST_PARTS = 10_000
_LEAST_PART_BYTES = 5 * 1024 * 1024
_RACING_CREATES = 3
_CONFLICT_PAUSES = (0, 0.1, 0.5, 2)
_OTHER_TYPES = {"json": "application/json", "md": "text/markdown", "txt": "text/plain"}
_URL_VARIABLES = ("AWS_ENDPOINT", "AWS_PROXY_URL")
_NOTE = "picspider-note"
_WRITE_ID = "picspider-write"
_LACKS_CONDITIONAL_PUT = re.compile(r"\b501\b(?= Not)|<Code>NotImplemented<|If-None-Match", re.I)
_IS_PASSING = re.compile(r"status code: (429|5\d\d)|error sending request|timed out|^$", re.I)
# The library has no switch for the environment's proxy, which is the crawl's. Naming one of its
# own turns that off, and this one is for no host.
_NO_PROXY: "ClientConfig" = {
    "proxy_url": "http://unused.invalid",
    "proxy_excludes": "*,0.0.0.0/0,::/0",
}
# A task holds its bytes and its caller while it retries, and can be handed back at little cost.
_BRIEF_RETRIES: "RetryConfig" = {"max_retries": 3, "retry_timeout": timedelta(seconds=10)}
# One request that fails costs a whole shard's upload, or the reading of a list.
_PATIENT_RETRIES: "RetryConfig" = {
    "max_retries": 1000,
    "retry_timeout": timedelta(minutes=2),
    "backoff": {"init_backoff": timedelta(seconds=0.2), "max_backoff": timedelta(seconds=5)},
}


class S3Store(Store):
    """Stores files below a prefix of an S3 bucket."""

    def __init__(self, location: str) -> None:
        self.location = location
        self._bucket = open_bucket(location)
        self._turns = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._deadlines: set[asyncio.Timeout] = set()
        self._is_abandoned = False
        self._has_conditional_put: bool | None = None
        self._has_atomic_create: bool | None = None
        self._trials = Grouper(self._learn_conditional_put)
        self._creating: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def put(self, name: str, data: bytes, *, note: str = "") -> None:
        attributes = _attributes_of(name)
        if 0 < len(note) <= MAX_NOTE_LENGTH:
            attributes[_NOTE] = note
        async with self._request():
            # In one part, so that a killed worker leaves no unfinished upload to be paid for.
            await self._bucket.put_async(name, data, attributes=attributes, use_multipart=False)

    async def create(self, name: str, data: bytes) -> bool:
        if self._has_conditional_put is None:
            await self._trials.submit(None)
        # Whatever the server does, this process's own writers don't race.
        async with self._creating.setdefault(name, asyncio.Lock()):
            if self._has_conditional_put:
                return await self._create(name, data)
            if await self._write_id_of(name) is not None:
                return False
            await self.put(name, data)
            return True

    async def has_atomic_create(self) -> bool:
        if self._has_atomic_create is None:
            # A server may look for the file first and write it after, with no lock between.
            self._has_atomic_create = (
                await self._trials.submit(None) and await self._count_winners(together=True) == 1
            )
        return self._has_atomic_create

    async def get(self, name: str) -> StoredFile | None:
        async with self._request():
            try:
                found = await self._bucket.get_async(name)
            except FileNotFoundError as error:
                if "<Code>NoSuchBucket<" in str(error):
                    raise
                return None
            note = found.attributes.get(_NOTE, "")
            return StoredFile(bytes(await found.bytes_async()), note)

    async def find(self, stem: str) -> FileInfo | None:
        # One listing, where asking for each extension would take nine requests.
        async for entries in self._list(stem.rpartition("/")[0], after=stem):
            return next((entry for entry in entries if stem_of(entry.name) == stem), None)
        return None

    async def modified_at(self, name: str) -> float:
        async with self._request():
            return (await self._bucket.head_async(name))["last_modified"].timestamp()

    async def delete(self, name: str) -> None:
        async with self._request():
            with suppress(FileNotFoundError):
                await self._bucket.delete_async(name)

    async def folders(self, folder: str = "") -> list[str]:
        async with self._request():
            listing = await self._bucket.list_with_delimiter_async(folder or None)
        paths = (path for path in listing["common_prefixes"] if _is_visible(path, folder))
        return sorted(path.rpartition("/")[2] for path in paths)

    async def delete_folder(self, name: str) -> None:
        await super().delete_folder(name)
        async for files_further_down in self._list(name):
            await asyncio.gather(*(self.delete(file.name) for file in files_further_down))

    async def sizes_in(self, folder: str) -> dict[str, int]:
        async with self._request():
            listing = await self._bucket.list_with_delimiter_async(folder or None)
        files = (one for one in listing["objects"] if _is_visible(one["path"], folder))
        return {one["path"].rpartition("/")[2]: one["size"] for one in files}

    async def sizes_of(self, names: Sequence[str]) -> list[int | None]:
        async def size_of(name: str) -> int | None:
            async with self._request():
                with suppress(FileNotFoundError):
                    return (await self._bucket.head_async(name))["size"]
            return None

        return await asyncio.gather(*map(size_of, names))

    async def page(self, folder: str, *, after: str = "", limit: int) -> list[str]:
        files: list[str] = []
        # `after` comes from a caller, and need not be a name that S3 accepts.
        start = re.split(r"^\.|[/\x00-\x1f\x7f]", after)[0]
        async for entries in self._list(folder, after=start and f"{folder}/{start}"):
            below = (entry.name.removeprefix(f"{folder}/") for entry in entries)
            files += (file for file in below if "/" not in file and file > after)
            if len(files) >= limit:
                break
        return files[:limit]

    async def walk(self, folder: str = "") -> AsyncIterator[list[str]]:
        async for entries in self._list(folder):
            yield [entry.name for entry in entries]

    async def probe(self) -> None:
        name = _probe_name()
        await self.put(name, b"")
        await self.delete(name)

    async def sweep(self) -> None:
        """Do nothing: only a lifecycle rule can remove the parts of a killed upload."""

    def abandon(self) -> None:
        self._is_abandoned = True
        while self._deadlines:
            self._deadlines.pop().reschedule(0)

    @cached_property
    def _patient_bucket(self) -> Bucket:
        return open_bucket(self.location, patient=True)

    async def _upload(self, name: str, file: Path) -> None:
        part_bytes = max(_LEAST_PART_BYTES, math.ceil(file.stat().st_size / _MOST_PARTS))
        async with self._request():
            # Its parts become an object only once all are there.
            await self._patient_bucket.put_async(
                name,
                file,
                attributes=_attributes_of(name),
                chunk_size=part_bytes,
                max_concurrency=max(1, min(_PARTS_AT_ONCE, _PART_BYTES_AT_ONCE // part_bytes)),
            )

    async def _download(self, name: str, file: Path) -> None:
        async with self._request():
            with suppress(FileNotFoundError):
                found = await self._patient_bucket.get_async(name)
                with file.open("wb") as copy:
                    async for chunk in found.stream():
                        await asyncio.to_thread(copy.write, chunk)

    async def _copy(self, name: str, new_name: str) -> None:
        try:
            async with self._request():
                await self._patient_bucket.copy_async(name, new_name)
        except OSError:
            # Not every server answers 404 for a source that is gone.
            if await self.sizes_of([name]) != [None]:
                raise

    async def _create(self, name: str, data: bytes) -> bool:
        """Write a file with a conditional PUT, and return whether this call made it.

        A refusal does not tell that. The library repeats a PUT whose answer was lost, and is then
        refused for our own file. And S3 refuses with 409 during another write, which may yet fail.
        """
        write_id = uuid.uuid4().hex
        attributes = _attributes_of(name) | {_WRITE_ID: write_id}
        for seconds in _CONFLICT_PAUSES:
            await asyncio.sleep(seconds)
            async with self._request():
                with suppress(AlreadyExistsError):
                    await self._bucket.put_async(name, data, attributes=attributes, mode="create")
                    return True
            if (found := await self._write_id_of(name)) is not None:
                return found == write_id
        raise FileExistsError(errno.EAGAIN, f"S3 refuses to create {name}, which is not there")

    async def _write_id_of(self, name: str) -> str | None:
        """Return the id of the `create` that made a file, "" if none did, or None for no file."""
        async with self._request():
            try:
                found = await self._bucket.get_async(name, options={"head": True})
            except FileNotFoundError:
                return None
            return found.attributes.get(_WRITE_ID, "")

    async def _learn_conditional_put(self, askers: list[None]) -> list[bool]:
        """Find out, once, whether `If-None-Match` keeps a file. Some servers silently ignore it."""
        if self._has_conditional_put is None:
            self._has_conditional_put = await self._count_winners(together=False) == 1
            if not self._has_conditional_put:
                logger.warning(
                    "%s has no conditional PUT, so each record costs a HEAD too.", self.location
                )
        return [self._has_conditional_put] * len(askers)

    async def _count_winners(self, *, together: bool) -> int:
        """Return how many conditional PUTs of one new name the server accepts."""
        name = _probe_name()

        async def is_accepted() -> bool:
            async with self._request():
                try:
                    await self._bucket.put_async(name, b"probe", mode="create")
                except AlreadyExistsError:
                    return False
                except Exception as error:
                    is_off = isinstance(error, NotSupportedError | NotImplementedError)
                    if not (is_off or _LACKS_CONDITIONAL_PUT.search(str(error))):
                        raise
                    return False
                return True

        if together:
            accepted = await asyncio.gather(*(is_accepted() for _ in range(_RACING_CREATES)))
        else:
            accepted = [await is_accepted(), await is_accepted()]
        with suppress(OSError):  # A writer need not be allowed to delete.
            await self.delete(name)
        return sum(accepted)

    async def _list(self, folder: str, *, after: str = "") -> AsyncIterator[list[FileInfo]]:
        pages = self._bucket.list(folder or None, offset=after or None, chunk_size=_LISTED_AT_ONCE)
        while True:
            async with self._request():
                page = await anext(pages, None)
            if page is None:
                return
            visible = (one for one in page if _is_visible(one["path"], folder))
            yield [FileInfo(one["path"], one["size"]) for one in visible]

    @asynccontextmanager
    async def _request(self) -> AsyncIterator[None]:
        deadline = asyncio.timeout(0 if self._is_abandoned else None)
        try:
            async with deadline:
                if not self._is_abandoned:
                    self._deadlines.add(deadline)
                async with self._turns:
                    yield
        except Exception as error:  # The library raises its own, built-in ones, and Rust's panics.
            raise as_os_error(error, self.location) from None
        finally:
            self._deadlines.discard(deadline)


def open_bucket(location: str, *, patient: bool = False) -> Bucket:
    """Return a client for a location. A patient one waits out throttling and a slow link."""
    _check_environment()
    bucket, _, prefix = location.removeprefix("s3://").partition("/")
    proxy = os.environ.get("AWS_PROXY_URL")
    return Bucket(
        bucket,
        prefix=prefix or None,
        # Files are deleted one at a time, and not every server has the call for many.
        disable_bulk_delete=True,
        client_options={
            # Plain HTTP is used only if the operator's AWS_ENDPOINT_URL asks for it.
            "allow_http": True,
            "timeout": timedelta(minutes=5 if patient else 1),
            **({"proxy_url": proxy} if proxy else _NO_PROXY),
        },
        retry_config=_PATIENT_RETRIES if patient else _BRIEF_RETRIES,
    )


def as_os_error(error: Exception, location: str) -> OSError:
    """Return obstore's error as an OSError, with EAGAIN for one that may pass."""
    number = errno.EAGAIN if _IS_PASSING.search(str(error)) else errno.EIO
    return OSError(number, _in_brief(str(error)), location)


def _check_environment() -> None:
    """Raise ConfigError for an `AWS_` variable that can't be right."""
    # The library would meet these mistakes with a panic, at every request.
    for name, value in os.environ.items():
        if name.startswith("AWS_") and not value.isprintable():
            raise ConfigError(f"{name} holds a line break or another control character.")
        if name.startswith(_URL_VARIABLES) and not re.fullmatch(r"https?://\S+", value):
            raise ConfigError(f"{name} must be a URL, such as http://127.0.0.1:8333.")


def _probe_name() -> str:
    return f".probe/{uuid.uuid4().hex}"


def _attributes_of(name: str) -> dict[str, str]:
    """Return a file's content type, with which it can be served straight from the bucket."""
    types = CONTENT_TYPES | _OTHER_TYPES
    return {"Content-Type": types.get(name.rpartition(".")[2], "application/octet-stream")}


def _is_visible(name: str, folder: str) -> bool:
    return not name.startswith(".", len(folder)) and "/." not in name[len(folder) :]


def _in_brief(message: str) -> str:
    """Return the cause in one of the library's errors."""
    # The library quotes the whole answer, which may hold the access key's id.
    if code := re.search(r"<Code>(\w+)</Code>", message):
        return f"S3 answered {code[1]}"
    cause = message.partition("\n")[0].rpartition(" - ")[2][:200].rstrip(": ") or "timed out"
    return f"no answer from S3 with these AWS_* variables: {cause}"
