"""Packs what a node's worker needs from the driver: settings, files and the user's code."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from modulefinder import ModuleFinder
from pathlib import Path
from typing import NamedTuple, Self

from picspider import settings as defaults
from picspider.bulk.workers import WorkerSettings
from picspider.config.parsers import as_dict, as_list
from picspider.config.settings_file import FILE_VARIABLE, settings_in_file
from picspider.transport.proxy_list import is_vendor

# Stands for the folder on the node that the files are put in.
_HERE = "{luggage}"
_NAMING_FILES = (FILE_VARIABLE, "SSL_CERT_FILE")
_NAMING_CLASSES = ("ITEM_PIPELINES", "DOWNLOADER_MIDDLEWARES", "SPIDER_MIDDLEWARES", "EXTENSIONS")
_TRANSFORM = "transform"


class Luggage(NamedTuple):
    """Holds a worker's environment and settings, and the files that those name."""

    environment: dict[str, str]
    overrides: dict[str, str]
    files: dict[str, bytes]

    @classmethod
    def of(cls, settings: WorkerSettings, transform: str | None) -> Self:
        """Return what makes a worker elsewhere behave as one here would."""
        environment = {
            name: value
            for name, value in os.environ.items()
            if (hasattr(defaults, name) and name.isupper()) or name.lower().endswith("_proxy")
        }
        luggage = cls(environment, dict(settings.overrides), {})
        for name in _NAMING_FILES:
            if (file := Path(os.environ.get(name, "")).expanduser()).is_file():
                environment[name] = luggage._add(name, file)
        if settings.pickled_transform:
            luggage._add(_TRANSFORM, settings.pickled_transform)
        given = {**settings_in_file(), **environment, **settings.overrides}
        luggage._add_proxy_files(as_list(given.get("PICSPIDER_PROXIES")))
        modules = [name.rpartition(".")[0] for name in _classes_in(given, settings)]
        modules += [*as_list(given.get("SPIDER_MODULES")), (transform or "").partition(":")[0]]
        if module := os.environ.get("SCRAPY_SETTINGS_MODULE"):
            environment["SCRAPY_SETTINGS_MODULE"] = module
            modules.append(module)
        luggage.files.update(_own_code(modules))
        return luggage

    def unpack(self, folder: Path) -> tuple[dict[str, str], dict[str, str], Path | None]:
        """Write the files, and return the environment, the settings and any pickled transform."""
        for name, data in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        environment, overrides = (
            {name: value.replace(_HERE, str(folder)) for name, value in values.items()}
            for values in (self.environment, self.overrides)
        )
        if (code := folder / "code").exists():
            paths = [str(code), os.environ.get("PYTHONPATH")]
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        return environment, overrides, folder / _TRANSFORM if _TRANSFORM in self.files else None

    def _add(self, name: str, file: Path) -> str:
        self.files[name] = file.expanduser().read_bytes()
        return f"{_HERE}/{name}"

    def _add_proxy_files(self, sources: list[str]) -> None:
        for place, source in enumerate(sources := list(sources)):
            if source.startswith("@") and not is_vendor(source[1:]):
                sources[place] = "@" + self._add(f"proxies-{place}", Path(source[1:]))
                self.overrides["PICSPIDER_PROXIES"] = ",".join(sources)


def _classes_in(given: Mapping[str, object], settings: WorkerSettings) -> Iterator[str]:
    yield from (*settings.config.pipelines, settings.config.sink)
    for setting in _NAMING_CLASSES:
        yield from as_dict(given.get(setting, ""))


def _own_code(modules: list[str]) -> Iterator[tuple[str, bytes]]:
    """Yield the source of some modules and of what they import, but for what is installed."""
    path = [str(Path(folder).absolute()) for folder in (*sys.path, ".")]
    installed = (sys.prefix, sys.base_prefix)
    own = [one for one in path if not (one.startswith(installed) or one.endswith("-packages"))]
    finder = ModuleFinder(own, excludes=["picspider"])
    for module in filter(None, modules):
        # What can't be found here may be installed on the nodes, or else the workers will say so.
        with suppress(ImportError, SyntaxError, AttributeError):
            finder.import_hook(module)
    for name, found in finder.modules.items():
        file = Path(getattr(found, "__file__", None) or "")
        first = PathFinder.find_spec(name.partition(".")[0], path)
        if file.suffix == ".py" and first and not str(first.origin).startswith(installed):
            ending = "/__init__.py" if file.name == "__init__.py" else ".py"
            yield f"code/{name.replace('.', '/')}{ending}", file.read_bytes()
