"""The name of every key and channel in Redis, and what each holds.

A name that ends in a colon is a stem, to which a host, a worker, a lane or an id is added. Scripts
get the names that they use as KEYS, and call them `KEY.name`.
"""

from dataclasses import dataclass
from typing import Self

# --- What all spiders share. ---

FINISHED = "picspider:finished"  # stream: the names of the latest records
BOOKMARK = "picspider:finished:"  # + reader: its place in that stream
DONE = "picspider:done:"  # + task: the name of its record
REPLY = "picspider:reply:"  # + task: the reply for its caller
REPLIES = "picspider:replies"  # channel: the ids of tasks whose replies are ready
GALLERIES = "picspider:galleries"  # sorted set: buckets by the time of their latest picture
GALLERY = "picspider:gallery:"  # + bucket, a list: the names of its latest pictures
BLOOM = "picspider:bloom:"  # + store and shard: the filter's bits
FETCHES = "picspider:fetch_counts"  # hash: URL digest -> "count day"
OLDER_FETCHES = "picspider:fetch_counts:older"  # the same, from before that hash last filled up
FORMAT_1_FETCHES = "picspider:fetches:"  # + URL digest: its count

RATE = "picspider:rate:"  # + host or pattern: the time of its next request
PAUSE = "picspider:pause:"  # + host: the time before which its backlog is left alone
ANSWERED = "picspider:answered:"  # + host: "route URL" of a request that it answered lately
HEALTH = "picspider:health:"  # + host: JSON about its recent trouble; see lua/health.lua

_SHARED = {name.lower(): key for name, key in globals().items() if name.isupper()}


@dataclass(frozen=True, kw_only=True)
class QueueKeys:
    """The keys of one spider's queue."""

    start: str  # list, set or sorted set: messages as callers push them
    # + lane + ":hosts", a sorted set: the hosts that have ready tasks, by the time of their turn.
    # + lane + ":ready:" + host, a list: their ids.
    # A lane is `fast`, `backlog` or `suspects:N`.
    lanes: str
    messages: str  # hash: task id -> the message as it was sent
    states: str  # hash: task id -> JSON, a TaskState
    delayed: str  # sorted set: task ids by the time that they are due
    parked: str  # list: task ids that wait for a proxy to return
    suspects: str  # list: task ids that killed workers, as format 1 kept them
    suspect_groups: str  # sorted set: the sizes N for which a lane `suspects:N` has tasks
    suspect_duty: str  # the worker that tries the suspects
    waiting: str  # sorted set: hosts in trouble, by the number of their ready tasks
    workers: str  # sorted set: worker ids by the end of their leases
    reports: str  # hash: worker id -> JSON, what it last said of itself
    held: str  # + worker, a set: the ids of the tasks that it holds
    failed: str  # stream: failed tasks, whole
    failed_hosts: str  # sorted set: "reason host" by its count in that stream
    failed_reasons: str  # sorted set: reasons by their count in that stream
    counts: str  # hash: totals since Redis was empty
    pace: str  # + slot of time, a hash: the tasks finished in it
    script_errors: str  # hash: script -> how often it has failed
    wake: str  # channel: a task has become ready

    @classmethod
    def for_start_key(cls, start: str) -> Self:
        """Named after the start key, so that workers given another key have another queue."""
        prefix = f"picspider:{start.removesuffix(':start_urls')}:"
        plain = {name: prefix + name for name in cls.__dataclass_fields__}
        stems = {"lanes": prefix, "held": f"{prefix}held:", "pace": f"{prefix}pace:"}
        return cls(**plain | stems | {"start": start})

    def named(self, name: str) -> str:
        """This queue's key of that name, or the shared one."""
        return str(_SHARED.get(name) or getattr(self, name))
