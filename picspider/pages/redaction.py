"""Keeps what a task has typed into a page out of its record."""

import json
import re
from collections.abc import Collection, Iterable
from html import escape
from typing import Any

HIDDEN = "***"

# Hiding a shorter one everywhere would riddle the page, and so give it away.
_SHORTEST = 4
# A pattern for every spelling of a longer text would take seconds to compile.
_LONGEST_ESCAPED = 1000
_NOTHING = "(?!)"  # a pattern that never matches


def redacted(value: Any, typed: Collection[str], passwords: Collection[str]) -> Any:
    """Return JSON data with nothing typed in the queries of URLs, and no password anywhere."""
    in_urls = _in_queries(typed)
    in_text = _in_queries(one for one in typed if len(one) >= _SHORTEST)
    anywhere = re.compile(_any_of(one for one in passwords if len(one) >= _SHORTEST))

    def clean(part: Any, key: str) -> Any:
        if isinstance(part, dict):
            return {name: clean(item, name) for name, item in part.items()}
        if isinstance(part, list):
            return [clean(item, key) for item in part]
        if not isinstance(part, str) or key == "task_id":
            return part
        in_queries = in_urls if key.lower().endswith("url") else in_text
        return anywhere.sub(HIDDEN, in_queries.sub(rf"\1{HIDDEN}", part))

    return clean(value, "")


def without(text: str, secrets: Collection[str]) -> str:
    """Return a text with each of the secrets masked."""
    return re.sub(_any_of(secrets), HIDDEN, text)


def _in_queries(texts: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern for any of the texts as a parameter's whole value. Its group is the name."""
    return re.compile(rf"""([?&;#][\w.%\[\]-]{{1,100}}=)(?:{_any_of(texts)})(?![^&#"'<>\s\\])""")


def _any_of(texts: Iterable[str]) -> str:
    """Return a pattern for any of the texts."""
    # The longest goes first, or hiding one that it starts with would leave its end showing.
    longest_first = sorted(filter(None, texts), key=len, reverse=True)
    return "|".join(map(_spellings, longest_first)) or _NOTHING


def _spellings(text: str) -> str:
    """Return a pattern for a text, with any of its letters escaped as in a URL, HTML or JSON."""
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
