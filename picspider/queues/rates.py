"""The rates that the settings give to hosts, and how a list's workers divide them."""

from typing import NamedTuple

from picspider.config import Config
from picspider.contract.sites import matches

# One worker can keep up with a rate up to this, so it gets all the rows that the rate covers.
_MOST_FOR_ONE_WORKER = 100


class Rate(NamedTuple):
    """An allowance of requests, and the host or the pattern that it belongs to."""

    name: str
    per_second: float

    @property
    def is_divided(self) -> bool:
        """Return whether each of a list's workers has an equal part of it."""
        return self.per_second > _MOST_FOR_ONE_WORKER


def rate_of(host: str, config: Config) -> Rate | None:
    """Return the first rate that covers a host. That of `*` is each host's own."""
    if not host:
        return None
    for pattern, per_second in config.host_rates:
        if matches(pattern, host):
            return Rate(host if pattern == "*" else pattern, per_second)
    return Rate(host, 1 / config.host_delay) if config.host_delay else None
