"""Migrates the tasks that formats 1 and 2 accepted, so that they run as they would have."""

from contextlib import suppress
from typing import NamedTuple

from picspider.contract.messages import Fields, decode_message
from picspider.contract.outcomes import TaskError
from picspider.contract.parsed_tasks import ParsedTask
from picspider.contract.records import encode
from picspider.contract.tasks import HtmlTask, Task, given_fields, url_in

# Those formats ignored each of these if it did not fit, or if a field before it ruled it out.
_WERE_IGNORED = (
    "proxyInfo",
    "batch",
    "callback",
    "reply_to",
    "cookies",
    "session",
    "revalidate",
    "expected_md5",
    "name_fields",
    "form",
    "pictures",
    "waitFor",
    "wait",
    "actions",
    "scroll",
    "screenshot",
    "capture",
    "load",
    "frames",
    "shadowDom",
)


class MigratedTask(NamedTuple):
    """Holds a message that is a valid task today, and the names of the fields that it has lost."""

    message: bytes
    ignored: list[str]


def migrated(task_type: type[Task], message: bytes) -> MigratedTask:
    """Return a refused message without the fields that would have been ignored."""
    if isinstance(decoded := decode_message(message), str):
        return MigratedTask(message, [])
    given = given_fields(decoded)
    if issubclass(task_type, HtmlTask):
        given["url"] = url_in(given)
    kept = {name: value for name, value in given.items() if name not in _WERE_IGNORED}
    doubtful = [name for name in _WERE_IGNORED if name in given]
    for name in doubtful:
        fields = kept | {name: given[name]}
        # `proxyInfo` was ignored only beside `proxy: 0`. One that is no address is still refused.
        must_stay = name == "proxyInfo" and not _fits(task_type, fields | {"proxy": 1})
        if must_stay or _fits(task_type, fields):
            kept = fields
    return MigratedTask(encode(kept), [name for name in doubtful if name not in kept])


def _fits(task_type: type[Task], fields: Fields) -> bool:
    with suppress(TaskError):
        task = task_type.from_fields(fields)
        # A spider checks the engine itself, once it knows what the request's `meta` asks for.
        if isinstance(task, ParsedTask) and not (
            task.request and task.request.meta.get("playwright")
        ):
            own = [name for name in task.fields_needing_browser if name not in task.defaults]
            return not own or task.renders or task.engine == "auto"
        return True
    return False
