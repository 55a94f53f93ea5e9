"""Changes what a dataset holds, and keeps its shards whole, full and numbered without gaps."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from picspider.contract.tasks import PictureTask
from picspider.datasets.catalog import Shard, machine_lock, number_of
from picspider.datasets.dataset import INDEXES, STAGED, Dataset
from picspider.datasets.index import decode_index
from picspider.datasets.leases import JOBS_FOLDER, Lease, live_leases
from picspider.datasets.named_files import read_files
from picspider.datasets.open_shard import OpenShard, checksum_of
from picspider.datasets.opening import writing
from picspider.datasets.publishing import publish
from picspider.datasets.refilling import Refill
from picspider.datasets.rewriting import Change, ShardRewriter
from picspider.datasets.sample_table import SampleTable
from picspider.datasets.samples import Sample, SampleInfo, edited
from picspider.storage.scratch import scratch_folder
from picspider.storage.tables import Tables

_FEW = 10
# Of the samples that stand for one row, the one in the first shard stays.
UNWANTED = """
    WITH superseded AS (
        SELECT serial FROM samples
        WHERE serial IN (SELECT replaces FROM links)
    ),
    leaving AS (FROM removals UNION ALL FROM rejected UNION ALL FROM duplicates),
    standing AS (FROM samples ANTI JOIN superseded USING (serial)),
    doubled AS (SELECT id FROM standing GROUP BY id HAVING count(*) > 1)
    SELECT shard, serial FROM samples
    WHERE serial IN (FROM superseded) OR serial IN (FROM blocked) OR serial IN (FROM leaving)
    UNION SELECT shard, serial FROM standing SEMI JOIN doubled USING (id) JOIN shards USING (shard)
    QUALIFY row_number() OVER (
        PARTITION BY id ORDER BY serial IN (FROM leaving), length(stem), stem, serial
    ) > 1
"""
# A sample outlasts the one that it replaces, or a kill in between would bring that one back.
_READY_TO_GO = f"""
    FROM ({UNWANTED}) WHERE serial NOT IN (
        SELECT serial FROM links SEMI JOIN samples ON samples.serial = links.replaces
    )
