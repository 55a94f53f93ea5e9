"""Gathers the children of a page that a part has read, to go back with its result."""

from collections.abc import Sequence

from pydantic_core import to_json

from picspider.contract.records import Record
from picspider.queues.tickets import ChildTask, Ticket

_OF_A_PAGE = ("title", "sku", "incomplete")


class ReturnedChildren:
    """Holds each page's children until the page has finished."""

    def __init__(self) -> None:
        self._staged: dict[str, list[str]] = {}

    async def stage(self, parent: Ticket, children: Sequence[ChildTask]) -> list[str]:
        """Keep a page's children, in the place of any from an earlier attempt."""
        self._staged[parent.task_id] = [child.message.decode() for child in children]
        return [f"{parent.task_id} {number}" for number in range(len(children))]

    def facts_of(self, record: Record) -> tuple[str, None]:
        """Return what a finished page has told, as JSON, with its children's messages."""
        facts = {name: record["data"].get(name) for name in _OF_A_PAGE}
        facts |= {"children": self._staged.pop(record["task_id"], [])}
        return to_json(facts | {"warnings": record.get("warnings", [])}).decode(), None
