"""Puts a Lua script together from its own file and the shared ones, since Redis has no import.

A line `--#include lanes: make_ready, give_turns` takes those names from `lua/shared/lanes.lua`.
Each shared file runs once, in a block of its own, which only the names that are asked for leave.
"""

import re
from functools import cache
from importlib.resources import files

_INCLUDE = re.compile(r"^--#include (\w+): (.+)$", re.MULTILINE)


@cache
def read_lua(name: str) -> str:
    """Return the text of a file in `lua/`."""
    return (files("picspider.broker") / "lua" / f"{name}.lua").read_text("utf-8")


def includes_of(source: str) -> list[tuple[str, str]]:
    """Return each name that a file includes, after the shared file that it is from."""
    return [(file, name) for file, names in _INCLUDE.findall(source) for name in names.split(", ")]


def assemble(script: str, *, needs_memory: bool) -> tuple[str, list[str]]:
    """Return a script's source with all that it includes, and the names of its KEYS."""
    wanted: dict[str, set[str]] = {}
    _gather(read_lua(script), wanted)
    blocks = [_as_block(file, sorted(names)) for file, names in wanted.items()]
    body = "\n".join([read_lua("shared/common"), "local exported", *blocks, read_lua(script)])
    keys = sorted(set(re.findall(r"\bKEY\.(\w+)", body)))
    table = ", ".join(f"{key} = KEYS[{index}]" for index, key in enumerate(keys, start=1))
    flags = "" if needs_memory else " flags=allow-oom"
    return f"#!lua{flags}\nlocal KEY = {{ {table} }}\n{body}", keys


def _gather(source: str, wanted: dict[str, set[str]]) -> None:
    """Add the names that a file needs of each shared file, with each file after those it needs."""
    for file, name in includes_of(source):
        if file not in wanted:
            _gather(read_lua(f"shared/{file}"), wanted)
        wanted.setdefault(file, set()).add(name)


def _as_block(file: str, names: list[str]) -> str:
    listed, source = ", ".join(names), read_lua(f"shared/{file}")
    return f"do\n{source}exported = {{ {listed} }}\nend\nlocal {listed} = unpack(exported)"