"""


class Upkeep:
    """Keeps a dataset in order. It needs a lease, and its calls block and raise OSError.

    Before `reconcile`, a caller may put the serials of samples in these tables:

        edits        with the tasks of their new rows
        removals     those that are to go
        duplicates   those that go as if they had never come, so that others take their places
        rejected     the same, and the samples that they were to replace stay
        unlinked     those that stay, and no longer replace another
    """

    def __init__(self, dataset: Dataset, tables: Tables) -> None:
        self.dataset = dataset
        self.tables = tables
        self.samples = SampleTable(dataset, tables)
        self._rewriter = ShardRewriter(dataset, self.samples, tables)
        self._store, self._catalog = dataset.store, dataset.catalog
        self._is_ready = False

    def sync(self) -> None:
        """Bring the tables up to date with the catalog."""
        self.samples.sync()
        if not self._is_ready:
            self._is_ready = True
            self.tables.run("""
                CREATE TABLE removals (serial VARCHAR);
                CREATE TABLE duplicates (serial VARCHAR);
                CREATE TABLE rejected (serial VARCHAR);
                CREATE TABLE unlinked (serial VARCHAR);
                CREATE VIEW links AS SELECT serial, replaces FROM samples
                WHERE replaces IS NOT NULL
                    AND serial NOT IN (FROM rejected UNION ALL FROM unlinked);
                CREATE TABLE edits (serial VARCHAR, message BLOB);
            """)

    def repair(self) -> None:
        """Rewrite each shard that is missing, marked or of the wrong size, with what is whole."""
        with self._alone():
            self.tidy()
            for stem, shard in self.find_damaged().items():
                self._rewriter.rewrite(stem, shard, is_damaged=True)
        self.sync()

    def find_damaged(self) -> dict[str, Shard]:
        """Return the shards that are marked, or whose files are missing or have the wrong size."""
        self.sync()
        shards, dataset = dict(self._catalog.shards), self.dataset
        if dataset.has_named_files:
            wrong = set()
            for rows in self.tables.groups("SELECT shard, file, length FROM samples"):
                sizes = self._store.sizes_of([file for _, file, _ in rows])
                wrong |= {row[0] for row, size in zip(rows, sizes, strict=True) if size != row[2]}
        else:
            sizes_now = dataset.sizes_of_shards(list(shards))
            wrong = {one.index for stem, one in shards.items() if sizes_now.get(stem) != one.size}
        return {stem: one for stem, one in shards.items() if one.is_damaged or one.index in wrong}

    def wanted_of(self, shards: Sequence[OpenShard]) -> set[str]:
        """Return the serials of open shards' samples that the dataset lacks, one for each row."""
        self.sync()
        self.samples.load_waiting(shard.infos for shard in shards)
        query = """
            SELECT min(serial) FROM waiting AS new
            ANTI JOIN samples USING (serial) ANTI JOIN samples AS former USING (former_id)
            WHERE NOT EXISTS (
                FROM samples WHERE id = new.id AND serial IS DISTINCT FROM new.replaces
            )
            GROUP BY id
        """
        wanted = {serial for (serial,) in self.tables.rows(query)}
        self.samples.load_waiting([])
        return wanted

    def join(self, shards: Sequence[OpenShard], folder: Path) -> None:
        """Commit the samples of short open shards in as few shards as can hold them.

        Those that the dataset has, or blocks, are left out. `folder` is where a new one is filled.
        """
        wanted = self.wanted_of(shards)

        def take(infos: Iterable[SampleInfo]) -> set[str]:
            serials = wanted.intersection(info.serial for info in infos)
            wanted.difference_update(serials)
            return serials

        sources = sorted(shards, key=lambda shard: -len(shard.infos))
        target = OpenShard(folder, self.dataset.spec)
        # The fullest is filled up, so that its own samples are not written again.
        if sources and sources[0].can_grow and wanted >= {one.serial for one in sources[0].infos}:
            take((target := sources.pop(0)).infos)
        for source in sources:
            serials = take(source.infos)
            samples: Iterator[Sample] = (s for s in source.samples() if s.info.serial in serials)
            while left_over := target.append(samples):
                target = self._commit_and_renew(target)
                samples = itertools.chain([left_over], samples)
            target.flush()
            source.remove()
        self._commit_and_renew(target)

    def reconcile(self) -> None:
        """Make the edits and removals, and drop what is doubled, replaced or blocked."""
        with self._alone():
            self._unlink()
            if not self.dataset.has_named_files:
                self._refill()
            while self._rewrite_what_differs():
                pass
            self.tables.run("DELETE FROM removals; DELETE FROM duplicates; DELETE FROM rejected")
            if self.dataset.has_named_files:
                self._give_files_their_names()
            else:
                self._close_gaps()
            self.tidy()
        publish(self.dataset)

    def annotate(self, stem: str, shard: Shard, change: Change) -> None:
        """Change what a shard's index says of its samples, unless it has been replaced."""
        with self._alone():
            self._rewriter.rewrite(stem, shard, change)

    def tidy(self) -> None:
        """Finish the moves that killed writers left undone, and remove their other files."""
        dataset, store = self.dataset, self._store
        store.sweep()
        staged = store.folders(STAGED) if dataset.format.is_folder else store.sizes_in(STAGED)
        indexes, jobs = store.sizes_in(INDEXES), store.folders(JOBS_FOLDER)
        # In this order, since all that a writer committed is in the log before its lease ends.
        at_work = {lease.id for lease in live_leases(store)} - {dataset.writer}
        self.sync()
        shards = self._catalog.shards
        sources = {shard.source: (stem, shard) for stem, shard in shards.items()}
        live_indexes = {shard.index for shard in shards.values()}
        for name in staged:
            if committed := sources.get(f"{STAGED}/{name}"):
                dataset.finish_move(*committed)
            elif name.partition("-")[0] not in at_work:
                dataset.remove_file(f"{STAGED}/{name}")
        for name in indexes.keys() - live_indexes:
            if name.partition("-")[0] not in at_work:
                self._remove_stray_index(name)
        for job in set(jobs) - at_work - {dataset.writer}:
            store.delete_folder(f"{JOBS_FOLDER}/{job}")
        if self._catalog.vacated and not dataset.has_named_files:
            with machine_lock(store):
                self._catalog.refresh()
                for stem in dataset.sizes_of_shards(self._catalog.vacated):
                    dataset.remove_file(dataset.name_of(stem))

    def _alone(self) -> AbstractContextManager[None]:
        # Two rewrites of one shard waste one, whose plain files would hold names that others want.
        return machine_lock(self._store, INDEXES)

    def _commit_and_renew(self, shard: OpenShard) -> OpenShard:
        if shard.infos:
            self.dataset.add(shard)
        shard.remove()
        return OpenShard(shard.tar.parent, self.dataset.spec)

    def _unlink(self) -> None:
        self.sync()
        query = """
            SELECT stem, list(serial) FROM samples SEMI JOIN unlinked USING (serial)
            JOIN shards USING (shard) WHERE serial NOT IN (FROM rejected) GROUP BY stem
        """
        shards = dict(self._catalog.shards)
        for stem, serials in self.tables.all(query):
            self._rewriter.rewrite(stem, shards[stem], partial(_unlinked, set(serials)))

    def _refill(self) -> None:
        """Fill the places of the duplicates and the rejected, from the last shards."""
        self.sync()
        stems = self.tables.all("""
            SELECT DISTINCT stem FROM samples JOIN shards USING (shard)
            WHERE serial IN (FROM rejected UNION ALL FROM duplicates)
        """)
        if stems:
            self.tables.run(f"CREATE OR REPLACE TABLE unwanted AS {_READY_TO_GO} ORDER BY shard")
            Refill(self.dataset, self._rewriter, self.tables, {stem for (stem,) in stems}).run()

    def _rewrite_what_differs(self) -> bool:
        """Rewrite each shard that has something to change, and return whether any had."""
        self.sync()
        self.tables.run(f"""
            CREATE OR REPLACE TABLE to_do AS
            SELECT shard, serial, NULL::BLOB AS message FROM ({_READY_TO_GO})
            UNION ALL SELECT shard, serial, message FROM samples JOIN edits USING (serial)
            ORDER BY shard
        """)
        touched = {shard for (shard,) in self.tables.rows("SELECT DISTINCT shard FROM to_do")}
        has_captions, done, is_any = self.dataset.spec.has_captions, [], False
        for stem, shard in sorted(self._catalog.shards.items()):
            is_typed = (
                self.dataset.has_named_files or shard.typed_as == self._catalog.columns.digest
            )
            if shard.index in touched or shard.has_captions != has_captions or not is_typed:
                query = (
                    "SELECT serial, message FROM to_do WHERE shard = $shard ORDER BY message DESC"
                )
                # A removal, whose message is null, comes last and so wins over an edit.
                changes = dict(self.tables.all(f"{query} NULLS LAST", shard=shard.index))
                is_any = True
                done += [shard.index] * self._rewriter.rewrite(stem, shard, self._changer(changes))
        self.tables.fill("rewritten", shard=done)
        self.tables.run("""
            DELETE FROM edits
            WHERE serial IN (SELECT serial FROM to_do SEMI JOIN rewritten USING (shard))
        """)
        return is_any

    def _changer(self, messages: dict[str, bytes | None]) -> Change:
        def change(info: SampleInfo) -> SampleInfo | None:
            if info.serial not in messages:
                return info
            message = messages[info.serial]
            return (
                edited(info, PictureTask.from_message(message), self.dataset.spec)
                if message
                else None
            )

        return change

    def _remove_stray_index(self, name: str) -> None:
        infos: list[SampleInfo] = []
        for copy in self.dataset.copies_of_index(name) if self.dataset.has_named_files else ():
            with suppress(ValueError):
                infos = infos or decode_index(self._store.get(copy) or b"")
        # Its writer may not have lived to make a file, and someone else has since.
        files = read_files(self._store, infos)
        self._rewriter.retire(
            name, [info for info, data in files if checksum_of(data) == info.checksum]
        )

    def _close_gaps(self) -> None:
        """Move the last shards into the places of those that have gone."""
        while True:
            self._catalog.refresh()
            shards = self._catalog.shards
            splits = {stem.rpartition("/")[0] for stem in shards}
            moves = [
                (last, free)
                for split in splits
                for last in [
                    max((s for s in shards if s.rpartition("/")[0] == split), key=number_of)
                ]
                if number_of(free := self._catalog.free_stem(split)) < number_of(last)
            ]
            if not moves:
                return
            last, free = moves[0]
            self._rewriter.rewrite(last, shards[last], is_moved=True, new_stem=free)
            self.sync()

    def _give_files_their_names(self) -> None:
        """Rename the files that had to take another name, now that their own is free."""
        while True:
            self.sync()
            hopeful = self.tables.all("""
                SELECT stem, name FROM samples JOIN shards USING (shard)
                WHERE file != name AND name NOT IN (SELECT file FROM samples)
            """)
            sizes = self._store.sizes_of([name for _, name in hopeful])
            before = self.tables.value("SELECT count(*) FROM samples WHERE file != name")
            shards = dict(self._catalog.shards)
            for stem in {row[0] for row, size in zip(hopeful, sizes, strict=True) if size is None}:
                self._rewriter.rewrite(stem, shards[stem], is_moved=True)
            self.sync()
            if self.tables.value("SELECT count(*) FROM samples WHERE file != name") >= before:
                return


@contextmanager
def keeping_up(location: str, *, megabytes: int = 400) -> Iterator[Upkeep]:
    """Open a dataset that exists, for work that runs no list."""
    with (
        writing(location, Lease()) as dataset,
        scratch_folder() as folder,
        closing(Tables(folder, megabytes=megabytes)) as tables,
    ):
        yield Upkeep(dataset, tables)


def is_most(count: int, total: int) -> bool:
    """Return whether so many pictures would go that a mistake is likelier than an intention."""
    return count > _FEW and count * 2 > total


def _unlinked(serials: set[str], info: SampleInfo) -> SampleInfo:
    return info._replace(replaces=None) if info.serial in serials else info
