"""The Lua files say what they use. Redis would notice a missing name only on the path that needs it."""

import re

import pytest

from picspider.broker.assembly import includes_of
from tests.support.processes import ROOT

FOLDER = ROOT / "picspider/broker/lua"
SCRIPTS, SHARED = sorted(FOLDER.glob("*.lua")), sorted(FOLDER.glob("shared/*.lua"))
OF_LUA = set(
    """
    and break do else elseif end false for function if in local nil not or repeat return then true
    until while ARGV KEY KEYS cjson error ipairs math next pairs pcall redis select string table
    tonumber tostring type unpack
    """.split()  # noqa: SIM905
)


def code_in(file):
    return re.sub(r"#!.*|--.*|'(?:[^'\\\n]|\\.)*'", " ", file.read_text())


def declared_in(code, start=r"\b"):
    """Locals at any depth, or with `start="^"` only those at the top."""
    pattern = rf"{start}local (?:function )?(\w+(?:, \w+)*)"
    return set(re.findall(r"\w+", " ".join(re.findall(pattern, code, re.MULTILINE))))


@pytest.mark.parametrize("file", SCRIPTS + SHARED, ids=lambda file: file.stem)
def test_a_file_includes_exactly_the_names_that_it_takes_from_others(file):
    code, included = code_in(file), includes_of(file.read_text())
    bound = re.findall(r"\bfor (.*?) (?:in|=) |\bfunction[\w. ]*\((.*?)\)", code)
    known = declared_in(code) | set(re.findall(r"\w+", " ".join(map(" ".join, bound))))
    known |= OF_LUA | declared_in(code_in(FOLDER / "shared/common.lua"), "^")
    without_fields = re.sub(r"(?<!\.)[.:]\w+|[{,]\s*\w+ =(?!=)", " ", code)
    assert set(re.findall(r"\b[A-Za-z_]\w*", without_fields)) - known == {n for _, n in included}
    for other, name in included:
        assert name in declared_in(code_in(FOLDER / f"shared/{other}.lua"), "^")


@pytest.mark.parametrize("file", SCRIPTS, ids=lambda file: file.stem)
def test_a_script_opens_with_its_keys_its_arguments_and_its_result(file):
    header = file.read_text().partition("\n\n")[0]
    keys, arguments = re.search(r"Keys:(.*)Arguments:(.*)Returns:", header, re.DOTALL).groups()
    for prefix, listed in (("KEY", keys), ("args", arguments)):
        assert set(re.findall(rf"\b{prefix}\.(\w+)", code_in(file))) <= set(
            re.findall(r"\w+", listed)
        )
