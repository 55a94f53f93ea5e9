"""Defines the base of `html` and `interface`, whose answer is the response itself."""

import asyncio
import base64
from typing import Any, TypeVar

from scrapy.http import Response

from picspider.contract.tasks import TextTask
from picspider.spiders.base import QueueSpider
from picspider.transport.text import text_of
from picspider.worker.items import TaskItem

# Guessing the charset of a long body takes too long for the event loop.
_INLINE_BYTES = 16 * 1024

TextTaskT = TypeVar("TextTaskT", bound=TextTask)


class TextSpider(QueueSpider[TextTaskT]):
    """Answers a task with its response's text and headers."""

    async def fill_item(self, item: TaskItem, task: TextTaskT, response: Response) -> None:
        charset = "utf-8" if "rendered" in response.flags else task.charset
        if len(response.body) <= _INLINE_BYTES:
            body = body_fields(response, charset)
        else:
            body = await asyncio.to_thread(body_fields, response, charset)
        # Lower-case names, and a list for Set-Cookie, as the older services' callers get from Node.
        header: dict[str, Any] = {
            name.decode("latin-1").lower(): b", ".join(values).decode(errors="replace")
            for name, values in response.headers.items()
        }
        item.data = {"statusCode": response.status, "header": header, "finalUrl": response.url}
        if header.pop("set-cookie", None) is not None:
            cookies = [
                line.decode(errors="replace") for line in response.headers.getlist("Set-Cookie")
            ]
            item.reply["header"] = header | {"set-cookie": cookies}
        self.bodies_of(item, task).update(body)

    def bodies_of(self, item: TaskItem, task: TextTaskT) -> dict[str, Any]:
        """Return where long bodies go: into the record, or only into a waiting caller's reply."""
        return item.reply if item.delivery.is_awaited and not task.save else item.data


def body_fields(response: Response, charset: str | None) -> dict[str, str]:
    """Return a record's fields for a body, which is in base64 if it is not text."""
    text = text_of(response, charset)
    if text is None:
        return {"responseBody": base64.b64encode(response.body).decode(), "encoding": "base64"}
    return {"responseBody": text}
