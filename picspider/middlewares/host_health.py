"""Whose fault a failure is: the network's, the host's or the URL's. Only the last spends attempts.

docs/waiting.md has the rules, and broker/lua/judge.lua applies them for the whole fleet.
"""

import time
import urllib.request
import zlib

from redis.exceptions import RedisError
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from picspider.broker.hosts import FailedAttempt, Verdict
from picspider.broker.tickets import Notice
from picspider.contract.outcomes import Reason, TaskError
from picspider.middlewares.base import WorkerMiddleware, delivery_of
from picspider.middlewares.retry import backoff, retry_after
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


class HostHealthMiddleware(WorkerMiddleware):
    """Makes tasks wait for a host or a network in trouble, and fails those of a dead host."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._hosts = self.worker.queue.hosts
        self._network = self.worker.network
        self._checker = HostChecker(crawler, self.config)
        environment = urllib.request.getproxies_environment().keys() - {"no"}
        self._has_proxies = bool(self.config.proxies or environment)

    def process_request(self, request: Request) -> Request | None:
        delivery = delivery_of(request)
        if not (delivery and delivery.task and delivery.notice) or delivery.notice.kind == "probe":
            return None
        task, notice = delivery.task, delivery.notice
        is_proxied = bool(task.proxy and self._has_proxies)
        if notice.kind == "given_up" and (task.proxy_info or is_proxied != notice.proxied):
            delivery.ticket.state["spared"] = True
            return delivery.put_off(request, PutOff("other_route", free=True, last=True))
        delivery.tried = False
        raise _not_tried(notice, delivery.host)

    async def process_response(self, request: Request, response: Response) -> Response | Request:
        if not (delivery := _judged(request)):
            return response
        status, proxied = response.status, delivery.proxy_used is not None
        is_refusal = status in REFUSALS
        if not (is_refusal or is_gateway_error(status, proxied=proxied)):
            self._note_answer(delivery)
            return response
        if status not in self.config.retry_statuses and not is_refusal:
            return response
        state, asked = delivery.ticket.state, retry_after(response.headers.get("Retry-After"))
        failure = _failure_of(delivery, Reason.STATUS, f"The site answered {status}.", status)
        if is_refusal:
            failure.is_refusal, failure.refused_before = True, state.get("refused", False)
            failure.retry_after_ms = None if asked is None else asked * 1000
            state["refused"] = True
        elif delivery.is_awaited:
            return response
        terms = await self._judge(delivery, request, failure)
        if not terms or status not in self.config.retry_statuses:
            return response
        return delivery.put_off(request, terms if asked is None else terms._replace(delay=asked))

    async def process_exception(self, request: Request, exception: Exception) -> Request | None:
        delivery = _judged(request)
        if not (delivery and delivery.task and isinstance(exception, FetchError)):
            return None
        if delivery.is_awaited or self.worker.stopping or exception.reason not in _MAY_BE_THE_HOSTS:
            return None
        is_first_hop = "redirect_times" not in request.meta
        is_silence = exception.reason in _SILENCE and not exception.http_code
        is_direct, is_unsent = not delivery.proxy_used, is_silence and not exception.reached_site
        target = delivery.task.target
        if (
            is_direct
            and is_unsent
            and await self._network.is_at_fault(exception, target, delivery.began)
        ):
            delivery.is_given_up = self._network.is_given_up
            terms = PutOff("network_down", delay=1, free=True)
            return None if delivery.is_given_up else delivery.put_off(request, terms)
        failure = _failure_of(delivery, exception.reason, exception.detail, exception.http_code)
        failure.unsent = is_unsent and is_first_hop
        # One caller's short `timeout` must not condemn a slow host for everyone.
        is_hasty = (delivery.task.timeout or self.config.timeout) < self.config.timeout
        is_impatient = is_hasty and exception.reason is Reason.TIMEOUT
        failure.telling = is_silence and is_first_hop and is_direct and not is_impatient
        verdict = await self._judge(delivery, request, failure)
        return delivery.put_off(request, verdict) if verdict else None

    def _note_answer(self, delivery: Delivery) -> None:
        assert delivery.task
        task, proxied = delivery.task, delivery.proxy_used is not None
        is_fit = task.may_check_host and len(task.target.href) <= _MAX_WITNESS_LENGTH
        self._hosts.note_answer(
            delivery.host,
            task.target.href if is_fit else f"{task.target.origin}/",
            proxied=proxied,
            recovered=delivery.ticket.state.get("refused", False),
        )
        if not proxied:
            self._network.note_answer(task.target)

    async def _judge(
        self, delivery: Delivery, request: Request, failure: FailedAttempt
    ) -> PutOff | None:
        """The terms on which the task waits; None leaves it to its attempts."""
        try:
            verdict, witness = await self._hosts.judge(failure)
            if verdict is Verdict.CHECK and not delivery.is_awaited:
                answers = await self._checker.answers(witness, FetchOptions.of(request).route)
                failure.check = "passed" if answers else "failed"
                failure.age_ms = (time.monotonic() - delivery.began) * 1000
                verdict, _ = await self._hosts.judge(failure)
        except RedisError:
            verdict = Verdict.EXCUSE  # Unjudged, the fault may as well be the host's.
        if verdict is Verdict.WAIT and failure.http_code == 429:
            self.worker.slots.throttle(delivery.host)
        if delivery.is_awaited or delivery.was_sent:
            return None
        delivery.is_given_up = verdict is Verdict.GIVE_UP
        if verdict not in (Verdict.WAIT, Verdict.EXCUSE):
            return None
        if not (failure.probe or failure.is_refusal):
            state = delivery.ticket.state
            state["excused"] = state.get("excused", 0) + 1
            if state["excused"] > _MAX_EXCUSES:
                return None
        if verdict is Verdict.EXCUSE:
            return PutOff("host_was_in_trouble", delay=backoff(1), free=True)
        return PutOff("host_slowed" if failure.is_refusal else "host_down", free=True, last=True)


def _judged(request: Request) -> Delivery | None:
    """The request's delivery, if its attempt says something of the host."""
    delivery = delivery_of(request)
    task = delivery.task if delivery else None
    # A caller's own proxy must not speak for a host that everyone shares.
    return delivery if delivery and delivery.tried and task and not task.proxy_info else None


def _failure_of(delivery: Delivery, reason: Reason, detail: str, http_code: int) -> FailedAttempt:
    assert delivery.task
    target = delivery.task.target
    return FailedAttempt(
        host=delivery.host,
        origin=target.origin,
        url=str(zlib.crc32(target.href.encode())),
        proxied=delivery.proxy_used is not None,
        reason=reason,
        detail=detail,
        http_code=http_code,
        queued=delivery.ticket.state.get("queued", 0),
        probe=delivery.notice is not None,
        age_ms=(time.monotonic() - delivery.began) * 1000,
    )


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
