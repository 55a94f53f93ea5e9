"""Defines the item that every task becomes, whether it succeeded or not."""

from collections.abc import Iterator, KeysView
from dataclasses import dataclass, field, fields
from typing import Any

from itemadapter import ItemAdapter
from itemadapter.adapter import AdapterInterface

from picspider.contract.outcomes import Reason, TaskError
from picspider.imaging.facts import Picture
from picspider.worker.delivery import Delivery


@dataclass(slots=True, kw_only=True)
class TaskItem:
    """Carries a task through the pipelines. docs/extending.md says when each field is set."""

    task_id: str
    bucket: str
    key: str
    url: str
    meta: dict[str, Any] | None
    error: TaskError | None = None  # None while all is well; the record follows it
    http_code: int = 0
    final_url: str = ""
    body: bytes = field(default=b"", repr=False)
    data: dict[str, Any] = field(default_factory=dict, repr=False)  # goes into the record's `data`
    reply: dict[str, Any] = field(default_factory=dict, repr=False)  # for a waiting caller only

    # For pictures.
    picture: Picture | None = None  # set once `body` is known to be a whole picture
    duplicate: bool = False
    name: str = ""  # below the root of the store and the backup
    stem: str = ""  # `name` without its extension
    replaces: str = ""  # the name that the picture was stored under before

    delivery: Delivery = field(repr=False)

    @classmethod
    def for_delivery(cls, delivery: Delivery) -> "TaskItem":
        """Return a new item with the fields that are known before anything is fetched."""
        echo = delivery.echo
        return cls(
            task_id=delivery.task_id,
            bucket=echo.bucket,
            key=echo.key,
            url=echo.url,
            meta=echo.meta,
            delivery=delivery,
        )


_FIELD_NAMES = dict.fromkeys(one.name for one in fields(TaskItem))


class _TaskItemAdapter(AdapterInterface):
    """itemadapter's own works out a dataclass's fields anew in every pipeline, for every item."""

    @classmethod
    def is_item(cls, item: Any) -> bool:
        return type(item) is TaskItem

    @classmethod
    def is_item_class(cls, item_class: type) -> bool:
        return False  # Questions about the class are rare, and left to itemadapter's own.

    def field_names(self) -> KeysView[str]:
        return _FIELD_NAMES.keys()

    def __getitem__(self, name: str) -> Any:
        if name not in _FIELD_NAMES:
            raise KeyError(name)
        return getattr(self.item, name)

    def __setitem__(self, name: str, value: Any) -> None:
        if name not in _FIELD_NAMES:
            raise KeyError(f"TaskItem does not support field: {name}")
        setattr(self.item, name, value)

    def __delitem__(self, name: str) -> None:
        if name not in _FIELD_NAMES or not hasattr(self.item, name):
            raise KeyError(name)
        delattr(self.item, name)

    def __iter__(self) -> Iterator[str]:
        return (name for name in _FIELD_NAMES if hasattr(self.item, name))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def delivery_in(item: Any) -> Delivery | None:
    """Return the delivery of a task's item, or of a dict that a component has made of one."""
    if type(item) is TaskItem:
        return item.delivery
    delivery = ItemAdapter(item).get("delivery") if ItemAdapter.is_item(item) else None
    return delivery if isinstance(delivery, Delivery) else None


def error_of(fields: ItemAdapter) -> TaskError | None:
    """Return an item's `error` as a TaskError, whatever an added pipeline has put there."""
    error = fields["error"]
    if error and not isinstance(error, TaskError):
        error = fields["error"] = TaskError(Reason.DROPPED, f"A pipeline refused it: {error}")
    return error or None


ItemAdapter.ADAPTER_CLASSES.appendleft(_TaskItemAdapter)  # type: ignore[attr-defined]
