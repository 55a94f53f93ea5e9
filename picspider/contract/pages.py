"""Defines the parts of a page's task: its actions, what it loads, and the pictures it queues."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from picspider.contract import fields as types

MAX_ACTIONS = 50
MAX_REPEATS = 1000
MAX_CAPTURE_PATTERNS = 50

ResourceKind = Literal["image", "stylesheet", "font", "media"]

_STEPS = ("click", "fill", "select", "press", "wait_for", "wait", "scroll", "evaluate")
_KIND_SPELLINGS = {"css": "stylesheet", "style": "stylesheet", "picture": "image"}
_YES, _NO = (True, "true", "yes", "1"), (False, "false", "no", "0")
_Text = Annotated[str, Field(min_length=1)]


class Action(BaseModel):
    """Describes one step in a page. It has one of the fields that name a step."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    click: _Text | None = None
    repeat: int | None = Field(None, ge=1, le=MAX_REPEATS, description="Clicks, at most.")
    fill: _Text | None = None
    select: _Text | None = None
    value: types.Name | None = Field(None, repr=False)
    press: _Text | None = Field(None, repr=False)
    wait_for: _Text | None = Field(None, alias="waitFor")
    wait: float | None = Field(None, ge=0, le=3600)
    scroll: Literal[True] | None = None
    evaluate: _Text | None = Field(None, repr=False)

    @model_validator(mode="after")
    def _is_one_step(self) -> Self:
        if sum(getattr(self, step) is not None for step in _STEPS) != 1:
            raise ValueError(
                "must have one of click, fill, select, press, waitFor, wait, scroll and evaluate"
            )
        if (self.value is None) != (self.fill is None and self.select is None):
            raise ValueError("`value` goes with `fill` and `select`, which need it")
        if self.repeat and not self.click:
            raise ValueError("`repeat` goes with `click`")
        return self

    @property
    def selector(self) -> str | None:
        return self.click or self.fill or self.select or self.wait_for

    def __str__(self) -> str:
        """Describe the action, without what it types or runs, which may be secret."""
        step = next(step for step in _STEPS if getattr(self, step) is not None)
        return " ".join(filter(None, [step.replace("_for", "For"), self.selector]))[:200]


class PictureChoice(BaseModel):
    """Says which of a page's pictures are queued, and under what names."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    selector: str | None = Field(None, description="Only those in elements that match it.")
    main: bool = Field(False, description="Only those of the page's own subject.")
    min_side: int | None = Field(None, ge=0, description="Smaller ones fail as `too_small`.")
    bucket: types.Name | None = Field(None, description="The default is the page's.")
    key: types.Name | None = Field(None, description="The default is the page's.")


def typed_values(actions: Iterable[Action]) -> list[str]:
    """Return the texts that some actions fill in, which are kept out of records and logs."""
    return [action.value for action in actions if action.fill and action.value]


def _as_flag(value: Any) -> Any:
    word = value.lower() if isinstance(value, str) else value
    if word in _YES:
        return True
    return False if word in _NO else value


def _as_choice(value: Any) -> Any:
    value = _as_flag(types.as_structure(value))
    if value is True:
        return {}
    return None if value is False else value


def _as_screenshot(value: Any) -> Any:
    return "full" if value in ("Full", "FULL") else _as_flag(value)


def _as_list(value: Any) -> Any:
    value = types.as_structure(value)
    return [value] if isinstance(value, str) else value


def _as_kind(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    name = value.lower()
    singular = name if name in _KIND_SPELLINGS else name.removesuffix("s")
    return _KIND_SPELLINGS.get(singular, singular)


Actions = Annotated[
    tuple[Action, ...], Field(max_length=MAX_ACTIONS), BeforeValidator(types.as_structure)
]
Pictures = Annotated[
    PictureChoice | None,
    BeforeValidator(_as_choice, json_schema_input_type=bool | PictureChoice | None),
]
Screenshot = Annotated[Literal[True, False] | _Text, BeforeValidator(_as_screenshot)]
Patterns = Annotated[
    tuple[_Text, ...], Field(max_length=MAX_CAPTURE_PATTERNS), BeforeValidator(_as_list)
]
ResourceKinds = Annotated[
    tuple[Annotated[ResourceKind, BeforeValidator(_as_kind)], ...], BeforeValidator(_as_list)
]
