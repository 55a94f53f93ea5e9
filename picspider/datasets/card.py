"""A dataset's card: its counts and flags for people, and its files and columns for Hugging Face."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from picspider import __version__
from picspider.contract.datasets import DatasetSpec, Shaping
from picspider.contract.secrets import masked_text
from picspider.datasets.catalog import Catalog, Shard
from picspider.datasets.facts import COLUMNS
from picspider.imaging.formats import EXTENSIONS
from picspider.storage.blocking import BlockingStore

_SHARD_FILES = {
    "webdataset": ["*.tar"],
    "parquet": ["*.parquet"],
    # Not the captions and facts beside the pictures, or they would be taken for the dataset.
    "folder": [*(f"*/*.{extension}" for extension in EXTENSIONS.values()), "*/metadata.jsonl"],
}


def update_card(store: BlockingStore, catalog: Catalog) -> None:
    """Make the card true of the catalog. Whoever writes it last looks again."""
    written = None
    while catalog.spec and not catalog.spec.shaping.name and written != catalog.version:
        written = catalog.version
        for name, text in _card_files(catalog.spec, catalog.shards).items():
            if store.get(name) != text.encode():
                store.put(name, text.encode())
        catalog.refresh()


def _card_files(spec: DatasetSpec, shards: Mapping[str, Shard]) -> dict[str, str]:
    shaping, counts = spec.shaping, defaultdict[str, list[int]](list)
    for stem, shard in sorted(shards.items()):
        counts[stem.rpartition("/")[0]].append(shard.samples)
    # A split with no name is `train`, and has no folder.
    splits = counts or {"": list[int]()}
    # Hugging Face knows a dataset in its cache only by its folder's name and its config, and would
    # go on loading the old one if this did not change with the shards.
    checksums = sorted((stem, shard.checksum) for stem, shard in shards.items())
    contents = hashlib.sha256(json.dumps(checksums).encode()).hexdigest()
    patterns = _SHARD_FILES[shaping.format]
    files = [
        {"split": name or "train", "path": [f"{name}/{one}".lstrip("/") for one in patterns]}
        for name in splits
    ]
    features = _features(shaping, spec.extension or "jpg", spec.has_captions)
    loading = {
        "configs": [{"config_name": "default", "description": contents, "data_files": files}],
        "dataset_info": {"features": features},
    }
    # JSON is YAML too.
    yaml = "".join(f"{name}: {json.dumps(value)}\n" for name, value in loading.items())
    flags = [*(text for name, text in shaping.flags().items() if name != "format")]
    flags += spec.export_flags or ()
    text = "\n".join(
        [
            f"---\n{yaml}---\n\n# Pictures in the format {shaping.format}\n",
            "| split | samples | shards |\n| --- | --- | --- |",
            *(
                f"| {name or 'train'} | {sum(sizes)} | {len(sizes)} |"
                for name, sizes in splits.items()
            ),
            f"\nMade by picspider {__version__}, with {'these flags:' if flags else 'no flags.'}\n",
            *(f"    {flag}" for flag in flags),
            "\n`sha256` and the facts that start with `original_` are those of the file that was",
            "fetched. `meta` has the list's other columns. The pictures belong to their owners.\n",
        ]
    )
    if spec.export_flags is not None and shaping.format == "parquet":
        # Under names that pyarrow passes over when it reads the whole folder.
        return {".huggingface.yaml": yaml, "_README.md": masked_text(text)}
    return {"README.md": masked_text(text)}


def _features(shaping: Shaping, extension: str, has_captions: bool) -> list[dict[str, Any]]:
    columns = [{"name": name, "dtype": kind} for name, kind in COLUMNS.items()]
    if shaping.format == "folder":  # Its loader takes JSON text for a string, whatever it is told.
        return [one | {"dtype": "string"} if one["dtype"] == "json" else one for one in columns]
    if shaping.format == "parquet":
        return columns
    return [
        {"name": extension, "dtype": "image"},
        *([{"name": "txt", "dtype": "string"}] if has_captions else []),
        {"name": "json", "struct": [one for one in columns if one["dtype"] != "image"]},
        *({"name": name, "dtype": "string"} for name in ("__key__", "__url__")),
    ]
