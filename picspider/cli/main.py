"""Starts the command. It imports little, so that a worker can start before the command has."""

import gc
import os
import sys
from contextlib import nullcontext

from picspider.supervision.spare import SPARE_VARIABLE, spare_worker, wait_for_environment

_NEEDING_NO_WORKER_HERE = ("-h", "--help", "--on")


def main() -> None:
    """Run the `picspider` command."""
    # Importing makes many objects and no garbage, so the collector would only slow it down.
    gc.set_threshold(200_000)
    if os.environ.pop(SPARE_VARIABLE, None):
        from picspider.cli.preloading import import_what_a_worker_needs

        import_what_a_worker_needs()
        wait_for_environment()
    flags = {argument.partition("=")[0] for argument in sys.argv[2:]}
    will_fetch = sys.argv[1:2] == ["download"] and flags.isdisjoint(_NEEDING_NO_WORKER_HERE)
    try:
        with spare_worker() if will_fetch else nullcontext():
            from picspider.cli.app import run_command

            gc.freeze()
            gc.set_threshold(50_000)
            run_command()
    finally:
        gc.freeze()  # Python would go through every object once more as it exits.
