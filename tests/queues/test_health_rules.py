"""The queue in memory and the queue in Redis give the same verdicts on hosts."""

import asyncio
import random

from picspider.broker import connection
from picspider.broker.hosts import SharedHealth
from picspider.broker.scripts import QueueScripts
from picspider.cli.options import load_settings
from picspider.config import Config
from picspider.queues.health import HostHealth
from picspider.queues.verdicts import FailedAttempt, Verdict


def random_failure(chance, host):
    def flip(odds=0.5):
        return chance.random() < odds

    is_refusal = flip()
    return FailedAttempt(
        host=host,
        origin=f"http://{host}",
        url=str(chance.randrange(6)),
        proxied=flip(0.1),
        reason="status" if is_refusal else "connection",
        detail="",
        queued=0,
        probe=flip(),
        is_first=flip(),
        is_last=flip(0.2),
        was_turned_away=flip(0.3),
        has_weak_witness=flip(0.2),
        # After or before all that has happened so far, so that the two clocks agree on the order.
        age_ms=chance.choice([-1, -1, -1, 3000]),
        unsent=flip(),
        telling=flip(),
        is_refusal=is_refusal,
        retry_after_ms=2000 if is_refusal and flip(0.3) else None,
    )


async def verdicts_of_both(config, seeds):
    seen = set()
    async with connection.connect(config) as redis:
        judges = (
            SharedHealth(QueueScripts(redis, config, "html")),
            HostHealth(config, lambda _: None),
        )
        for seed in seeds:
            chance, host = random.Random(seed), f"host{seed}"
            for step in range(25):
                if chance.random() < 0.2:
                    recovered = chance.random() < 0.3
                    for judge in judges:
                        judge.note_answer(
                            host, f"http://{host}/", proxied=False, recovered=recovered
                        )
                failure = random_failure(chance, host)
                shared, own = [await judge.judge(failure) for judge in judges]
                if shared.verdict is own.verdict is Verdict.CHECK:
                    seen.add(own.verdict)
                    failure.check = chance.choice(["passed", "failed"])
                    shared, own = [await judge.judge(failure) for judge in judges]
                assert shared == own, (seed, step, failure)
                seen.add(own.verdict)
    return seen


def test_the_same_failures_get_the_same_verdicts(deployment):
    seen = set()
    for patience, seeds in ((900, range(60)), (2.5, range(60, 80))):
        settings = {"REDIS_URL": deployment.server.url, "PICSPIDER_HOST_PATIENCE_SECONDS": patience}
        config = Config.from_settings(load_settings(settings))
        seen |= asyncio.run(verdicts_of_both(config, seeds))
    assert seen == set(Verdict)
