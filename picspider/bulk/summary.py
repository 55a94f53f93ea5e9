"""What a run tells its user at the end."""

from collections.abc import Iterator, Mapping

from picspider.contract.outcomes import Reason
from picspider.storage.tables import Tables

_SHOWN = 10
# A record's own advice speaks of tasks and settings, where this command has flags.
_ADVICE = {
    "status 401": "The site wants a login; give it with --header.",
    "status 403": "The site may want a Referer (--header 'Referer: …'), or a --proxy.",
    "status 429": "The site asks for less haste; lower --per-host, or set --rate.",
    Reason.TIMEOUT: "Raise --timeout, or lower --concurrency if your connection is the limit.",
    Reason.DNS: "If these hosts do exist, your resolver is overloaded; lower --concurrency.",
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
    advice = " --sync removes what is unlisted or gone." if stay else ""
    return f"The dataset has {samples:,} samples. Changes: {kinds or 'none'}.{advice}"


def failures_by_kind(tables: Tables) -> dict[str, int]:
    """Return how many of `account`'s rows have failed in each way, the commonest first."""
    query = """
        SELECT kind, count(*) FROM account WHERE status = 'failed'
        GROUP BY kind ORDER BY 2 DESC, min(n)
    """
    return dict(tables.all(query))


def failure_lines(tables: Tables) -> Iterator[str]:
    """Yield the failures by their kinds and hosts, with advice, and the rows that are no tasks."""
    tables.run("""
        CREATE TABLE failure_groups AS
        SELECT kind, host, count(*) AS size, min(n) AS first, arg_min(detail, n) AS detail,
            arg_min(is_final, n) AS is_final
        FROM account WHERE status = 'failed' AND id IS NOT NULL GROUP BY kind, host
    """)
    kinds = tables.all(
        "SELECT kind, sum(size) FROM failure_groups GROUP BY kind ORDER BY 2 DESC, min(first)"
    )
    if kinds:
        yield "Failures: " + ", ".join(f"{count:,} {kind}" for kind, count in kinds)
        largest = tables.all(f"FROM failure_groups ORDER BY size DESC, first LIMIT {_SHOWN}")
        yield from (f"{size:>9,}  {kind:<20}{host}" for kind, host, size, *_ in largest)
        if (others := tables.value("SELECT count(*) FROM failure_groups") - _SHOWN) > 0:
            yield f"{'':>9}  and {others:,} smaller groups"
        kind, *_, detail, is_final = largest[0]
        again = "Add --retry-failed" if is_final else "Run the command again"
        yield f"The largest group: {_ADVICE.get(kind, detail)} {again} to try them once more."
    refused = "FROM rows WHERE is_mine AND reason IS NOT NULL"
    if count := tables.value(f"SELECT count(*) {refused}"):
        yield f"Rows that are not tasks: {count:,}"
        first = tables.all(f"SELECT number, detail {refused} ORDER BY n LIMIT {_SHOWN}")
        yield from (f"  row {number}: {detail}" for number, detail in first)
