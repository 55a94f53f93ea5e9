"""Proves that a picture is a placeholder, by asking its host for addresses that don't exist."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from picspider.placeholders.addresses import Pattern, Sighting, patterns_for
from picspider.placeholders.verdicts import Verdict

# A host that picks one of two real pictures by the URL passes for a placeholder once in 32 times.
_PROBES_FOR_PROOF = 5
_FIRST_PROBES, _PICTURES_FOR_ANOTHER = 30, 200
_PATTERNS_KEPT = 64


class Case(NamedTuple):
    """Holds one picture that a host has sent for several URLs, and some of its other pictures."""

    host: str
    sightings: Sequence[Sighting]
    others: Sequence[Sighting]
    replaces_another: bool = False  # Its URL used to give a picture of another size.

    @property
    def has_one_target(self) -> bool:
        """Return whether all its URLs were redirected to the same place."""
        targets = {one.target for one in self.sightings}
        return len(targets) == 1 and all(targets)

    @property
    def is_named_as_one(self) -> bool:
        """Return whether all its URLs were redirected to a name such as `removed.png`."""
        return all(one.leads_to_a_stand_in for one in self.sightings)

    @property
    def witnesses(self) -> list[Sighting]:
        """Return the other pictures, without those that may be this one in another size."""
        own = {one.identity for one in self.sightings}
        return [one for one in self.others if one.identity not in own]

    @property
    def can_be_proven(self) -> bool:
        """Return False for a host that has sent only this picture, and may have just that one."""
        is_redirect = self.is_named_as_one or (self.has_one_target and len(self.sightings) > 1)
        # Two that differ in the size or the format that was asked for may be the same photograph.
        variants = [one.variant for one in (self.sightings[0], *self.witnesses)]
        return is_redirect or self.replaces_another or len(set(variants)) < len(variants)

    @property
    def is_proven_by_its_name(self) -> bool:
        """Return whether several items lead to such a name, in a folder that real ones don't."""
        # URLs that have the same numbers may be those of one item.
        items = {tuple(re.findall(r"\d+", " ".join(one.identity))) for one in self.sightings}
        are_several = len(items) > 1 or (items == {()} and len(self.sightings) > 2)
        folder = self.sightings[0].target.rpartition("/")[0]
        is_usual = any(
            one.target and one.target.rpartition("/")[0] == folder for one in self.others
        )
        return self.is_named_as_one and are_several and not is_usual

    def is_suspect(self, *, host_has_placeholders: bool) -> bool:
        """Return whether there are grounds to ask the host. They are no proof."""
        if self.is_named_as_one or self.replaces_another:
            return True
        return len(self.sightings) >= (2 if self.has_one_target or host_has_placeholders else 3)


class Answer(NamedTuple):
    """Holds what a host has sent for a made-up address."""

    sha256: str = ""  # of its body, if that came with a status of 2xx
    target: str = ""  # where it was redirected to
    thumbnail: str = ""


# Fetches a URL. It returns None if the host is in trouble, or is not to be asked.
Probe = Callable[[str], Awaitable[Answer | None]]


class HostTrials:
    """Tries one host's suspects. It remembers the host's answers, and so asks rarely."""

    def __init__(self) -> None:
        self.pictures = 0  # how many the host has sent, which earns more probes
        self._probes = 0
        self._answers: dict[str, list[Answer]] = {}
        self._one_at_a_time: asyncio.Lock | None = None

    async def verdict_on(self, case: Case, probe: Probe) -> Verdict | None:
        """Return what the host's answers show, or None if they can show nothing yet."""
        if not case.can_be_proven:
            return None
        first = case.sightings[0]
        found = Verdict(host=case.host, sha256=first.sha256)
        self._one_at_a_time = self._one_at_a_time or asyncio.Lock()
        async with self._one_at_a_time:
            is_cleared = True
            for pattern in patterns_for(first, case.witnesses):
                answers = await self._answers_like(first, pattern, probe)
                if answers:
                    is_by_redirect = all(one.target for one in answers)
                    update = {"is_by_redirect": is_by_redirect, "thumbnail": answers[0].thumbnail}
                    return found.model_copy(update=update)
                is_cleared &= answers is not None
        if case.is_proven_by_its_name:
            return found.model_copy(update={"is_by_redirect": True})
        return found.model_copy(update={"is_placeholder": False}) if is_cleared else None

    async def _answers_like(
        self, suspect: Sighting, pattern: Pattern, probe: Probe
    ) -> list[Answer] | None:
        """Return the answers if all are the suspect, [] if any is not, and None if some lack."""
        if len(self._answers) >= _PATTERNS_KEPT and pattern.key not in self._answers:
            del self._answers[next(iter(self._answers))]
        answers = self._answers.setdefault(pattern.key, [])
        while all(one.sha256 == suspect.sha256 for one in answers):
            if len(answers) == _PROBES_FOR_PROOF:
                return answers
            if self._probes >= _FIRST_PROBES + self.pictures // _PICTURES_FOR_ANOTHER:
                return None
            self._probes += 1
            if not (answer := await probe(pattern.made_up())):
                return None
            answers.append(answer)
        return []
