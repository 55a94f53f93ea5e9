"""Writes a report as one page, which needs no network and runs no script."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from picspider.contract.secrets import masked_text
from picspider.placeholders.verdicts import Verdict
from picspider.reports import findings
from picspider.reports.findings import Commands
from picspider.reports.gallery import Gallery
from picspider.reports.tallies import Tally
from picspider.storage.tables import Tables
from picspider.version import __version__

_ON_THE_SHEET, _REPEATS_SHOWN, _PLACEHOLDERS_SHOWN, _GROUPS_SHOWN = 48, 6, 12, 15
_THUMBNAIL_SIDE, _CAPTION_LENGTH = 200, 300
_SIDES = (64, 128, 256, 512, 1024, 2048)


class Subject(NamedTuple):
    """Says what a report is of."""

    title: str
    tally: Tally
    gallery: Gallery
    placeholders: Iterable[Verdict]
    commands: Commands
    flags: Sequence[str] = ()


class _Tile(NamedTuple):
    thumbnail: str = ""
    caption: str = ""


def write_page(path: Path, subject: Subject, tables: Tables) -> dict[str, int]:
    """Write the report, and return the hosts that have sent only one picture, with its count.

    The page is as large for a million pictures as for a hundred.
    """
    import jinja2

    tally, commands = subject.tally, subject.commands
    findings.note_repeats(tables)
    alone = findings.hosts_with_one_picture(tables)
    repeats = tables.all(f"FROM repeats ORDER BY copies DESC, sha256 LIMIT {_REPEATS_SHOWN}")
    sheet = subject.gallery.random_names(_ON_THE_SHEET)
    tiles = _tiles_of(subject.gallery, [*sheet, *(name for _, _, name in repeats)])
    ((pictures, size),) = tables.all("SELECT count(*), coalesce(sum(size), 0) FROM gallery")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,}".format, "masked": masked_text}
    text = environment.get_template("report.html").render(
        title=subject.title,
        flags=subject.flags,
        version=__version__,
        tally=tally,
        pictures=pictures,
        size=size,
        noun="samples" if commands.dataset else "pictures",
        findings=list(findings.picture_findings(tables, alone, commands)),
        failures=list(findings.failure_findings(tally, commands)),
        groups=tally.groups[:_GROUPS_SHOWN],
        charts=_charts(tables),
        repeats=[
            (tiles.get(name, _Tile()), copies, commands.removal_of(sha256))
            for sha256, copies, name in repeats
        ],
        placeholders=_placeholders(subject),
        keep_placeholders=commands.again("--keep-placeholders"),
        sheet=[tiles[name] for name in sheet if name in tiles],
    )
    unfinished = path.absolute().with_name(f".{path.name}.part")
    unfinished.write_text(text, encoding="utf-8", errors="replace")
    unfinished.replace(path)
    return {host: count for host, _, count in alone}


def _tiles_of(gallery: Gallery, names: Sequence[str]) -> dict[str, _Tile]:
    if not names:
        return {}
    # Imported here, since the decoders are slow to import.
    from picspider.imaging.thumbnails import thumbnail_of

    return {
        name: _Tile(thumbnail_of(picture, _THUMBNAIL_SIDE), caption[:_CAPTION_LENGTH])
        for name, picture, caption in gallery.exhibits(names)
    }


def _placeholders(subject: Subject) -> list[tuple[_Tile, int]]:
    """Return each placeholder with its hosts as its caption, and the number of its rows."""
    by_hash: dict[str, list[Verdict]] = {}
    for verdict in subject.placeholders:
        by_hash.setdefault(verdict.sha256, []).append(verdict)
    counts = subject.tally.placeholders
    # With no run to go by, as after `push`, all that the dataset knows of are shown.
    hashes = [one for one in counts if one in by_hash] if subject.tally.rows else list(by_hash)
    return [
        (
            _Tile(
                max(one.thumbnail for one in by_hash[sha256]),
                ", ".join(sorted(one.host for one in by_hash[sha256]))[:_CAPTION_LENGTH],
            ),
            counts.get(sha256, 0),
        )
        for sha256 in hashes[:_PLACEHOLDERS_SHOWN]
    ]


def _charts(tables: Tables) -> dict[str, list[tuple[Any, ...]]]:
    steps = " + ".join(f"(least(width, height) >= {side})::INT" for side in _SIDES)
    by_step = dict(tables.all(f"SELECT {steps}, count(*) FROM gallery GROUP BY ALL"))
    names = [f"under {_SIDES[0]}", *(f"{side:,} or more" for side in _SIDES)]
    names[1:-1] = [f"{low:,} to {high - 1:,}" for low, high in itertools.pairwise(_SIDES)]
    by_count = "count(*) FROM gallery GROUP BY ALL ORDER BY 2 DESC, 1 LIMIT 7"
    return {
        "Short side, in pixels": [(name, by_step.get(at, 0)) for at, name in enumerate(names)],
        "Format": tables.all(f"SELECT upper(format), {by_count}"),
        "Largest hosts": tables.all(f"SELECT coalesce(nullif(host, ''), 'none'), {by_count}"),
    }
