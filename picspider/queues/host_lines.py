"""Keeps a queue's ready tasks in memory, in a line for each host, and gives the hosts turns."""

import heapq
import itertools
import math
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Iterator

from picspider.config import Config
from picspider.queues.health import Health, HostHealth, now_ms
from picspider.queues.limits import Pace, Sharing
from picspider.queues.tickets import Ticket

# A claim that comes this late for a host's turn does not push the following turns back.
_RATE_SLACK_MS = 20
# Probes are spaced so that, when each hangs until its time-out, a slot is still free for the next.
_PROBE_MS, _LATER_PROBE_MS, _LATER_AFTER_MS = 1000, 2000, 10_000
_PROBES_OF_A_STRANGER = 4
# While this many other hosts have work, waiting is free, so a stranger's attempts are spread out.
_MANY_HOSTS, _UNHURRIED_PROBE_MS = 200, 5000
_WARM_HOSTS = 64
_PLACES_FOR_A_TURN = 8
# Multiples of this fall evenly over a backlog, however many there are.
_GOLDEN_FRACTION = 0.6180339887
_DRAWS, _MOST_SKIPPED = 8, 1000


class HostLines:
    """Hands out tasks across hosts in turn, as each host's health and rate allow."""

    def __init__(self, config: Config, health: HostHealth, sharing: Sharing) -> None:
        self._config = config
        self._health = health
        self._sharing = sharing
        self._lines: dict[str, deque[Ticket]] = {}
        # Each host that has a line is either due, or rests until its next turn.
        self._due: OrderedDict[str, None] = OrderedDict()
        # Some of those may go ahead of their turns: hosts that have never answered, so that the
        # dead are found while there is other work; and those with a connection that is still open.
        self._strangers: deque[str] = deque()
        self._warm: deque[str] = deque(maxlen=_WARM_HOSTS)
        self._places = itertools.cycle(range(_PLACES_FOR_A_TURN))
        self._resting: dict[str, float] = {}
        self._alarms: list[tuple[float, str]] = []
        self._rate_turns: dict[str, float] = {}

    @property
    def next_turn(self) -> float:
        """Return when the first resting host may be served again."""
        return self._alarms[0][0] if self._alarms else math.inf

    def length(self, host: str) -> int:
        """Return how many of a host's tasks are ready."""
        return len(self._lines.get(host, ()))

    def add(self, ticket: Ticket, *, goes_first: bool = False) -> None:
        """Put a task in its host's line."""
        if (host := ticket.state["host"]) not in self._lines:
            self._lines[host] = deque()
            self._due[host] = None
            if not self._health.has_answered(host):
                self._strangers.append(host)
        if "started" in ticket.state:
            self._hurry_if_stranger(host)
        (self._lines[host].appendleft if goes_first else self._lines[host].append)(ticket)

    def note_answer(self, host: str) -> None:
        """Look at a host again soon, since its trouble may be over and its connection is open."""
        if host in self._health.in_trouble:
            self._wake(host)
        elif host in self._due:
            self._warm.append(host)

    def take(self, most: int, busy: Counter[str]) -> list[Ticket]:
        """Take tasks that can start now, and count them in `busy`."""
        now, per_host = now_ms(), self._config.host_concurrency
        while self.next_turn <= now:
            turn, host = heapq.heappop(self._alarms)
            if self._resting.get(host) == turn:
                self._wake(host)
        # Each host gets an equal share of the slots before any gets more. Hosts that hang would
        # otherwise come to hold them all, since they never give one back.
        share = math.ceil(self._config.concurrency / (len(self._lines) + 1))
        taken = self._take_shortcuts(most, busy, min(share, per_host), now)
        for limit in sorted({min(share, per_host), per_host}):
            passed_over = 0
            while len(taken) < most and passed_over < len(self._due):
                equal_part = math.ceil((most - len(taken)) / len(self._due))
                host, _ = self._due.popitem(last=False)
                if (wanted := min(equal_part, limit - busy[host])) > 0:
                    some = self._serve(host, wanted, now)
                    busy[host] += len(some)
                    taken += some
                    passed_over = 0
                else:
                    self._due[host] = None
                    passed_over += 1
        return taken

    def take_rate_turn(self, host: str) -> float:
        """Spend one request of a host's rate and return 0, or return the milliseconds to wait."""
        now = now_ms()
        allowed, turn = self._rate_allows(host, now)
        self._spend_rate(host, min(allowed, 1), turn)
        return 0 if allowed else turn - now

    def forget_past_turns(self) -> None:
        """Drop the turns of rates that have come, which a list of many hosts would pile up."""
        past = now_ms() - _RATE_SLACK_MS
        self._rate_turns = {name: turn for name, turn in self._rate_turns.items() if turn > past}

    def _wake(self, host: str) -> None:
        if self._resting.pop(host, None):
            self._due[host] = None
            self._hurry_if_stranger(host)

    def _hurry_if_stranger(self, host: str) -> None:
        if not self._health.has_answered(host):
            self._strangers.appendleft(host)

    def _take_shortcuts(
        self, most: int, busy: Counter[str], limit: int, now: float
    ) -> list[Ticket]:
        """Take a task each from hosts that may go ahead. Some room is always left for the turns."""
        taken: list[Ticket] = []
        for place in itertools.islice(self._places, max(most, 0)):
            while place and (self._strangers or self._warm):
                host = self._strangers.popleft() if self._strangers else self._warm.pop()
                if host in self._due and busy[host] < limit:
                    del self._due[host]
                    taken += (some := self._serve(host, 1, now))
                    busy[host] += len(some)
                    break
        return taken

    def _serve(self, host: str, wanted: int, now: float) -> list[Ticket]:
        """Take some of a host's tasks, and give the host its next turn."""
        line, health = self._lines[host], self._health.in_trouble.get(host)
        turn = 0.0
        taken = list(_given_up(line, health, wanted, now)) if health else []
        if health and not taken:
            turn = max(health.paused_until, health.next_turn if health.state else 0)
        if not taken and turn <= now:
            allowed, turn = self._rate_allows(host, now)
            if allowed:
                is_unhurried = len(self._due) >= _MANY_HOSTS
                taken = _take_from(
                    line=line,
                    health=health,
                    wanted=min(wanted, allowed),
                    now=now,
                    is_unhurried=is_unhurried,
                )
                turn = self._spend_rate(host, len(taken), turn)
        if not line:
            del self._lines[host]
        elif turn > now:
            self._resting[host] = turn
            heapq.heappush(self._alarms, (turn, host))
        else:
            self._due[host] = None
        return taken

    def _rate_allows(self, host: str, now: float) -> tuple[int, float]:
        if not (pace := self._sharing.pace_of(host, self._config)):
            return self._config.concurrency, now
        if pace.moment is None:
            return _turns_due(self._rate_turns.get(pace.name, now), pace.interval, now)
        return _moments_due(self._rate_turns.get(pace.name, 0), pace, now)

    def _spend_rate(self, host: str, count: int, turn: float) -> float:
        if pace := self._sharing.pace_of(host, self._config):
            turn = self._rate_turns[pace.name] = turn + count * pace.interval
        return turn


