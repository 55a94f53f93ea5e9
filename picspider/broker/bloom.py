"""Keeps a Bloom filter's bits in Redis, so that the whole fleet shares them."""

import hashlib
import math
import struct
import zlib
from collections import defaultdict
from collections.abc import AsyncIterable, Sequence
from typing import Any

import xxhash
from redis.asyncio import Redis

from picspider.broker.assembly import read_lua
from picspider.broker.keys import BLOOM

_ERROR_RATE = 0.01
_SLICES = 7  # A member sets one bit in each.
# A Redis string ends at 512 MiB.
_SHARD_CAPACITY = 50_000_000
_FILL_AT_ONCE = 500

# Flags are bits of the same string as the filter, so that losing the filter loses them too.
_COMPLETE_BIT, _FILLING_BIT, _FIRST_FILTER_BIT = 0, 1, 8


class SharedBloom:
    """Remembers which pictures one store may hold."""

    def __init__(self, redis: Redis, store_location: str, capacity: int) -> None:
        self._redis = redis
        self._ask_script = redis.register_script(read_lua("bloom_ask"))
        self._set_script = redis.register_script(read_lua("bloom_set"))
        shards = math.ceil(capacity / _SHARD_CAPACITY)
        self._slice_bits = math.ceil(
            math.ceil(capacity / shards) * -math.log(_ERROR_RATE) / (_SLICES * math.log(2) ** 2)
        )
        self._bits = _SLICES * self._slice_bits
        hasher: Any = xxhash.xxh128 if self._slice_bits < 2**15 else hashlib.sha256
        self._salted = hasher(hasher(bytes(4)).digest())
        self._numbers = struct.Struct(f"<{_SLICES}{'H' if self._slice_bits < 2**15 else 'I'}")
        name = hashlib.sha256(f"{capacity} {store_location}".encode()).hexdigest()[:16]
        self.keys = [f"{BLOOM}{name}:{shard}" for shard in range(shards)]

    async def might_hold(self, members: Sequence[str]) -> list[bool]:
        """Return for each member whether the filter may hold it, or is incomplete."""
        absent: set[str] = set()
        for key, group in self._by_key(members).items():
            complete, *hits = await self._are_set(
                key, [[_COMPLETE_BIT], *map(self._offsets, group)]
            )
            if complete:
                absent.update(member for member, hit in zip(group, hits, strict=True) if not hit)
        return [member not in absent for member in members]

    async def add(self, members: Sequence[str]) -> None:
        """Set the bits of some members."""
        for key, group in self._by_key(members).items():
            await self._set(key, [self._offsets(member) for member in group])

    async def is_complete(self) -> bool:
        """Return whether the filter has been filled with all that is stored."""
        return all([await self._has_flag(key, _COMPLETE_BIT) for key in self.keys])

    async def fill(self, everything_stored: AsyncIterable[str]) -> None:
        """Add all that the store holds; then a miss is trusted. Workers may add meanwhile."""
        for key in self.keys:
            await self._set(key, [[_FILLING_BIT]])
        group = []
        async for member in everything_stored:
            group.append(member)
            if len(group) == _FILL_AT_ONCE:
                await self.add(group)
                group = []
        await self.add(group)
        for key in self.keys:
            if await self._has_flag(key, _FILLING_BIT):
                await self._set(key, [[_COMPLETE_BIT]])

    async def clear(self) -> None:
        """Delete the filter from Redis."""
        await self._redis.unlink(*self.keys)

    async def share_of_bits_set(self) -> float:
        """Return the share of the filter's bits that are set: about a half at its capacity."""
        # Members spread evenly, so one shard tells.
        return int(await self._redis.bitcount(self.keys[0], 1, -1)) / self._bits

    def _by_key(self, members: Sequence[str]) -> dict[str, list[str]]:
        by_key = defaultdict(list)
        for member in members:
            by_key[self.keys[zlib.crc32(member.encode()) % len(self.keys)]].append(member)
        return by_key

    def _offsets(self, member: str) -> list[int]:
        """Return a member's bits. With another rule, a filter in Redis would forget its members."""
        hasher = self._salted.copy()
        hasher.update(member.encode())
        return [
            _FIRST_FILTER_BIT + index * self._slice_bits + number % self._slice_bits
            for index, number in enumerate(self._numbers.unpack_from(hasher.digest()))
        ]

    async def _has_flag(self, key: str, bit: int) -> bool:
        return bool(await self._redis.getbit(key, bit))

    async def _are_set(self, key: str, groups: list[list[int]]) -> list[bool]:
        # In Lua, because packing three words for each bit would cost more than the round trip.
        return [digit == ord("1") for digit in await self._ask_script([key], [_as_text(groups)])]

    async def _set(self, key: str, groups: list[list[int]]) -> None:
        await self._set_script([key], [_as_text(groups)])


def _as_text(groups: list[list[int]]) -> str:
    return "\n".join(" ".join(map(str, offsets)) for offsets in groups)
