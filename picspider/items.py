"""The item that pipelines get, where a Scrapy project has its items."""

from picspider.worker.items import TaskItem

__all__ = ["TaskItem"]
