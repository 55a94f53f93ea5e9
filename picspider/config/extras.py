"""Imports an optional library where it is used, or says how to install it."""

from collections.abc import Iterator
from contextlib import contextmanager

from picspider.config import ConfigError


@contextmanager
def needing_extra(feature: str, library: str) -> Iterator[None]:
    """Turn a failed import into a ConfigError that says what to install."""
    try:
        yield
    except ModuleNotFoundError:
        raise ConfigError(f"{feature} needs one more library: `pip install {library}`.") from None
