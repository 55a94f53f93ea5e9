"""Drives a `download` on a cluster. It plans and reports, and the nodes do the rest."""

import array
import hashlib
import itertools
import marshal
import pickle
import threading
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.compute

from picspider.bulk.list_table import ListFacts
from picspider.bulk.part_pool import Standing
from picspider.bulk.progress import TICK_SECONDS
from picspider.bulk.workers import RunParts
from picspider.cluster import reading
from picspider.cluster.division import Division, WantedRows, count_parts, divide_chunk, slice_size
from picspider.cluster.engines import Engine
from picspider.cluster.fetching import PartResult, Round, fetch_part
from picspider.cluster.job import Job
from picspider.cluster.luggage import Luggage
from picspider.cluster.nodes import describe_node, refuse_unfit
from picspider.cluster.shards import join_leftovers
from picspider.cluster.statuses import StatusBoard
from picspider.config import ConfigError
from picspider.contract.records import today
from picspider.datasets.leases import JOBS_FOLDER, this_machine
from picspider.datasets.leftovers import Leftovers
from picspider.lists.addresses import is_address
from picspider.lists.credentials import credentials_in

# The driver joins this many short shards by itself, and so does each task when there are more.
_JOINED_AT_ONCE = 8
_STOP_SECONDS = 60


class _Chunk(NamedTuple):
    name: str
    rows: range  # their `n` in the whole table


