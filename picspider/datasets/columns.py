"""Gives each of a list's columns one name and one type in every shard of a dataset.

Each list declares its types in the catalog, and each shard notes what its values need beyond those.
The dataset's types join the two, and a shard that was written with others is written again.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json, to_json

from picspider.contract import column_types
from picspider.contract.column_types import NULL, ColumnType, as_type, joined, joined_columns
from picspider.contract.datasets import INPUT_PREFIX, MOST_COLUMNS
from picspider.contract.records import encode
from picspider.datasets.facts import COLUMNS, Facts
from picspider.datasets.samples import Sample

# The name that WebDataset's loaders give to the stem of a sample's files.
SAMPLE_COLUMN = "__key__"

_TIMES = (column_types.DATE, column_types.TIME, column_types.UTC_TIME)


class ListColumns(BaseModel):
    """Holds what a list declares of its columns."""

    model_config = ConfigDict(frozen=True)

    types: dict[str, ColumnType] = {}
    key: str | None = None  # the column of keys, unless it is called `key`


class DatasetColumns:
    """Describes the columns that a dataset's samples have beside their facts."""

    def __init__(
        self, lists: Sequence[ListColumns] = (), needs: Iterable[dict[str, ColumnType]] = ()
    ) -> None:
        self._lists = lists
        self._declared = joined_columns(*(one.types for one in lists))
        self._key_columns = sorted({one.key for one in lists if one.key})
        self._needs = joined_columns(*needs)
        in_order = [name for name in self._declared if name in self._needs]
        in_order += sorted(self._needs.keys() - self._declared.keys())
        self._types = {
            name: column_types.storable(joined(self._declared.get(name, NULL), self._needs[name]))
            for name in in_order[:MOST_COLUMNS]
        }
        self._shown_names = _shown_names(list(self._types))

    @cached_property
    def types(self) -> dict[str, ColumnType]:
        """Return the type of each column, under the name that the samples have it by."""
        return {self._shown_names[name]: kind for name, kind in self._types.items()}

    @cached_property
    def digest(self) -> str:
        """Return a text that changes whenever a shard may have to."""
        declared = [self._declared.get(name) for name in self._types]
        described = to_json([self.types, declared, self._key_columns])
        return hashlib.sha256(described).hexdigest()[:16]

    def needs_of(self, samples: Iterable[Facts]) -> dict[str, ColumnType]:
        """Return the samples' columns, each with the type of the values that misfit its own."""
        needs: dict[str, ColumnType] = {}
        for facts in samples:
            for name, value in self._cells_of(facts).items():
                try:
                    as_type(value, self._declared.get(name, NULL))
                    needs.setdefault(name, NULL)
                except ValueError:
                    needs[name] = joined(needs.get(name, NULL), column_types.type_of(value))
        first = sorted(needs, key=lambda name: (name not in self._declared, name))
        return {name: needs[name] for name in first[:MOST_COLUMNS]}

    def as_declared(self) -> ListColumns:
        """Return what gives another dataset these types, whichever of the samples it has."""
        return ListColumns(types=self._types)

    def including(self, needs: dict[str, ColumnType]) -> "DatasetColumns":
        """Return the columns as they are once a shard with these needs has been added."""
        return DatasetColumns(self._lists, [self._needs, needs])

    def applied_to(self, facts: Facts) -> Facts:
        """Return a sample's facts, followed by its columns in their types."""
        applied = {name: value for name, value in facts.items() if name in COLUMNS}
        for name, value in self._cells_of(facts).items():
            if name in self._types:
                # A value that does not fit changes the type, before its shard is committed.
                with suppress(ValueError):
                    applied[self._shown_names[name]] = as_type(value, self._types[name])
        return applied

    def expected_for(self, facts: Facts) -> "DatasetColumns":
        """Return the columns as they will be with one more sample, if that has any new ones."""
        is_known = self._cells_of(facts).keys() <= self._types.keys()
        is_full = len(self._types) == MOST_COLUMNS
        return self if is_known or is_full else self.including(self.needs_of([facts]))

    def as_table(self, samples: Sequence[Facts], **others: Sequence[Any]) -> Any:
        """Return an Arrow table of samples that have their columns. `others` gives `image`."""
        import pyarrow

        arrays = {}
        for name, kind in COLUMNS.items():
            if kind == "json":
                texts = [encode(facts.get(name)).decode() for facts in samples]
                arrays[name] = pyarrow.array(texts, pyarrow.string())
            elif kind != "image":
                arrays[name] = pyarrow.array([facts.get(name) for facts in samples], kind)
            elif name in others:
                arrays[name] = pyarrow.array(others[name], pyarrow.binary())
        for name, kind in self.types.items():
            values = [facts.get(name) for facts in samples]
            if any(time in str(kind) for time in _TIMES):
                values = [_with_times(value, kind) for value in values]
            arrays[name] = pyarrow.array(values, _arrow_type(kind))
        if SAMPLE_COLUMN in others:
            arrays[SAMPLE_COLUMN] = pyarrow.array(others[SAMPLE_COLUMN], pyarrow.string())
        return pyarrow.table(arrays)

    def _cells_of(self, facts: Facts) -> dict[str, Any]:
        cells: dict[str, Any] = facts.get("meta") or {}
        if self._key_columns:
            return dict.fromkeys(self._key_columns, facts.get("key")) | cells
        return cells


