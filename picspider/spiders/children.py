"""Making tasks of a page's pictures, and what any child takes over from its parent."""

from collections.abc import Sequence
from urllib.parse import quote

from picspider.broker.children import ChildTask
from picspider.contract.cookies import CookieJar, is_same_site
from picspider.contract.data_urls import is_data_url, shown_url
from picspider.contract.fields import is_cookie
from picspider.contract.messages import Fields
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.pages import PictureChoice
from picspider.contract.records import encode
from picspider.contract.tasks import Task
from picspider.contract.urls import Proxy, Url, parse_url
from picspider.items import TaskItem
from picspider.pages.pictures import FoundPicture
from picspider.transport.hops import TaskHeaders
from picspider.worker.outcomes import GivenBack, PutOff

MAX_PICTURES = 1000
MAX_CHILD_BYTES = 64 * 1024 * 1024

_OF_ONE_REQUEST = ("accept", "referer", "content-type", "range")
_LONGEST_ALT = 2000


def inherited_fields(parent: Task, url: Url | None) -> Fields:
    """Return what a child takes over. Headers go no further than they would after a redirect."""
    fields: Fields = {"batch": parent.batch_name, "timeout": parent.timeout}
    # A `proxy` of 1 that is only the default would be a demand if it were written out.
    if not parent.proxy or "proxy" in parent.model_fields_set:
        fields["proxy"] = parent.proxy
    if parent.proxy_info:
        fields["proxyInfo"] = _with_login(parent.proxy_info)
    headers = TaskHeaders(parent.header, parent.target).for_url(url, {}) if url else {}
    fields["header"] = {
        name: text
        for name, text in headers.items()
        if name.lower() not in _OF_ONE_REQUEST and not name.lower().startswith("if-")
    }
    return fields


def _with_login(proxy: Proxy) -> str:
    login = f"{quote(proxy.username, safe='')}:{quote(proxy.password, safe='')}@"
    return str(proxy) if login == ":@" else str(proxy).replace("//", f"//{login}")


async def stage(item: TaskItem, children: Sequence[ChildTask]) -> list[str]:
    delivery = item.job
    assert delivery.children
    ids = await delivery.needing_redis(delivery.children.stage(delivery.ticket, children))
    if ids is None:
        raise GivenBack(PutOff("not_ours", free=True))
    return ids


async def add_pictures(
    item: TaskItem,
    found: Sequence[FoundPicture],
    choice: PictureChoice,
    page_url: str,
    jar: CookieJar | None,
    *,
    are_opted_out: bool,
    are_named: bool = False,
) -> None:
    """Stage a task for each picture, and list them in the item's `pictures`.

    Pictures that a spider has named, rather than those found on a page, may be any number.
    """
    page = item.job.task
    assert page
    listed = item.data.setdefault("pictures", [])
    known = {entry["url"] for entry in listed}
    new = [picture for picture in found if shown_url(picture.url) not in known]
    if not new:
        return
    children, size, source = [], 0, parse_url(page_url)
    attempt = item.job.attempt
    shared: Fields = {"opted_out": True} if are_opted_out else {}
    if attempt.is_proxy_named and attempt.route and attempt.route.proxy:
        shared |= {"proxy": 1, "scrapyProxy": _with_login(attempt.route.proxy)}
    for picture in new if are_named else new[: MAX_PICTURES - len(listed)]:
        message = encode(_picture_task(page, picture, choice, source, jar) | shared)
        if (size := size + len(message)) > MAX_CHILD_BYTES:
            raise too_many_children("pictures")
        children.append(ChildTask(message, f"picture {picture.url}"))
    if len(children) < len(new):
        item.data["incomplete"] = True
        page.warnings.append(
            f"Only {len(children):,} of its {len(new):,} pictures were queued; the limit is "
            f"{MAX_PICTURES:,}. Narrow them with `selector`."
        )
    leaves_session = page.session and choice.bucket not in (None, page.bucket)
    if children and leaves_session and jar and jar.cookies:
        page.warnings.append("Its pictures get no cookies, since a session stays in its bucket.")
    ids = await stage(item, children)
    listed += [
        {"url": shown_url(picture.url), "alt": picture.alt[:_LONGEST_ALT], "task_id": task_id}
        for picture, task_id in zip(new, ids, strict=False)
    ]


def too_many_children(what: str) -> TaskError:
    """Return the failure of a page whose children would take too much of Redis."""
    return TaskError(
        Reason.TOO_LARGE,
        f"Its {what} come to over 64 MiB of tasks, so none was queued; "
        "give them less `meta` or `header`, or spread them over more pages.",
    )


def _picture_task(
    page: Task, picture: FoundPicture, choice: PictureChoice, page_url: Url, jar: CookieJar | None
) -> Fields:
    url = None if is_data_url(picture.url) else parse_url(picture.url)
    bucket = choice.bucket or page.bucket
    fields: Fields = inherited_fields(page, url) | {
        "url": picture.url,
        "bucket": bucket,
        "key": choice.key or page.folder_key,
        "meta": {"page": shown_url(page.url), "alt": picture.alt[:_LONGEST_ALT]}
        | (page.meta or {}),
    }
    if picture.referrer:
        fields["header"]["Referer"] = picture.referrer
    if not (url and jar) or (page.session and bucket != page.bucket):
        return fields
    is_first_party = is_same_site(url, page_url)
    if page.session and is_first_party:
        return fields | {"session": page.session}
    cookies = [one for one in jar.for_url(url) if is_first_party or one.same_site == "None"]
    # A site may set one that a task can't carry, and its pictures must not be refused for that.
    carried = {one.name: one.value for one in reversed(cookies) if is_cookie(one.name, one.value)}
    return fields | {"cookies": carried or None}
