"""Applies a run's filters to the pictures that earlier runs have stored."""

from picspider.config import Config
from picspider.contract.outcomes import Reason, TaskError
from picspider.imaging.facts import Picture
from picspider.imaging.filters import apply_filters
from picspider.imaging.formats import DOCUMENT_TYPES
from picspider.storage.tables import quoted


def fails_filters(config: Config) -> str:
    """Return imaging/filters.py's rules as an SQL condition on a picture's facts."""
    area, short, long = "width * height", "least(width, height)", "greatest(width, height)"
    rules = [f"{short} < {config.min_side or 0}", f"{area} < {config.min_area}"]
    if config.max_area:
        rules.append(f"{area} > {config.max_area}")
    if config.max_aspect_ratio:
        rules.append(f"{long} > {short} * {config.max_aspect_ratio}::DOUBLE")
    rules = [
        f"(({' OR '.join(rules)}) AND format NOT IN ({', '.join(map(quoted, DOCUMENT_TYPES))}))"
    ]
    if config.placeholder_hashes:
        rules.append(f"sha256 IN ({', '.join(map(quoted, config.placeholder_hashes))})")
    return f"coalesce({' OR '.join(rules)}, false)"


def would_pass_now(config: Config) -> str:
    """Return an SQL condition on `outcomes`, for pictures that only an earlier run would refuse."""
    reasons = [Reason.TOO_SMALL, Reason.AREA, Reason.ASPECT_RATIO]
    reasons += [Reason.PLACEHOLDER] * config.keep_placeholders
    is_filtered = f"reason IN ({', '.join(map(quoted, reasons))}) AND width IS NOT NULL"
    return f"coalesce({is_filtered} AND NOT {fails_filters(config)}, false)"


def failure_of(picture: Picture, config: Config) -> TaskError | None:
    """Return why a picture fails the filters, if it does."""
    try:
        apply_filters(picture, config)
    except TaskError as error:
        return error.detached()
    return None
