"""The bound on the bytes that a worker holds."""

import asyncio
import gc
import weakref

from hypothesis import given
from hypothesis import strategies as st

from picspider.transport.budget import ByteBudget, ByteReservation


@given(st.lists(st.tuples(st.integers(0, 300), st.booleans()), max_size=60))
def test_the_byte_budget_bounds_bodies_and_never_deadlocks(bodies):
    mib, holding, peak = 2**20, {}, [0]

    async def read(budget, number, size, declared):
        allowance = ByteReservation(budget)
        if declared:
            await allowance.cover(size)
        while allowance.size < size:
            await allowance.grow(allowance.size + 1, 300 * mib)
            await asyncio.sleep(0)
        allowance.shrink_to(size)
        holding[number] = size
        peak[0] = max(peak[0], sum(holding.values()))
        await asyncio.sleep(0)
        del holding[number]
        allowance.release()

    async def read_all():
        budget = ByteBudget()
        async with asyncio.timeout(5):
            await asyncio.gather(
                *(read(budget, n, size * mib, known) for n, (size, known) in enumerate(bodies))
            )

    asyncio.run(read_all())
    assert peak[0] <= (192 + 300) * mib


def test_bodies_that_a_component_leaves_in_cycles_do_not_gather():
    class Body:
        def __init__(self):
            self.cycle = self

    async def most_left_at_once():
        budget, left, most = ByteBudget(), weakref.WeakSet(), 0
        for _ in range(60):
            allowance = ByteReservation(budget)
            await allowance.cover(50 * 2**20)
            left.add(Body())
            most = max(most, len(left))
            allowance.release()
        return most

    gc.disable()
    try:
        assert asyncio.run(most_left_at_once()) == 11
    finally:
        gc.enable()
