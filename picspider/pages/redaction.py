"""Keeping what a task has typed into a page out of its record."""

import html
import re
from collections.abc import Collection
from typing import Any
from urllib.parse import quote, quote_plus, unquote_plus

HIDDEN = "***"

_QUERY_VALUE = re.compile(r"(?<=[?&])([^=&#?]*=)([^&#]*)")
# Hiding a shorter one everywhere would riddle the page, and so give it away.
_SHORTEST_PASSWORD = 4


def redacted(value: Any, typed: Collection[str], passwords: Collection[str], key: str = "") -> Any:
    """JSON data, with nothing typed in its URLs' queries, and no password anywhere."""
    if isinstance(value, dict):
        return {name: redacted(item, typed, passwords, name) for name, item in value.items()}
    if isinstance(value, list):
        return [redacted(item, typed, passwords, key) for item in value]
    if not isinstance(value, str) or key == "task_id":
        return value
    if key.lower().endswith("url"):
        value = _QUERY_VALUE.sub(
            lambda pair: pair[1] + HIDDEN if unquote_plus(pair[2]) in typed else pair[0], value
        )
    return without(value, [one for one in passwords if len(one) >= _SHORTEST_PASSWORD])


def without(text: str, secrets: Collection[str]) -> str:
    for secret in filter(None, secrets):
        spellings = {secret, html.escape(secret), html.escape(secret, quote=False)}
        for spelling in spellings | {quote(secret, safe=""), quote_plus(secret)}:
            text = text.replace(spelling, HIDDEN)
    return text
