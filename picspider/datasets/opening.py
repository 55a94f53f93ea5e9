"""Opens a dataset for writing: it makes it, checks a run's flags, and notes its progress."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, get_args

from picspider.config import ConfigError
from picspider.contract.column_types import joined_columns
from picspider.contract.datasets import DatasetSpec, Drops, Shaping
from picspider.datasets import format_2
from picspider.datasets.catalog import Catalog, Commit, ListState, machine_lock
from picspider.datasets.columns import ListColumns
from picspider.datasets.dataset import Dataset
from picspider.datasets.leases import Lease, holding, live_leases
from picspider.imaging.formats import EXTENSIONS
from picspider.storage.blocking import BlockingStore


def new_spec(shaping: Shaping, *, has_captions: bool, **others: Any) -> DatasetSpec:
    """Return the spec of a dataset that a run with these flags would make."""
    return DatasetSpec(
        id=secrets.randbits(48),
        shaping=shaping,
        has_captions=has_captions,
        extension=EXTENSIONS[shaping.picture_format or "jpeg"],
        **others,
    )


def present_spec(location: str) -> DatasetSpec | None:
    """Return the spec of the dataset in a place, if there is one."""
    store = BlockingStore(location)
    return format_2.former_spec(store) or Catalog(store).spec


def reading(location: str) -> Dataset:
    """Open a dataset without writing to it, unless it is of an earlier format."""
    store = BlockingStore(location)
    if (catalog := Catalog(store)).spec and not format_2.has_former_shards(store):
        return Dataset(store, catalog)
    with writing(location, Lease()) as dataset:
        return dataset


def is_dataset(store: BlockingStore) -> bool:
    """Return whether picspider has begun a dataset in a place."""
    return store.get(format_2.MARKER_FILE) is not None


@contextmanager
def writing(
    location: str,
    lease: Lease,
    wanted: DatasetSpec | None = None,
    *,
    has_work_under_way: Callable[[DatasetSpec], bool] = lambda _: False,
    is_sync: bool = False,
) -> Iterator[Dataset]:
    """Hold a lease on a dataset. With `wanted`, make it, or refuse one that has other flags.

    One that holds nothing takes the new flags, unless the caller has work under way for it.
    """
    store = BlockingStore(location)
    if not is_dataset(store):
        if not wanted:
            raise ConfigError(f"{location} is not a dataset of picspider's.")
        # Another run may have made it in the meantime.
        if not (wanted.shaping.name or _has_no_shards(store) or is_dataset(store)):
            raise ConfigError(f"{location} holds other files; name a new folder.")
        store.create(format_2.MARKER_FILE, format_2.MARKER)
    with holding(store, lease):
        with machine_lock(store):
            catalog = Catalog(store)
            format_2.migrate(store, catalog, lease.id)

            def change() -> Commit | None:
                made = catalog.spec
                if not wanted or (made and _is_alike(made, wanted, is_sync=is_sync)):
                    return None
                if made and (
                    catalog.shards or len(live_leases(store)) > 1 or has_work_under_way(made)
                ):
                    raise ConfigError(_describe_differences(location, made, wanted))
                return Commit(
                    spec=wanted,
                    lists=dict.fromkeys(catalog.lists),
                    columns=dict.fromkeys(catalog.list_columns),
                )

            catalog.commit(change)
        if not catalog.spec:
            raise ConfigError(f"{location} has no samples yet.")
        yield Dataset(store, catalog, lease.id)


def note_start(dataset: Dataset, lease: Lease, *, gains_captions: bool = False) -> None:
    """Commit that a run's part of its list is unfinished."""
    name = lease.list_name or ""

    def change() -> Commit | None:
        before = dataset.catalog.lists.get(name)
        state = lease.state_from(before)
        state = state.with_finished(state.finished - {lease.part})
        spec = dataset.spec.model_copy(update={"has_captions": True}) if gains_captions else None
        return Commit(spec=spec, lists={name: state}) if spec or state != before else None

    dataset.commit(change)


def adopt_steps(
    dataset: Dataset, pipelines: tuple[str, ...] | None, drops: Drops | None = None
) -> None:
    """Commit a run's rule for duplicates, and its pipelines if the dataset has noted none."""

    def change() -> Commit | None:
        made = dataset.spec
        spec = made.model_copy(
            update={
                "pipelines": pipelines if made.pipelines is None else made.pipelines,
                "drops": made.drops if drops is None else drops,
            }
        )
        return None if spec == made else Commit(spec=spec)

    dataset.commit(change)


