"""Opens and holds what the routes share."""

import asyncio
import hmac
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from typing import Any

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from picspider.archive.finder import RecordFinder
from picspider.broker.batches import Batches
from picspider.broker.bloom import SharedBloom
from picspider.broker.client import QueueClient, TeamIsFull
from picspider.broker.connection import connect
from picspider.broker.failure_groups import FailureCounts
from picspider.broker.sites import SiteRuleStore
from picspider.broker.teams import StoredTeam, TeamStore
from picspider.config import Config
from picspider.contract.records import encode
from picspider.contract.teams import Team
from picspider.gateway.signing import Signer
from picspider.storage.layout import is_segment
from picspider.storage.locations import open_store
from picspider.storage.results import open_results
from picspider.storage.store import Store, StoredFile

_INDEX_SECONDS = 20
_HELPERS_FOR_A_TEAM = 4


class Refusal(Exception):
    """Ends a request with a `problem`."""

    def __init__(self, status: int, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.response = problem(status, reason, detail)
        if status in (429, 503):
            self.response.headers["Retry-After"] = "1"


class Services:
    """Holds the queue client and the stores that the gateway's routes share."""

    def __init__(self, config: Config, spiders: Sequence[str]) -> None:
        self.config = config
        self.spiders = spiders  # those that must have a live worker for the gateway to be healthy
        self.client = QueueClient(connect(config), config)
        self.pictures = open_store(config.store)
        self.results = open_results(config.results)
        self.bloom = SharedBloom(self.client.redis, config.store, config.bloom_capacity)
        self.batches = Batches(self.client, self.results)
        self.sites = SiteRuleStore(self.client.redis)
        redis = self.client.redis
        self.finder = RecordFinder(config.index, self.results, redis) if config.index else None
        self.thumbnail_turn = asyncio.Lock()
        self.teams = TeamStore(redis)
        self.failures = FailureCounts(self.client.queues)
        self.signer = Signer(redis, config.token)
        self._queuing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._helpers: dict[str | None, asyncio.Semaphore] = {}

    def is_operators_token(self, given: bytes) -> bool:
        """Return whether some bytes are PICSPIDER_TOKEN."""
        token = self.config.token.encode()
        return bool(token) and hmac.compare_digest(given, token)

    async def team_with(self, token: bytes) -> StoredTeam | None:
        """Return the team that has a token. With no operator's token there are no teams."""
        return await self.teams.with_token(token) if self.config.token else None

    def turns_of(self, team: str | None) -> asyncio.Semaphore:
        """Return what bounds the lists and archives that are worked on at once for one team."""
        return self._helpers.setdefault(team, asyncio.Semaphore(_HELPERS_FOR_A_TEAM))

    @asynccontextmanager
    async def room_for(self, team: Team | None, count: int) -> AsyncIterator[None]:
        """Keep a team's other lists waiting while so many tasks are queued. Raises TeamIsFull."""
        async with self._queuing[team.name] if team and team.max_pending else nullcontext():
            await self.refuse_if_full(team, count)
            yield

    async def refuse_if_full(self, team: Team | None, count: int) -> None:
        """Raise TeamIsFull if a team has no room for so many more tasks."""
        if team and team.max_pending:
            pending = (await self.teams.counts())[team.name]["pending"]
            if pending + count > team.max_pending:
                raise TeamIsFull(team, count)

    async def complete_finder(self) -> RecordFinder:
        """Return the index once it has every finished task's record, or refuse the request."""
        if not self.finder:
            raise Refusal(501, "no_index", "This gateway keeps no index; set PICSPIDER_INDEX.")
        if not await self.finder.catch_up(_INDEX_SECONDS):
            raise Refusal(503, "indexing", "The records are still being indexed; ask again soon.")
        return self.finder

    @staticmethod
    def of(request: Request) -> "Services":
        """Return the services of the app that a request came to."""
        services: Services = request.app.state.services
        return services


async def read_file(store: Store, *segments: str) -> StoredFile | None:
    """Return the file that a caller names, or None if it is missing or the name is unsafe."""
    return await store.get("/".join(segments)) if all(map(is_segment, segments)) else None


def as_json(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Return a JSON response. Bytes are taken to be JSON already."""
    body = value if isinstance(value, bytes) else encode(value)
    return Response(body, status, headers, media_type="application/json")


def as_json_lines(request: Request, lines: AsyncIterator[bytes]) -> Response:
    """Stream JSON Lines, labelled as plain text for a client that asks for that."""
    is_plain = request.headers.get("accept") == "text/plain"
    kind = "text/plain" if is_plain else "application/x-ndjson"
    return StreamingResponse(lines, headers={"X-Content-Type-Options": "nosniff"}, media_type=kind)


def problem(status: int, reason: str, detail: str, **more: Any) -> Response:
    """Return an error of the gateway's own, in the shape of a record's `error`."""
    return as_json({"error": {"reason": reason, "detail": detail}, **more}, status)


def redis_failed() -> Response:
    """Return the answer for a request that Redis has failed."""
    return Refusal(503, "redis", "Redis is down or full; try again shortly.").response
