"""Tells which of a list's columns give a task's fields, and which only share a name with one."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from picspider.contract.outcomes import TaskError
from picspider.contract.tasks import Task, field_names
from picspider.contract.urls import parse_proxy
from picspider.lists.cells import is_blank, plain
from picspider.lists.rows import ListOptions, Row, folded

# A column called `batch`, `session` or `pictures` is nearly always the list's own, so is not here.
_FIELDS = {
    "proxy",
    "proxyInfo",
    "header",
    "timeout",
    "meta",
    "refresh",
    "charset",
    "save",
    "fallback_urls",
    "queueItem",
    "engine",
    "waitFor",
    "wait",
    "path",
    "params",
    "data",
    "method",
}
# In a table these are as likely a headline and a label as a task's fields.
_ONLY_AS_OBJECTS = ("header", "meta")
_FIELD_OF_ROLE = {"md5": "expected_md5"}
_TOGGLE_WORDS = {
    **dict.fromkeys(("1", "1.0", "true", "yes", "y", "on"), 1),
    **dict.fromkeys(("0", "0.0", "false", "no", "n", "off"), 0),
}
_HEXADECIMAL = re.compile(r"\s*[0-9a-fA-F]{16,}\s*")


class FieldColumns:
    """Reads one file's cells as fields. A column is judged once, by its first values."""

    def __init__(
        self,
        task_type: type[Task],
        roles: dict[str, str],
        sample: Sequence[Row],
        options: ListOptions,
    ) -> None:
        self._task_type = task_type
        self._roles = roles
        self._sample = sample
        self._options = options
        self._fields: dict[str, str | None] = dict.fromkeys(options.only_columns)
        self.only_columns = list(options.only_columns)  # named as fields, but holding other things

    def field_in(self, name: str, value: Any) -> tuple[str, Any] | None:
        """Return the field that a filled cell gives and its value, or None if it is only a cell."""
        if name not in self._fields:
            self._fields[name] = self._judge(name, value)
        field = self._fields[name]
        if not field or (field in _ONLY_AS_OBJECTS and not isinstance(value, dict)):
            return None
        if field == "proxy":
            # Were a proxy's address taken for a mere column, its row would go direct.
            if _is_proxy_address(value):
                return "proxyInfo", value
            return field, _TOGGLE_WORDS.get(str(value).strip().lower(), value)
        is_role = field in self._roles.values() or field in _FIELD_OF_ROLE.values()
        return field, value.strip() if is_role and isinstance(value, str) else value

    def may_give_a_field(self, name: str) -> bool:
        """Say whether a column is named as a field, so that a blank in it means "not given"."""
        return self._named_field(name) not in (None, *_ONLY_AS_OBJECTS)

    def _named_field(self, name: str) -> str | None:
        if role := self._roles.get(folded(name)):
            return _FIELD_OF_ROLE.get(role, role)
        letters = re.sub(r"[\s_-]", "", folded(name))
        field = {"proxyinfo": "proxyInfo", "proxy": "proxy"}.get(letters, name)
        return field if field in _FIELDS and field in field_names(self._task_type) else None

    def _judge(self, name: str, value: Any) -> str | None:
        field = self._named_field(name)
        is_flagged = self._roles.get(folded(name)) in self._options.named
        if is_flagged or field in (None, "key", "bucket", "proxyInfo", *_ONLY_AS_OBJECTS):
            return field
        assert field
        values = _filled(row.cells.get(name) for row in self._sample) or [value]
        fitting = sum(self._could_be(field, one) for one in values)
        # One row that asks for a proxy is enough, since to miss it is to go direct.
        if fitting * 2 >= len(values) or (field == "proxy" and fitting):
            return field
        self.only_columns.append(name)
        self._options.say(
            f"The column {name!r} does not hold values of the field `{field}`, so it is only kept "
            "as a column."
        )
        return None

    def _could_be(self, field: str, value: Any) -> bool:
        """Return whether a cell has the type of a task's field."""
        # A value of the right type counts, in range or not, so that its row fails and says why.
        if field == "sha256":
            return bool(_HEXADECIMAL.fullmatch(str(value)))
        if field == "proxy":
            return str(value).strip().lower() in _TOGGLE_WORDS or _is_proxy_address(value)
        with suppress(TaskError):
            self._task_type.from_fields(
                self._task_type.bare_fields("http://example.org/") | {field: value}
            )
            return True
        described = self._task_type.model_fields.items()
        kind: Any = next(one.annotation for name, one in described if field == (one.alias or name))
        with suppress(ValidationError):
            TypeAdapter(kind).validate_python(value)
            return True
        return False


def _filled(cells: Iterable[Any]) -> list[Any]:
    return [value for value in map(plain, cells) if not is_blank(value)]


def _is_proxy_address(value: Any) -> bool:
    with suppress(ValueError):
        return isinstance(value, str) and bool(parse_proxy(value))
    return False
