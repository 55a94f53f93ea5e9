"""Doing things in groups."""

import asyncio

from picspider.concurrency.grouping import Grouper, GroupGate


def test_a_convoy_leaves_when_it_is_full_and_shares_one_batch():
    groups = []

    async def run(items):
        groups.append(items)
        return items

    async def arrive_one_by_one():
        convoy, grouper = GroupGate(3, seconds=600), Grouper(run)

        async def travel(number):
            await asyncio.sleep(number / 100)
            await convoy.join()
            return await grouper.submit(number)

        return await asyncio.gather(*map(travel, range(6)))

    assert asyncio.run(arrive_one_by_one()) == list(range(6))
    assert list(map(sorted, groups)) == [[0, 1, 2], [3, 4, 5]]


def test_a_convoy_that_never_fills_leaves_in_time_without_those_who_gave_up():
    async def wait():
        convoy = GroupGate(100, seconds=0.01)
        gave_up, stayed = convoy.join(), convoy.join()
        gave_up.cancel()
        await asyncio.wait_for(stayed, 30)
        return stayed.done()

    assert asyncio.run(wait())
