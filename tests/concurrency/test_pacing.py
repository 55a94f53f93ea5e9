"""Tasks that are ready together take each step together."""

import asyncio

from picspider.concurrency.pacing import IS_URGENT, keep_in_step


def test_tasks_keep_in_step_and_an_urgent_one_goes_straight_on():
    taken = []

    async def run(name):
        IS_URGENT.set(name == "urgent")
        taken.append(f"{name} 1")
        await keep_in_step()
        taken.append(f"{name} 2")

    async def run_all():
        await asyncio.gather(*map(run, ("a", "urgent", "b")))

    asyncio.run(run_all())
    assert taken == ["a 1", "urgent 1", "urgent 2", "b 1", "a 2", "b 2"]
