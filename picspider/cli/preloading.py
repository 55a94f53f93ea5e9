"""Imports what a spare worker will need, while it waits for its order."""

from contextlib import suppress
from importlib import import_module

_MODULES = ("picspider.cli.app", "picspider.cli.crawl", "picspider.spiders.picture_download")


def import_what_a_worker_needs() -> None:
    """Import picspider's own components. The user's wait until the worker has its settings."""
    # The command reports a bad setting, and any other error comes again once the worker runs.
    with suppress(Exception):
        from picspider import settings

        for module in _MODULES:
            import_module(module)
        for name in (*settings.DOWNLOADER_MIDDLEWARES_BASE, *settings.ITEM_PIPELINES_BASE):
            import_module(name.rpartition(".")[0])
