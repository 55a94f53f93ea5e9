"""Reading datasets with the libraries that their users have."""

import json
import subprocess
import tarfile
from functools import cache
from urllib.parse import urlsplit

import pyarrow.parquet

from tests.support.pictures import jpeg
from tests.support.processes import ROOT, clean_environment

_LOADER = """
import json, sys, traceback
import datasets
datasets.disable_progress_bars()
for folder in sys.stdin:
    try:
        splits = {name: list(split) for name, split in datasets.load_dataset(folder.strip()).items()}
    except Exception:
        splits = traceback.format_exc()
    shown = lambda one: one.isoformat() if hasattr(one, "isoformat") else one.convert("RGB").size
    print(json.dumps(splits, default=shown), flush=True)
"""


class DatasetLoader:
    """Hugging Face's, in its own environment. One process serves all, since it is slow to start."""

    def __init__(self, cache):
        environment = clean_environment(HF_HOME=cache, HF_HUB_OFFLINE=1, HF_HUB_DISABLE_TELEMETRY=1)
        command = [ROOT / ".tools/datasets/bin/python", "-P", "-c", _LOADER]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(command, env=environment, text=True, **pipes)

    def load(self, folder):
        """Each split's samples as flat facts, with the decoded picture's size as `image`."""
        print(folder, file=self._process.stdin, flush=True)
        splits = json.loads(self._process.stdout.readline())
        assert isinstance(splits, dict), splits
        return {name: list(map(_flat, samples)) for name, samples in splits.items()}

    def close(self):
        self._process.communicate()


def _flat(sample):
    if "json" not in sample:
        as_text = [name for name in ("meta", "duplicates") if isinstance(sample[name], str)]
        return sample | {name: json.loads(sample[name]) for name in as_text}
    (picture,) = sample.keys() - {"json", "txt", "__key__", "__url__"}
    return sample["json"] | {
        "image": sample[picture],
        "caption": sample.get("txt", sample["json"]["caption"]),
    }


def shards_in(folder):
    """The facts of each tar's samples. A tar that is not whole raises."""
    shards = {}
    for path in sorted(folder.glob("*.tar")):
        assert path.read_bytes().endswith(bytes(1024))
        with tarfile.open(path) as tar:
            facts = (member for member in tar if member.name.endswith(".json"))
            shards[path.name] = [json.load(tar.extractfile(member)) for member in facts]
    return shards


def keys_in(folder):
    return sorted(int(facts["key"]) for shard in shards_in(folder).values() for facts in shard)


def numbered_rows(site, count):
    return ["key,url", *(f"{number},{site.url(f'/{number}.jpg')}" for number in range(count))]


def pictures_by_address(handler):
    """A site's behaviour: a picture of its own for each path, whatever the query."""
    handler.answer(picture_at(handler.path))


@cache
def picture_at(url):
    return jpeg(16, 12, seed=urlsplit(url).path)


def samples_in(folder):
    """Each sample's facts, with its bytes as `picture`, read with none of picspider's code."""
    samples = []
    for path in sorted(folder.glob("*.tar")):
        with tarfile.open(path) as tar:
            files = {member.name: tar.extractfile(member).read() for member in tar}
            assert len(files) == len(tar.getnames())
        samples += _samples_of(files)
    for path in sorted(folder.glob("[0-9]*/metadata.jsonl")):
        found = _samples_of({file.name: file.read_bytes() for file in path.parent.iterdir()})
        assert len(found) == len(path.read_bytes().splitlines())
        samples += found
    for path in sorted(folder.glob("*.parquet")):
        table = pyarrow.parquet.read_table(path)
        for row in table.to_pylist() if "image" in table.column_names else ():
            samples.append(row | {"picture": row["image"], "meta": json.loads(row["meta"])})
    return samples


def _samples_of(files):
    samples = []
    for stem in [name.removesuffix(".json") for name in files if name.endswith(".json")]:
        facts = json.loads(files[f"{stem}.json"])
        assert files.get(f"{stem}.txt", b"").decode() in ("", facts["caption"])
        picture = files.get(f"{stem}.jpg") or files[f"{stem}.png"]
        samples.append(facts | {"picture": picture, "txt": files.get(f"{stem}.txt")})
    return samples


def rows_in(folder):
    """The key, path and caption of each sample, whose picture must be the one at that path."""
    samples = samples_in(folder)
    assert all(sample["picture"] == picture_at(sample["url"]) for sample in samples)
    return sorted((one["key"], urlsplit(one["url"]).path, one["caption"]) for one in samples)


def all_files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def shard_numbers(folder):
    return sorted({int(path.name[:5]) for path in folder.glob("[0-9]*")})


def shard_paths(folder):
    """The shards, without the files beside them."""
    found = [path for path in sorted(folder.glob("0*")) if path.suffix in ("", ".tar")]
    return found or sorted(folder.glob("0*.parquet"))
