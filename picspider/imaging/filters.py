"""Refuses a whole picture that the settings do not want."""

import hashlib
import math

from picspider.config import Config
from picspider.contract.outcomes import Reason, TaskError
from picspider.imaging.facts import Picture
from picspider.imaging.formats import DOCUMENT_TYPES


def apply_filters(
    picture: Picture, config: Config, expected_hash: str | None = None, min_side: int | None = None
) -> None:
    """Raise TaskError if it is not. `min_side` is the task's own, beside that of the settings."""
    short_side, long_side = sorted((picture.width, picture.height))
    if expected_hash and picture.sha256 != expected_hash:
        raise TaskError(
            Reason.HASH_MISMATCH,
            f"The picture's SHA-256 is {picture.sha256}, not the task's `sha256`; "
            "the site has changed or replaced it.",
        )
    if picture.sha256 in config.placeholder_hashes:
        raise TaskError(
            Reason.PLACEHOLDER,
            "The picture is listed in PICSPIDER_PLACEHOLDER_HASHES; the real one is gone.",
        )
    if picture.format in DOCUMENT_TYPES:
        return  # It has no size in pixels.
    if short_side < (min_side or 0):
        raise TaskError(
            Reason.TOO_SMALL,
            f"The picture is {picture.width} x {picture.height}; lower `min_side` to keep it.",
        )
    if short_side < (config.min_side or 0):
        raise TaskError(
            Reason.TOO_SMALL,
            f"The picture is {picture.width} x {picture.height}; "
            "lower --min-side (PICSPIDER_MIN_SIDE) to keep it.",
        )
    if not config.min_area <= short_side * long_side <= (config.max_area or math.inf):
        raise TaskError(
            Reason.AREA,
            f"The picture is {picture.width} x {picture.height}; change --min-area or --max-area "
            "(PICSPIDER_MIN_AREA, PICSPIDER_MAX_AREA) to keep it.",
        )
    if config.max_aspect_ratio and long_side > short_side * config.max_aspect_ratio:
        raise TaskError(
            Reason.ASPECT_RATIO,
            f"The picture is {picture.width} x {picture.height}; "
            "raise --max-aspect-ratio (PICSPIDER_MAX_ASPECT_RATIO) to keep it.",
        )


def check_md5(data: bytes, expected: str | None) -> None:
    """Raise TaskError if an MD5 is expected and the bytes have another."""
    if expected and (found := hashlib.md5(data, usedforsecurity=False).hexdigest()) != expected:
        raise TaskError(
            Reason.HASH_MISMATCH,
            f"The picture's MD5 is {found}, not the task's `expected_md5`; "
            "the site has changed or replaced it.",
        )
