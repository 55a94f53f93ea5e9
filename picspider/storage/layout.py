"""Names stored files. A name is relative to a store's root and uses `/`."""

import hashlib
import re
import uuid
from urllib.parse import quote, unquote

from picspider.contract.urls import Url

# Part of the stored format: changing it would rename every picture.
_PICTURE_NAMESPACE = uuid.UUID("8f0c5a0e-6b1d-4c57-9a53-2f6f1f0d7e41")

_PLAIN = re.compile(r"[A-Za-z0-9_-]{1,200}")
# Separators, controls and what Windows shares and S3 tools refuse; a leading dot (`..`, hidden
# files); the trailing dot or space that some file systems drop; and what S3 listings leave out,
# which is what XML can't hold and the folder name that SeaweedFS keeps for itself.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f%/\\<>:"|?*\ufffe\uffff]|^[. ]|[. ]\Z|\.(?=versions\Z)')
_MAX_SEGMENT_BYTES = 255
_SHORTENED = "%~"  # Escaping never produces this.


def escape(text: str) -> str:
    """Return any text as one safe path segment. Different texts get different segments."""
    if _PLAIN.fullmatch(text):
        return text
    segment = _UNSAFE.sub(lambda unsafe: "".join(f"%{b:02X}" for b in unsafe[0].encode()), text)
    if len(segment.encode()) <= _MAX_SEGMENT_BYTES:
        return segment
    start = segment.encode()[:200].decode(errors="ignore")
    return f"{start}{_SHORTENED}{hashlib.sha256(text.encode()).hexdigest()[:40]}"


def unescape(segment: str) -> str:
    """Undo `escape`, except for a text too long for a file name, which only its record keeps."""
    return unquote(segment)


def is_segment(text: str) -> bool:
    """Return whether text from outside is safe to use as one part of a name."""
    return (
        0 < len(text.encode(errors="replace")) <= _MAX_SEGMENT_BYTES
        and not text.startswith(".")
        and not re.search(r"[\x00-\x1f\x7f/\\]", text)
    )


def picture_stem(bucket: str, key: str, url: Url) -> str:
    """Return a picture's name without the extension, which only its bytes can tell."""
    folder = f"{escape(bucket)}/{escape(key)}"
    return f"{folder}/{uuid.uuid5(_PICTURE_NAMESPACE, f'{folder}/{url.href}')}"


def stem_of(picture_name: str) -> str:
    """Return a picture's name without its extension."""
    return picture_name.rpartition(".")[0]


def record_name(bucket: str, date: str, task_id: str) -> str:
    """Return the name of a task's record, below the root of the results."""
    return f"{escape(bucket)}/{date}/{task_id}.json"


def picture_url(base_url: str, name: str) -> str:
    """Return the URL at which the gateway serves a stored picture."""
    return f"{base_url}/save/{quote(name)}"


def picture_name_in(src: str) -> str:
    """Return the picture's name in a record's `data.src`, whichever gateway that names."""
    return "/".join(unquote(part) for part in src.rsplit("/", 3)[1:])


def record_url(base_url: str, name: str) -> str:
    """Return the URL at which the gateway serves a record."""
    return f"{base_url}/results/{quote(name)}"
