"""Defines the options that `download` and `push` share."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from picspider.archive.listings import STATE_FOLDER
from picspider.config import Config, ConfigError
from picspider.contract.fields import as_headers
from picspider.contract.messages import Fields
from picspider.contract.sites import refuse_shared_credentials, site_pattern
from picspider.contract.templates import Template
from picspider.contract.urls import host_of
from picspider.imaging.formats import DOCUMENT_TYPES
from picspider.lists.addresses import ListFetcher, is_address
from picspider.lists.credentials import credentials_in, of_one_host
from picspider.lists.entries import ListEntry
from picspider.lists.entry_maker import EntryMaker
from picspider.lists.rows import (
    ListError,
    ListFormat,
    ListOptions,
    Row,
    as_encoding,
    as_url_template,
)
from picspider.lists.source import ListSource


def _reading(text: str, metavar: str | None = "NAME") -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Reading the list")


ListPath = Annotated[
    list[str],
    typer.Argument(
        metavar="LIST...",
        help="Text, CSV, TSV, JSON, JSON Lines, Parquet, xlsx, a sitemap, a robots.txt, a feed or "
        "IIIF, gzipped or not: files, a folder, a glob, https://…, s3://…, or - for a pipe.",
    ),
]
Bucket = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Of every row. See --bucket-column.", show_default="the row's"
    ),
]
HeaderLines = Annotated[
    list[str] | None,
    typer.Option("--header", "-H", metavar="'NAME: VALUE'", help="A header for every request."),
]
HeaderFor = Annotated[
    list[str] | None,
    typer.Option(metavar="PATTERN", help="Send the headers only to these hosts: '*.example.org'."),
]
Revalidate = Annotated[
    bool, typer.Option("--revalidate", help="Fetch stored pictures again if they have changed.")
]
Accept = Annotated[
    list[str] | None, typer.Option(metavar="svg,pdf", help="Store such files too, as they are.")
]
UrlColumn = Annotated[list[str] | None, _reading("A column of URLs. It may be given again.")]
UrlTemplate = Annotated[
    str | None, _reading("Build URLs from columns: 'https://example.org/{id}.jpg'.", "TEMPLATE")
]
KeyColumn = Annotated[str | None, _reading("The column of keys.")]
BucketColumn = Annotated[str | None, _reading("The column of buckets. --bucket is for its blanks.")]
HashColumn = Annotated[str | None, _reading("The column of expected SHA-256 hashes.")]
Md5Column = Annotated[str | None, _reading("The column of expected MD5 hashes.")]
Columns = Annotated[str | None, _reading("Names for a file with no header.", "A,B")]
Encoding = Annotated[str, _reading("The encoding of a text list.")]
Sheet = Annotated[str | None, _reading("The sheet of a workbook, or the array of a JSON object.")]
Format = Annotated[
    ListFormat | None,
    _reading("Only where the content is ambiguous.", None),
]


def list_options(
    *,
    url_columns: Sequence[str] | None,
    key_column: str | None,
    bucket_column: str | None,
    sha256_column: str | None,
    md5_column: str | None,
    columns: str | None,
    encoding: str,
    sheet: str | None,
    format: str | None,
    url_template: str | None = None,
    name_template: str | None = None,
    flags: Fields,
    header_for: Sequence[str] | None,
    paths: Sequence[str],
    config: Config,
    of_pages: bool = False,
    is_named_later: bool = False,
) -> ListOptions:
    """Return how a list is to be read, from the command's flags."""
    if url_columns and url_columns[0] and url_template:
        raise ConfigError("Give --url-column or --url-template, not both.")
    patterns = _header_patterns(header_for or (), flags) or _hosts_for_credential(paths, flags)
    # A list on disk may name further ones on any host, which its credential is not for.
    is_confined = patterns or not credentials_in(flags)
    headers = flags.get("header", {}) if is_confined else {}
    options = ListOptions(
        format=format,
        encoding=known_encoding(encoding),
        sheet=sheet,
        url_template=_url_template(url_template) if url_template else None,
        name_template=Template(name_template) if name_template else None,
        flags={name: value for name, value in flags.items() if value not in (None, {})},
        header_for=patterns,
        key_folders=tuple(key_folders(paths, config)),
        of_pages=of_pages,
        is_named_later=is_named_later,
        fetcher=ListFetcher(config=config, headers=headers, header_for=patterns),
    )
    return options.with_columns(
        columns,
        urls=url_columns or (),
        key=key_column,
        bucket=bucket_column,
        sha256=sha256_column,
        md5=md5_column,
    )


