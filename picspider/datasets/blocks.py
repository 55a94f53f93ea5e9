"""Blocks keep removed samples from coming back. They are digests, so they show nothing of those."""

import hashlib
from collections.abc import Container

from picspider.datasets.samples import SampleInfo


def key_block(key: str) -> str:
    """Return the block of a key, in any bucket."""
    return f"key:{_digest(key)}"


def url_block(url_id: str) -> str:
    """Return the block of a URL, whatever its signature."""
    return f"url:{url_id}"


def hash_block(sha256: str) -> str:
    """Return the block of a picture, at any URL."""
    return f"sha256:{_digest(sha256)}"


def is_blocked(info: SampleInfo, blocks: Container[str]) -> bool:
    """Return whether any of the blocks covers a sample."""
    own = (key_block(info.key or ""), url_block(info.url_id or ""), hash_block(info.sha256))
    return any(block in blocks for block in (*own, *info.aliases))


# The same, as SQL macros.
MACROS = """
    CREATE OR REPLACE MACRO key_block(key) AS 'key:' || sha256(key)[:32];
    CREATE OR REPLACE MACRO url_block(url_id) AS 'url:' || url_id;
    CREATE OR REPLACE MACRO hash_block(hash) AS 'sha256:' || sha256(hash)[:32];
"""


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
