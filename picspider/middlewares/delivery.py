"""The two ends of a download: whether a task may be fetched at all, and freeing its slot."""

from pydantic_core import from_json
from scrapy import Request
from scrapy.http import Response

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.tasks import TextTask
from picspider.middlewares.base import WorkerMiddleware, job_of
from picspider.worker.job import AlreadyRecorded, Job, PutOff


class DeliveryMiddleware(WorkerMiddleware):
    async def process_request(self, request: Request) -> None:
        if not (job := job_of(request)):
            return
        state = job.ticket.state
        if state.get("redelivered") and not _caller_needs_the_body(job):
            await self._look_for_record(job)
        if job.refusal:
            raise job.refusal
        if job.was_sent:
            raise TaskError(
                Reason.MAYBE_DELIVERED,
                "The call may have been delivered before its worker stopped, so it was not sent "
                "again; ask the API whether it took effect.",
            )
        if job.task and job.task.target.host != state["host"]:
            # Admission only guesses the host, and limits are kept by host.
            state["host"] = job.task.target.host
            raise PutOff(free=True)

    def process_response(self, request: Request, response: Response) -> Response:
        # Here and not in the spider, so that the next claim is on its way while pipelines work.
        if job := job_of(request):
            self.worker.end_download(job)
        return response

    async def _look_for_record(self, job: Job) -> None:
        try:
            record = await self.worker.results.store.get(job.record_name)
        except OSError:
            raise PutOff(delay=1, free=True) from None
        if record:
            raise AlreadyRecorded(from_json(record.data))


def _caller_needs_the_body(job: Job) -> bool:
    """The record of an unsaved call has no body, so the call is repeated where that is safe."""
    task = job.task
    return job.is_awaited and isinstance(task, TextTask) and not task.save and not job.was_sent
