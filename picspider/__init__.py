"""picspider is the download tier of a crawling system. docs/architecture.md is its map."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from picspider.version import __version__ as __version__

if TYPE_CHECKING:
    from picspider.cli.function import download as download
    from picspider.cli.streaming import stream as stream

_FUNCTIONS = {"download": "picspider.cli.function", "stream": "picspider.cli.streaming"}


def __getattr__(name: str) -> Any:
    """Import a function when it is asked for, since workers and the client need neither."""
    if name not in _FUNCTIONS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_FUNCTIONS[name]), name)
