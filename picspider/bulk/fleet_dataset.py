"""Having a running service write a batch's pictures as a dataset."""

from collections.abc import Sequence

from picspider.broker.client import QueueClient, new_ticket
from picspider.broker.datasets import DatasetQueue
from picspider.broker.stats import queue_stats
from picspider.contract.datasets import Shaping
from picspider.contract.tasks import PictureTask
from picspider.datasets.destination import Destination, next_number
from picspider.lists.entries import ListEntry
from picspider.queues.tickets import Ticket
from picspider.storage.layout import escape
from picspider.storage.locations import open_store
from picspider.storage.scratch import scratch_database


class FleetDataset:
    """Knows the rows that are sealed, as Redis does those that are on their way."""

    def __init__(self, name: str, shaping: Shaping, *, has_captions: bool) -> None:
        self.location = ""
        self._name = name
        self._shaping = shaping
        self._has_captions = has_captions
        self._id = ""
        self._sealed = scratch_database()
        self._sealed.execute("CREATE TABLE rows (id PRIMARY KEY) WITHOUT ROWID")

    async def attach(self, client: QueueClient, batch: str) -> None:
        scripts = client.queues[PictureTask.spider]
        # The workers' setting counts, since this command may have been run from another folder.
        reported = (worker.get("datasets") for worker in (await queue_stats(scripts)).workers)
        self.location = (
            f"{next(filter(None, reported), client.config.datasets)}/{escape(self._name)}"
        )
        destination = await Destination.open(
            open_store(self.location), self._shaping, has_captions=self._has_captions
        )
        shards = await destination.sealed()
        for shard in shards:
            rows = [(bytes.fromhex(one.row),) for one in await destination.rows_of(shard)]
            self._sealed.executemany("INSERT OR IGNORE INTO rows VALUES (?)", rows)
        queue = DatasetQueue(scripts, destination.spec.id)
        await queue.attach(batch, self._name, destination.spec, next_shard=next_number(shards))
        self._id = queue.id

    def tickets_for(self, entries: Sequence[ListEntry]) -> list[Ticket]:
        """Of those that are not sealed."""
        tickets = []
        for entry in entries:
            row = entry.row_id
            if not self._sealed.execute("SELECT 1 FROM rows WHERE id = ?", [row]).fetchone():
                tickets.append(ticket := new_ticket(entry.message, entry.host, batch=entry.batch))
                ticket.state["dataset"], ticket.state["row"] = self._id, row.hex()
        return tickets

    def close(self) -> None:
        self._sealed.close()
