"""Checks that the fields of a list's row make a task, quickly enough for millions of rows."""

from picspider.contract.batches import batch_of_bucket
from picspider.contract.data_urls import is_data_url
from picspider.contract.messages import MAX_TASK_DEPTH, Fields
from picspider.contract.outcomes import TaskError
from picspider.contract.records import encode
from picspider.contract.sites import matches
from picspider.contract.tasks import PictureTask, Task
from picspider.contract.teams import scoped
from picspider.contract.urls import MAX_URL_BYTES, parse_url
from picspider.lists.entries import ListEntry, refused_entry
from picspider.lists.rows import ListOptions

# The fields that differ from row to row in any list, and that are quick to check.
_OWN_FIELDS = frozenset(("url", "key", "bucket", "meta", "name_fields"))
_SURELY_WITHIN_LIMITS = MAX_URL_BYTES


class TaskChecker:
    """Checks a task in full only if it differs from the one before in more than its own fields."""

    def __init__(self, task_type: type[Task], options: ListOptions) -> None:
        self._task_type = task_type
        self._options = options
        self._checked: tuple[Fields, PictureTask] | None = None  # the latest task's other fields

    def entry(self, number: int, columns: Fields, fields: Fields) -> ListEntry:
        """Return the entry of a task that has these fields, or the reason that they make none."""
        shared = {name: value for name, value in fields.items() if name not in _OWN_FIELDS}
        try:
            message = encode(self._with_headers(fields))
            # Making a whole task of each row would take as long as all the rest of reading it.
            if (
                self._checked
                and shared == self._checked[0]
                and _is_plain(fields, message)
                and self._may_write_to_bucket(fields)
            ):
                task: Task = self._checked[1]
                target, bucket, key = parse_url(fields["url"]), fields["bucket"], str(fields["key"])
            else:
                task = self._task_type.from_message(message)
                target, bucket, key = task.target, task.bucket, task.key
                self._checked = (shared, task) if isinstance(task, PictureTask) else None
        except TaskError as error:
            return refused_entry(number, columns, fields.get("url"), error)._replace(fields=fields)
        return ListEntry(
            number=number,
            columns=columns,
            message=message,
            host=target.host,
            bucket=bucket,
            key=key,
            href=target.href,
            fields=fields,
            batch=scoped(
                task.team.name if task.team else None, task.batch or batch_of_bucket(bucket)
            ),
            refresh=isinstance(task, PictureTask) and (task.refresh or task.revalidate),
        )

    def _may_write_to_bucket(self, fields: Fields) -> bool:
        team = self._checked and self._checked[1].team
        return not team or team.owns(fields["bucket"])

    def _with_headers(self, fields: Fields) -> Fields:
        """Add the headers and cookies of the flags, if they are for this task's host."""
        headers = self._options.flags.get("header")
        if patterns := self._options.header_for:
            url = fields.get("url") or fields["queueItem"].get("url")
            host = "" if is_data_url(str(url)) else parse_url(str(url)).host
            if not any(matches(pattern, host) for pattern in patterns):
                return {name: value for name, value in fields.items() if name != "cookies"}
        if not headers:
            return fields
        flagged = {name.lower() for name in headers}
        own = {n: text for n, text in fields.get("header", {}).items() if n.lower() not in flagged}
        return fields | {"header": own | headers}


def _is_plain(fields: Fields, message: bytes) -> bool:
    """Return whether a picture's own fields are sure to fit, if its URL can be read."""
    url = fields["url"]
    return (
        type(url) is str
        and url.startswith("http")
        and type(fields.get("key")) in (str, int)
        and type(fields["bucket"]) is str
        and len(message) < _SURELY_WITHIN_LIMITS
        and message.count(b"{") + message.count(b"[") <= MAX_TASK_DEPTH
    )
