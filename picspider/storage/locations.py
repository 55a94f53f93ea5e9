"""Opens the store that a setting's value names."""

from picspider.config.extras import needing_extra
from picspider.storage.local import LocalStore
from picspider.storage.store import Store


def open_store(location: str) -> Store:
    """Return the store at a folder's path or an `s3://` address."""
    if not location.startswith("s3://"):
        return LocalStore(location)
    with needing_extra("S3", "obstore"):
        from picspider.storage.s3 import S3Store
    return S3Store(location)
