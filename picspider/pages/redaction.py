"""Keeping what a task has typed into a page out of its record."""

import json
import re
from collections.abc import Collection
from html import escape
from typing import Any

HIDDEN = "***"

# Hiding a shorter one everywhere would riddle the page, and so give it away.
_SHORTEST = 4
# A pattern for every spelling of a longer text would take seconds to compile.
_LONGEST_ESCAPED = 1000


def redacted(value: Any, typed: Collection[str], passwords: Collection[str], key: str = "") -> Any:
    """JSON data, with nothing typed in the queries of URLs, and no password anywhere."""
    if isinstance(value, dict):
        return {name: redacted(item, typed, passwords, name) for name, item in value.items()}
    if isinstance(value, list):
        return [redacted(item, typed, passwords, key) for item in value]
    if not isinstance(value, str) or key == "task_id":
        return value
    for text in typed:
        if len(text) >= _SHORTEST or key.lower().endswith("url"):
            in_query = rf"""([?&;#][\w.%\[\]-]{{1,100}}=){_spellings(text)}(?![^&#"'<>\s\\])"""
            value = re.sub(in_query, rf"\1{HIDDEN}", value)
    return without(value, [one for one in passwords if len(one) >= _SHORTEST])


def without(text: str, secrets: Collection[str]) -> str:
    for secret in filter(None, secrets):
        text = re.sub(_spellings(secret), HIDDEN, text)
    return text


def _spellings(text: str) -> str:
    """A pattern for it, with any of its letters escaped as in a URL, in HTML or in JSON."""
    return "".join(map(_letter, text)) if len(text) <= _LONGEST_ESCAPED else re.escape(text)


def _letter(letter: str) -> str:
    if letter.isascii() and letter.isalnum():
        return letter
    in_url = "".join(f"%{byte:02x}" for byte in letter.encode())
    in_json = (json.dumps(letter)[1:-1], f"\\u{ord(letter):04x}", f"\\{letter}")
    forms = {
        in_url,
        *in_json,
        escape(letter),
        f"&#{ord(letter)};",
        letter.replace(" ", "+"),
        letter,
    }
    return f"(?i:{'|'.join(map(re.escape, sorted(forms, key=len, reverse=True)))})"
