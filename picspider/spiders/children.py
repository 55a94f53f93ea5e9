"""Makes tasks of a page's pictures, and passes on what any child takes from its parent."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

from picspider.contract.cookies import CookieJar, is_same_site
from picspider.contract.data_urls import is_data_url, shown_url
from picspider.contract.datasets import CRAWL
from picspider.contract.fields import is_cookie
from picspider.contract.messages import Fields
from picspider.contract.outcomes import Reason, TaskError
from picspider.contract.pages import PictureChoice
from picspider.contract.records import encode
from picspider.contract.tasks import Task
from picspider.contract.urls import Proxy, Url, parse_url
from picspider.pages.pictures import MOST_FOUND, FoundPicture
from picspider.queues.tickets import ChildTask
from picspider.transport.hops import TaskHeaders
from picspider.worker.items import TaskItem
from picspider.worker.outcomes import GivenBack, PutOff

MAX_PICTURES = 1000
MAX_CHILD_BYTES = 64 * 1024 * 1024

_HEADERS_NOT_INHERITED = ("accept", "referer", "content-type", "range")
_FOR_PICTURES = ("refresh", "revalidate", "accept")
_LONGEST_ALT = 2000


class PictureSet(NamedTuple):
    """Holds the pictures of one subject: a page, or an item that a spider has yielded."""

    pictures: Sequence[FoundPicture]
    meta: Fields
    key: str = ""  # if it has one of its own


def inherited_fields(parent: Task, url: Url | None) -> Fields:
    """Return what a child takes over. Headers go no further than they would after a redirect."""
    fields: Fields = parent.membership | {"timeout": parent.timeout}
    fields |= {name: value for name in _FOR_PICTURES if (value := getattr(parent, name, None))}
    # A default `proxy` of 1 is left out, since one that is given fails where there is no pool.
    if not parent.proxy or "proxy" in parent.model_fields_set:
        fields["proxy"] = parent.proxy
    if parent.proxy_info:
        fields["proxyInfo"] = _with_login(parent.proxy_info)
    headers = TaskHeaders(parent.header, parent.target).for_url(url, {}) if url else {}
    fields["header"] = {
        name: text
        for name, text in headers.items()
        if name.lower() not in _HEADERS_NOT_INHERITED and not name.lower().startswith("if-")
    }
    return fields


def _with_login(proxy: Proxy) -> str:
    login = f"{quote(proxy.username, safe='')}:{quote(proxy.password, safe='')}@"
    return str(proxy) if login == ":@" else str(proxy).replace("//", f"//{login}")


async def stage(item: TaskItem, children: Sequence[ChildTask]) -> list[str]:
    """Set a page's children aside until its record is written, and return their ids."""
    delivery = item.delivery
    ids = await delivery.needing_redis(delivery.children.stage(delivery.ticket, children))
    if ids is None:
        raise GivenBack(PutOff("not_ours", free=True))
    return ids


async def add_pictures(
    item: TaskItem,
    sets: Sequence[PictureSet],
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
    page = item.delivery.task
    assert page
    listed = item.data.setdefault("pictures", [])
    known = {entry["url"] for entry in listed}
    # Two items may share a picture, and each then has it under its own key.
    new: dict[str, tuple[FoundPicture, PictureSet, int]] = {}
    for one in sets:
        for place, picture in enumerate(one.pictures, start=1):
            if one.key or shown_url(picture.url) not in known:
                new.setdefault(f"picture {picture.url} {one.key}".rstrip(), (picture, one, place))
    if not new:
        return
    children, size, source = [], 0, parse_url(page_url)
    attempt = item.delivery.attempt
    shared: Fields = {"opted_out": True} if are_opted_out else {}
    if attempt.is_proxy_named and attempt.route and attempt.route.proxy:
        shared |= {"proxy": 1, "scrapyProxy": _with_login(attempt.route.proxy)}
    if choice.min_side:
        shared["min_side"] = choice.min_side
    room = None if are_named else max(MAX_PICTURES - len(listed), 0)
    for identity, (picture, one, place) in itertools.islice(new.items(), room):
        fields = (
            _picture_task(page=page, picture=picture, choice=choice, page_url=source, jar=jar)
            | shared
        )
        fields["key"], fields["meta"] = one.key or fields["key"], fields["meta"] | one.meta
        fields["name_fields"] = {"n": place}
        if "dataset" in item.delivery.ticket.state:
            fields["sampleOrigin"] = {"list_name": CRAWL}
        message = encode(fields)
        if (size := size + len(message)) > MAX_CHILD_BYTES:
            raise too_many_children("pictures")
        children.append(ChildTask(message, identity))
    if len(children) < len(new):
        item.data["incomplete"] = True
        count = f"{len(new):,}{' or more' * (len(new) >= MOST_FOUND)}"
        page.warnings.append(
            f"Only {len(children):,} of its {count} pictures were queued; the limit is "
            f"{MAX_PICTURES:,}. Narrow them with `selector`."
        )
    leaves_session = page.session and choice.bucket not in (None, page.bucket)
    if children and leaves_session and jar and jar.cookies:
        page.warnings.append("Its pictures get no cookies, since a session stays in its bucket.")
    ids = await stage(item, children)
    listed += [
        {"url": shown_url(picture.url), "alt": picture.alt[:_LONGEST_ALT], "task_id": task_id}
        for (picture, _, _), task_id in zip(new.values(), ids, strict=False)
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
        "meta": {"page": shown_url(page.url), "alt": picture.alt[:_LONGEST_ALT]},
    }
    if picture.fallbacks:
        fields["fallback_urls"] = [one for one in picture.fallbacks if not is_data_url(one)]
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
