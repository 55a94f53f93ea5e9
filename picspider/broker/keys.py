"""Names every key and channel in Redis, and says what each holds.

A name that ends in a colon is a stem, to which a host, a worker, a lane or an id is added. Scripts
get the names that they use as KEYS, and call them `KEY.name`.

No name that a user chooses can make another key. A bucket, a batch or a host comes last, after a
stem that starts no other key. A spider's name comes first, so `queue_prefix` escapes it if need be.
"""

import re
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote

from picspider.config import ConfigError

# --- What all spiders share. ---

FINISHED = "picspider:finished"  # stream: the names of the latest records, and of deleted ones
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

SESSION = "picspider:session:"  # + digest, a hash: a cookie's identity -> JSON, the Cookie
SESSION_USES = "picspider:session_uses:"  # + digest, a sorted set: identities by their last use
PAGE_KIND = "picspider:page_kind:"  # + digest: what `engine: auto` found; see lua/page_kinds.lua
# + task, a hash: child id -> its message, or "" once queued; and child id + " host" -> its host
CHILDREN = "picspider:children:"

BATCH = "picspider:batch:"  # + name, a hash: its counts and state; see lua/shared/batches.lua
BATCH_QUEUES = "picspider:batch_queues:"  # + name, a set: the `lanes` of the queues that it is in
BATCH_SPILLS = "picspider:batch_spills:"  # + name, a list: its files of spilled failures
BATCH_SEEN = "picspider:batch_seen:"  # + name, a hash: the ids of the URLs that it has followed
UNWANTED_SPILLS = "picspider:unwanted_spills"  # list: such files that are to be removed
BATCHES = "picspider:batches"  # sorted set: names by number
BATCHES_IDLE = "picspider:batches:idle"  # sorted set: those with nothing pending, by since when
BATCHES_AWAITING = "picspider:batches:awaiting"  # sorted set: names by the seal that they wait for
BATCHES_RETRYING = "picspider:batches:retrying"  # sorted set: names by when that is taken to end
BATCH_SERIAL = "picspider:batches:serial"  # the latest number of a batch, a lane or a seal
ALL_SEALED = "picspider:sealed"  # sorted set: the sealed start keys that batches wait for, by seal

DATASET = (
    "picspider:dataset:"  # + id, a hash: its spec and its packing; see lua/shared/datasets.lua
)
DATASET_BATCHES = "picspider:dataset_batches:"  # + id, a set: the batches that write it
DATASET_ROWS = "picspider:dataset_rows:"  # + id, a hash: sample id -> JSON, a PendingRow
DATASET_SAMPLES = "picspider:dataset_samples:"  # + id, a list: JSON, samples that await a shard
DATASET_RECORDS = "picspider:dataset_records:"  # + id, a list: JSON, records that await a file
DATASET_PUSHES = "picspider:shared:dataset_pushes:"  # + id, a hash: push -> JSON, a Push
DATASET_GONE = "picspider:shared:dataset_gone:"  # + push, a set: samples whose pictures are gone
DATASETS_DUE = "picspider:datasets_due"  # set: the ids of those that workers have to attend to

RESULTS = "picspider:results:"  # + `reply_to`, a list: records
CALLBACKS = "picspider:callbacks"  # hash: id -> JSON, a Callback
CALLBACK_HOSTS = "picspider:callbacks:hosts"  # sorted set: their hosts, by the time of their turn
CALLBACKS_DUE = "picspider:callbacks:due:"  # + host, a sorted set: ids by the time they are due
CALLBACKS_RESTING = "picspider:callbacks:resting:"  # + host: the end of its rest after a failure

SITES = "picspider:sites"  # hash: pattern -> JSON, a SiteRule
SITES_VERSION = "picspider:sites:version"  # changes with them
SITE_SLOTS = "picspider:sites:slots"  # hash: worker id -> JSON, its downloads under such rules
RATE = "picspider:rate:"  # + host or pattern: the time of its next request
PAUSE = "picspider:pause:"  # + host: the time before which its backlog is left alone
ANSWERED = "picspider:answered:"  # + host: "route URL" of a request that it answered lately
HEALTH = "picspider:health:"  # + host: JSON about its recent trouble; see lua/shared/health.lua

TEAMS = "picspider:shared:teams"  # hash: name -> JSON, a StoredTeam
TEAM_COUNTS = "picspider:shared:team_counts"  # hash: "team:pending" and the like -> its tasks
AUDIT = "picspider:shared:audit"  # stream: JSON, who did what
SIGNING_SALT = "picspider:shared:signing_salt"  # of the key that gateways sign with

PLACEHOLDERS = "picspider:shared:placeholders"  # stream: JSON, the latest Verdicts
SERVICES = "picspider:shared:services:"  # + machine, a hash: pid -> JSON; see presence.py

