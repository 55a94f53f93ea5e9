"""Finds what a report should point out, each thing with the command that acts on it."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from picspider.contract.outcomes import Reason
from picspider.reports.tallies import Tally
from picspider.storage.tables import Tables

_SMALL_SIDE, _LONG_RATIO = 64, 3
_LEAST_URLS_OF_ONE_PICTURE = 3
_HOSTS_NAMED = 10
# What each kind of failure means, and the flags that try those rows again. The default is none.
_REMEDIES = {
    "status 404": ("Their sites no longer have them.", "--retry-failed"),
    "status 410": ("Their sites no longer have them.", "--retry-failed"),
    "status 401": ("The site wants a login.", "--retry-failed --header 'Authorization: …'"),
    "status 403": ("The site may want a Referer.", "--retry-failed --header 'Referer: …'"),
    "status 429": ("The site asks for less haste.", "--per-host 4"),
    Reason.TIMEOUT: ("They may need longer.", "--timeout 90"),
    Reason.DNS: ("If these hosts exist, the resolver was overloaded.", "--concurrency 64"),
    Reason.PLACEHOLDER: ("Their sites sent a stand-in for them.", "--keep-placeholders"),
    Reason.TOO_SMALL: ("They are tracking pixels, or under --min-side.", "--min-side 0"),
    Reason.OPTED_OUT: ("Their sites opt them out of AI datasets.", "--retry-failed --ignore-noai"),
    Reason.NOT_A_PICTURE: ("Their sites sent something else, such as a page.", "--retry-failed"),
}
_ANY_OTHER = ("failures.csv has each row's cause.", "--retry-failed")


class Finding(NamedTuple):
    """Describes something that a person may want to change."""

    rows: int
    title: str
    advice: str
    command: str


class Commands(NamedTuple):
    """Holds the commands that a report builds its advice on."""

    download: str  # "" where no one command has made the dataset
    dataset: str = ""  # its location, or "" if originals were kept
    may_sync: bool = True
    output: str = ""

    def again(self, flags: str) -> str:
        """Return the run's command with more flags."""
        return f"{self.download or 'picspider download YOUR_LIST_AND_FLAGS'} {flags}"

    def stricter(self, flags: str, condition: str) -> str:
        """Return the command that applies a filter, which is also given as SQL on the facts."""
        if self.dataset and not (self.download and self.may_sync):
            return self._export(f"--where {shlex.quote(condition)}")
        return self.again(f"{flags} --sync" if self.dataset else flags)

    def without_duplicates(self) -> str:
        """Return the command that leaves each picture once."""
        return (self.again if self.dataset and self.download else self._export)("--drop-identical")

    def removal_of(self, sha256: str) -> str:
        """Return the command that leaves one picture out, whatever its URL."""
        if self.dataset:
            return f"picspider dataset remove {shlex.quote(self.dataset)} --sha256 {sha256}"
        return self.again(f"-s PICSPIDER_PLACEHOLDER_HASHES={sha256}")

    def _export(self, flags: str) -> str:
        source = ["--from", self.dataset] if self.dataset else ["--output", self.output]
        return f"picspider export NEW_FOLDER {shlex.join(source)} {flags}"


def shown_path(location: str) -> str:
    """Return a place as a command in this folder would name it, since reports are passed on."""
    path = Path(location)
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else location


def failure_findings(tally: Tally, commands: Commands) -> Iterator[Finding]:
    """Yield each kind of failure, the commonest first."""
    for kind, count in tally.failures.items():
        advice, flags = _REMEDIES.get(kind, _ANY_OTHER)
        yield Finding(count, kind.replace("_", " "), advice, commands.again(flags))


def picture_findings(
    tables: Tables, alone: list[tuple[str, str, int]], commands: Commands
) -> Iterator[Finding]:
    """Yield what is doubtful about the pictures in `gallery`."""
    ((repeats, small, long),) = tables.all(f"""
        SELECT (SELECT coalesce(sum(copies - 1), 0) FROM repeats),
            count(*) FILTER (least(width, height) < {_SMALL_SIDE}),
            count(*) FILTER (greatest(width, height) > {_LONG_RATIO} * least(width, height))
        FROM gallery
    """)
    short, longer = (f"{pick}(original_width, original_height)" for pick in ("least", "greatest"))
    findings = [
        Finding(
            repeats,
            "repeat an earlier picture",
            "Keep each picture once.",
            commands.without_duplicates(),
        ),
        Finding(
            small,
            f"have a side under {_SMALL_SIDE} pixels",
            "Most such pictures are icons.",
            commands.stricter(f"--min-side {_SMALL_SIDE}", f"{short} >= {_SMALL_SIDE}"),
        ),
        Finding(
            long,
            f"are over {_LONG_RATIO} times as long as wide",
            "Most such pictures are banners.",
            commands.stricter(
                f"--max-aspect-ratio {_LONG_RATIO}", f"{longer} <= {_LONG_RATIO} * {short}"
            ),
        ),
    ]
    yield from (one for one in findings if one.rows)
    for host, sha256, count in alone:
        yield Finding(
            count,
            f"are the only picture that {host} has sent",
            "It may be a placeholder, but nothing proves that.",
            commands.removal_of(sha256),
        )


def note_repeats(tables: Tables) -> None:
    """Make `repeats`, with each picture that `gallery` has more than once."""
    tables.run("""
        CREATE OR REPLACE TABLE repeats AS
        SELECT sha256, count(*) AS copies, min(name) AS name FROM gallery
        WHERE sha256 IN (SELECT sha256 FROM gallery GROUP BY sha256 HAVING count(*) > 1)
        GROUP BY sha256
    """)


def hosts_with_one_picture(tables: Tables) -> list[tuple[str, str, int]]:
    """Return the hosts that sent one picture for every URL, with its hash and its count."""
    return tables.all(f"""
        WITH alone AS (
            SELECT host FROM gallery WHERE host != '' AND EXISTS (FROM repeats)
            GROUP BY host HAVING min(sha256) = max(sha256) AND count(*) > 1
        )
        SELECT host, min(sha256), count(*) FROM gallery SEMI JOIN alone USING (host) GROUP BY host
        HAVING count(DISTINCT url_id) >= {_LEAST_URLS_OF_ONE_PICTURE}
        ORDER BY 3 DESC, host LIMIT {_HOSTS_NAMED}
    """)
