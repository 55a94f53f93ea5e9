"""From a setting's value to its store."""

from picspider.storage.local import LocalStore
from picspider.storage.store import Store


def open_store(location: str) -> Store:
    return LocalStore(location)