_SHARED = {name.lower(): key for name, key in globals().items() if name.isupper()}
_QUEUE_STEMS = ("sealed", "turns", "waiting_lanes", "held", "pace")
_SHARED_STEMS = tuple(key for key in _SHARED.values() if key.endswith(":"))
# The words that follow `picspider:` in the longer keys above. A spider of such a name is escaped.
# Adding or removing one moves that spider's stored queue: put a new stem under `picspider:shared:`.
_RESERVED_NAMES = frozenset(
    """
    answered batch batch_queues batch_seen batch_spills batches bloom callbacks children dataset
    dataset_batches dataset_records dataset_rows dataset_samples done fetch_counts fetches finished
    gallery health page_kind pause rate reply results session session_uses shared sites
    """.split()  # noqa: SIM905
)
_LANE_KEY = re.compile(r"(fast|backlog|batch:\d+|suspects:\d+):(hosts|ready:.*)", re.DOTALL)


def queue_prefix(start_key: str) -> str:
    """Return what the keys of a queue start with. It starts no other queue's key, or shared one."""
    name, _, suffix = start_key.partition(":")
    if name and name not in _RESERVED_NAMES and suffix == "start_urls":
        return f"picspider:{name}:"
    return f"picspider::{quote(start_key, safe='')}:"


def former_prefix(start_key: str) -> str:
    """Return the prefix that formats 1 and 2 gave a queue."""
    return f"picspider:{start_key.removesuffix(':start_urls')}:"


def _check_start_key(key: str) -> None:
    """Refuse a start key that is one of picspider's own keys, since it can't be escaped."""
    in_queue = re.fullmatch(r"picspider::?[^:]+:(.*)", key, re.DOTALL)
    is_shared = key in _SHARED.values() or key.startswith(_SHARED_STEMS)
    if is_shared or (in_queue and QueueKeys.has_key(in_queue[1])):
        raise ConfigError(
            f"The start key {key!r} is a key that picspider uses itself. Give the spider a name or "
            "a `redis_key` that does not start with `picspider:`, or change REDIS_START_URLS_KEY."
        )


@dataclass(frozen=True, kw_only=True)
class QueueKeys:
    """Names the keys of one spider's queue."""

    start: str  # list, set or sorted set: messages as callers push them
    seals: str  # list: the numbers of its sealed start keys; see lua/shared/start_keys.lua
    sealed: str  # + seal: what the start key held then
    sorting_duty: str  # the worker that has been shown the oldest unsorted messages
    # + lane + ":hosts", a sorted set: the hosts that have ready tasks, by the time of their turn.
    # + lane + ":ready:" + host, a list: their ids.
    # A lane is `fast`, `batch:N`, `suspects:N`, or `backlog` for tasks that have no batch yet.
    lanes: str
    priorities: str  # sorted set: those of the batches that have ready tasks
    # + priority, a sorted set: those batches, by the time of their last turn. A team has both of
    # these to itself, as "of:TEAM" and "PRIORITY:TEAM". + "teams": those, by their last turn.
    turns: str
    resting: str  # sorted set: "last-turn batch" of those left out for now, by until when
    cancelled_lanes: str  # set: the lanes whose tasks are all cancelled
    messages: str  # hash: task id -> the message as it was sent
    states: str  # hash: task id -> JSON, a TaskState
    delayed: str  # sorted set: task ids by the time that they are due
    parked: str  # list: task ids that wait for a proxy to return
    suspects: str  # list: task ids that killed workers, as format 1 kept them
    suspect_groups: str  # sorted set: the sizes N for which a lane `suspects:N` has tasks
    suspect_duty: str  # the worker that tries the suspects
    waiting: str  # sorted set: hosts in trouble, by the number of their ready tasks
    waiting_lanes: str  # + such a host, a hash: lane -> batch, where it has tasks
    workers: str  # sorted set: worker ids by the end of their leases
    reports: str  # hash: worker id -> JSON, what it last said of itself
    held: str  # + worker, a set: the ids of the tasks that it holds
    failed: str  # stream: failed tasks, whole
    failed_hosts: str  # sorted set: "reason host" by its count in that stream
    failed_reasons: str  # sorted set: reasons by their count in that stream
    failed_statuses: str  # sorted set: the same for HTTP statuses
    spill_duty: str  # is set while a worker spills that stream's oldest failures
    counts: str  # hash: totals since Redis was empty
    pace: str  # + slot of time, a hash: the tasks finished in it
    script_errors: str  # hash: script -> how often it has failed
    wake: str  # channel: a task has become ready
    moved: str  # is set once what was under `former_prefix` has been moved here

    @classmethod
    def for_start_key(cls, start: str) -> Self:
        """Return the keys of the queue that a start key feeds. Another start key has other keys."""
        _check_start_key(start)
        prefix = queue_prefix(start)
        plain = {name: prefix + name for name in cls.__dataclass_fields__}
        stems = {name: f"{prefix}{name}:" for name in _QUEUE_STEMS}
        return cls(**plain | stems | {"lanes": prefix, "start": start})

    @classmethod
    def has_key(cls, name: str) -> bool:
        """Return whether a queue has, or could have, a key of this name after its prefix."""
        stem, colon, _ = name.partition(":")
        if colon:
            return stem in _QUEUE_STEMS or _LANE_KEY.fullmatch(name) is not None
        return name in cls.__dataclass_fields__.keys() - {"start", "lanes", *_QUEUE_STEMS}

    def named(self, name: str) -> str:
        """Return this queue's key of that name, or the shared one."""
        return str(_SHARED.get(name) or getattr(self, name))