def _moments_due(turn: float, pace: Pace, now: float) -> tuple[int, float]:
    """Return the same as `_turns_due`, where each turn must be at this machine's own moment."""
    assert pace.moment is not None
    # The two clocks drift, so a turn that was worked out earlier may be just past its moment.
    earliest = max(turn - pace.interval / 2, now - max(pace.leeway, _RATE_SLACK_MS))
    on_the_wall = time.time() * 1000 + earliest - now_ms()
    turn = earliest + (pace.moment - on_the_wall) % pace.interval
    return 0 if turn > now else int((now - turn) // pace.interval) + 1, turn


def _turns_due(turn: float, interval: float, now: float) -> tuple[int, float]:
    """Return how many requests fit, one an interval from `turn` on, and where that count starts."""
    turn = max(turn, now - _RATE_SLACK_MS)
    return 0 if turn > now else int((now - turn) // interval) + 1, turn


def _given_up(line: deque[Ticket], health: Health, wanted: int, now: float) -> Iterator[Ticket]:
    """Take, to be failed untried, the first tasks that came before their host was given up on."""
    for _ in range(min(wanted, len(line)) if health.state and health.dead_until > now else 0):
        state = line[0].state
        if state.get("spared") or state["queued"] >= health.dead_before:
            return
        state["notice"] = {
            "kind": "given_up",
            "reason": health.reason,
            "detail": health.detail,
            "http_code": health.http_code,
            "proxied": health.proxied,
            "seconds": (now - health.since) / 1000,
        }
        yield line.popleft()


def _take_from(
    line: deque[Ticket], health: Health | None, wanted: int, now: float, is_unhurried: bool
) -> list[Ticket]:
    """Take what a host's trouble allows, and set the time of the next."""
    wanted = min(wanted, len(line))
    if health and health.state == "down" and is_unhurried and not health.patient:
        health.next_turn = now + _UNHURRIED_PROBE_MS
        return _probes(line, health, 1)
    if health and health.state == "down":
        is_later = health.patient and now - health.since > _LATER_AFTER_MS
        health.next_turn = now + (_LATER_PROBE_MS if is_later else _PROBE_MS)
        return _probes(line, health, min(wanted, 1 if health.patient else _PROBES_OF_A_STRANGER))
    if health and health.skip:  # Get past a run of bad URLs.
        line.rotate(-min(int(len(line) * (1 - _GOLDEN_FRACTION)), _MOST_SKIPPED))
        health.skip = False
    if health and health.state:
        due, turn = _turns_due(health.next_turn, health.interval, now)
        wanted = min(wanted, due)
        health.next_turn = turn + wanted * health.interval
        if health.refuses_most:
            return _probes(line, health, wanted)
    return [line.popleft() for _ in range(wanted)]


def _probes(line: deque[Ticket], health: Health, wanted: int) -> list[Ticket]:
    """Take tasks from all over a line, untried ones if it can, since bad URLs come in runs."""
    probes = []
    for _ in range(wanted):
        for _ in range(_DRAWS):
            health.probes += 1
            place = int(health.probes * _GOLDEN_FRACTION % 1 * len(line))
            if "started" not in line[place].state:
                break
        line[place].state["notice"] = {"kind": "probe"}
        probes.append(line[place])
        del line[place]
    return probes
