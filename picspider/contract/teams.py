"""Defines teams, which share one service and see nothing of each other's."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

# The field of a task that names its team. The gateway writes it, whatever the caller has sent.
TEAM_FIELD = "picspiderTeam"
# What parts a team's name from its batch's, in the name that Redis and the index know that by.
# broker/lua/shared/batches.lua has it too.
_SEPARATOR = "\x1f"
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,62}", re.IGNORECASE)
_MAX_STARS = 3  # Each multiplies the time that a long bucket takes not to match.


def as_team_name(name: str) -> str:
    """Return a team's name, or raise ValueError if it can't be one."""
    if not _NAME.fullmatch(name):
        raise ValueError("must be 1 to 63 letters, digits, - and _")
    return name


def _as_pattern(pattern: str) -> str:
    if not 0 < len(pattern) <= 200 or pattern.count("*") > _MAX_STARS:
        raise ValueError(f"must have 1 to 200 characters, and at most {_MAX_STARS} of them `*`")
    return pattern


class Membership(BaseModel):
    """Holds what a task carries of its team, so that it and its children keep to its buckets."""

    model_config = ConfigDict(frozen=True)

    name: Annotated[str, AfterValidator(as_team_name)]
    buckets: tuple[Annotated[str, AfterValidator(_as_pattern)], ...] = Field(min_length=1)

    def owns(self, bucket: str) -> bool:
        """Return whether one of its patterns covers a bucket. `*` stands for any text."""
        return bool(_compiled(self.buckets).fullmatch(bucket))

    @classmethod
    def in_fields(cls, fields: dict[str, Any]) -> Self | None:
        """Return the team of a message that may be no valid task."""
        with suppress(ValidationError):
            return cls.model_validate(fields[TEAM_FIELD]) if TEAM_FIELD in fields else None
        return None

    def as_fields(self) -> dict[str, Any]:
        """Return what makes a task this team's."""
        return {TEAM_FIELD: {"name": self.name, "buckets": list(self.buckets)}}

    def refusal(self, bucket: str) -> str:
        """Return the sentence for a bucket that is not its own."""
        own = ", ".join(self.buckets)
        return f"The bucket {bucket[:100]!r} is not the team's; name one of {own}."


class Team(Membership):
    """Describes a team and its limits."""

    max_pending: int | None = Field(None, ge=1)
    max_priority: int | None = None


def scoped(team: str | None, name: str) -> str:
    """Return the name under which a team's batch is kept. With no team it is the name itself."""
    return f"{team}{_SEPARATOR}{name}" if team else name


def unscoped(kept_name: str) -> tuple[str | None, str]:
    """Return the team of a batch, if it has one, and the name that its callers use."""
    team, separator, name = kept_name.partition(_SEPARATOR)
    return (team, name) if separator and _NAME.fullmatch(team) else (None, kept_name)


@lru_cache(maxsize=1024)
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(
        "|".join(re.escape(one).replace(r"\*", ".{0,1000}") for one in patterns), re.S
    )
