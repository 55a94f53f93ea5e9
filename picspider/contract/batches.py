"""Defines a batch as callers see it, and what they may set on it."""

import hashlib
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from picspider.contract.fields import MAX_NAME_BYTES, as_callback_url
from picspider.contract.teams import scoped

IDLE_BATCH_SECONDS = 7 * 24 * 3600
MAX_PRIORITY = 10**12

BatchAction = Literal["close", "pause", "resume", "cancel", "retry"]


class Batch(BaseModel):
    """Describes a named group of tasks. `total` is always the sum of the other four counts."""

    model_config = ConfigDict(frozen=True)

    name: str = Field(examples=["spring"])
    state: Literal["open", "paused", "closed", "done"] = Field(
        description="`closed`: no more tasks are coming. `done`: closed, and nothing is pending."
    )
    priority: int
    total: int
    pending: int
    succeeded: int
    failed: int
    cancelled: int
    team: str | None = Field(
        None, exclude_if=lambda team: team is None, description="Left out if it has none."
    )

    @property
    def kept_name(self) -> str:
        """Return the name that Redis knows it by."""
        return scoped(self.team, self.name)


class BatchChanges(BaseModel):
    """Says what to set on a batch. What is left out stays as it is."""

    model_config = ConfigDict(extra="forbid")

    priority: int | None = Field(
        None,
        ge=-MAX_PRIORITY,
        le=MAX_PRIORITY,
        description="Higher goes first, and equals share.",
        examples=[5],
    )
    callback: Annotated[str, AfterValidator(lambda url: url and as_callback_url(url))] | None = (
        Field(
            None, description='Is sent the batch each time it becomes done. "" or null removes it.'
        )
    )


def batch_of_bucket(bucket: str) -> str:
    """Return the batch of a task that names none."""
    name = bucket.encode()
    return bucket if len(name) <= MAX_NAME_BYTES else hashlib.sha1(name).hexdigest()
