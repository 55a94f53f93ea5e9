"""Running the Lua steps of one spider's queue."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from pydantic_core import to_json
from redis.asyncio import Redis
from redis.commands.core import AsyncScript

from picspider.config import Config

# A full Redis refuses new tasks, but the steps that empty it must go on.
_ADDS_TASKS = ("submit", "retry")


class Steps:
    def __init__(self, redis: Redis, config: Config, spider: str, start_key: str = "") -> None:
        self.redis = redis
        self.config = config
        self.spider = spider
        self.start_key = start_key or config.start_key(spider)
        # Named after the start key, so that workers given another key have another queue.
        self.prefix = f"picspider:{self.start_key.removesuffix(':start_urls')}:"
        self._scripts: dict[str, AsyncScript] = {}

    async def run(self, step: str, payloads: Sequence[bytes] = (), /, **arguments: Any) -> Any:
        """`arguments` become the step's `args`, and `payloads` the rest of its ARGV."""
        if step not in self._scripts:
            self._scripts[step] = self.redis.register_script(_source(step))
        # JSON's null would be a true value in Lua, so None is sent by leaving it out.
        given = {name: value for name, value in arguments.items() if value is not None}
        encoded = to_json(given | {"prefix": self.prefix, "start_key": self.start_key})
        return await self._scripts[step](args=[encoded, *payloads])


@cache
def read_lua(name: str) -> str:
    return (files("picspider.broker") / "lua" / f"{name}.lua").read_text("utf-8")


def _source(step: str) -> str:
    flags = "" if step in _ADDS_TASKS else " flags=allow-oom"
    return f"#!lua{flags}\n{read_lua('common')}{read_lua(step)}"
