"""Decides which of a spider's requests are followed, and makes child tasks of them."""

from collections.abc import Sequence

from scrapy import Request, Spider, signals
from scrapy.http import Response, TextResponse
from scrapy.utils.url import url_is_from_any_domain

from picspider.broker.children import ChildTasks
from picspider.contract.outcomes import TaskError
from picspider.contract.records import encode
from picspider.contract.tasks import HtmlTask, overlaid
from picspider.contract.urls import Url, parse_url, without_password
from picspider.pages.documents import policies_in
from picspider.pages.referrers import referrer_for, referrer_policy_of
from picspider.queues.tickets import ChildTask
from picspider.spiders.children import MAX_CHILD_BYTES, inherited_fields, stage, too_many_children
from picspider.spiders.yielded import as_json, describe
from picspider.transport.signals import send_signal
from picspider.worker.items import TaskItem


class LinkFollower:
    """Turns the requests that one task has yielded into its children."""

    def __init__(
        self, spider: Spider, item: TaskItem, request: Request, response: Response | None
    ) -> None:
        assert isinstance(item.delivery.task, HtmlTask)
        self._spider, self._crawler = spider, spider.crawler
        self._item, self._task = item, item.delivery.task
        self._request, self._response = request, response
        self._depth = request.meta.get("depth", 0) + 1

    async def is_to_be_parsed(self) -> bool:
        """Return whether a response goes to its callback."""
        # A link's redirect may lead where a link could not. A caller's task is always parsed.
        request, delivery, is_link = self._request, self._item.delivery, self._depth > 1
        assert self._response
        final_url = self._response.url.partition("#")[0]
        is_redirected = final_url != request.url
        if is_link and not is_redirected:
            return True
        final = Request(final_url, meta=request.meta) if is_redirected else request
        is_unfiltered = not is_link or request.dont_filter or request.method != "GET"
        if not is_unfiltered and self._objection_to(final) == "offsite":
            self._drop(final, "offsite/filtered")
            return False
        identities = self._identity(final), self._identity(request)
        if identities[0] == identities[1] and is_link:
            return True
        assert isinstance(delivery.children, ChildTasks)
        claim = delivery.children.claim(self._task.batch_name, identities[0], by=identities[1])
        if await delivery.needing_redis(claim) or is_unfiltered:
            return True
        self._drop(final, "dupefilter/filtered")
        return False

    async def follow(self, requests: Sequence[Request]) -> None:
        """Stage the wanted requests as tasks, and list them in the page's record."""
        wanted: dict[str, tuple[Request, ChildTask]] = {}
        size, policies = 0, self._referrer_policies() if requests else []
        for number, request in enumerate(requests):
            if objection := self._objection_to(request):
                self._drop(request, f"{objection}/filtered")
                continue
            identity = f"request {number}" if request.dont_filter else self._identity(request)
            if identity in wanted:
                self._drop(request, "dupefilter/filtered")
                continue
            message = self._message(request, parse_url(request.url), policies)
            if (size := size + len(message)) > MAX_CHILD_BYTES:
                raise too_many_children("requests")
            wanted[identity] = request, ChildTask(message, identity, not request.dont_filter)
        ids = await stage(self._item, [child for _, child in wanted.values()])
        listed = self._item.data["requests"] = []
        for (request, _), task_id in zip(wanted.values(), ids, strict=True):
            if task_id:
                listed.append({"url": without_password(request.url), "task_id": task_id})
            else:
                self._drop(request, "dupefilter/filtered")
        self._crawler.stats.inc_value("scheduler/enqueued", len(listed))
        deepest = self._depth if listed else self._depth - 1
        self._crawler.stats.max_value("request_depth_max", deepest)

    def _objection_to(self, request: Request) -> str | None:
        try:
            url = parse_url(request.url)
        except TaskError:
            return "not_http"
        domains = getattr(self._spider, "allowed_domains", None)
        may_go_anywhere = request.dont_filter or request.meta.get("allow_offsite") or not domains
        if not (may_go_anywhere or url_is_from_any_domain(f"http://{url.hostname}", domains or ())):
            return "offsite"
        if 0 < self._crawler.settings.getint("DEPTH_LIMIT") < self._depth:
            return "depth"
        return None

    def _drop(self, request: Request, stat: str) -> None:
        if not self._crawler.stats.get_value(stat):
            self._spider.logger.info(
                "Not following %s. The stat %s counts the rest; `dont_filter` may lift the rule.",
                without_password(request.url),
                stat,
            )
        self._crawler.stats.inc_value(stat)
        send_signal(self._crawler, signals.request_dropped, request=request)

    def _identity(self, request: Request) -> str:
        meta = {name: value for name, value in request.meta.items() if name != "verbatim_url"}
        plain = request.replace(url=parse_url(request.url).href, meta=meta)
        return f"{self._spider.name} {self._crawler.request_fingerprinter.fingerprint(plain).hex()}"

    def _referrer_policies(self) -> list[str]:
        if not isinstance(page := self._response, TextResponse):
            return []
        in_page = policies_in(page.selector) if page.selector.type == "html" else []
        return [referrer_policy_of(page), *in_page]

    def _message(self, request: Request, url: Url, policies: Sequence[str]) -> bytes:
        task, fields = self._task, inherited_fields(self._task, url)
        if self._response and (referrer := referrer_for(self._response.url, url.href, policies)):
            fields["header"]["Referer"] = referrer
        is_as_secure = url.is_secure or not task.target.is_secure
        if not task.session and url.hostname == task.target.hostname and is_as_secure:
            fields["cookies"] = task.cookies
        fields |= {name: getattr(task, name) for name in ("bucket", "key", "meta", "session")}
        fields |= {"engine": task.engine, "save": task.save, "charset": task.charset}
        fields = overlaid(fields, as_json(request.meta.get("picspider", {}), "A request's `meta`"))
        # A child can't leave its batch, or that batch could be done before the child is.
        fields |= task.membership | {"url": request.url}
        return encode(fields | {"scrapyRequest": describe(request, self._spider, self._depth)})