class ColumnTyper:
    """Gives samples their columns as they will likely be, which spares their shard a copy."""

    def __init__(self, columns: DatasetColumns) -> None:
        self._columns = columns

    def __call__(self, sample: Sample) -> Sample:
        if sample.info.name:  # A plain file has no columns.
            return sample
        facts = from_json(sample.info.facts)
        self._columns = self._columns.expected_for(facts)
        text = encode(self._columns.applied_to(facts)).decode()
        return Sample(sample.info._replace(facts=text), sample.picture)


def as_feature(kind: ColumnType, *, in_json: bool) -> dict[str, Any]:
    """Return a type as a Hugging Face card has it. Its JSON loader takes no time and no uint64."""
    if isinstance(kind, dict):
        fields = [{"name": name, **as_feature(one, in_json=in_json)} for name, one in kind.items()]
        return {"struct": fields}
    if isinstance(kind, list):
        item = as_feature(kind[0], in_json=in_json)
        return {"list": item.get("dtype") or item.get("struct") or item}
    kind = "int64" if kind == column_types.LARGE_INT else kind
    return {"dtype": column_types.TEXT if in_json and kind in (*_TIMES, "uint64") else kind}


def _shown_names(names: list[str]) -> dict[str, str]:
    """Give way to the facts. SQL engines ignore case, so `WIDTH` has a fact's name too."""
    counts = Counter(name.casefold() for name in names)
    # Two that differ only in case both give way, or a query for one would get the other.
    taken = {"", *COLUMNS, SAMPLE_COLUMN, *(name for name, count in counts.items() if count > 1)}
    shown = {}
    for name in names:
        own = name
        while own.casefold() in taken or (own != name and own.casefold() in counts):
            own = f"{INPUT_PREFIX}{own}"
        shown[name] = own
        taken.add(own.casefold())
    return shown


def _arrow_type(kind: ColumnType) -> Any:
    import pyarrow

    if isinstance(kind, list):
        return pyarrow.list_(_arrow_type(kind[0]))
    if isinstance(kind, dict):
        return pyarrow.struct({name: _arrow_type(field) for name, field in kind.items()})
    if kind == column_types.UTC_TIME:
        return pyarrow.timestamp("us", "UTC")
    return pyarrow.type_for_alias("int64" if kind == column_types.LARGE_INT else kind)


def _with_times(value: Any, kind: ColumnType) -> Any:
    if isinstance(value, list):
        return [_with_times(item, kind[0]) for item in value]
    if isinstance(value, dict):
        return {name: _with_times(field, kind[name]) for name, field in value.items()}
    return column_types.as_time(value, kind) if value and kind in _TIMES else value
