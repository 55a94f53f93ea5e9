"""Finds unknown fields that look like a misspelling of a real one."""

import difflib
from collections.abc import Collection
from functools import lru_cache

_MAX_NAMES, _MAX_NAME_LENGTH = 50, 40


def near_misses(fields: frozenset[str], given: Collection[str]) -> list[str]:
    """Return a warning for each given name that looks like a misspelt field."""
    # A caller who gives the real field too means something else by it.
    unknown = [name for name in given if name not in fields and len(name) <= _MAX_NAME_LENGTH]
    return [
        f"`{name}` is not a field, and was ignored; did you mean `{meant}`?"
        for name in unknown[:_MAX_NAMES]
        if (meant := _nearest(name, fields)) and meant not in given
    ]


@lru_cache(maxsize=1024)
def _nearest(name: str, fields: frozenset[str]) -> str | None:
    by_letters = {field.lower(): field for field in fields}
    letters = name.lower().replace("_", "").replace("-", "")
    found = difflib.get_close_matches(letters, by_letters, n=1, cutoff=0.8)
    return by_letters[found[0]] if found else None
