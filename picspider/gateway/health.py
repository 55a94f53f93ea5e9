"""GET /healthz."""

from fastapi import APIRouter, Request, Response
from redis.exceptions import RedisError

from picspider.broker.survey import survey
from picspider.gateway.services import Services, as_json

router = APIRouter()


@router.get("/healthz")
async def healthz(request: Request) -> Response:
    """200 once Redis answers and every spider that `serve` started has a live worker; else 503."""
    services = Services.of(request)
    queues = services.desk.queues
    try:
        await services.desk.redis.ping()
        missing = [name for name in services.spiders if not (await survey(queues[name])).workers]
    except RedisError:
        missing = ["redis"]
    status = "unavailable" if missing else "ok"
    return as_json({"status": status, "missing": missing}, 503 if missing else 200)
