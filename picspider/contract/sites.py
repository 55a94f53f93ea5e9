"""Defines site rules, which say how the whole fleet treats the hosts that match a pattern."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from picspider.contract import fields as types
from picspider.contract.cookies import is_same_site
from picspider.contract.outcomes import TaskError
from picspider.contract.secrets import HIDDEN, is_credential_header
from picspider.contract.urls import parse_url

MAX_RULES, MAX_WILDCARD_RULES = 1000, 100

_PATTERN = re.compile(r"([a-z0-9_*.-]{1,253}|\[[0-9a-f:.]+\])(:\d{1,5})?")
_RANGE_OF_ADDRESSES = re.compile(r"\d+\.[\d.*]+(:\d+)?")
_SENT_FOR_ANY_TEAM = ("referer", "origin", "user-agent", "accept", "accept-language")
_MAX_STARS = 3  # Each multiplies the time that a long host name takes not to match.


class SiteRule(BaseModel):
    """Sets how some hosts are treated. The rest comes from a wider rule, or the settings."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    rate: float | None = Field(
        None, ge=1e-6, description="Requests a second, for the whole fleet.", examples=[5]
    )
    concurrency: int | None = Field(
        None, ge=1, le=1_000_000, description="Requests at once, for the whole fleet."
    )
    header: types.Headers | None = Field(
        None, repr=False, description="Sent to those hosts alone. The values are never shown."
    )
    proxy: types.Toggle | None = Field(
        None, description="0 goes direct and 1 uses the proxy pool, whatever a task says."
    )
    teams: tuple[str, ...] | None = Field(
        None, description="The teams whose tasks get all of `header`. Others get no secret of it."
    )
    paused: bool | None = Field(None, description="Its tasks wait.")

    def shown(self, pattern: str) -> dict[str, Any]:
        """Return the rule as the API shows it, with its headers' values hidden."""
        hidden = {"header": dict.fromkeys(self.header, HIDDEN)} if self.header else {}
        return {"pattern": pattern, **self.model_dump(exclude_none=True), **hidden}


def site_pattern(text: str) -> str:
    """Return a host pattern, spelled as hosts are in the queue. Raises ValueError."""
    pattern = text.strip().lower()
    if not pattern.isascii() and "/" not in pattern:
        try:
            pattern = parse_url(f"http://{pattern}/").host
        except TaskError:
            pattern = ""
    found = _PATTERN.fullmatch(pattern)
    if not found or pattern.count("*") > _MAX_STARS or found[2] in (":80", ":443"):
        raise ValueError(
            f"{text[:100]!r} is not a host pattern, such as example.org, *.example.org or "
            "example.org:8080. It has no scheme, no path, and no port 80 or 443"
        )
    return pattern


def matches(pattern: str, host: str) -> bool:
    """Say whether a pattern covers a host. One with no port covers every port."""
    return any(map(_compiled(pattern).fullmatch, (host, re.sub(r":\d+$", "", host))))


def names_one_site(pattern: str) -> bool:
    """Say whether all the hosts of a pattern have one owner, as those of `*.example.org` do."""
    if "*" not in pattern or _RANGE_OF_ADDRESSES.fullmatch(pattern):
        return True
    domain = pattern.rpartition("*")[2].partition(".")[2]
    try:
        return is_same_site(parse_url(f"http://a.{domain}/"), parse_url(f"http://b.{domain}/"))
    except TaskError:
        return False


def refuse_shared_credentials(pattern: str, headers: Iterable[str]) -> None:
    """Raise ValueError if a credential among the headers would go to more than one site."""
    credentials = list(filter(is_credential_header, headers))
    if credentials and not names_one_site(pattern):
        raise ValueError(
            f"{credentials[0]} is a credential, and {pattern!r} covers other people's sites. Name "
            "the site that it is for, such as example.org or *.example.org"
        )


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> re.Pattern[str]:
    anything = r"[\d.]*" if _RANGE_OF_ADDRESSES.fullmatch(pattern) else ".*"
    return re.compile(re.escape(pattern).replace(r"\*", anything))


def _without_shared_credentials(pattern: str, rule: SiteRule) -> SiteRule:
    """Return what may be sent of a stored rule. Format 2 let a rule for `*` have a credential."""
    if not rule.header or names_one_site(pattern):
        return rule
    kept = {name: value for name, value in rule.header.items() if not is_credential_header(name)}
    return rule.model_copy(update={"header": kept})


def closest_first(patterns: Iterable[str]) -> list[str]:
    """Return patterns from the most specific to the least: plain hosts, then longer ones."""
    return sorted(patterns, key=lambda one: ("*" in one, -len(one.replace("*", "")), one))


class SiteRules:
    """Finds what the rules say of a host. Each field comes from the closest rule that has it."""

    def __init__(self, rules: Mapping[str, SiteRule]) -> None:
        self._exact = {
            pattern: _without_shared_credentials(pattern, rule)
            for pattern, rule in rules.items()
            if rule.header or rule.proxy is not None
        }
        self._wildcards = [
            (_compiled(pattern), self._exact.pop(pattern))
            for pattern in closest_first(self._exact)
            if "*" in pattern
        ]

    def headers_for(self, host: str, team: str | None = None) -> dict[str, str]:
        """Return the headers for a host. A team could have a site echo them, so it gets fewer."""
        by_name = {
            name.lower(): (name, value)
            for rule in reversed(self._matching(host))
            for name, value in (rule.header or {}).items()
            if not team or team in (rule.teams or ()) or name.lower() in _SENT_FOR_ANY_TEAM
        }
        return dict(by_name.values())

    def proxy_for(self, host: str) -> int | None:
        """Return the `proxy` of the closest rule that sets one for a host, or None."""
        return next((rule.proxy for rule in self._matching(host) if rule.proxy is not None), None)

    def _matching(self, host: str) -> list[SiteRule]:
        if not (self._exact or self._wildcards):
            return []
        names = (host, re.sub(r":\d+$", "", host))
        return [self._exact[name] for name in names if name in self._exact] + [
            rule for pattern, rule in self._wildcards if any(map(pattern.fullmatch, names))
        ]
