"""The shared Bloom filter, against real Redis."""

import asyncio

import pytest
from redis.asyncio import Redis

from picspider.broker import bloom
from picspider.broker.bloom import SharedBloom

STORED = [f"stored/{number}" for number in range(1000)]
NEW = [f"new/{number}" for number in range(1000)]


async def listing(members, then=None):
    for member in members:
        yield member
    if then:
        await then()


def run(deployment, scenario):
    async def main():
        async with Redis.from_url(deployment.server.url) as redis:
            await scenario(lambda store="/store": SharedBloom(redis, store, 1000))

    asyncio.run(main())


@pytest.mark.parametrize("shard_capacity", [1000, 300])
def test_a_miss_is_trusted_only_once_the_filter_is_complete(
    deployment, monkeypatch, shard_capacity
):
    monkeypatch.setattr(bloom, "_SHARD_CAPACITY", shard_capacity)

    async def scenario(new_filter):
        await new_filter().add(STORED[:500])
        assert all(await new_filter().might_hold(NEW))
        await new_filter().fill(listing(STORED[500:]))
        assert all(await new_filter().might_hold(STORED))
        assert sum(await new_filter().might_hold(NEW)) < 30
        assert 0.4 < await new_filter().share_of_bits_set() < 0.6
        assert all(await new_filter("/another/store").might_hold(NEW))

    run(deployment, scenario)


def test_a_filter_lost_while_it_is_filled_is_not_complete(deployment):
    async def scenario(new_filter):
        await new_filter().fill(listing(STORED, then=new_filter().clear))
        assert not await new_filter().is_complete()

    run(deployment, scenario)


@pytest.mark.parametrize(
    ("capacity", "key", "bits"),
    [
        (1000, "9d068040ade0657a:0", [599, 1600, 4081, 5363, 6260, 7653, 8244]),
        (10**7, "e9fb3e217769b32e:0", [7754198, 19692791, 30324437, 44488970, 65639863, 69594098, 93896509]),
    ],
)  # fmt: skip
def test_a_member_has_the_bits_that_earlier_releases_gave_it(deployment, capacity, key, bits):
    async def main():
        async with Redis.from_url(deployment.server.url) as redis:
            shared = SharedBloom(redis, "/store", capacity)
            await shared.add(["a/图"])
            (name,) = shared.keys
            assert (name.endswith(key), await redis.bitcount(name)) == (True, len(bits))
            assert all([await redis.getbit(name, bit) for bit in bits])

    asyncio.run(main())
