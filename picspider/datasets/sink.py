"""The sink of a task whose batch writes a dataset."""

from typing import NamedTuple

from picspider.contract.datasets import DatasetSpec, row_id
from picspider.contract.records import Record
from picspider.contract.tasks import PictureTask
from picspider.datasets.facts import SourceRow, caption_in, facts_of
from picspider.datasets.spool import SamplePlace, SampleSpool, SpooledSample
from picspider.imaging.conversion import Conversion
from picspider.imaging.facts import Picture, PictureCopy
from picspider.storage.sink import Sink
from picspider.storage.watched import WatchedStore


class OpenDataset(NamedTuple):
    """What a worker's tasks for one dataset share."""

    name: str
    spec: DatasetSpec
    conversion: Conversion
    spool: SampleSpool
    watched: WatchedStore  # the spool's


class SampleSink(Sink):
    """Spools one task's sample. Its record goes to Redis with the acknowledgement."""

    def __init__(self, dataset: OpenDataset, task: PictureTask | None) -> None:
        self.dataset = dataset
        self.copy: PictureCopy | None = None  # made by the check
        self.place: SamplePlace | None = None
        self._task = task
        # Now, since a pipeline may change `meta`, and the row must keep its id.
        self._row = (
            task
            and row_id(
                task.bucket, task.key, task.target.href, task.meta, task.sha256, task.expected_md5
            ).hex()
        )

    async def add_picture(self, name: str, body: bytes, *, note: str, replaces: str) -> None:
        """It waits for the record, which has the facts as the last pipeline left them."""

    async def add_record(self, name: str, record: Record) -> Record:
        if record["error"] or not (self._task and self._row and self.copy):
            return record
        spec, data, meta = self.dataset.spec, record["data"], record["meta"]
        caption = caption_in(meta, spec.shaping.caption_column)
        facts = facts_of(
            [SourceRow(data["key"], record["parames"]["url"], caption, meta)],
            record["bucket"],
            Picture._make(data[fact] for fact in Picture._fields),
            self.copy,
            has_captions=spec.has_captions,
        )
        sample = SpooledSample(facts, self.copy.data, self._task.name_fields)
        self.place = await self.dataset.watched.watch(self.dataset.spool.add(self._row, sample))
        data |= {"dataset": self.dataset.name, "sample": self._row}
        return record

    async def earlier_record(self, name: str) -> None:
        """A sample counts only once it is acknowledged."""

    async def find_picture(self, stem: str) -> None:
        """A shard has no names to look up."""

    async def read_picture(self, name: str) -> None:
        """Nothing is ever found."""
