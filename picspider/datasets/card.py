"""A dataset's card: its counts and flags for people, and its files and columns for Hugging Face."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from picspider import __version__
from picspider.contract.datasets import Shaping
from picspider.contract.secrets import masked_text
from picspider.datasets.facts import COLUMNS
from picspider.imaging.formats import EXTENSIONS
from picspider.storage.store import Store

_SHARD_FILES = {
    "webdataset": ["*.tar"],
    "parquet": ["*.parquet"],
    # Not the captions and facts beside the pictures, or they would be taken for the dataset.
    "folder": [*(f"*/*.{extension}" for extension in EXTENSIONS.values()), "*/metadata.jsonl"],
}


class SplitSize(NamedTuple):
    """How much one split of a dataset holds."""

    samples: int
    shards: int


async def write_card(
    store: Store,
    shaping: Shaping,
    splits: Mapping[str, SplitSize],
    *,
    extension: str,
    has_captions: bool,
    contents: str,
    more_flags: Sequence[str] = (),
    is_aside: bool = False,
) -> None:
    """A split with no name is `train`, and has no folder.

    `contents` must change whenever the shards do. Hugging Face knows a dataset in its cache only by
    its folder's name and its config, and would go on loading the old one.

    `is_aside` gives the files names that pyarrow passes over when it reads the whole folder.
    """
    patterns = _SHARD_FILES[shaping.format]
    files = [
        {"split": name or "train", "path": [f"{name}/{one}".lstrip("/") for one in patterns]}
        for name in splits
    ]
    features = _features(shaping, extension, has_captions)
    loading = {
        "configs": [{"config_name": "default", "description": contents, "data_files": files}],
        "dataset_info": {"features": features},
    }
    # JSON is YAML too.
    yaml = "".join(f"{name}: {json.dumps(value)}\n" for name, value in loading.items())
    flags = [*(text for name, text in shaping.flags().items() if name != "format"), *more_flags]
    text = "\n".join(
        [
            f"---\n{yaml}---\n\n# Pictures in the format {shaping.format}\n",
            "| split | samples | shards |\n| --- | --- | --- |",
            *(
                f"| {name or 'train'} | {size.samples} | {size.shards} |"
                for name, size in splits.items()
            ),
            f"\nMade by picspider {__version__}, with {'these flags:' if flags else 'no flags.'}\n",
            *(f"    {flag}" for flag in flags),
            "\n`sha256` and the facts that start with `original_` are those of the file that was",
            "fetched. `meta` has the list's other columns. The pictures belong to their owners.\n",
        ]
    )
    if is_aside:
        await store.put(".huggingface.yaml", yaml.encode())
    await store.put("_README.md" if is_aside else "README.md", masked_text(text).encode())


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
