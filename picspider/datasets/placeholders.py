"""Takes out the samples that were written before they were known for placeholders."""

from collections.abc import Iterable

from picspider.contract.sample_ids import normal_url
from picspider.datasets.upkeep import Upkeep
from picspider.placeholders.verdicts import Verdict
from picspider.storage.notes import FINAL_URL_IN_SQL


def reject_placeholders(upkeep: Upkeep, verdicts: Iterable[Verdict]) -> list[Verdict]:
    """Add the samples that verdicts cover to `rejected`, and return the verdicts that cover any."""
    tables, by_picture = upkeep.tables, {(one.host, one.sha256): one for one in verdicts}
    if not by_picture:
        return []
    hosts, hashes = zip(*by_picture, strict=True)
    tables.fill("convicted", host=hosts, sha256=hashes)
    query = f"""
        SELECT serial, host, sha256, url, {FINAL_URL_IN_SQL}
        FROM samples SEMI JOIN convicted USING (host, sha256) WHERE NOT is_vouched_for
    """
    used = set()
    for rows in tables.groups(query):
        covered = [row for row in rows if by_picture[row[1:3]].covers(normal_url(row[3]), row[4])]
        used |= {by_picture[row[1:3]] for row in covered}
        tables.append("rejected", serial=[row[0] for row in covered])
    return list(used)