class ClusterWorkers:
    """Has a cluster read a list, divide its rows, fetch them, and join the short shards.

    It implements `bulk.workers.Workers`, which describes its methods.
    """

    def __init__(self, engine: Engine, run: RunParts) -> None:
        self._engine = engine
        self._run = run
        self._job = _job_of(run)
        self._cores = 1
        self._chunks: list[_Chunk] = []
        self._names = (f"r{number}" for number in itertools.count())
        self._calls: Future[Any] | None = None
        self._board: StatusBoard | None = None
        self._journals: list[Path] = []
        self.has_had_rows = False

    def read(self) -> str:
        table, dataset, job = self._run.table, self._run.target.dataset, self._job
        source, settings = table.source, self._run.settings
        job.start()
        # A pipe can be read only here, and the others have been read or fetched already.
        is_checked = credentials_in(source.options.flags) and not source.options.header_for
        is_in_hand = table.maker.first_layout or is_checked or any(map(is_address, source.paths))
        is_open_to_nodes = source.file_name and not is_in_hand
        files = [reading.path_of(file) for file in source.files] if is_open_to_nodes else []
        look = partial(job.run, describe_node, {path: reading.stamp_of(path) for path in files})
        nodes = self._wait_for(partial(self._engine.on_every_node, look))
        refuse_unfit(nodes, dataset.store if dataset else None)
        self._cores = settings.count or max(self._engine.cores(), 1)
        transform = dataset.spec.shaping.transform if dataset else None
        job.put("luggage", pickle.dumps(Luggage.of(settings, transform)))
        if files and all(node.has_the_list for node in nodes):
            reader = reading.Reader(source.options, table.maker.anew, table.rows.anew)
            read = self._map(reading.read_piece, reading.pieces_of(source, self._cores), reader)
        else:
            if files:
                source.options.say("The nodes don't have the list, so this machine reads it.")
            chunks = reading.write_chunks(job, 0, table.batches())
            read = [reading.ReadPiece(ListFacts.of(source, table.maker, table.rows), chunks)]
        self._take_in_rows(read)
        return "true"

    def fetch(self, wanted: int) -> int:
        self._journals = []
        if not wanted:
            return 0
        self.has_had_rows = True
        self._run.progress.expect(wanted)
        round, parts = self._new_round(), count_parts(wanted, self._cores)
        large_hosts = self._run.tables.rows(f"""
            SELECT host, count(*) AS size FROM rows SEMI JOIN wanted USING (n)
            GROUP BY host HAVING size > {slice_size(wanted, parts)} ORDER BY size DESC, host
        """)
        division = Division.of(
            rows=wanted,
            parts=parts,
            large_hosts=large_hosts,
            sharing=round.sharing,
            config=round.config,
        )
        chunks = self._publish_wanted(round.name)
        self._map(divide_chunk, chunks, division, round.name)
        self._run_parts(round._replace(chunks=chunks), parts, wanted)
        self._join_leftovers()
        return wanted

    def try_cases(self, cases: Path) -> None:
        if data := cases.read_bytes():
            self._job.put("cases", data)
            self._run_parts(self._new_round()._replace(has_cases=True), parts=1, rows=0)

    def stop(self) -> None:
        try:
            if self._calls and not self._calls.done() and self._board:
                with suppress(OSError):
                    self._job.stop()
                    wait([self._calls], self._board.seconds + _STOP_SECONDS)
            with suppress(OSError, ConfigError):
                self._take_in_results()
        finally:
            if self._calls and not self._calls.done():
                self._engine.cancel()
            with suppress(OSError):
                self._job.remove()

    def journals(self) -> list[Path]:
        return self._journals

    def _take_in_rows(self, pieces: Sequence[reading.ReadPiece]) -> None:
        """Make one table of the pieces' chunks, with their rows numbered through."""
        table, add = self._run.table, pyarrow.compute.add
        count = places = mine = 0
        for piece in pieces:
            before = {"n": count, "place": places}
            for name in piece.chunks:
                rows = reading.read_chunk(self._job, name)
                for column, start in before.items():
                    at = rows.schema.get_field_index(column)
                    rows = rows.set_column(at, column, add(rows[column], start))
                table.add_table(rows)
                self._chunks.append(_Chunk(name, range(count, count := count + len(rows))))
                places = rows["place"][-1].as_py()
                mine += pyarrow.compute.sum(rows["is_mine"]).as_py()
        facts = ListFacts.joined([piece.facts for piece in pieces], mine)
        for notice in facts.notices:
            table.source.options.say(notice)
        table.close(self._run.tables, is_whole=True, facts=facts)

    def _publish_wanted(self, round_name: str) -> list[str]:
        """Say which rows of each chunk are to be fetched, and return the chunks that have any."""
        tables, plain_origin, names = self._run.tables, self._run.target.note_origins(), []
        tables.run("CREATE OR REPLACE TABLE wanted AS FROM wanted ORDER BY n")
        for name, rows in self._chunks:
            within = f"n >= {rows.start} AND n < {rows.stop}"
            query = f"SELECT list(n - {rows.start} ORDER BY n) FROM wanted WHERE {within}"
            if places := tables.value(query):
                origins = f"SELECT n - {rows.start}, encode(origin) FROM origins WHERE {within}"
                encoded = array.array("I", places).tobytes()
                wanted = WantedRows(encoded, dict(tables.all(origins)), plain_origin)
                self._job.put(f"wanted/{round_name}-{name}", marshal.dumps(tuple(wanted)))
                names.append(name)
        return names

    def _new_round(self) -> Round:
        run, name, known = self._run, next(self._names), self._run.output.work / "known"
        run.target.placeholders.take_in()
        run.target.placeholders.write_known(known)
        self._job.put(f"known/{name}", known.read_bytes())
        dataset = run.target.dataset
        return Round(
            name=name,
            config=run.settings.config,
            sharing=run.settings.sharing(run.table.rows.share, self._cores),
            dataset=dataset.store.location if dataset else "",
            writer=dataset.writer if dataset else "",
            id_start=uuid.uuid4().hex,
            date=today(),
            status_seconds=StatusBoard.seconds_for(self._cores),
        )

    def _run_parts(self, round: Round, parts: int, rows: int) -> None:
        self._board = StatusBoard(self._job, round, rows)
        self._map(fetch_part, range(parts), round)
        self._take_in_results()

    def _take_in_results(self) -> None:
        """Put the journals and the verdicts of the latest round's parts beside the ledger."""
        if not self._board:
            return
        journal = self._run.target.ledger.new_journal()
        self._journals.append(journal)
        with (
            journal.open("wb") as outcomes,
            journal.with_suffix(".verdicts").open("wb") as verdicts,
        ):
            for name in self._job.names_in("results"):
                if name.startswith(f"{self._board.round_name}-"):
                    result: PartResult = pickle.loads(self._job.need(f"results/{name}"))
                    outcomes.write(result.journal)
                    verdicts.write(result.verdicts)
        self._board = None

    def _join_leftovers(self) -> None:
        if not (dataset := self._run.target.dataset):
            return
        leftovers = Leftovers(dataset)
        own = f"{dataset.writer}-"
        while len(names := [n for n in leftovers.names() if n.startswith(own)]) > _JOINED_AT_ONCE:
            writer, starts = own + next(self._names), range(0, len(names), _JOINED_AT_ONCE)
            groups = [(f"{writer}-{at}", names[at : at + _JOINED_AT_ONCE]) for at in starts]
            self._map(join_leftovers, groups)
            leftovers.remove(names)

    def _map(self, task: Callable[..., Any], items: Sequence[Any], *common: Any) -> list[Any]:
        call = partial(self._job.run, task, *common)
        return self._wait_for(partial(self._engine.map, call, items, self._run.settings.count))

    def _wait_for(self, calls: Callable[[], list[Any]]) -> list[Any]:
        """Return the results of the engine's calls, and show the progress meanwhile."""
        self._calls = outcome = Future[list[Any]]()

        def call() -> None:
            try:
                outcome.set_result(calls())
            except BaseException as error:
                outcome.set_exception(error)

        # A daemon, since an engine that is lost must not keep the command from ending.
        threading.Thread(target=call, daemon=True).start()
        while not wait([outcome], TICK_SECONDS).done:
            self._run.progress.show(self._board.standing() if self._board else Standing())
        for result in outcome.result():
            if isinstance(result, ConfigError):
                raise result
        return outcome.result()


def _job_of(run: RunParts) -> Job:
    if dataset := run.target.dataset:
        return Job([dataset.store.location], f"{JOBS_FOLDER}/{dataset.writer}")
    # An output has one run at a time, so its next one clears what a killed one has left.
    config = run.settings.config
    name = hashlib.sha256(f"{this_machine()} {config.output}".encode()).hexdigest()[:12]
    return Job(
        [*filter(None, (config.results, config.store, config.backup))], f"{JOBS_FOLDER}/{name}"
    )
