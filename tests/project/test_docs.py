"""The docs say what the code does."""

import importlib
import re

import pytest

from picspider.config import Config
from picspider.contract.outcomes import Reason, Result
from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def rows(page):
    lines = (ROOT / "docs" / page).read_text().splitlines()
    return [
        [cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines if line[:1] == "|"
    ]


def test_every_reason_is_listed_with_its_code():
    listed = {row[0]: int(row[1]) for row in rows("errors.md") if re.fullmatch(r"\d{4}", row[1])}
    assert listed == {reason.value: reason.result.value for reason in Reason}


def test_every_result_is_listed_with_its_message():
    listed = {int(row[0]): row[1] for row in rows("errors.md") if row[0].isdigit()}
    assert listed == {
        result.value: result.message(0).replace("0", "{status}") for result in Result if result
    }


def test_every_setting_is_listed():
    listed = {row[0] for row in rows("settings.md") if row[0].isupper()}
    read = {field.validation_alias for field in Config.model_fields.values()}
    assert listed == read - {"REDIS_PARAMS", "ITEM_PIPELINES"} | {"SPIDER_MODULES"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_each_public_name_imports_and_has_a_docstring():
    listed = [row[:2] for row in rows("extending.md") if row[0].startswith("picspider")]
    assert listed
    for module, names in listed:
        for name in re.findall(r"\w+", names):
            assert getattr(importlib.import_module(module), name).__doc__, name
