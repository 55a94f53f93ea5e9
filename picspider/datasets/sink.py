"""Makes a task's picture a sample of a dataset, in place of storing it as a file."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from picspider.contract import sample_ids
from picspider.contract.datasets import DatasetSpec
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.records import Record, encode
from picspider.contract.secrets import masked, masked_text
from picspider.contract.tasks import PictureTask
from picspider.datasets.facts import SourceRow, caption_in, facts_of
from picspider.datasets.fingerprints import fingerprint_of_sample
from picspider.datasets.samples import Sample, StepInputs, info_of, of_task
from picspider.imaging.conversion import Conversion
from picspider.imaging.editing import SampleEdit, Transform
from picspider.imaging.facts import Picture, PictureCopy
from picspider.storage.notes import PictureNote

logger = logging.getLogger(__name__)

# Whatever else a record's `data` has, an added pipeline put there.
_OWN_DATA = {
    *Picture._fields,
    "key",
    "bucket",
    "src",
    "content",
    "final_url",
    "duplicate",
    "opted_out",
}

# Makes a sample durable, and returns what the queue must know to find it again.
SampleWriter = Callable[[Sample], Awaitable[Sequence[Any] | None]]


class OpenDataset(NamedTuple):
    """Holds what a worker's tasks for one dataset share."""

    name: str
    spec: DatasetSpec
    conversion: Conversion
    write: SampleWriter
    transform: Transform | None = None
    refusal: str = ""  # why this worker can make none of its samples


class SampleSink:
    """Makes a sample of one task's picture. The task's record goes to the queue, not to a file."""

    def __init__(self, dataset: OpenDataset, task: PictureTask | None) -> None:
        self.dataset = dataset
        # The check sets these two. A pipeline that replaces the picture changes only the second.
        self.fetched: Picture | None = None
        self.copy: PictureCopy | None = None
        self.note = PictureNote()
        self.place: Sequence[Any] | None = None
        self._task = task
        # Now, since a pipeline may change `meta`, and the sample must still be known by its row.
        self._cells = masked(task.meta) if task else None
        self._given: dict[str, Any] = {}
        self._edit: SampleEdit | None = None

    def new_edit(self) -> SampleEdit | None:
        """Return what is to be done to the picture's pixels, if anything. Raises TaskError."""
        task, blur_column = self._task, self.dataset.spec.shaping.blur_column
        if not (task and (blur_column or self.dataset.transform)):
            return None
        self._given = {"key": task.key, "url": task.url} | (task.meta or {})
        self._edit = SampleEdit(
            self._given, blur_column=blur_column, transform=self.dataset.transform
        )
        return self._edit if self._edit.needs_pixels else None

    async def add(self, record: Record, picture: bytes) -> None:
        """Write the sample. Raises TaskError for a column that can't be stored."""
        task, spec, data = self._task, self.dataset.spec, record["data"]
        assert task and self.fetched and self.copy
        data |= self.fetched._asdict()
        if task.origin and task.origin.sha256 == data["sha256"]:
            data["duplicate"] = True
            return
        meta = self._columns_after_steps(record) if spec.has_steps else record["meta"]
        caption = caption_in(meta, spec.shaping.caption_column)
        facts = facts_of(
            [SourceRow(data["key"], record["parames"]["url"], caption, meta)],
            record["bucket"],
            self.fetched,
            self.copy,
            final_url=data["final_url"],
            has_captions=spec.has_captions,
        )
        final_url = masked_text(data["final_url"]) if data["final_url"] != task.target.href else ""
        info = of_task(info_of(facts), task, sample_ids.cells_id(self._cells), spec)._replace(
            md5=task.expected_md5,
            is_vouched_for=task.vouches_for_its_picture,
            replaces=task.origin.replaces if task.origin else None,
            is_opted_out=bool(data.get("opted_out")),
            note=str(self.note._replace(final_url=final_url)),
            **self._effects_of_steps(facts["meta"]) if spec.has_steps else {},
        )
        if spec.drops == "similar":
            sample = Sample(info, self.copy.data)
            fingerprint = await asyncio.to_thread(fingerprint_of_sample, sample, spec.shaping)
            info = info._replace(fingerprint=fingerprint)
        self.place = await self.dataset.write(Sample(info, self.copy.data))
        data |= {"dataset": self.dataset.name, "sample": info.id}

    def _columns_after_steps(self, record: Record) -> dict[str, Any] | None:
        """Return the row's cells, with what pipelines and the transform have made of them."""
        columns = (record["meta"] or {}) | {
            name: value for name, value in record["data"].items() if name not in _OWN_DATA
        }
        columns = _as_json(columns)
        if self._edit:
            given, left = self._given, _as_json(self._edit.columns)
            columns = {n: cell for n, cell in columns.items() if n in left or n not in given}
            columns |= {n: cell for n, cell in left.items() if n not in given or given[n] != cell}
        return columns or None

    def _effects_of_steps(self, meta: dict[str, Any] | None) -> dict[str, Any]:
        before, after = self._cells or {}, meta or {}
        changed = {n for n in before if n not in after or before[n] != after[n]}
        read = self._edit.names_read if self._edit else set()
        inputs = StepInputs.of(before, None if read is None else read | changed)
        return {
            "added": sorted(changed | after.keys() - before.keys()),
            "inputs": "" if inputs.names == [] else encode(inputs).decode(),
        }


def _as_json(columns: dict[Any, Any]) -> dict[str, Any]:
    """Return columns as JSON has them, without those that hold bytes."""
    values = {}
    for name, value in columns.items():
        if isinstance(value, bytes | bytearray):
            _say_once(f"The column {name!r} holds bytes, and is left out.")
            continue
        try:
            # NumPy's arrays and numbers, and PyTorch's tensors, all have `tolist`.
            text = to_json(value, inf_nan_mode="null", fallback=lambda other: other.tolist())
            values[str(name)] = from_json(text)
        except ValueError:
            raise TaskError(
                Reason.PIPELINE,
                f"The column {name!r} was given a {type(value).__name__}, which can't be stored. "
                "Give it text, numbers, or lists and dicts of those.",
            ) from None
    return values


@cache
def _say_once(notice: str) -> None:
    logger.warning(notice)
