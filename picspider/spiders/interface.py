"""Defines the spider that calls APIs by any method, and records whatever they answer."""

from scrapy import Request

from picspider.contract.records import encode
from picspider.contract.tasks import InterfaceTask
from picspider.spiders.text import TextSpider


class InterfaceSpider(TextSpider[InterfaceTask]):
    """Calls APIs."""

    name = "interface"
    task_type = InterfaceTask

    def request_for(self, task: InterfaceTask) -> Request:
        request = super().request_for(task)
        request.method = task.method
        if task.form is not None:
            body, content_type = task.form_body, "application/x-www-form-urlencoded"
        elif task.data is None:
            return request
        elif isinstance(task.data, str):
            body, content_type = task.data.encode(), "text/plain; charset=utf-8"
        else:
            body, content_type = encode(task.data), "application/json"
        request.headers.setdefault("Content-Type", content_type)
        return request.replace(body=body)
