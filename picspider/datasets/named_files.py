"""Writes samples as plain files under the names that `--name` gives them."""

from collections.abc import Callable, Iterator, Sequence

from picspider.datasets.names import is_other_name, other_names
from picspider.datasets.open_shard import OpenShard, checksum_of
from picspider.datasets.samples import Sample, SampleInfo
from picspider.storage.blocking import BlockingStore

_AT_ONCE = 32


def write_files(
    store: BlockingStore, shard: OpenShard, announce: Callable[[list[SampleInfo]], None]
) -> None:
    """Give each picture a file, and overwrite none. Samples with one name and picture share it.

    `announce` is told the files before any is made, so that they are found if this is cut short.
    """
    refused: set[str] = set()
    while True:
        infos, missing = _choose_files(store, shard.infos, refused)
        announce(infos)
        files: dict[str, bytes] = {}
        taken = []
        for info, sample in zip(infos, shard.samples(), strict=True):
            if info.file in missing:
                missing.remove(info.file)
                files[info.file] = sample.picture
            if files and (len(files) >= _AT_ONCE or not missing):
                # Another writer may have put the same picture there meanwhile.
                taken += [
                    name for name in store.create_all(files) if store.get(name) != files[name]
                ]
                files = {}
        if not taken:
            return
        refused.update(taken)


def read_files(store: BlockingStore, infos: Sequence[SampleInfo]) -> Iterator[Sample]:
    """Yield what is in each sample's file, unchecked."""
    for at in range(0, len(infos), _AT_ONCE):
        some = infos[at : at + _AT_ONCE]
        for info, data in zip(some, store.get_all([info.file for info in some]), strict=True):
            yield Sample(info, data or b"")


def _choose_files(
    store: BlockingStore, infos: Sequence[SampleInfo], refused: set[str]
) -> tuple[list[SampleInfo], set[str]]:
    """Return the infos with their files, and which of those are yet to be made."""
    names = [str(info.name) for info in infos]
    sizes = dict(zip(names, store.sizes_of(names), strict=True))
    chosen: list[SampleInfo] = []
    missing: dict[str, str] = {}  # The checksum of what each will hold.

    def suits(name: str, info: SampleInfo) -> bool:
        if name in missing or name in refused:
            return name not in refused and missing[name] == info.checksum
        size = sizes[name] if name in sizes else store.sizes_of([name])[0]
        if size is None:
            missing[name] = info.checksum
        return size is None or (
            size == info.length and checksum_of(store.get(name) or b"") == info.checksum
        )

    for name, info in zip(names, infos, strict=True):
        # One that is being rewritten keeps the file that it has, until its own name is free.
        present = [info.file] if is_other_name(info.file, name) else []
        candidates = (name, *present, *other_names(name, info.id))
        if not (file := next((one for one in candidates if suits(one, info)), None)):
            raise FileExistsError(f"{store.location}/{name} is taken")
        chosen.append(info._replace(file=file))
    return chosen, set(missing)
