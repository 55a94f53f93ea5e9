"""Encrypts a failed row's secrets for failures.csv, so that only their owner can read them.

The file shows each row masked. What the mask took out is encrypted into one of its cells, with a
key that stays in the output folder. So the file can be passed round and mended, and its rows are
still fetched by the same route and with the same login.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit

from cryptography.fernet import Fernet, InvalidToken
from pydantic_core import from_json, to_json

from picspider.contract.datasets import cell_text
from picspider.contract.messages import Fields
from picspider.contract.secrets import HIDDEN, masked, masked_text

KEY_FILE = "failures.key"

_URL = re.compile(r"[A-Za-z][\w+.-]*://(?:(?![,;]https?://)[^\s|\"'<>])+")


class SecretsLost(Exception):
    """A row can't be given its secrets back. The message says what to do."""


class RowEncrypter:
    """Encrypts what the mask takes out of rows, with the key of one output folder."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / KEY_FILE
        self._cipher: Fernet | None = None

    def secrets_of(self, cells: Fields) -> str:
        """Return the row's secret cells as encrypted text, or "" if it has none."""
        shown = masked(cells)
        secret = {name: cell for name, cell in cells.items() if shown.get(name, ()) != cell}
        if not secret:
            return ""
        self._cipher = self._cipher or Fernet(self._key())
        return self._cipher.encrypt(to_json([secret, _hosts_in(cells)])).decode()

    def _key(self) -> bytes:
        if not (self._file.exists() and self._file.stat().st_size):
            self._file.touch(mode=0o600)
            self._file.write_bytes(Fernet.generate_key())
        return self._file.read_bytes()


def with_secrets(cells: Fields, encrypted: str, key_folders: Iterable[Path]) -> Fields:
    """Return the cells of a row that was given back, with the secrets that it first had."""
    secret, hosts = _decrypted(encrypted, key_folders)
    restored = dict(cells)
    for name, first in secret.items():
        now, shown = cells.get(name), masked({name: first})
        if name not in shown:
            if name.lower() == "header" and not set(_hosts_in(cells)) <= set(hosts):
                raise SecretsLost(
                    "Its URL now names another host, which its `header` was not meant for. "
                    "Mend the row in the list that it came from."
                )
            restored[name] = now or first
        elif cell_text(now).strip() == cell_text(shown[name]).strip():
            restored[name] = first
        elif now:
            restored[name] = _mended_with_secrets(now, _URL.findall(cell_text(first)))
    return restored


def _decrypted(encrypted: str, key_folders: Iterable[Path]) -> Any:
    for folder in key_folders:
        with suppress(OSError, ValueError, InvalidToken):
            return from_json(Fernet((folder / KEY_FILE).read_bytes()).decrypt(encrypted))
    raise SecretsLost(
        "Its login, key or proxy can be read only with the --output of the run that it failed in."
    )


def _mended_with_secrets(cell: Any, first_urls: list[str]) -> Any:
    if isinstance(cell, list):
        return [_mended_with_secrets(item, first_urls) for item in cell]
    if not isinstance(cell, str):
        return cell
    return _URL.sub(lambda url: _url_with_secrets(url[0], first_urls), cell)


def _url_with_secrets(url: str, first_urls: list[str]) -> str:
    """Put back the login and the hidden values, if the URL still names their host."""
    if unchanged := [first for first in first_urls if masked_text(first) == url]:
        return unchanged[0]
    now = _split(url)
    for first in map(_split, first_urls):
        if _host_of(first) == _host_of(now):
            if now.netloc == _split(masked_text(first.geturl())).netloc:
                now = now._replace(netloc=first.netloc)
            values = {pair.partition("=")[0]: pair for pair in first.query.split("&")}
            pairs = [
                values.get(pair.partition("=")[0], pair) if HIDDEN in pair else pair
                for pair in now.query.split("&")
            ]
            url = now._replace(query="&".join(pairs)).geturl()
            break
    if HIDDEN in url:
        raise SecretsLost(
            f"Its URL has a {HIDDEN} value that was for another host or name; write the value out."
        )
    return url


def _hosts_in(cells: Fields) -> list[str]:
    texts = (cell_text(cell) for cell in masked(cells).values())
    return sorted({_host_of(_split(url)) for text in texts for url in _URL.findall(text)})


def _split(url: str) -> SplitResult:
    with suppress(ValueError):
        return urlsplit(url)
    return SplitResult("", "", url, "", "")


def _host_of(url: SplitResult) -> str:
    return url.netloc.rpartition("@")[2].lower()
