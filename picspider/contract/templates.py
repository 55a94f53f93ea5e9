"""Fills in texts with fields in braces, as `--url-template` and `--name` take them."""

import re
from collections.abc import Callable

# Not str.format, since a column's name may hold dots, colons and brackets.
_PART = re.compile(r"\{\{|\}\}|\{([^{}]+)\}|[{}]")


class Template:
    """Fills in each `{name}`. A doubled brace is itself, and a stray one raises ValueError."""

    def __init__(self, text: str) -> None:
        parts = list(_PART.finditer(text))
        if any(len(part[0]) == 1 for part in parts):
            raise ValueError("has a brace that is not part of a {field}")
        self.text = text
        self.fields = tuple(dict.fromkeys(part[1] for part in parts if part[1]))

    def filled(self, value_of: Callable[[str], str]) -> str:
        """Return the text with each field replaced by what `value_of` gives for its name."""
        return _PART.sub(lambda part: value_of(part[1]) if part[1] else part[0][0], self.text)
