"""Removes a bucket's or a key's samples from the service's datasets."""

from picspider.datasets.opening import present_spec
from picspider.datasets.upkeep import keeping_up
from picspider.storage.blocking import BlockingStore

_MATCHING = """
    SELECT serial FROM samples
    WHERE bucket = $bucket AND key = coalesce($key, key)
        AND fetched < coalesce($before, 'inf'::DOUBLE)
"""


class SampleDeletion:
    """Finds the samples that are meant in each dataset below a place, and then removes them."""

    def __init__(self, root: str, bucket: str, key: str | None, before: float | None) -> None:
        self._root = root
        self._values = {"bucket": bucket, "key": key, "before": before}
        self._locations: list[str] = []

    def plan(self) -> int:
        """Return how many samples are to go."""
        total = 0
        for name in BlockingStore(self._root).folders():
            if present_spec(location := f"{self._root}/{name}"):
                with keeping_up(location) as upkeep:
                    upkeep.sync()
                    count = upkeep.tables.value(
                        f"SELECT count(*) FROM ({_MATCHING})", **self._values
                    )
                self._locations += [location] * bool(count)
                total += count
        return total

    def carry_out(self) -> None:
        """Rewrite the shards that have them. Like a stored picture, a sample may be sent again."""
        for location in self._locations:
            with keeping_up(location) as upkeep:
                upkeep.sync()
                upkeep.tables.run(f"INSERT INTO removals {_MATCHING}", **self._values)
                upkeep.reconcile()
