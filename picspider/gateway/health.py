"""Says at `GET /healthz` whether the service can do its work."""

from fastapi import APIRouter, Request, Response
from redis.exceptions import RedisError

from picspider.broker.diagnosis import loss_warnings
from picspider.broker.stats import QueueStats, queue_stats
from picspider.gateway.services import Services, as_json

router = APIRouter()


@router.get("/healthz", responses={503: {"description": "Something is missing."}})
async def healthz(request: Request) -> Response:
    """Answer 200 if Redis answers, and each spider of `serve` has a worker that can write.

    Else answer 503, with what is `missing` and the `problems` of the workers. Either may have
    `warnings`, which say how Redis could lose tasks.
    """
    services = Services.of(request)
    client, missing, problems = services.client, [], []
    warnings: list[str] = []
    try:
        await client.redis.ping()
        warnings = await loss_warnings(client.redis)
        for spider, scripts in client.queues.items():
            stats = await queue_stats(scripts)
            if not stats.workers and spider in services.spiders:
                missing.append(spider)
            problems += _problems(spider, stats)
    except RedisError:
        missing = ["redis"]
    # Another machine's full disk is no reason to take this gateway out of service.
    is_unwell = missing or any(problem["spider"] in services.spiders for problem in problems)
    answer = {"status": "unavailable" if is_unwell else "ok", "missing": missing}
    details = {"problems": problems, "warnings": warnings}
    given = {name: found for name, found in details.items() if found}
    return as_json(answer | given, 503 if is_unwell else 200)


def _problems(spider: str, stats: QueueStats) -> list[dict[str, str]]:
    """Return why none of a spider's workers can write, if that is so."""
    # This route needs no token, so it names settings and causes but no path.
    if not all(worker.get("paused_by") for worker in stats.workers):
        return []
    causes = {
        f"{setting} can't be written ({cause})."
        for worker in stats.workers
        for setting, cause in worker.get("write_errors", {}).items()
    }
    return [{"spider": spider, "detail": cause} for cause in sorted(causes)]
