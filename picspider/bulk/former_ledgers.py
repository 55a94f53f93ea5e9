"""Takes over the SQLite ledgers of formats 1 and 2, and the samples that they had spooled."""

import logging
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from picspider.config import ConfigError
from picspider.contract.datasets import DatasetSpec
from picspider.contract.secrets import masked_text
from picspider.datasets.open_shard import OpenShard
from picspider.datasets.spool import SamplePlace, Segments
from picspider.parts.journal import Outcome, journal_line
from picspider.storage.blocking import BlockingStore

logger = logging.getLogger(__name__)

_FILE = "ledger.sqlite"


def take_over_originals(state: Path, folder: Path) -> None:
    """Turn the ledger in an output's state into a journal in `folder`."""
    shutil.rmtree(state / "redis", ignore_errors=True)  # A killed run left its private Redis there.
    if (state / _FILE).exists():
        _write_journal(state / _FILE, folder / "former.jsonl", only_failures=False)
        for file in (*state.glob(f"{_FILE}*"), state / "rows.sqlite"):
            file.unlink(missing_ok=True)


def former_folders(state: Path, spec: DatasetSpec) -> list[Path]:
    """Return the folders of a dataset's ledgers, of which each `--part` had one."""
    return sorted(state.glob(f"datasets/{spec.id}-*"))


def take_over_dataset(former: Path, folder: Path, spec: DatasetSpec) -> None:
    """Turn a dataset's ledger into a journal of its failures, and open shards, in `folder`."""
    if (former / _FILE).exists():
        _write_journal(former / _FILE, folder / f"former-{former.name}.jsonl", only_failures=True)
        rows = _read(former / _FILE, "SELECT place FROM spooled ORDER BY rowid")
        places = [SamplePlace(*from_json(place)) for (place,) in rows]
        shard = OpenShard(folder, spec)
        found = Segments(BlockingStore(str(former))).read(places, spec)
        # The end of the run pours it into shards of the right size.
        shard.append((sample for _, sample in found), may_overfill=True)
        shard.flush()
    shutil.rmtree(former)


def _write_journal(ledger: Path, journal: Path, *, only_failures: bool) -> None:
    journal.parent.mkdir(parents=True, exist_ok=True)
    with journal.open("wb") as file:
        for request, record, text in _read(ledger, "SELECT identity, record, outcome FROM tasks"):
            outcome = Outcome(*from_json(text)) if text else Outcome(record=record)
            if outcome.reason or not only_failures:
                outcome = outcome._replace(detail=outcome.detail and masked_text(outcome.detail))
                file.write(journal_line(request.hex(), outcome))


def _read(ledger: Path, query: str) -> Iterator[tuple[Any, ...]]:
    try:
        with closing(sqlite3.connect(ledger, timeout=1)) as db:
            yield from db.execute(query)
    except sqlite3.OperationalError as error:
        if "no such table" not in str(error):  # Its run was killed as it began.
            raise ConfigError(
                f"{ledger} can't be read ({error}). Is an older picspider using it?"
            ) from None
    except sqlite3.DatabaseError:
        logger.warning("%s is damaged, so rows that had failed are asked for again.", ledger)
