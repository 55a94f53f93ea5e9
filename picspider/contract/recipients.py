"""Who is told when a task has its record."""

from contextlib import suppress
from typing import Any, NamedTuple, Self

from pydantic import TypeAdapter, ValidationError

from picspider.contract.fields import CallbackUrl, ShortName
from picspider.contract.messages import decode_message
from picspider.contract.outcomes import TaskError

_FIELDS: dict[str, TypeAdapter[Any]] = {
    "callback": TypeAdapter(CallbackUrl),
    "reply_to": TypeAdapter(ShortName),
}


class Recipients(NamedTuple):
    """A task's `callback` and `reply_to`."""

    callback: str | None = None
    reply_to: str | None = None

    @classmethod
    def salvage(cls, message: bytes) -> Self:
        """Whoever sent a message that is no valid task is waiting to hear of it too."""
        found = {}
        with suppress(TaskError):
            if isinstance(fields := decode_message(message), dict):
                for name, kind in _FIELDS.items():
                    with suppress(ValidationError):
                        found[name] = kind.validate_python(fields.get(name))
        return cls(**found)
