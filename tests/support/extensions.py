"""What a user might add to the project."""

import os
import signal
from pathlib import Path

from itemadapter import ItemAdapter
from scrapy import Request
from scrapy.exceptions import DropItem

from picspider.spiders import picture_download

WITH_USERS_PIPELINE = ("-s", 'ITEM_PIPELINES={"tests.support.extensions.UsersPipeline": 300}')


class UsersPipeline:
    def process_item(self, item):
        fields = ItemAdapter(item)
        if fields["key"] == "drop":
            raise DropItem("not wanted")
        if fields["key"] == "raise":
            raise RuntimeError("a bug")
        if fields["key"] == "forget":
            return None
        if fields["key"] == "poison":
            os.kill(os.getpid(), signal.SIGKILL)
        fields["data"]["seen"] = object() if fields["key"] == "odd" else len(fields["body"])
        return item


class OwnMessagesSpider(picture_download.PictureSpider):
    name = "own_messages"
    redis_key = "elsewhere"

    def make_request_from_data(self, data):
        return Request(data.decode()[::-1]) if data != b"skip" else []


class OwnBatchesSpider(picture_download.PictureSpider):
    name = "own_batches"

    def make_request_from_data(self, data):
        return super().make_request_from_data(data[::-1])


class DyingPipeline:
    def process_item(self, item):
        os.kill(os.getpid(), signal.SIGKILL)


class LabellingPipeline:
    def process_item(self, item):
        ItemAdapter(item)["meta"]["checked"] = True
        return item


class OneFileSink:
    """Fails the first picture of each key once, as a busy server might."""

    def __init__(self):
        self._refused = set()

    async def add(self, record, picture):
        if (key := record["data"]["key"]) not in self._refused:
            self._refused.add(key)
            raise ConnectionError("busy")
        with Path(os.environ["SINK_FILE"]).open("ab") as file:
            record["data"]["offset"] = file.tell()
            file.write(picture)
