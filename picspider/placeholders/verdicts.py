"""Keeps what has been found of hosts' pictures in a folder of a store."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress

from pydantic import BaseModel, ConfigDict, ValidationError

from picspider.contract.outcomes import Reason, TaskError
from picspider.placeholders.addresses import target_of
from picspider.storage.blocking import BlockingStore


class Verdict(BaseModel):
    """Says whether some bytes are a host's stand-in for the pictures that it does not have."""

    model_config = ConfigDict(frozen=True)

    host: str
    sha256: str
    is_placeholder: bool = True
    # The host redirects to it, so a URL that names it outright gets what it asks for.
    is_by_redirect: bool = False
    thumbnail: str = ""

    def covers(self, url: str, final_url: str) -> bool:
        """Return whether these bytes are a placeholder, when they come from one of its URLs."""
        return self.is_placeholder and (not self.is_by_redirect or bool(target_of(url, final_url)))

    @property
    def failure(self) -> TaskError:
        """Return the error of a task that it covers."""
        return TaskError(
            Reason.PLACEHOLDER,
            f"{self.host} sends this picture in the place of those that it does not have; "
            "--keep-placeholders (PICSPIDER_KEEP_PLACEHOLDERS) keeps it.",
        )


def as_lines(verdicts: Iterable[Verdict]) -> bytes:
    """Return verdicts as lines of JSON."""
    return "".join(f"{one.model_dump_json(exclude_defaults=True)}\n" for one in verdicts).encode()


def verdicts_in(lines: bytes) -> Iterator[Verdict]:
    """Yield the verdicts in lines of JSON, of which a kill may have cut one short."""
    for line in lines.splitlines():
        with suppress(ValidationError):
            yield Verdict.model_validate_json(line)


class KnownPlaceholders:
    """Keeps the placeholders that runs have found, with a file for each run. Its calls block."""

    def __init__(self, store: BlockingStore, state_folder: str) -> None:
        self._store = store
        self._folder = f"{state_folder}/placeholders"
        files = store.get_all([f"{self._folder}/{name}" for name in store.sizes_in(self._folder)])
        self._verdicts = {
            (one.host, one.sha256): one for data in files for one in verdicts_in(data or b"")
        }

    def __iter__(self) -> Iterator[Verdict]:
        return iter(self._verdicts.values())

    def get(self, host: str, sha256: str) -> Verdict | None:
        """Return the verdict on one of a host's pictures, or None if it has none."""
        return self._verdicts.get((host, sha256))

    def add(self, verdicts: Iterable[Verdict]) -> None:
        """Keep those that find a placeholder, and are new."""
        found = {(one.host, one.sha256): one for one in verdicts if one.is_placeholder}
        if new := {name: one for name, one in found.items() if name not in self._verdicts}:
            self._store.put(f"{self._folder}/{uuid.uuid4().hex}.jsonl", as_lines(new.values()))
            self._verdicts |= new
