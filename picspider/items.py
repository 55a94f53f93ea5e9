"""Offers the item that pipelines get, in the place where a Scrapy project has its items."""

from picspider.worker.items import TaskItem

__all__ = ["TaskItem"]
