"""Refuses the plans that are likelier to be mistakes than to be meant."""

from pydantic_core import from_json

from picspider.bulk.list_table import ListFacts
from picspider.bulk.plan import DatasetPlan
from picspider.config import ConfigError
from picspider.contract.datasets import cell_text
from picspider.contract.secrets import masked_text
from picspider.datasets.dataset import Dataset
from picspider.datasets.index import decode_index
from picspider.datasets.upkeep import is_most

_SHOWN = 5
_UNCHANGED = "Nothing was changed."
# A row whose new URL has failed for good changes nothing, so it is no reason to refuse.
_EFFECTIVE = """(
    FROM changes WHERE action = 'edit' OR (action = 'replace' AND n NOT IN (
        SELECT n FROM listed JOIN outcomes USING (request) WHERE stands AND reason IS NOT NULL
    ))
)"""


def refuse_if_doubtful(plan: DatasetPlan, dataset: Dataset, facts: ListFacts) -> None:
    """Raise ConfigError, with the flag that allows it, for a plan that may not be meant."""
    terms, location = plan.terms, dataset.store.location
    if not (terms.is_sync or terms.is_mended):
        _refuse_conflicts(plan, location)
        if count := plan.count("filter"):
            raise ConfigError(
                f"{count:,} of the list's samples in {location} fail this run's filters, or are "
                f"opted out. {_UNCHANGED} Add --sync to remove them, or run as before."
            )
    if terms.is_confirmed or terms.is_mended:
        return
    _refuse_unreadable(plan, dataset, facts)
    if not (plan.count("replace") or plan.tables.value("FROM removals LIMIT 1")):
        return
    going = plan.tables.value(f"""
        SELECT count(*) FROM (
            SELECT picture_id FROM held
            WHERE {terms.share.condition} OR serial IN (SELECT serial FROM changes)
            GROUP BY picture_id HAVING bool_and(serial IN (
                FROM removals UNION ALL SELECT serial FROM {_EFFECTIVE} WHERE action = 'replace'
            ))
        )
    """)
    refuse_if_most(plan, going, location)


def refuse_if_most(plan: DatasetPlan, going: int, location: str, remark: str = _UNCHANGED) -> None:
    """Raise ConfigError if so many pictures would go that the user must confirm it."""
    share = plan.terms.share.condition
    total = going and plan.tables.value(
        f"SELECT count(DISTINCT picture_id) FROM held WHERE {share}"
    )
    if is_most(going, total) and not plan.terms.is_confirmed:
        raise ConfigError(
            f"This would remove or replace {going:,} of the {total:,} pictures in {location}. The "
            f"list may be cut short, or be another list under the same name. {remark} If it is "
            "meant, add --yes."
        )


def _refuse_conflicts(plan: DatasetPlan, location: str) -> None:
    conflicts = f"(FROM {_EFFECTIVE} WHERE kind != 'same' AND NOT is_own)"
    if not (count := plan.tables.value(f"SELECT count(*) FROM {conflicts}")):
        return
    examples = plan.tables.all(f"""
        SELECT number, action, listed.key, listed.has_key, held.url, list_name
        FROM {conflicts} JOIN listed USING (n) JOIN held USING (serial) ORDER BY n LIMIT {_SHOWN}
    """)
    lines = [
        f"  row {number}{f', key {key}' if has_key else ''}: "
        f"{'other cells for' if action == 'edit' else 'another URL than'} {url or 'its file has'}"
        f"{f', from {name}' if name else ''}"
        for number, action, key, has_key, url, name in examples
    ]
    raise ConfigError(
        "\n".join(
            [
                f"Rows that differ from what another list brought to {location}: {count:,}.",
                *lines,
                f"{_UNCHANGED} Add --sync to make the dataset equal to this list, removals "
                "included, or --append to keep what is there and add these rows.",
            ]
        )
    )


def _refuse_unreadable(plan: DatasetPlan, dataset: Dataset, facts: ListFacts) -> None:
    """Refuse to remove what rows that can't be read, or a lost end of the list, may stand for."""
    tables = plan.tables
    removes = tables.value("FROM removals INTERSECT FROM unlisted LIMIT 1")
    unreadable = removes and tables.all(
        "SELECT number, detail FROM rows WHERE is_unreadable ORDER BY n LIMIT 1"
    )
    if unreadable:
        number, detail = unreadable[0]
        raise ConfigError(
            f"Row {number} can't be read, so its samples can't be told from those that are to go. "
            f"{detail} {_UNCHANGED} Mend it, or add --yes."
        )
    is_shorter = plan.count("edit") and tables.value("FROM unlisted LIMIT 1")
    could_lose = removes or plan.count("replace") or is_shorter
    if could_lose and facts.ends_within_a_line and _is_last_row_cut(plan, dataset):
        raise ConfigError(
            f"The list seems to be cut short, in the middle of its last row. {_UNCHANGED} If it is "
            "whole, end it with a line break, or add --yes."
        )


def _is_last_row_cut(plan: DatasetPlan, dataset: Dataset) -> bool:
    """Return whether the last row is no task, or is only the start of what a sample has."""
    tables = plan.tables
    row_id, reason, message = tables.all(
        "SELECT id, reason, message FROM rows ORDER BY n DESC LIMIT 1"
    )[0]
    if reason or not message:
        return bool(reason)
    task = from_json(message)
    query = (
        "SELECT kind, shard, serial FROM matches JOIN held USING (serial) WHERE matches.id = $id"
    )
    kind, index, serial = next(iter(tables.all(query, id=row_id)), (None, None, None))
    if kind == "same":
        return False
    if kind != "edit":
        query = """
            FROM held WHERE starts_with(url, $url) AND url != $url
            AND serial NOT IN (SELECT serial FROM matches WHERE kind != 'replace') LIMIT 1
        """
        return bool(tables.all(query, url=masked_text(task["url"])))
    for shard in dataset.catalog.shards.values():
        for info in (
            decode_index(data) if shard.index == index and (data := dataset.index_of(shard)) else ()
        ):
            if info.serial == serial:
                before = from_json(info.facts).get("meta") or {}
                cells = (task.get("meta") or {}).items()
                return all(
                    cell_text(before.get(name)).startswith(cell_text(now)) for name, now in cells
                )
    return False
