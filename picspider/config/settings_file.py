"""Reads settings from the TOML file that PICSPIDER_SETTINGS_FILE names."""

import os
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

FILE_VARIABLE = "PICSPIDER_SETTINGS_FILE"

_MAX_BYTES = 1024 * 1024


def read_settings_file() -> dict[str, Any]:
    """Return what the settings file sets. Raises ValueError, whose message quotes no value."""
    if not (name := os.environ.get(FILE_VARIABLE)):
        return {}
    try:
        with Path(name).expanduser().open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise ValueError(f"{name} is over 1 MiB")
        return tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise ValueError(f"{name} can't be read ({error.strerror})") from None
    except UnicodeDecodeError:
        raise ValueError(f"{name} is not UTF-8; save it as that") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(
            f'{name} is not TOML: {error}. Each line is like NAME = "text" or NAME = 5'
        ) from None


def settings_in_file() -> dict[str, Any]:
    """Return the settings in the file, or none if it can't be read."""
    # In settings.py an error would be a traceback, so `check_settings` reports it instead.
    with suppress(ValueError):
        return {name: value for name, value in read_settings_file().items() if name.isupper()}
    return {}
