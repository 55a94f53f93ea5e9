"""`picspider audit` shows who has changed what."""

from typing import Annotated, Any

import typer

from picspider.broker.audit import entries
from picspider.broker.client import QueueClient
from picspider.cli import options
from picspider.contract.records import encode


def audit(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    setting: options.SettingOptions = None,
) -> None:
    """Show who has paused, cancelled, retried, deleted or set what, and when."""
    config = options.load_config(options.parse_overrides(setting))

    async def read(client: QueueClient) -> list[dict[str, Any]]:
        return [entry async for entry in entries(client.redis)]

    found = options.with_client(config, read)
    text = "\n".join(map(_in_words, found)) or "Nothing has been noted."
    typer.echo(encode({"entries": found}) if as_json else text)


def _in_words(entry: dict[str, Any]) -> str:
    # A name is a caller's text, and must not pass for a line of its own.
    what = entry["what"] if entry["what"].isprintable() else repr(entry["what"])
    details = f" {encode(entry['details']).decode()}" if entry["details"] else ""
    return f"{entry['time']}  {entry['who']} ({entry['from']})  {entry['action']} {what}{details}"
