"""Remembers the pictures that hosts have sent a worker, in bounded memory."""

import asyncio

from cachetools import LRUCache

from picspider.placeholders.addresses import Sighting
from picspider.placeholders.trial import Case, HostTrials

_HOSTS_KEPT, _PICTURES_KEPT = 8000, 20_000
_LONGEST_URL = 1000
# For each host: how many different pictures are kept, and how many suspects wait for more of them.
OTHERS_KEPT, _WAITING_KEPT = 8, 8
SIGHTINGS_KEPT = 3


class Suspect:
    """Holds one picture of one host, with the first few different URLs that gave it."""

    __slots__ = ("count", "is_cleared", "sightings", "trial")

    def __init__(self, sighting: Sighting) -> None:
        self.sightings = [sighting]
        self.count = 0
        self.is_cleared = False
        self.trial: asyncio.Task[None] | None = None


class HostEvidence:
    """Holds what is known of one host."""

    __slots__ = ("has_placeholders", "name", "others", "trials", "waiting")

    def __init__(self, name: str) -> None:
        self.name = name
        self.trials = HostTrials()
        self.has_placeholders = False
        self.others: list[Sighting] = []
        self.waiting: list[Suspect] = []

    def case_against(self, suspect: Suspect, *, replaces_another: bool = False) -> Case:
        """Return the case for a trial: a suspect's sightings, and the host's other pictures."""
        others = [one for one in self.others if one.sha256 != suspect.sightings[0].sha256]
        return Case(self.name, list(suspect.sightings), others, replaces_another)


class Evidence:
    """Takes in sightings, and says which pictures are worth a trial."""

    def __init__(self) -> None:
        self._hosts: LRUCache[str, HostEvidence] = LRUCache(_HOSTS_KEPT)
        self._suspects: LRUCache[tuple[str, str], Suspect] = LRUCache(_PICTURES_KEPT)

    def host(self, name: str) -> HostEvidence:
        """Return what has been seen of a host, which is nothing for a new one."""
        if not (host := self._hosts.get(name)):
            host = self._hosts[name] = HostEvidence(name)
        return host

    def add(
        self, host: HostEvidence, sighting: Sighting, *, replaces_another: bool
    ) -> list[tuple[Suspect, Case | None]]:
        """Return the suspects that a sighting bears on, each with its case if one is due."""
        if len(sighting.url) + len(sighting.final_url) > 2 * _LONGEST_URL:
            return []
        host.trials.pictures += 1
        has_news, due = True, []
        if suspect := self._suspects.get((host.name, sighting.sha256)):
            has_news = self._add_again(suspect, sighting)
        else:
            suspect = self._suspects[host.name, sighting.sha256] = Suspect(sighting)
            if len(host.others) < OTHERS_KEPT:
                host.others.append(sighting)
                due += [(one, host.case_against(one)) for one in host.waiting]
        suspect.count += 1
        case = None
        is_plain = len(suspect.sightings) == 1 and sighting.url == sighting.final_url
        if replaces_another or (has_news and not is_plain):
            case = host.case_against(suspect, replaces_another=replaces_another)
            if not case.is_suspect(host_has_placeholders=host.has_placeholders):
                case = None
            elif suspect not in host.waiting and len(host.waiting) < _WAITING_KEPT:
                host.waiting.append(suspect)
        return [*due, (suspect, case)] if case or suspect.trial else list(due)

    def _add_again(self, suspect: Suspect, sighting: Sighting) -> bool:
        """Return whether a sighting is news: another URL, or twice as many as at the last trial."""
        known = suspect.sightings
        if len(known) == SIGHTINGS_KEPT:
            return suspect.count.bit_count() == 1
        identity = sighting.identity
        if is_new := all(one.identity != identity for one in known):
            known.append(sighting)
        return is_new
