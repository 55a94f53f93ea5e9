"""Other libraries' private parts: only their adapters use them, and they are still as we expect."""

import ast
import asyncio
import importlib
import inspect
import re
import sys
import tomllib
from functools import cache
from types import SimpleNamespace

import aiohttp
import pytest
import scrapy
from itemadapter import ItemAdapter
from scrapy.signalmanager import SignalManager

from picspider.items import TaskItem
from picspider.transport.aiohttp_adapter import read_before_error
from picspider.transport.scrapy_adapter import PipelineManager, has_receivers
from tests.support.processes import ROOT
from tests.support.site import raw

PACKAGE = ROOT / "picspider"
TABLE = (ROOT / "docs/extending.md").read_text().partition("| library | adapter |")[2]
ADAPTERS = {
    library: PACKAGE / adapter
    for libraries, adapter in re.findall(r"^\| (`.*?) \| `(.*?)` \|", TABLE, re.MULTILINE)
    for library in re.findall(r"`(.*?)`", libraries)
}
# Ruff finds `other._name`. These are the ways around it, and the parts that have no underscore.
HIDDEN_USE = re.compile(
    r"""(get|set|has)attr\([^,]+,\s*"_(?!_|asdict)
    | ^\s*(from|import)\ (?!picspider|__future__)(.*[.\ ])?_[a-z]
    | import_module\("[\w.]*\._
    | \bengine\.scraper\b | (?<!core\.)\bdownloader\.(handlers|middleware)\b
    | ^from\ (pydispatch|aiohttp\.(client_proto|client_reqrep|connector|http_parser))\b""",
    re.MULTILINE | re.VERBOSE,
)


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def library_bases(kind):
    own = {"picspider", *sys.stdlib_module_names}
    return [base for base in kind.__mro__ if base.__module__.partition(".")[0] not in own]


@cache
@cache
def private_names_of(base):
    is_python = sys.modules[base.__module__].__file__.endswith(".py")
    source = inspect.getsource(base) if is_python else ""
    assigned = re.findall(r"self\.(\w+)(?::[^=\n]+)? = ", source)
    return set(filter(is_private, [*vars(base), *assigned]))


@pytest.fixture(scope="module")
def subclasses():
    """Each of our classes that derives from a library's, with its file and its syntax tree."""
    found = []
    for file in PACKAGE.rglob("*.py"):
        name = ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for node in ast.parse(file.read_text()).body:
            if isinstance(node, ast.ClassDef) and node.bases:
                kind = getattr(importlib.import_module(name), node.name)
                found += [(file, kind, node)] if library_bases(kind) else []
    return found


def names_in(node):
    """The names that a class defines, and the attributes that it reads from itself."""
    nodes = list(ast.walk(node))
    defined = {one.name for one in node.body if hasattr(one, "name")}
    defined |= {
        one.id for one in nodes if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)
    }
    own = [
        one
        for one in nodes
        if isinstance(one, ast.Attribute) and ast.unparse(one.value) in ("self", "super()")
    ]
    defined |= {one.attr for one in own if isinstance(one.ctx, ast.Store)}
    return defined, {one.attr for one in own if isinstance(one.ctx, ast.Load)}


def test_each_adapted_library_has_an_upper_bound():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    bounded = {
        re.match(r"[\w-]+", one)[0]
        for one in project["dependencies"]
        if re.search("<|==", one.partition(";")[0])
    }
    assert {"scrapy", "aiohttp", "pyopenssl"} <= ADAPTERS.keys() <= bounded
    assert all(adapter.exists() for adapter in ADAPTERS.values())


def test_only_adapters_reach_into_a_library():
    users = {file for file in PACKAGE.rglob("*.py") if HIDDEN_USE.search(file.read_text())}
    assert ADAPTERS["scrapy"] in users
    assert users <= set(ADAPTERS.values())


def test_only_adapters_use_the_private_names_of_a_librarys_base_class(subclasses):
    users = {
        file
        for file, kind, node in subclasses
        if set().union(*map(private_names_of, library_bases(kind))) & set.union(*names_in(node))
    }
    assert {ADAPTERS["aiohttp"], ADAPTERS["scrapy"], ADAPTERS["scrapy-playwright"]} <= users
    assert users <= set(ADAPTERS.values())


def test_the_private_names_that_adapters_inherit_or_override_still_exist(subclasses):
    """An override of a method that a library has renamed would silently never be called."""
    for file, kind, node in subclasses:
        if file in ADAPTERS.values():
            defined, read = names_in(node)
            methods = {one.name for one in node.body if hasattr(one, "name")}
            calls_super = set(re.findall(r"super\(\)\.(\w+)", ast.unparse(node)))
            expected = set(filter(is_private, (read - defined) | (methods - read) | calls_super))
            assert expected <= set().union(*map(private_names_of, library_bases(kind))), kind


def test_what_came_before_a_cut_is_still_in_aiohttps_buffer(site):
    url = site.serve("/cut", raw(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"))

    async def read():
        async with aiohttp.ClientSession() as session, session.get(url) as response:
            while not response.content.exception():
                await asyncio.sleep(0.01)
            return read_before_error(response.content)

    assert asyncio.run(asyncio.wait_for(read(), 30)) == b"half"


def test_a_signal_has_receivers_only_while_one_is_connected_to_its_crawler():
    crawler, other = (SimpleNamespace(signals=SignalManager(object())) for _ in range(2))
    signal = object()

    def receiver():
        pass

    crawler.signals.connect(receiver, signal)
    assert has_receivers(crawler, signal)
    assert not has_receivers(crawler, object())
    assert not has_receivers(other, signal)
    crawler.signals.disconnect(receiver, signal)
    assert not has_receivers(crawler, signal)


def test_a_pipeline_with_scrapys_older_signature_gets_the_spider():
    class Older:
        def process_item(self, item, spider):
            return item, spider

    class Newer:
        def process_item(self, item):
            return item

    spider = scrapy.Spider("any")
    with pytest.warns(scrapy.exceptions.ScrapyDeprecationWarning):
        manager = PipelineManager(Older(), Newer(), crawler=SimpleNamespace(spider=spider))
    assert [manager.call(method, 1) for method in manager.item_methods] == [(1, spider), 1]


def test_a_tasks_item_behaves_in_an_item_adapter_as_any_dataclass_does():
    item = TaskItem(task_id="t", bucket="b", key="k", url="u", meta=None, delivery=None)
    adapter = ItemAdapter(item)
    assert list(adapter) == list(adapter.field_names())
    assert list(adapter) == ItemAdapter.get_field_names_from_class(TaskItem)
    adapter["key"] = "new"
    del adapter["url"]
    assert (item.key, adapter.asdict()["key"], "url" in list(adapter)) == ("new", "new", False)
    assert len(adapter) == len(adapter.field_names()) - 1
    assert adapter.get("for_delivery") is None
    with pytest.raises(KeyError, match="does not support"):
        adapter["other"] = 1
