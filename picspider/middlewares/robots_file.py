"""Reads a robots.txt, as RFC 9309 says."""

import re
from dataclasses import dataclass, field
from typing import Self

from protego import Protego
from scrapy.crawler import Crawler
from scrapy.robotstxt import RobotParser
from scrapy.utils.python import to_unicode
from w3lib.encoding import html_to_unicode

from picspider.contract.product_tokens import product_token

PARSED_BYTES = 512 * 1024  # RFC 9309, section 2.5, asks for at least 500 KiB.

_ANYONE = "*"
# Both take the slips that Protego takes, such as a missing colon and `Dissallow`.
_AGENT_LINE = re.compile(r"user[ -]?agent\b[\s:]*(\*(?!\S)|[\w-]*)", re.IGNORECASE)
_RULE_LINE = re.compile(r"(allow|di[as]+l+[ao]w)\b", re.IGNORECASE)


@dataclass
class _Group:
    tokens: set[str] = field(default_factory=set)
    lines: list[str] = field(default_factory=list)
    has_rules: bool = False


class RobotsFile(RobotParser):
    """Holds the rules of one robots.txt.

    Protego matches the paths. The groups are chosen here, because Protego gives the group for
    `pic` to `picspider`, and does not give it the group for `picspider/1.0`.
    """

    def __init__(self, body: bytes) -> None:
        self._groups = _groups_in(_lines_of(body))
        self._tokens = {token for group in self._groups for token in group.tokens}
        self._rules: dict[str, Protego] = {}

    @classmethod
    def from_crawler(cls, crawler: Crawler, robotstxt_body: bytes) -> Self:
        return cls(robotstxt_body)

    def allowed(self, url: str | bytes, user_agent: str | bytes) -> bool:
        """Return whether the file lets a user agent fetch a URL."""
        return self._rules_for(user_agent).can_fetch(to_unicode(url), _ANYONE)

    def crawl_delay(self, user_agent: str | bytes) -> float | None:
        """Return the seconds that the file asks a user agent to leave between requests."""
        return self._rules_for(user_agent).crawl_delay(_ANYONE)

    def _rules_for(self, user_agent: str | bytes) -> Protego:
        """Return the rules of all groups that name this crawler, or else of those for `*`."""
        token = product_token(to_unicode(user_agent, errors="replace"))
        if token not in self._tokens:
            token = _ANYONE
        if token not in self._rules:
            lines = [line for one in self._groups if token in one.tokens for line in one.lines]
            self._rules[token] = Protego.parse("\n".join([f"User-agent: {_ANYONE}", *lines]))
        return self._rules[token]


def _lines_of(body: bytes) -> list[str]:
    """Return the whole lines within the size limit, without their comments."""
    _, text = html_to_unicode("charset=utf-8", body[:PARSED_BYTES])
    lines = re.split(r"[\r\n]", text)
    if len(body) > PARSED_BYTES:
        lines.pop()  # Cut short, `Disallow: /private` could read `Disallow: /`.
    return [line.partition("#")[0].strip() for line in lines]


def _groups_in(lines: list[str]) -> list[_Group]:
    """Split lines into groups. Only a rule ends a run of `User-agent` lines (section 2.2.4)."""
    groups: list[_Group] = []
    for line in filter(None, lines):
        if agent := _AGENT_LINE.match(line):
            if not groups or groups[-1].has_rules:
                groups.append(_Group())
            groups[-1].tokens.add(agent[1].lower())
        elif groups:
            groups[-1].lines.append(line)
            groups[-1].has_rules |= bool(_RULE_LINE.match(line))
    return groups
