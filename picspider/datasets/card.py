"""Writes a dataset's card: counts and flags for people, and files and columns for Hugging Face."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from picspider.contract.datasets import DatasetSpec
from picspider.contract.secrets import masked_text
from picspider.datasets.catalog import Shard
from picspider.datasets.columns import DatasetColumns, as_feature
from picspider.datasets.facts import COLUMNS
from picspider.imaging.formats import PICTURE_EXTENSIONS
from picspider.version import __version__

_SHARD_FILES = {
    "webdataset": ["*.tar"],
    "parquet": ["*.parquet"],
    # Not the captions and facts beside the pictures, or they would be taken for the dataset.
    "folder": [
        *(f"*/*.{extension}" for extension in PICTURE_EXTENSIONS.values()),
        "*/metadata.jsonl",
    ],
}


def card_files(
    spec: DatasetSpec, shards: Mapping[str, Shard], columns: DatasetColumns
) -> dict[str, str]:
    """Return the text of each of the card's files, by its name."""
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
    features = _features(spec, columns)
    loading = {
        "configs": [{"config_name": "default", "description": contents, "data_files": files}],
        "dataset_info": {"features": features},
    }
    # JSON is YAML too.
    yaml = "".join(
        f"{name}: {json.dumps(value, ensure_ascii=False)}\n" for name, value in loading.items()
    )
    flags = spec.flags()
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


def _features(spec: DatasetSpec, columns: DatasetColumns) -> list[dict[str, Any]]:
    format = spec.shaping.format
    facts = [{"name": name, "dtype": kind} for name, kind in COLUMNS.items()]
    if format == "folder":  # Its loader takes JSON text for a string, whatever it is told.
        return [one | {"dtype": "string"} if one["dtype"] == "json" else one for one in facts]
    own = [
        {"name": name, **as_feature(kind, in_json=format != "parquet")}
        for name, kind in columns.types.items()
    ]
    if format == "parquet":
        return facts + own
    return [
        {"name": spec.extension or "jpg", "dtype": "image"},
        *([{"name": "txt", "dtype": "string"}] if spec.has_captions else []),
        {"name": "json", "struct": [one for one in facts if one["dtype"] != "image"] + own},
        *({"name": name, "dtype": "string"} for name in ("__key__", "__url__")),
    ]
