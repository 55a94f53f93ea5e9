"""Writes a run's own command, as its report shows it for the user to run again."""

import shlex
from collections.abc import Sequence

from picspider.contract.secrets import HIDDEN, is_credential_header, masked_text

# These were for that one run.
_LEFT_OUT = ("--sync", "--yes", "-y", "--retry-failed")
_LEFT_OUT_WITH_VALUES = ("--sample", "--summary", "--pickled-transform")
_WITH_SECRETS = ("--header", "-H", "--proxy", "--set", "-s")
_PLAIN_SETTINGS = ("ITEM_PIPELINES", "PICSPIDER_PLACEHOLDER_HASHES", "ROBOTSTXT_OBEY")


def command_without_secrets(arguments: Sequence[str]) -> str:
    """Return a command line that more flags can be added to."""
    words, rest = ["picspider"], iter(arguments)
    for word in rest:
        flag, value = (
            (word[:2], word[2:]) if word[:2] in _WITH_SECRETS else word.partition("=")[::2]
        )
        if flag in (*_LEFT_OUT_WITH_VALUES, *_WITH_SECRETS):
            value = value or next(rest, "")
            words += [flag, _shown(flag, value)] if flag in _WITH_SECRETS else []
        elif word not in (*_LEFT_OUT, "--"):
            words.append(masked_text(word))
    return shlex.join(words)


def _shown(flag: str, value: str) -> str:
    if flag == "--proxy":
        return value if value == "direct" else HIDDEN
    if flag in ("--set", "-s"):
        name = value.partition("=")[0]
        return value if name in _PLAIN_SETTINGS else f"{name}={HIDDEN}"
    name = value.partition(":")[0]
    return f"{name}: {HIDDEN}" if is_credential_header(name) else masked_text(value)
