"""The options that `download` and `push` share."""

import codecs
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, Literal

import typer

from picspider.config import ConfigError
from picspider.contract.fields import as_headers
from picspider.lists.entries import ROLES
from picspider.lists.rows import ListError, ListOptions
from picspider.lists.source import ListSource


def _reading(text: str, metavar: str | None = "NAME") -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Reading the list")


ListPath = Annotated[
    str,
    typer.Argument(
        metavar="LIST",
        help="Text, CSV, TSV, JSON, JSON Lines, Parquet or xlsx, gzipped or not; - for a pipe.",
    ),
]
Bucket = Annotated[
    str | None, typer.Option(metavar="NAME", help="The bucket of rows that name none.")
]
HeaderLines = Annotated[
    list[str] | None,
    typer.Option("--header", "-H", metavar="'NAME: VALUE'", help="A header for every request."),
]
Revalidate = Annotated[
    bool, typer.Option("--revalidate", help="Fetch stored pictures again if they have changed.")
]
UrlColumn = Annotated[str | None, _reading("The column of URLs.")]
KeyColumn = Annotated[str | None, _reading("The column of keys.")]
BucketColumn = Annotated[str | None, _reading("The column of buckets.")]
HashColumn = Annotated[str | None, _reading("The column of expected SHA-256 hashes.")]
Columns = Annotated[str | None, _reading("Names for a file with no header.", "A,B")]
Encoding = Annotated[str, _reading("The encoding of a text list.")]
Sheet = Annotated[str | None, _reading("The sheet of a workbook.")]
Format = Annotated[
    Literal["txt", "csv", "tsv", "json", "jsonl", "parquet", "xlsx"] | None,
    _reading("Only where the content is ambiguous.", None),
]


def list_options(
    role_columns: Sequence[str | None],
    columns: str | None,
    encoding: str,
    sheet: str | None,
    format: str | None,
) -> ListOptions:
    """`role_columns` name the url, key, bucket and sha256 columns, in that order."""
    try:
        "".encode(codecs.lookup(encoding).name)
    except LookupError:
        raise ConfigError(f"--encoding {encoding!r} is unknown; try utf-16 or cp1252.") from None
    return ListOptions(
        format=format,
        encoding=encoding,
        sheet=sheet,
        columns=tuple(columns.split(",")) if columns else (),
        named={role: name for role, name in zip(ROLES, role_columns, strict=True) if name},
    )


def parse_headers(lines: Sequence[str] | None) -> dict[str, str]:
    parts = [line.partition(":") for line in lines or ()]
    try:
        if all(colon for _, colon, _ in parts):
            return as_headers({name.strip(): value.strip() for name, _, value in parts})
    except ValueError as error:
        raise ConfigError(f"--header {error}.") from None
    raise ConfigError("--header takes 'Name: value', such as 'Referer: https://example.org/'.")


@contextmanager
def naming(source: ListSource) -> Iterator[None]:
    try:
        yield
    except ListError as error:
        raise ConfigError(f"{source.name}: {error}") from None
