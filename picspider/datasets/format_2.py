"""Takes over what format 2 wrote of a dataset.

It had its flags in `.picspider/dataset.json`, and each shard's rows in `.picspider/contents`.
Samples waited for their shard in segments, at places that a ledger or Redis kept.
"""

import logging
import re
import secrets
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from picspider.config import ConfigError
from picspider.contract.datasets import DatasetSpec
from picspider.contract.outcomes import TaskError
from picspider.datasets.catalog import STATE_FOLDER, Catalog, Commit, Shard
from picspider.datasets.dataset import Dataset
from picspider.datasets.named_files import read_files
from picspider.datasets.names import ANY_EXTENSION
from picspider.datasets.open_shard import checksum_of
from picspider.datasets.samples import BLANK_INFO, Sample, SampleInfo, with_name
from picspider.datasets.scanning import info_by_facts, scan_shard
from picspider.imaging.facts import Picture
from picspider.imaging.formats import EXTENSIONS, recognise
from picspider.storage.blocking import BlockingStore

logger = logging.getLogger(__name__)

# Format 2 refuses a dataset whose file says this, so that it can't write beside the catalog.
MARKER_FILE, MARKER = f"{STATE_FOLDER}/dataset.json", b'{"version": 3}'

_CONTENTS = f"{STATE_FOLDER}/contents"
_CONTENTS_NAME = re.compile(r"((p\d+-)?\d+)_\d+\.json")
_SHARD_NAME = re.compile(r"(p\d+-)?\d{5,}")
_MAX_PIXELS = 2**40  # They passed the workers' limit when they were fetched.


def former_spec(store: BlockingStore) -> DatasetSpec | None:
    """Return the spec of a dataset that format 2 began, unless the catalog has taken it over."""
    if (data := store.get(MARKER_FILE)) in (None, MARKER):
        return None
    try:
        spec = DatasetSpec.model_validate_json(data or b"")
    except ValidationError:
        raise ConfigError(
            f"{store.location}/{MARKER_FILE} is damaged, or from a newer picspider."
        ) from None
    return spec.model_copy(update={"extension": EXTENSIONS[spec.shaping.picture_format or "jpeg"]})


def has_former_shards(store: BlockingStore) -> bool:
    """Return whether some shards of format 2 are not in the catalog yet."""
    return bool(store.sizes_in(_CONTENTS))


def migrate(store: BlockingStore, catalog: Catalog, writer: str) -> None:
    """Give each shard of format 2 an index and a commit. It may be cut short and called again."""
    if spec := former_spec(store):
        catalog.commit(lambda: None if catalog.spec else Commit(spec=spec))
        _remove_unfinished(Dataset(store, catalog, writer))
        store.put(MARKER_FILE, MARKER)
    names = sorted(store.sizes_in(_CONTENTS))
    if names:
        logger.warning("%s is from release 0.2. It is read once, to be indexed.", store.location)
    for name in filter(None, map(_CONTENTS_NAME.fullmatch, names)):
        _take_over(Dataset(store, catalog, writer), f"{_CONTENTS}/{name[0]}", name[1])


def sample_in_segment(data: bytes, row_id: str, spec: DatasetSpec) -> Sample | None:
    """Return the sample in some of a segment's bytes, or None if it is not whole."""
    # Imported here, since the decoders are slow to import.
    from picspider.imaging.decoding import decode, format_of, read_header

    line, _, picture = data.partition(b"\n")
    try:
        facts, name_fields = from_json(line)
        # A segment had no checksums.
        decode(picture, read_header(picture, format_of(picture), _MAX_PIXELS), _MAX_PIXELS)
    except (ValueError, TypeError, TaskError):
        return None
    info = info_by_facts(facts)._replace(serial=row_id[:16], former_id=row_id)
    return Sample(with_name(info, name_fields, facts["url"], spec), picture)


def _remove_unfinished(dataset: Dataset) -> None:
    """Remove the shards that have no contents. Their samples are still in segments."""
    store = dataset.store
    finished = {name.rpartition("_")[0] for name in store.sizes_in(_CONTENTS)}
    for name in store.folders() if dataset.format.is_folder else store.sizes_in(""):
        stem = name.removesuffix(dataset.format.suffix)
        is_shard = _SHARD_NAME.fullmatch(stem) and name == dataset.name_of(stem)
        if is_shard and stem not in finished and not dataset.catalog.shards:
            dataset.remove_file(name)


def _take_over(dataset: Dataset, contents: str, stem: str) -> None:
    store, catalog, index = dataset.store, dataset.catalog, f"former-{stem}.parquet"
    catalog.refresh()
    is_new = all(shard.index != index for shard in catalog.shards.values())
    if is_new and (data := store.get(contents)):
        entry = _entry_for(
            dataset=dataset,
            stem=stem,
            index=index,
            rows=from_json(data),
            written=store.modified_at(contents),
        )
        if entry:
            catalog.commit(
                lambda: Commit(shards={catalog.free_stem() if entry.source else stem: entry})
            )
        else:
            dataset.remove_file(dataset.name_of(stem))
    for new_stem, shard in list(catalog.shards.items()):
        if shard.index == index and shard.source:
            store.rename(
                shard.source, dataset.name_of(new_stem), is_folder=dataset.format.is_folder
            )
    store.delete(contents)


def _entry_for(
    dataset: Dataset, stem: str, index: str, rows: list[Any], written: float
) -> Shard | None:
    if dataset.has_named_files:
        infos = _infos_of_files(dataset, rows)
        size, checksum = sum(info.length for info in infos), ""
    else:
        infos, size, checksum = scan_shard(dataset, dataset.name_of(stem))
        # A sample's files are named after its row. In Parquet, the rows are in their order.
        infos = [
            info._replace(former_id=info.file.partition(".")[0] or rows[info.start][0])
            for info in infos
        ]
    if not infos:
        return None
    return dataset.stage_index(
        [info._replace(fetched=written) for info in infos],
        index,
        source=dataset.name_of(stem) if stem.startswith("p") else None,
        size=size,
        checksum=checksum,
        has_captions=dataset.spec.has_captions,
        is_damaged=len(infos) < len(rows) and not dataset.has_named_files,
    )


def _infos_of_files(dataset: Dataset, rows: list[Any]) -> list[SampleInfo]:
    """Return what is known of plain files, which is nothing of their rows but their ids."""
    has_extension = "{ext}" in str(dataset.spec.shaping.name)
    infos = [
        BLANK_INFO._replace(
            serial=secrets.token_hex(8),
            **Picture(*original)._asdict(),
            picture_id=row,
            former_id=row,
            name=file,
            name_id=f"{file.rpartition('.')[0]}.{ANY_EXTENSION}" if has_extension else file,
            file=file,
        )
        for row, file, original in rows
    ]
    return [
        info._replace(stored_format=kind, length=len(picture), checksum=checksum_of(picture))
        for info, picture in read_files(dataset.store, infos)
        if (kind := recognise(picture))
    ]
