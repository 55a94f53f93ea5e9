"""The sink of a task whose picture becomes a sample of a dataset."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from picspider.contract import sample_ids
from picspider.contract.datasets import DatasetSpec
from picspider.contract.records import Record
from picspider.contract.secrets import masked, masked_text
from picspider.contract.tasks import PictureTask
from picspider.datasets.facts import SourceRow, caption_in, facts_of
from picspider.datasets.samples import Sample, info_of, of_task
from picspider.imaging.conversion import Conversion
from picspider.imaging.facts import Picture, PictureCopy
from picspider.storage.notes import PictureNote


class OpenDataset(NamedTuple):
    """What a worker's tasks for one dataset share."""

    name: str
    spec: DatasetSpec
    conversion: Conversion
    # Makes a sample durable, and returns what the queue must know to find it again.
    write: Callable[[Sample], Awaitable[Sequence[Any] | None]]


class SampleSink:
    """Makes a sample of one task's picture. The task's record goes to the queue, not to a file."""

    def __init__(self, dataset: OpenDataset, task: PictureTask | None) -> None:
        self.dataset = dataset
        self.copy: PictureCopy | None = None  # made by the check
        self.note = PictureNote()
        self.place: Sequence[Any] | None = None
        self._task = task
        # Now, since a pipeline may change `meta`, and the sample must still be known by its row.
        self._cells_id = sample_ids.cells_id(masked(task.meta) if task else None)
        self._columns = set((task and task.meta) or ())

    async def add(self, record: Record, picture: bytes) -> None:
        task, spec, data = self._task, self.dataset.spec, record["data"]
        assert task and self.copy
        if task.origin and task.origin.sha256 == data["sha256"]:
            data["duplicate"] = True
            return
        caption = caption_in(record["meta"], spec.shaping.caption_column)
        facts = facts_of(
            [SourceRow(data["key"], record["parames"]["url"], caption, record["meta"])],
            record["bucket"],
            Picture._make(data[fact] for fact in Picture._fields),
            self.copy,
            has_captions=spec.has_captions,
        )
        final_url = masked_text(data["final_url"]) if data["final_url"] != task.target.href else ""
        info = of_task(info_of(facts), task, self._cells_id, spec)._replace(
            md5=task.expected_md5,
            replaces=task.origin.replaces if task.origin else None,
            is_opted_out=bool(data.get("opted_out")),
            note=str(self.note._replace(final_url=final_url)),
            added=[name for name in facts["meta"] or () if name not in self._columns],
        )
        self.place = await self.dataset.write(Sample(info, self.copy.data))
        data |= {"dataset": self.dataset.name, "sample": info.id}
