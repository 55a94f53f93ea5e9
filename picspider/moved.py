"""Released names that have moved. They keep working from their old places, through these tables.

Paths are below `picspider`. Nothing else in the package uses an old name.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# An old module, and the one that has its contents now.
MODULES = {
    "archive.conversion": "imaging.conversion",
    "archive.datasets": "datasets.shards",
    "broker.desk": "broker.client",
    "broker.steps": "broker.scripts",
    "broker.survey": "broker.stats",
    "bulk.run": "bulk.feeder",
    "middlewares.dead_hosts": "middlewares.host_health",
    "storage.decoding": "imaging.decoding",
    "storage.filters": "imaging.filters",
    "storage.formats": "imaging.formats",
    "storage.inspection": "imaging.inspection",
    "transport.browser.relay": "transport.browser.interceptor",
    "transport.browser.visit": "transport.browser.render",
    "worker.health": "storage.watched",
    "worker.job": "worker.delivery",
}

# For each module, old names and their new ones. A new name with a colon is in another module.
NAMES = {
    "batching": {"Convoy": "BatchGate"},
    "broker.connection": {
        "describe": "broker.diagnosis:describe",
        "durability_warnings": "broker.diagnosis:durability_warnings",
        "is_on_this_machine": "broker.diagnosis:is_on_this_machine",
        "patiently": "until_answered",
        "unreachable": "broker.diagnosis:unreachable",
    },
    "broker.desk": {"Desk": "QueueClient"},
    "broker.failures": {"Selection": "FailureFilter"},
    "broker.queue": {"Room": "Capacity"},
    "broker.steps": {"Steps": "QueueScripts"},
    "broker.survey": {
        "Survey": "QueueStats",
        "survey": "queue_stats",
        "survey_all": "all_queue_stats",
    },
    "broker.tickets": {"State": "TaskState"},
    "bulk.ledger": {"Known": "LedgerEntry"},
    "bulk.outcomes": {"Outcome": "RowResult"},
    "bulk.run": {"Run": "ListFeeder", "Tally": "RowCounts"},
    "bulk.session": {"Session": "DownloadSession"},
    "cli.options": {"at_the_desk": "with_client"},
    "contract.records": {"Echo": "EchoedFields", "History": "TaskHistory"},
    "gateway.dashboard": {
        "Retry": "RetryRequest",
        "pictures": "gateway.gallery:pictures",
        "thumbnail": "gateway.gallery:thumbnail",
    },
    "lists.entries": {"Entry": "ListEntry"},
    "middlewares.base": {"job_of": "delivery_of"},
    "middlewares.dead_hosts": {"DeadHostMiddleware": "HostHealthMiddleware"},
    "shipping.cluster": {"Cluster": "SearchCluster", "Outage": "Backoff"},
    "shipping.indices": {"Indices": "DailyIndices"},
    "storage.commit": {"Write": "FileWrite"},
    "storage.decoding": {"Header": "PictureHeader"},
    "storage.inspection": {"Inspector": "PictureInspector"},
    "storage.store": {"Entry": "FileInfo", "Stored": "StoredFile"},
    "supervision.child": {"Child": "ChildProcess"},
    "transport.browser.relay": {"Relay": "RequestInterceptor"},
    "transport.browser.visit": {"Visit": "PageRender"},
    "transport.budget": {"Allowance": "ByteReservation"},
    "transport.client": {"Answer": "HttpResponse", "Question": "HttpRequest"},
    "transport.sessions": {"Sessions": "ConnectionPools"},
    "worker.job": {
        "AlreadyRecorded": "worker.raised:RaisedAlreadyRecorded",
        "Job": "Delivery",
        "PutOff": "worker.raised:RaisedPutOff",
    },
    "worker.load": {"Load": "LoadMeter"},
    "worker.slots": {"Slots": "DownloadSlots"},
}

# Old words for arguments, attributes and methods, and the classes and functions that had them.
WORDS = {
    "desk": "client",
    "job": "delivery",
    "patiently": "until_answered",
    "question": "http_request",
    "relay": "interceptor",
    "run": "feeder",
    "steps": "scripts",
}
REWORDED = {
    "broker.failures": ["retry_failures"],
    "broker.queue": ["TaskQueue"],
    "broker.receipts": ["acknowledge"],
    "broker.stats": ["queue_stats"],
    "bulk.feeder": ["ListFeeder"],
    "bulk.progress": ["show_progress"],
    "bulk.watchdog": ["guard"],
    "gateway.services": ["Services"],
    "supervision.supervisor": ["Supervisor"],
    "transport.browser.render": ["PageRender"],
    "transport.client": ["HttpClient"],
    "worker.worker": ["Worker"],
}


class OldNameFinder:
    """An import hook. It makes the old modules, and gives those that stayed their old names."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        if package != __package__ or not (module in MODULES or module in NAMES | REWORDED):
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = _OldNameLoader(module, spec.loader)  # type: ignore[assignment]
        return spec


class _OldNameLoader:
    def __init__(self, module: str, loader: Any) -> None:
        self._module = module
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        names = vars(module)
        if self._module in MODULES:
            moved = vars(_load(MODULES[self._module]))
            names.update({name: moved[name] for name in moved if not name.startswith("__")})
        else:
            self._loader.exec_module(module)
        for name in REWORDED.get(self._module, ()):
            names[name] = _with_old_words(names[name])
        for old, new in NAMES.get(self._module, {}).items():
            elsewhere, _, name = new.rpartition(":")
            names[old] = getattr(_load(elsewhere), name) if elsewhere else names[name]


def _load(module: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{module}")


def _with_old_words(thing: Any) -> Any:
    if not isinstance(thing, type):
        return _taking_old_arguments(thing)
    for name, member in list(vars(thing).items()):
        if hasattr(member, "__code__") and (name == "__init__" or not name.startswith("_")):
            setattr(thing, name, _taking_old_arguments(member))
    for old, new in WORDS.items():
        if not hasattr(thing, old):
            setattr(thing, old, _alias(new))
    return thing


def _alias(name: str) -> property:
    return property(
        lambda self: getattr(self, name), lambda self, value: setattr(self, name, value)
    )


def _taking_old_arguments(function: Callable[..., Any]) -> Callable[..., Any]:
    code = function.__code__
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    renamed: Mapping[str, str] = {old: new for old, new in WORDS.items() if new in arguments}

    @functools.wraps(function)
    def call(*positional: Any, **named: Any) -> Any:
        return function(*positional, **{renamed.get(name, name): named[name] for name in named})

    return call if renamed else function


def install() -> None:
    sys.meta_path.insert(0, OldNameFinder())
