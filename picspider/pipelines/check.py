"""Is it a whole picture, and one that is wanted?"""

from typing import Any, Self

from itemadapter import ItemAdapter
from scrapy.crawler import Crawler

from picspider.contract.outcomes import TaskError
from picspider.storage.filters import apply_filters
from picspider.worker.worker import Worker


class PictureCheckPipeline:
    def __init__(self, worker: Worker) -> None:
        self._inspector = worker.inspector
        self._config = worker.config

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(Worker.of(crawler, for_pictures=True))

    async def process_item(self, item: Any) -> Any:
        fields = ItemAdapter(item)
        if fields["error"]:
            return item
        try:
            picture = fields["picture"] or await self._inspector.inspect(fields["body"])
            apply_filters(picture, self._config, fields["job"].task.sha256)
        except TaskError as error:
            fields["error"] = error.detached()
        else:
            fields["picture"] = picture
            fields["name"] = f"{fields['stem']}.{picture.extension}"
        return item