def known_encoding(encoding: str) -> str:
    """Return the name of an encoding, or raise ConfigError if it is none."""
    try:
        return as_encoding(encoding)
    except ValueError as error:
        raise ConfigError(f"--encoding {error}.") from None


def key_folders(paths: Sequence[str], config: Config) -> list[Path]:
    """Return where the key to a failures.csv may be: in this run's output, or beside the file."""
    outputs = (Path(config.output), *(Path(path).parent for path in paths))
    return [output / STATE_FOLDER for output in outputs]


def entries_of(
    source: ListSource, maker: EntryMaker, reading: ListOptions, rows: Iterable[Row] | None = None
) -> Iterator[ListEntry]:
    """Begin to read the list, or some `rows` of it. With a credential, first check all of them."""
    with naming(source):
        entries = maker.entries(source if rows is None else rows)
        if (credentials := credentials_in(reading.flags)) and not reading.header_for:
            return of_one_host(entries, credentials[0])
        return entries


def _header_patterns(patterns: Sequence[str], flags: Fields) -> tuple[str, ...]:
    if patterns and not (flags.get("header") or flags.get("cookies")):
        raise ConfigError("--header-for needs --header.")
    try:
        found = tuple(map(site_pattern, patterns))
        for pattern in found:
            refuse_shared_credentials(pattern, credentials_in(flags))
    except ValueError as error:
        raise ConfigError(f"--header-for: {error}.") from None
    return found


def _hosts_for_credential(paths: Sequence[str], flags: Fields) -> tuple[str, ...]:
    """Return the host of a list that is at an address, which a credential is then meant for."""
    hosts = {host_of(path) for path in paths if is_address(path)} - {""}
    if len(hosts) > 1 and (credentials := credentials_in(flags)):
        raise ConfigError(
            f"{credentials[0]} is a credential, and the lists are on several hosts. Name those "
            "that it is for with --header-for PATTERN."
        )
    return tuple(map(site_pattern, hosts)) if credentials_in(flags) else ()


def accepted_kinds(given: Sequence[str] | None) -> list[str]:
    """Return the kinds of file that `--accept` names."""
    kinds = sorted(set(" ".join(given or ()).lower().replace(",", " ").split()))
    if unknown := set(kinds) - DOCUMENT_TYPES.keys():
        raise ConfigError(f"--accept takes svg and pdf, not {min(unknown)!r}.")
    return kinds


def _url_template(text: str) -> Template:
    try:
        return as_url_template(text)
    except ValueError as error:
        raise ConfigError(f"--url-template {error}.") from None


def parse_headers(lines: Sequence[str] | None) -> dict[str, str]:
    """Return the headers that `--header` options give. Raises ConfigError."""
    parts = [line.partition(":") for line in lines or ()]
    try:
        if all(colon for _, colon, _ in parts):
            return as_headers({name.strip(): value.strip() for name, _, value in parts})
    except ValueError as error:
        raise ConfigError(f"--header {error}.") from None
    raise ConfigError("--header takes 'Name: value', such as 'Referer: https://example.org/'.")


@contextmanager
def naming(source: ListSource) -> Iterator[None]:
    """Turn a ListError into a ConfigError that starts with the list's name."""
    try:
        yield
    except ListError as error:
        raise ConfigError(f"{source.name}: {error}") from None
