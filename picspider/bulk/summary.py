"""What a run tells its user at the end."""

from collections import Counter
from collections.abc import Iterable, Iterator

from picspider.bulk.ledger import AccountedRow
from picspider.bulk.outcomes import RowResult, failure_kind
from picspider.contract.outcomes import Reason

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


def failure_lines(rows: Iterable[AccountedRow]) -> Iterator[str]:
    kinds: Counter[str] = Counter()
    groups: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], RowResult] = {}
    bad_rows, bad_count = [], 0
    for number, _, host, outcome in rows:
        if outcome.reason and not host:
            bad_count += 1
            if bad_count <= _SHOWN:
                bad_rows.append(f"  row {number}: {outcome.detail}")
        elif outcome.reason:
            kind = failure_kind(outcome)
            kinds[kind] += 1
            groups[kind, host] += 1
            examples.setdefault((kind, host), outcome)
    if groups:
        yield "Failures: " + ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
        largest = groups.most_common(_SHOWN)
        yield from (f"{count:>9,}  {kind:<20}{host}" for (kind, host), count in largest)
        if len(groups) > _SHOWN:
            yield f"{'':>9}  and {len(groups) - _SHOWN:,} smaller groups"
        (kind, host), _ = largest[0]
        yield _advice(kind, examples[kind, host])
    if bad_count:
        yield f"Rows that are not tasks: {bad_count:,}"
        yield from bad_rows


def _advice(kind: str, example: RowResult) -> str:
    again = "Add --retry-failed" if example.is_final_failure else "Run the command again"
    return f"The largest group: {_ADVICE.get(kind, example.detail)} {again} to try them once more."
