"""A store under a prefix of an S3 bucket. obstore reads the usual `AWS_*` variables."""

import asyncio
import errno
import logging
import os
import re
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from obstore.exceptions import AlreadyExistsError, NotSupportedError
from obstore.store import S3Store as Bucket

from picspider.config import ConfigError
from picspider.imaging.formats import CONTENT_TYPES
from picspider.storage.layout import stem_of
from picspider.storage.notes import MAX_NOTE_LENGTH
from picspider.storage.store import FileInfo, Store, StoredFile

if TYPE_CHECKING:
    from obstore.store import ClientConfig

logger = logging.getLogger(__name__)

_REQUESTS_AT_ONCE = 128
_LISTED_AT_ONCE = 1000
_PARTS_AT_ONCE = 8
_OTHER_TYPES = {"json": "application/json", "md": "text/markdown", "txt": "text/plain"}
_URL_VARIABLES = ("AWS_ENDPOINT", "AWS_PROXY_URL")
_NOTE = "picspider-note"
_LACKS_CONDITIONAL_PUT = re.compile(r"\b501\b(?= Not)|<Code>NotImplemented<|If-None-Match", re.I)
_IS_PASSING = re.compile(r"status code: (429|5\d\d)|error sending request|timed out|^$", re.I)
# The library has no switch for the environment's proxy, which is the crawl's. Naming one of its
# own turns that off, and this one is for no host.
_NO_PROXY: "ClientConfig" = {
    "proxy_url": "http://unused.invalid",
    "proxy_excludes": "*,0.0.0.0/0,::/0",
}


class S3Store(Store):
    """A store below a prefix of an S3 bucket."""

    def __init__(self, location: str) -> None:
        self.location = location
        self._bucket = open_bucket(location)
        self._turns = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._deadlines: set[asyncio.Timeout] = set()
        self._is_abandoned = False
        self._has_conditional_put = True

    async def put(self, name: str, data: bytes, *, note: str = "") -> None:
        attributes = _attributes_of(name)
        if 0 < len(note) <= MAX_NOTE_LENGTH:
            attributes[_NOTE] = note
        async with self._request():
            # In one part, so that a killed worker leaves no unfinished upload to be paid for.
            await self._bucket.put_async(name, data, attributes=attributes, use_multipart=False)

    async def create(self, name: str, data: bytes) -> bool:
        if self._has_conditional_put and (created := await self._create(name, data)) is not None:
            return created
        if await self.get(name):
            return False
        await self.put(name, data)
        return True

    async def move_in(self, name: str, path: Path) -> None:
        if path.is_dir():
            return await super().move_in(name, path)
        async with self._request():
            # Its parts become an object only once all are there.
            await self._bucket.put_async(
                name, path, attributes=_attributes_of(name), max_concurrency=_PARTS_AT_ONCE
            )
        return path.unlink()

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
        name = f".probe/{uuid.uuid4().hex}"
        await self.put(name, b"")
        await self.delete(name)

    async def sweep(self) -> None:
        """An upload that was cut off leaves nothing."""

    def abandon(self) -> None:
        self._is_abandoned = True
        while self._deadlines:
            self._deadlines.pop().reschedule(0)

    async def _create(self, name: str, data: bytes) -> bool | None:
        """None if the server has no conditional PUT."""
        async with self._request():
            try:
                attributes = _attributes_of(name)
                await self._bucket.put_async(name, data, attributes=attributes, mode="create")
                return True
            except AlreadyExistsError:
                return False
            except Exception as error:
                is_off = isinstance(error, NotSupportedError | NotImplementedError)
                if not (is_off or _LACKS_CONDITIONAL_PUT.search(str(error))):
                    raise
        if self._has_conditional_put:
            self._has_conditional_put = False
            logger.warning(
                "%s has no conditional PUT, so each record costs a GET too.", self.location
            )
        return None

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


def open_bucket(location: str) -> Bucket:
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
            "timeout": timedelta(seconds=60),
            **({"proxy_url": proxy} if proxy else _NO_PROXY),
        },
        # The default is three minutes, for which a task would hold its bytes and its caller.
        retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
    )


def as_os_error(error: Exception, location: str) -> OSError:
    number = errno.EAGAIN if _IS_PASSING.search(str(error)) else errno.EIO
    return OSError(number, _in_brief(str(error)), location)


def _check_environment() -> None:
    """The library would meet these mistakes with a panic, at every request."""
    for name, value in os.environ.items():
        if name.startswith("AWS_") and not value.isprintable():
            raise ConfigError(f"{name} holds a line break or another control character.")
        if name.startswith(_URL_VARIABLES) and not re.fullmatch(r"https?://\S+", value):
            raise ConfigError(f"{name} must be a URL, such as http://127.0.0.1:8333.")


def _attributes_of(name: str) -> dict[str, str]:
    """With its content type, a picture can be served straight from the bucket."""
    types = CONTENT_TYPES | _OTHER_TYPES
    return {"Content-Type": types.get(name.rpartition(".")[2], "application/octet-stream")}


def _is_visible(name: str, folder: str) -> bool:
    return not name.startswith(".", len(folder)) and "/." not in name[len(folder) :]


def _in_brief(message: str) -> str:
    """The library quotes the whole answer, which may hold the access key's id."""
    if code := re.search(r"<Code>(\w+)</Code>", message):
        return f"S3 answered {code[1]}"
    cause = message.partition("\n")[0].rpartition(" - ")[2][:200].rstrip(": ") or "timed out"
    return f"no answer from S3 with these AWS_* variables: {cause}"
