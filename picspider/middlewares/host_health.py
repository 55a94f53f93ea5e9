"""Decides whose fault a failure is: our own, the network's, the host's or the URL's.

Only the last spends attempts. docs/waiting.md has the rules, and the queue applies them.
"""

import time
import zlib

from redis.exceptions import RedisError
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.urls import Url
from picspider.middlewares.base import WorkerMiddleware, delivery_of
from picspider.middlewares.retry import backoff, retry_after
from picspider.queues.tickets import Notice
from picspider.queues.verdicts import FailedAttempt, Verdict
from picspider.transport.bot_checks import describe_bot_check
from picspider.transport.failures import FetchError
from picspider.transport.host_check import REFUSALS, HostChecker, is_gateway_error
from picspider.transport.options import FetchOptions
from picspider.worker.delivery import Delivery
from picspider.worker.outcomes import PutOff

_SILENCE = (Reason.DNS, Reason.CONNECTION, Reason.TIMEOUT)
_MAY_BE_THE_HOSTS = (*_SILENCE, Reason.CUT_OFF, Reason.BAD_RESPONSE, Reason.TLS, Reason.ROBOTS)
# A URL that meets an outage this often may be what brings its host down.
_MAX_EXCUSES = 20
_MAX_WITNESS_LENGTH = 2000
# A busy resolver recovers within these waits; one that refuses a name by policy never does.
_MAX_REFUSED_LOOKUPS = 5
# A link may be full for hours, and a dead URL must still come to its end. A connection takes
# only a few packets, so load is less often why there was none.
_MAX_OVERLOADS, _MAX_UNSENT_OVERLOADS = 5, 2


