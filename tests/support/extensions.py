"""What a user might add to the project."""

import os
import signal

from itemadapter import ItemAdapter
from scrapy import Request
from scrapy.exceptions import DropItem

from picspider.spiders import picture_download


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