def describe_pipelines(location: str, made: DatasetSpec, pipelines: Sequence[str]) -> str:
    """Return the sentences for a run whose added pipelines are not the dataset's."""
    then, now = (", ".join(names or ()) or "none" for names in (made.pipelines, pipelines))
    return (
        f"The added pipelines of {location} are {then}, but this run has {now}. Give the same "
        "ITEM_PIPELINES, or name a new dataset."
    )


def declare_columns(
    dataset: Dataset, list_name: str, columns: ListColumns, *, is_whole: bool, is_sync: bool
) -> None:
    """Commit the types of a list's columns. Those of its first rows only widen what is there."""

    def change() -> Commit | None:
        declared = dataset.catalog.list_columns
        before = declared.get(list_name, ListColumns())
        # An earlier column's type stays, since samples that the list no longer has may need it.
        types = (
            before.types | columns.types
            if is_whole
            else joined_columns(before.types, columns.types)
        )
        lists: dict[str, ListColumns | None] = dict.fromkeys(
            declared if is_whole and is_sync else ()
        )
        lists[list_name] = ListColumns(types=types, key=columns.key)
        changed = {name: one for name, one in lists.items() if one != declared.get(name)}
        return Commit(columns=changed) if changed else None

    dataset.commit(change)


def note_end(dataset: Dataset, lease: Lease, *, is_sync: bool = False, push: str = "") -> None:
    """Commit that a run's part of its list is finished. After a sync, no other list matters."""
    name, catalog = lease.list_name or "", dataset.catalog
    at_work = {one.list_name for one in live_leases(dataset.store)}

    def change() -> Commit | None:
        state = lease.state_from(catalog.lists.get(name))
        finished = state.finished | {lease.part}
        lists: dict[str, ListState | None] = {}
        if lease.list_name is not None:
            lists[name] = state.with_finished(finished)
        if is_sync and len(finished) == lease.parts:
            lists |= dict.fromkeys(catalog.lists.keys() - at_work - {name})
        lists = {one: state for one, state in lists.items() if catalog.lists.get(one) != state}
        return Commit(lists=lists, ended_pushes=[push] if push else []) if lists or push else None

    dataset.commit(change)


def _is_alike(made: DatasetSpec, wanted: DatasetSpec, *, is_sync: bool) -> bool:
    """Return whether a run may write a dataset. It may drop more duplicates, and a sync fewer."""
    rules = get_args(Drops)
    return (
        (made.shaping, made.export_flags) == (wanted.shaping, wanted.export_flags)
        and not _differ_in_pipelines(made, wanted)
        and (is_sync or rules.index(wanted.drops) >= rules.index(made.drops))
    )


def _differ_in_pipelines(made: DatasetSpec, wanted: DatasetSpec) -> bool:
    return None not in (made.pipelines, wanted.pipelines) and made.pipelines != wanted.pipelines


def _has_no_shards(store: BlockingStore) -> bool:
    """Return whether a place has nothing that a loader would take for a shard, and no card."""
    has_shards = any(
        name.endswith((".tar", ".parquet", "README.md")) for name in store.sizes_in("")
    )
    return not (has_shards or set(store.folders()) - {"lost+found"})


def _describe_differences(location: str, made: DatasetSpec, wanted: DatasetSpec) -> str:
    if made.export_flags is not None:
        return f"{location} was made by `export`, and takes no more rows; name a new dataset."
    if _differ_in_pipelines(made, wanted):
        return describe_pipelines(location, made, wanted.pipelines or ())
    if made.shaping == wanted.shaping:
        return (
            f"{location} has been kept with --drop-{made.drops}. Give `download` that flag again, "
            "or add --sync to bring the duplicates back."
        )
    then, now = made.shaping.flags(), wanted.shaping.flags()
    names = [name for name in then | now if then.get(name) != now.get(name)]
    before, after = (
        ", ".join(flags[name] for name in names if name in flags) or "the defaults"
        for flags in (then, now)
    )
    return (
        f"{location} was begun with {before}, but this run has {after}. Give the same flags, or "
        "name a new dataset with --dataset."
    )