class HostHealthMiddleware(WorkerMiddleware):
    """Makes tasks wait for a host or a network in trouble, and fails those of a dead host."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._hosts = self.worker.queue.hosts
        self._network = self.worker.network
        self._checker = HostChecker(crawler, self.config)
        self._last_proxied_answer = 0.0

    def process_request(self, request: Request) -> Request | None:
        """Fail a task that the queue has given up on, unless it takes another route."""
        delivery = delivery_of(request)
        if not (delivery and delivery.task and delivery.notice) or delivery.notice.kind == "probe":
            return None
        task, notice = delivery.task, delivery.notice
        is_proxied = self.worker.router.is_proxied(task)
        if notice.kind == "given_up" and (task.proxy_info or is_proxied != notice.proxied):
            delivery.ticket.state["spared"] = True
            return delivery.put_off(request, PutOff("other_route", free=True, last=True))
        delivery.attempt.has_begun = False
        raise _not_tried(notice, delivery.host)

    async def process_response(self, request: Request, response: Response) -> Response | Request:
        """Note a good answer, or have a refusal judged, which may put the task off."""
        if not (delivery := _judged(request)):
            return response
        status, proxied = response.status, delivery.attempt.proxy_used is not None
        is_refusal = status in REFUSALS
        if not (is_refusal or is_gateway_error(status, proxied=proxied)):
            self._note_answer(delivery, FetchOptions.of(request).redirected_to)
            return response
        is_passing = is_refusal or status in self.config.retry_statuses
        if not is_passing or self.retries_for(request) is None:
            return response
        asked = retry_after(response.headers.get("Retry-After"))
        detail = describe_bot_check(response) or f"The site answered {status}."
        error = TaskError(Reason.STATUS, detail, http_code=status)
        failure = self._failure_of(delivery, request, error)
        if is_refusal:
            failure.is_refusal = delivery.ticket.state["refused"] = True
            failure.retry_after_ms = None if asked is None else asked * 1000
        elif delivery.is_awaited:
            return response
        terms = await self._judge(delivery, request, failure)
        if not terms or status not in self.config.retry_statuses:
            return response
        return delivery.put_off(request, terms if asked is None else terms._replace(delay=asked))

    async def process_exception(self, request: Request, exception: Exception) -> Request | None:
        """Put the task off if the fault is ours, the network's or its host's as a whole."""
        delivery = _judged(request)
        if not (delivery and delivery.task and isinstance(exception, FetchError)):
            return None
        if delivery.is_awaited or self.worker.stopping or exception.reason not in _MAY_BE_THE_HOSTS:
            return None
        if self.retries_for(request) is None:
            return None
        if self._is_our_own_fault(delivery, exception):
            return delivery.put_off(request, PutOff("overloaded", delay=backoff(1), free=True))
        is_first_hop = "redirect_times" not in request.meta
        is_silence = exception.reason in _SILENCE and not exception.http_code
        is_direct, is_unsent = (
            not delivery.attempt.proxy_used,
            is_silence and not exception.reached_site,
        )
        target = delivery.task.target
        if (
            is_direct
            and is_unsent
            and await self._network.is_at_fault(exception, target, delivery.attempt.began)
        ):
            delivery.attempt.is_given_up = self._network.is_given_up
            terms = PutOff("network_down", delay=1, free=True)
            return None if delivery.attempt.is_given_up else delivery.put_off(request, terms)
        if exception.is_lookup_refused:
            state = delivery.ticket.state
            refusals = state["refused_lookups"] = state.get("refused_lookups", 0) + 1
            if refusals <= _MAX_REFUSED_LOOKUPS and self.config.host_patience_seconds:
                terms = PutOff("resolver_busy", delay=backoff(refusals), free=True)
                return delivery.put_off(request, terms)
        failure = self._failure_of(delivery, request, exception)
        failure.unsent = is_unsent and is_first_hop
        # One caller's short `timeout` must not condemn a slow host for everyone.
        is_hasty = (delivery.task.timeout or self.config.timeout) < self.config.timeout
        if exception.reason is Reason.TIMEOUT:
            failure.telling = is_silence and not is_hasty
        else:
            # Other failures are quick, so little is won by giving up on less than plain evidence.
            failure.telling = is_silence and is_first_hop and is_direct
        failure.is_route_in_doubt = (
            not is_direct and self._last_proxied_answer < delivery.attempt.began
        )
        if exception.reason is Reason.CONNECTION and exception.reached_site:
            delivery.ticket.state["refused"] = True
        verdict = await self._judge(delivery, request, failure)
        return delivery.put_off(request, verdict) if verdict else None

    def _is_our_own_fault(self, delivery: Delivery, failure: FetchError) -> bool:
        """Return whether to put a failure down to the worker's load, and count it if so."""
        state = delivery.ticket.state
        if delivery.was_sent or not self.worker.load.caused(failure, delivery.attempt.began):
            return False
        count = state["overloads"] = state.get("overloads", 0) + 1
        return count <= (_MAX_OVERLOADS if failure.reached_site else _MAX_UNSENT_OVERLOADS)

    def _note_answer(self, delivery: Delivery, redirected_to: Url | None) -> None:
        assert delivery.task
        task, proxied = delivery.task, delivery.attempt.proxy_used is not None
        recovered = delivery.ticket.state.get("refused", False)
        by_host = {url.host: url for url in (redirected_to, task.target) if url}
        for url in by_host.values():
            is_harmless = task.may_check_host and task.is_idempotent
            is_fit = is_harmless and len(url.href) <= _MAX_WITNESS_LENGTH
            witness = url.href if is_fit else f"{url.origin}/"
            self._hosts.note_answer(url.host, witness, proxied=proxied, recovered=recovered)
        if proxied:
            self._last_proxied_answer = time.monotonic()
        else:
            self._network.note_answer(task.target)

    def _failure_of(self, delivery: Delivery, request: Request, error: TaskError) -> FailedAttempt:
        assert delivery.task
        target, state = delivery.task.target, delivery.ticket.state
        redirected_to = FetchOptions.of(request).redirected_to
        return FailedAttempt(
            host=target.host,
            last_host=redirected_to.host if redirected_to else None,
            origin=target.origin,
            url=str(zlib.crc32(target.href.encode())),
            proxied=delivery.attempt.proxy_used is not None,
            reason=error.reason,
            detail=error.detail,
            http_code=error.http_code,
            queued=state.get("queued", 0),
            probe=delivery.notice is not None,
            is_first=not any(map(state.get, ("attempts", "excused", "refused"))),
            is_last=delivery.attempts > (self.retries_for(request) or 0),
            was_turned_away=state.get("refused", False),
            has_weak_witness=not delivery.task.may_check_host,
            age_ms=(time.monotonic() - delivery.attempt.began) * 1000,
        )

    async def _judge(
        self, delivery: Delivery, request: Request, failure: FailedAttempt
    ) -> PutOff | None:
        """Note a host's failure. Return how its task waits, or None if it spends an attempt."""
        try:
            verdict, host, witness, past_caches = await self._hosts.judge(failure)
            if verdict is Verdict.CHECK and not delivery.is_awaited:
                route = FetchOptions.of(request).route
                answers = await self._checker.answers(witness, route, past_caches=past_caches)
                failure.check = "passed" if answers else "failed"
                failure.age_ms = (time.monotonic() - delivery.attempt.began) * 1000
                verdict, host, *_ = await self._hosts.judge(failure)
        except RedisError:
            # Unjudged, the fault may as well be the host's.
            verdict, host = Verdict.EXCUSE, failure.host
        if verdict is Verdict.WAIT and failure.http_code == 429:
            self.worker.slots.throttle(host)
        if delivery.is_awaited or delivery.was_sent:
            return None
        delivery.attempt.is_given_up = verdict is Verdict.GIVE_UP
        if verdict not in (Verdict.WAIT, Verdict.EXCUSE):
            return None
        state = delivery.ticket.state
        if not (failure.probe or failure.is_refusal):
            state["excused"] = state.get("excused", 0) + 1
            if state["excused"] > _MAX_EXCUSES:
                return None
        if verdict is Verdict.EXCUSE:
            return PutOff("host_was_in_trouble", delay=backoff(1), free=True)
        state["host"], state["redirected"] = host, host != failure.host
        return PutOff("host_slowed" if failure.is_refusal else "host_down", free=True, last=True)


def _judged(request: Request) -> Delivery | None:
    """Return the request's delivery, if its attempt says something of the host."""
    delivery = delivery_of(request)
    task = delivery.task if delivery else None
    # A caller's own proxy must not speak for a host that everyone shares.
    is_shared = task and task.target.host and not task.proxy_info
    return delivery if delivery and delivery.attempt.has_begun and is_shared else None


def _not_tried(notice: Notice, host: str) -> TaskError:
    if notice.kind == "retry_after":
        return TaskError(
            Reason.STATUS,
            f"Not tried, because {host} has answered {notice.http_code} and asked with "
            f"Retry-After to be left alone for {notice.seconds:.0f} s more.",
            http_code=notice.http_code,
        )
    return TaskError(
        Reason(notice.reason),  # type: ignore[call-arg]
        f"Not tried, because every request to this host has failed for {notice.seconds:,.0f} s. "
        f"{notice.detail}",
        http_code=notice.http_code,
    )
