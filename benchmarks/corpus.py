"""The pictures that are downloaded: distinct crops of real photographs, about 75 KB each."""

import hashlib
import random
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

from PIL import Image

from benchmarks.rig import WORK

SIZE = 6000

_SHORT_SIDE, _CROP_SHARE, _QUALITY = 512, 0.9, 85


def build(photographs: Path) -> Path:
    """Returns a folder of 0.jpg to 5999.jpg, made once for each folder of photographs."""
    known = Image.registered_extensions()
    sources = sorted(path for path in photographs.iterdir() if path.suffix.lower() in known)
    if not sources:
        raise SystemExit(f"{photographs} holds no photographs.")
    folder = WORK / f"corpus-{hashlib.sha256(str(photographs.resolve()).encode()).hexdigest()[:8]}"
    if not (folder / "complete").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with ProcessPoolExecutor() as pool:
            list(pool.map(partial(_crop, sources[:100], folder), range(SIZE), chunksize=100))
        (folder / "complete").touch()
    return folder


def path_of(number: int) -> str:
    """A distinct URL path for any number; past the corpus, its files come round again."""
    return f"/{number % SIZE}.jpg" + (f"?round={number // SIZE}" if number >= SIZE else "")


@cache
def _photograph(path: Path) -> Image.Image:
    image = Image.open(path).convert("RGB")
    scale = _SHORT_SIDE / min(image.size)
    return image.resize((round(image.width * scale), round(image.height * scale)))


def _crop(sources: list[Path], folder: Path, number: int) -> None:
    image, chance = _photograph(sources[number % len(sources)]), random.Random(number)
    width, height = (round(side * _CROP_SHARE) for side in image.size)
    left, top = chance.randint(0, image.width - width), chance.randint(0, image.height - height)
    image.crop((left, top, left + width, top + height)).save(
        folder / f"{number}.jpg", quality=_QUALITY
    )
