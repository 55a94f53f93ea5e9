"""The item that every task becomes, whether it succeeded or not."""

from dataclasses import dataclass, field, fields
from typing import Any

from itemadapter import ItemAdapter
from itemadapter.adapter import DataclassAdapter

from picspider.contract.outcomes import Reason, TaskError
from picspider.imaging.facts import Picture
from picspider.worker.delivery import Delivery


@dataclass(slots=True, kw_only=True)
class TaskItem:
    """A task on its way through the pipelines. docs/extending.md says when each field is set."""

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

    job: Delivery = field(repr=False)

    @classmethod
    def for_job(cls, job: Delivery) -> "TaskItem":
        echo = job.echo
        return cls(
            task_id=job.task_id,
            bucket=echo.bucket,
            key=echo.key,
            url=echo.url,
            meta=echo.meta,
            job=job,
        )


class _TaskItemAdapter(DataclassAdapter):
    """itemadapter's own works out a dataclass's fields anew in every pipeline, for every item."""

    _fields_dict = {one.name: one for one in fields(TaskItem)}  # noqa: RUF012

    def __init__(self, item: TaskItem) -> None:
        self.item = item

    @classmethod
    def is_item(cls, item: Any) -> bool:
        return type(item) is TaskItem


def delivery_in(item: Any) -> Delivery | None:
    """Of a task's item, or of a dict that a component has made of one."""
    if type(item) is TaskItem:
        return item.job
    delivery = ItemAdapter(item).get("job") if ItemAdapter.is_item(item) else None
    return delivery if isinstance(delivery, Delivery) else None


def error_of(fields: ItemAdapter) -> TaskError | None:
    """An item's `error`, where an added pipeline may have put any kind of complaint."""
    error = fields["error"]
    if error and not isinstance(error, TaskError):
        error = fields["error"] = TaskError(Reason.DROPPED, f"A pipeline refused it: {error}")
    return error or None


ItemAdapter.ADAPTER_CLASSES.appendleft(_TaskItemAdapter)  # type: ignore[attr-defined]
