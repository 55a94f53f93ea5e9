"""Tells operators what the queues hold and have done."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from picspider.broker.receipts import LATENCY_BOUNDS_MS, PACE_SLOT_SECONDS
from picspider.broker.scripts import QueueScripts
from picspider.queues.waiting import WaitingHost, waited_for

_TOP_HOSTS = 20
_RATE_SLOTS = 4


@dataclass(frozen=True, kw_only=True)
class QueueStats:
    """Describes one spider's queue at one instant."""

    backlog: int  # unfinished, and not with a live worker
    in_flight: int
    delayed: int  # part of the backlog, as are those waiting for proxies
    waiting_for_proxies: int
    per_second: float
    workers: list[dict[str, Any]]
    results: list[dict[str, Any]]  # since Redis was empty
    failure_reasons: dict[str, int]  # of the failures kept for `retry`
    failures: list[dict[str, Any]]  # the largest groups of those, by reason and host
    bytes: int
    total_ms: int
    latency_counts: list[int]  # one for each of LATENCY_BOUNDS_MS, and one for all that is slower
    pace: list[list[int]]  # [start of a slot, tasks finished in it, how many of them failed]
    waiting_hosts: list[WaitingHost]  # those with the most tasks
    waiting_host_count: int
    failure_statuses: dict[str, int]  # of the reason `status`
    statuses: dict[str, int]  # of all the tasks that have failed by one, since Redis was empty

    def waited_for(self, most_hosts: int = _TOP_HOSTS) -> list[str]:
        """Return, in words, the parts of the network and the hosts that are down."""
        return waited_for(self.workers, self.waiting_hosts, self.waiting_host_count, most_hosts)


async def queue_stats(scripts: QueueScripts, *, pace_slots: int = _RATE_SLOTS) -> QueueStats:
    """Return one queue's sizes, workers, results and waiting hosts, from one script."""
    (
        backlog,
        in_flight,
        delayed,
        parked,
        workers,
        flat_counts,
        reasons,
        hosts,
        pace,
        waiting,
        waiting_count,
        now_ms,
        statuses,
    ) = await scripts.run(
        "stats", pace_slots=pace_slots, pace_slot_seconds=PACE_SLOT_SECONDS, top_hosts=_TOP_HOSTS
    )
    counts = _numbers(flat_counts)
    recent = pace[-_RATE_SLOTS:]
    return QueueStats(
        backlog=backlog,
        in_flight=in_flight,
        delayed=delayed,
        waiting_for_proxies=parked,
        per_second=round(sum(slot[1] for slot in recent) / (now_ms / 1000 - recent[0][0]), 1),
        workers=[
            {"id": name.decode(), "held": held, **from_json(report)}
            for name, held, report in workers
        ],
        results=[
            {"task_result": int(name.split(":")[1]), "reason": name.split(":")[2], "count": count}
            for name, count in sorted(counts.items())
            if name.startswith("result:")
        ],
        failure_reasons=_numbers(reasons),
        failures=[
            {"reason": group.partition(" ")[0], "host": group.partition(" ")[2], "count": count}
            for group, count in _numbers(hosts).items()
        ],
        bytes=counts.get("bytes", 0),
        total_ms=counts.get("ms", 0),
        latency_counts=[
            counts.get(f"latency:{index}", 0) for index in range(len(LATENCY_BOUNDS_MS) + 1)
        ],
        pace=pace,
        waiting_hosts=[
            WaitingHost.of(
                host=host.decode(),
                tasks=tasks,
                health=from_json(health),
                now_ms=now_ms,
                batches=batches,
            )
            for host, tasks, health, batches in waiting
        ],
        waiting_host_count=waiting_count,
        failure_statuses=_numbers(statuses),
        statuses={n[7:]: count for n, count in sorted(counts.items()) if n.startswith("status:")},
    )


async def all_queue_stats(
    queues: Mapping[str, QueueScripts], *, pace_slots: int = _RATE_SLOTS
) -> dict[str, QueueStats]:
    """Return the stats of each spider's queue."""
    return {
        spider: await queue_stats(scripts, pace_slots=pace_slots)
        for spider, scripts in queues.items()
    }


def _numbers(flat: list[bytes]) -> dict[str, int]:
    return {name.decode(): int(number) for name, number in zip(flat[::2], flat[1::2], strict=True)}
