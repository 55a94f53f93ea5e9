"""Finds who is told when a task has its record."""

from contextlib import suppress
from typing import Any, NamedTuple, Self

from pydantic import TypeAdapter, ValidationError

from picspider.contract.fields import CallbackUrl, ShortName
from picspider.contract.messages import decode_message
from picspider.contract.outcomes import TaskError
from picspider.contract.teams import Membership

_FIELDS: dict[str, TypeAdapter[Any]] = {
    "callback": TypeAdapter(CallbackUrl),
    "reply_to": TypeAdapter(ShortName),
}


class Recipients(NamedTuple):
    """Holds a task's `callback` and `reply_to`."""

    callback: str | None = None
    reply_to: str | None = None

    @classmethod
    def salvage(cls, message: bytes) -> Self:
        """Return the recipients that can be made out in a message that is no valid task."""
        # Whoever sent it is waiting to hear of it too.
        found, team = {}, None
        with suppress(TaskError):
            if isinstance(fields := decode_message(message), dict):
                for name, kind in _FIELDS.items():
                    with suppress(ValidationError):
                        found[name] = kind.validate_python(fields.get(name))
                team = Membership.in_fields(fields)
        return cls(**found).of_team(team)

    def of_team(self, team: Membership | None) -> Self:
        """Return them with a `reply_to` list that is the team's own."""
        if not (team and self.reply_to):
            return self
        return self._replace(reply_to=f"{team.name}/{self.reply_to}")
