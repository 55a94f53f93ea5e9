"""Turns pydantic's complaints about some fields into sentences for the caller."""

from pydantic import ValidationError
from pydantic_core import ErrorDetails


def describe_problems(error: ValidationError) -> str:
    """Return a sentence for each problem, without the values, which may be secrets."""
    return " ".join(map(_describe, error.errors(include_input=False, include_url=False)))


def _describe(problem: ErrorDetails) -> str:
    field = ".".join(map(str, problem["loc"]))
    if not field:
        return f"{problem['msg']}."
    if problem["type"] == "extra_forbidden":
        return f"`{field}` is not a field."
    if problem["type"] == "missing":
        return f"`{field}` is missing or empty; add it."
    return f"`{field}`: {problem['msg'].removeprefix('Value error, ')}."
