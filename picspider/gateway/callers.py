"""Knows who is calling, and is the one place that decides what a team may reach.

A route is the operator's alone unless it is marked `for_teams`. A team's request that names a
bucket is answered only if that is its own, and the batches that it names are always its own.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from fastapi import Request

from picspider.contract.messages import decode_message
from picspider.contract.records import Record, encode
from picspider.contract.tasks import Task
from picspider.contract.teams import Team, scoped
from picspider.gateway.services import Refusal, Services
from picspider.storage.layout import escape, unescape

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])

_OPEN_TO_TEAMS: set[Callable[..., Any]] = set()


class Caller(NamedTuple):
    """Stands for the operator, who sees everything, or for a team."""

    team: Team | None = None
    acts_for: str | None = None  # the team whose batches it names: its own, or one in `?team=`

    @staticmethod
    def of(request: Request) -> "Caller":
        """Return the caller that the gateway has let in."""
        caller: Caller = request.scope["caller"]
        return caller

    def sees(self, bucket: str) -> bool:
        """Return whether it may see a bucket's pictures and records."""
        return not self.team or self.team.owns(bucket)

    def sees_file(self, name: str) -> bool:
        """Return the same for a stored file or folder, whose name starts with its bucket's."""
        folder = name.partition("/")[0]
        return not self.team or (escape(unescape(folder)) == folder and self.sees(unescape(folder)))

    def sees_record(self, record: Record) -> bool:
        """Return the same for a record. One that failed as `forbidden` is in no bucket of its."""
        return not self.team or record.get("team") == self.team.name or self.sees(record["bucket"])

    def batch(self, name: str) -> str:
        """Return the name that Redis knows one of its batches by."""
        return scoped(self.acts_for, name)

    def check_priority(self, priority: int | None) -> None:
        """Refuse a priority that is over its team's limit."""
        most = self.team.max_priority if self.team else None
        if priority is not None and most is not None and priority > most:
            raise Refusal(403, "forbidden", f"The team's highest priority is {most}.")


def for_teams(endpoint: Endpoint) -> Endpoint:
    """Open a route to teams. It must show them only what `Caller` says that they see."""
    _OPEN_TO_TEAMS.add(endpoint)
    return endpoint


async def admit_to_route(request: Request) -> None:
    """Refuse a team what is not its own. Every route depends on this."""
    caller = Caller.of(request)
    named = request.query_params.get("team") if request.scope["query_string"] else None
    if not caller.team:
        request.scope["caller"] = Caller(acts_for=named or None)
        return
    if request.scope["endpoint"] not in _OPEN_TO_TEAMS or named not in (None, "", caller.team.name):
        raise Refusal(403, "forbidden", "Only the operator may do that.")
    in_path, in_query = request.path_params.get("bucket"), request.query_params.get("bucket")
    if (in_path and not caller.sees_file(in_path)) or (in_query and not caller.sees(in_query)):
        raise Refusal(404, "not_found", "The team has no such bucket.")


async def team_of_tasks(request: Request) -> Team | None:
    """Return the team whose tasks a request's are to be."""
    caller = Caller.of(request)
    if caller.team or not caller.acts_for:
        return caller.team
    if "named_team" not in request.scope:
        request.scope["named_team"] = await Services.of(request).teams.get(caller.acts_for)
    team: Team | None = request.scope["named_team"]
    if not team:
        raise Refusal(404, "not_found", "No such team.")
    return team


def as_message_of(team: Team | None, task_type: type[Task], message: bytes) -> bytes:
    """Return a message as a team's, which holds its task to that team's buckets."""
    if not team:
        return message
    decoded = decode_message(message)
    fields = task_type.bare_fields(decoded) if isinstance(decoded, str) else decoded
    return encode(fields | team.as_fields())
