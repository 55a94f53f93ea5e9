"""Keeps the teams in Redis, with their tokens' hashes and what each has pending."""

import hashlib
import hmac
import secrets
from collections import Counter, defaultdict
from typing import Any

from redis.asyncio import Redis

from picspider.broker import audit, keys
from picspider.config import ConfigError
from picspider.contract.teams import Team


class StoredTeam(Team):
    """Holds a team, and the hash by which its token is known."""

    token_hash: str


class TeamStore:
    """Reads and changes the teams. A change that can't be made raises ConfigError."""

    def __init__(self, redis: Redis) -> None:
        self._redis: Any = redis

    async def all(self) -> list[StoredTeam]:
        """Return the teams in the order of their names."""
        texts = await self._redis.hgetall(keys.TEAMS)
        return [StoredTeam.model_validate_json(texts[name]) for name in sorted(texts)]

    async def get(self, name: str) -> StoredTeam | None:
        """Return the team that has a name."""
        text = await self._redis.hget(keys.TEAMS, name)
        return StoredTeam.model_validate_json(text) if text else None

    async def existing(self, name: str) -> StoredTeam:
        """Return the team that has a name, which must exist."""
        if not (team := await self.get(name)):
            raise ConfigError(f"There is no team {name!r}; `picspider team list` shows them.")
        return team

    async def with_token(self, token: bytes) -> StoredTeam | None:
        """Return the team whose token this is."""
        name, dot, _ = token.partition(b".")
        team = await self.get(name.decode(errors="replace")) if dot else None
        return team if team and hmac.compare_digest(team.token_hash, _hash_of(token)) else None

    async def add(self, team: Team) -> str:
        """Add a team, and return its token."""
        token, stored = _with_new_token(team)
        if not await self._redis.hsetnx(keys.TEAMS, team.name, stored.model_dump_json()):
            raise ConfigError(f"The team {team.name!r} exists; `picspider team set` changes it.")
        await audit.note(self._redis, "add", f"team {team.name}", _limits_of(team))
        return token

    async def change(self, team: StoredTeam) -> None:
        """Replace a team's buckets and limits."""
        await self._redis.hset(keys.TEAMS, team.name, team.model_dump_json())
        await audit.note(self._redis, "set", f"team {team.name}", _limits_of(team))

    async def rotate(self, name: str) -> str:
        """Give a team a new token, and return it. The old one stops working at once."""
        token, stored = _with_new_token(await self.existing(name))
        await self._redis.hset(keys.TEAMS, name, stored.model_dump_json())
        await audit.note(self._redis, "rotate", f"team {name}")
        return token

    async def remove(self, name: str) -> None:
        """Remove a team. Its batches and its files stay."""
        await self._redis.hdel(keys.TEAMS, (await self.existing(name)).name)
        await audit.note(self._redis, "remove", f"team {name}")

    async def described(self) -> list[dict[str, Any]]:
        """Return each team's buckets, limits and pending tasks, without its token's hash."""
        counts = await self.counts()
        return [
            team.model_dump(exclude={"token_hash"}) | {"pending": counts[team.name]["pending"]}
            for team in await self.all()
        ]

    async def counts(self) -> dict[str, Counter[str]]:
        """Return each team's tasks since Redis was empty, as a batch counts them."""
        found: dict[str, Counter[str]] = defaultdict(Counter)
        for field, count in (await self._redis.hgetall(keys.TEAM_COUNTS)).items():
            name, _, kind = field.decode().partition(":")
            found[name][kind] = int(count)
        return found


def _with_new_token(team: Team) -> tuple[str, StoredTeam]:
    token = f"{team.name}.{secrets.token_urlsafe(32)}"
    fields = team.model_dump() | {"token_hash": _hash_of(token.encode())}
    return token, StoredTeam.model_validate(fields)


def _hash_of(token: bytes) -> str:
    # A token has 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token).hexdigest()


def _limits_of(team: Team) -> dict[str, Any]:
    return team.model_dump(include={"buckets", "max_pending", "max_priority"}, exclude_none=True)
