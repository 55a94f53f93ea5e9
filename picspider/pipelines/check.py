"""Is it a whole picture, and one that is wanted?"""

from typing import Any, Self

from itemadapter import ItemAdapter
from scrapy.crawler import Crawler

from picspider.contract.outcomes import Reason, TaskError
from picspider.storage.inspection import Picture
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
            self._apply_filters(picture, fields["job"].task.sha256)
        except TaskError as error:
            fields["error"] = error.detached()
        else:
            fields["picture"] = picture
            fields["name"] = f"{fields['stem']}.{picture.extension}"
        return item

    def _apply_filters(self, picture: Picture, expected_hash: str | None) -> None:
        config = self._config
        short_side, long_side = sorted((picture.width, picture.height))
        if expected_hash and picture.sha256 != expected_hash:
            raise TaskError(
                Reason.HASH_MISMATCH,
                f"The picture's SHA-256 is {picture.sha256}, not the task's `sha256`; "
                "the site has changed or replaced it.",
            )
        if picture.sha256 in config.placeholder_hashes:
            raise TaskError(
                Reason.PLACEHOLDER,
                "The picture is listed in PICSPIDER_PLACEHOLDER_HASHES; the real one is gone.",
            )
        if short_side < config.min_side:
            raise TaskError(
                Reason.TOO_SMALL,
                f"The picture is {picture.width} x {picture.height}; "
                "lower --min-side (PICSPIDER_MIN_SIDE) to keep it.",
            )
        if config.max_aspect_ratio and long_side > short_side * config.max_aspect_ratio:
            raise TaskError(
                Reason.ASPECT_RATIO,
                f"The picture is {picture.width} x {picture.height}; "
                "raise --max-aspect-ratio (PICSPIDER_MAX_ASPECT_RATIO) to keep it.",
            )
