"""Checks that each node is fit for a job before it starts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from picspider.cluster.job import Job
from picspider.cluster.reading import stamp_of
from picspider.config import ConfigError
from picspider.datasets.leases import this_machine
from picspider.storage.blocking import BlockingStore
from picspider.version import __version__


class Node(NamedTuple):
    """Holds what a node says of itself."""

    machine: str
    version: str
    has_the_list: bool


def describe_node(job: Job, stamps: Mapping[str, tuple[int, int] | None]) -> Node:
    """Return what this node is. `stamps` are those of the list's files, as the driver has them."""
    return Node(this_machine(), __version__, all(stamp_of(one) == stamps[one] for one in stamps))


def refuse_unfit(nodes: Sequence[Node], dataset: BlockingStore | None) -> None:
    """Raise ConfigError if these nodes can't safely do one job together."""
    if others := {node.version for node in nodes} - {__version__}:
        raise ConfigError(
            f"A node has picspider {others.pop()}, and this machine {__version__}. Install the "
            "same release on all of them."
        )
    is_one_machine = all(node.machine == this_machine() for node in nodes)
    if dataset and not (is_one_machine or dataset.has_atomic_create()):
        raise ConfigError(
            f"{dataset.location} can't refuse to overwrite a file, so only one machine may write "
            "it at a time. Name another place, or leave out --on."
        )
