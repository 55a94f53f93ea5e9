"""Writes the summary that a run shows its user at the end."""

from collections.abc import Iterator, Mapping

from picspider.bulk.account import RowCounts
from picspider.contract.outcomes import Reason
from picspider.reports.tallies import FailureGroup, Tally
from picspider.storage.tables import Tables

_SHOWN, _TALLIED = 10, 100
_FILTERED = (Reason.TOO_SMALL, Reason.AREA, Reason.ASPECT_RATIO, Reason.PLACEHOLDER)
# A record's own advice speaks of tasks and settings, where this command has flags.
_ADVICE = {
    "status 401": "The site wants a login; give it with --header.",
    "status 403": "The site may want a Referer (--header 'Referer: …'), or a --proxy.",
    "status 429": "The site asks for less haste; lower --per-host, or set --rate.",
    Reason.TIMEOUT: "These hosts are dead or very slow; raise --timeout for the slow ones.",
    Reason.DNS: "If these hosts do exist, try another resolver in PICSPIDER_NAMESERVERS.",
    Reason.PROXY: "No proxy worked; check --proxy.",
    Reason.OPTED_OUT: "Their sites opt them out of AI datasets; --ignore-noai takes them anyway.",
    Reason.NOT_A_PICTURE: (
        "The site sent something else. Check that the URLs are those of pictures rather than of "
        "pages, and whether it wants a Referer (--header 'Referer: …')."
    ),
}


def describe_changes(samples: int, changes: Mapping[str, int]) -> str:
    """Return a sentence or two on what a dataset holds, and how a run has changed it."""
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in changes.items() if count)
    stay = changes.get("unlisted") or changes.get("gone", 0) > changes.get("removed", 0)
    advice = (
        " --sync would remove what is unlisted or gone, whichever list brought it." if stay else ""
    )
    return f"The dataset has {samples:,} samples. Changes: {kinds or 'none'}.{advice}"


def describe_counts(counts: RowCounts, seconds: float) -> str:
    """Return a few sentences on how a run's rows have ended."""
    remarks = {
        "An earlier run had finished {:,}.": counts.earlier,
        "Of the stored, {:,} had not changed.": counts.unchanged,
        "Rows with no picture: {:,}.": counts.skipped - counts.removed - counts.duplicates,
        "Rows that were removed from the dataset, and stay out: {:,}.": counts.removed,
        "Duplicates that were left out: {:,}.": counts.duplicates,
    }
    return (
        f"{counts.stored:,} stored and {counts.failed:,} failed, of {counts.rows:,} rows, "
        f"in {seconds:,.1f} s."
        + "".join(f" {text.format(count)}" for text, count in remarks.items() if count)
    )


def doubt_lines(hosts_with_one_picture: Mapping[str, int]) -> Iterator[str]:
    """Yield a line on each host whose only picture can't be told from a placeholder."""
    for host, rows in hosts_with_one_picture.items():
        yield (
            f"{host} sent the same picture for all {rows:,} of its rows. It may be a placeholder, "
            "but nothing proves that, so they are kept."
        )


def tally_of(tables: Tables, counts: RowCounts) -> Tally:
    """Return the counts of `account`, with its failures by their kinds and hosts."""
    tally = Tally.model_validate(counts._asdict())
    if counts.failed:
        tables.run("""
            CREATE TABLE failure_groups AS
            SELECT kind, host, count(*) AS size, min(n) AS first, arg_min(detail, n) AS detail,
                arg_min(is_final, n) AS is_final, id IS NOT NULL AS is_task
            FROM account WHERE status = 'failed' GROUP BY ALL
        """)
        kinds = (
            "SELECT kind, sum(size) FROM failure_groups GROUP BY kind ORDER BY 2 DESC, min(first)"
        )
        groups = f"""
            SELECT kind, coalesce(host, ''), size FROM failure_groups
            ORDER BY size DESC, first LIMIT {_TALLIED}
        """
        placeholders = f"""
            SELECT outcomes.sha256, count(*) FROM outcomes JOIN rows USING (request)
            WHERE is_mine AND outcomes.reason = 'placeholder' AND outcomes.sha256 IS NOT NULL
            GROUP BY ALL ORDER BY 2 DESC, 1 LIMIT {_TALLIED}
        """
        tally.failures = dict(tables.all(kinds))
        tally.groups = list(map(FailureGroup._make, tables.all(groups)))
        tally.placeholders = dict(tables.all(placeholders))
    return tally


def failure_lines(tables: Tables) -> Iterator[str]:
    """Yield the failures by their kinds and hosts, with advice, and the rows that are no tasks."""
    tables.run("DELETE FROM failure_groups WHERE NOT is_task")
    kinds = tables.all(
        "SELECT kind, sum(size) FROM failure_groups GROUP BY kind ORDER BY 2 DESC, min(first)"
    )
    if kinds:
        yield "Failures: " + ", ".join(f"{count:,} {kind}" for kind, count in kinds)
        largest = tables.all(f"FROM failure_groups ORDER BY size DESC, first LIMIT {_SHOWN}")
        yield from (f"{size:>9,}  {kind:<20}{host}" for kind, host, size, *_ in largest)
        if (others := tables.value("SELECT count(*) FROM failure_groups") - _SHOWN) > 0:
            yield f"{'':>9}  and {others:,} smaller groups"
        kind, *_, detail, is_final, _ = largest[0]
        again = "Add --retry-failed" if is_final else "Run the command again"
        # A filter's own advice is all that it takes.
        retry = "" if kind in _FILTERED else f" {again} to try them once more."
        yield f"The largest group: {_ADVICE.get(kind, detail)}{retry}"
    gaps = "FROM rows WHERE is_mine AND gap IS NOT NULL"
    if count := tables.value(f"SELECT count(*) {gaps}"):
        yield f"Pages or lists that could not be read, so that --sync removes nothing: {count:,}"
        first = tables.all(f"SELECT gap, reason, detail {gaps} ORDER BY n LIMIT {_SHOWN}")
        yield from (f"  {url}: {reason}. {detail}" for url, reason, detail in first)
    refused = "FROM rows WHERE is_mine AND reason IS NOT NULL AND gap IS NULL"
    if count := tables.value(f"SELECT count(*) {refused}"):
        yield f"Rows that are not tasks: {count:,}"
        first = tables.all(f"SELECT number, detail {refused} ORDER BY n LIMIT {_SHOWN}")
        yield from (f"  row {number}: {detail}" for number, detail in first)
