"""Keeps a credential that is given for a whole list from going to more than one site."""

import pickle
import tempfile
from collections.abc import Iterator
from typing import BinaryIO

from picspider.contract.messages import Fields
from picspider.contract.secrets import is_credential_header
from picspider.lists.entries import ListEntry
from picspider.lists.rows import ListError


def credentials_in(flags: Fields) -> list[str]:
    """Return the names of the credentials among the fields that flags give every task."""
    headers = [name for name in flags.get("header", ()) if is_credential_header(name)]
    return [*headers, *["cookies"] * bool(flags.get("cookies"))]


def of_one_host(entries: Iterator[ListEntry], credential: str) -> Iterator[ListEntry]:
    """Read the whole list now, and refuse it if it names several hosts.

    The entries wait in a file with no name, since a pipe can be read only once.
    """
    held = tempfile.TemporaryFile()  # noqa: SIM115  _replayed closes it
    first: ListEntry | None = None
    for entry in entries:
        first = first or (entry if entry.host else None)
        if first and entry.host not in ("", first.host):
            held.close()
            raise ListError(
                f"{credential} is a credential, and would go to several hosts: {first.host} in row "
                f"{first.number}, and {entry.host} in row {entry.number}. Name the hosts that it "
                f"is for with --header-for PATTERN, such as --header-for {first.host}."
            )
        pickle.dump(entry, held)
    return _replayed(held)


def _replayed(held: BinaryIO) -> Iterator[ListEntry]:
    with held:
        end = held.tell()
        held.seek(0)
        while held.tell() < end:
            yield pickle.load(held)
