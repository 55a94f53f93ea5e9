"""The download tier of a crawling system. docs/architecture.md is the map of this package."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from picspider.cli.function import download as download

__version__ = "0.3.0"


def __getattr__(name: str) -> Any:
    """Every worker and the client import this package, and need none of what `download` does."""
    if name != "download":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from picspider.cli.function import download

    return download
