"""Files records as documents, in an index for each day of acceptance and under the task's id."""

import logging
import re
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from typing import Any, NamedTuple

from pydantic_core import from_json

from picspider.contract.outcomes import TaskError
from picspider.contract.records import Record, encode
from picspider.contract.urls import parse_url
from picspider.shipping.cluster import Backoff, SearchCluster, SettingsRefused, TooLarge, is_passing
from picspider.storage.results import task_id_in

logger = logging.getLogger(__name__)

_BULK_BYTES = 5 * 1024 * 1024
_TEMPLATE_SECONDS = 10
# These come under the same type of error as a bad field.
_CLUSTER_LIMIT = re.compile(r"Validation Failed: .*(shards|indices)")
# The cluster reads even what it does not index, and refuses a very long name there.
_LONG_NAME = re.compile(rb'[{,]"(?:[^"\\]|\\.){10000,}+":')


class _Document(NamedTuple):
    record_name: str
    lines: bytes


class DailyIndices:
    """Adds records to the index of their day, each once."""

    def __init__(self, cluster: SearchCluster, prefix: str) -> None:
        self._cluster = cluster
        self._prefix = prefix
        self._template_due = 0.0
        # A single node would otherwise stay yellow for ever.
        self._settings = {"auto_expand_replicas": "0-1"}
        self.counts: Counter[str] = Counter()  # `indexed`, `present` and `rejected`

    async def keep_template(self) -> None:
        """Install the index template again, from time to time."""
        # A cluster may be rebuilt at any time, and an index made without it would grow.
        if time.monotonic() < self._template_due:
            return
        try:
            await self._put_template()
        except SettingsRefused:
            self._settings = {}
            await self._put_template()
        self._template_due = time.monotonic() + _TEMPLATE_SECONDS

    async def lacking(self, record_names: Sequence[str]) -> list[str]:
        """Return those of some records that the cluster does not have."""
        # Asking the cluster costs much less than reading each record from its store.
        if not record_names:
            return []
        body = encode({"docs": [self._address(name) for name in record_names]})
        answer = await self._cluster.ask("POST", "_mget?_source=false", body)
        pairs = zip(record_names, answer["docs"], strict=True)
        lacking = [name for name, document in pairs if not document.get("found")]
        self.counts["present"] += len(record_names) - len(lacking)
        return lacking

    async def add(self, records: Sequence[tuple[str, Record]]) -> None:
        """Send records, and wait until the cluster has taken each or has refused it for good."""
        group, size = [], 0
        for name, record in records:
            action, source = {"create": self._address(name)}, _as_source(name, record)
            group.append(_Document(name, encode(action) + b"\n" + encode(source) + b"\n"))
            size += len(group[-1].lines)
            if size >= _BULK_BYTES:
                await self._send(group)
                group, size = [], 0
        await self._send(group)

    async def _put_template(self) -> None:
        mappings = from_json((files(__package__) / "mappings.json").read_bytes())
        template = {
            "index_patterns": [f"{self._prefix}-2*"],
            # Patterns that overlap, as those of two prefixes may, must differ in priority.
            "priority": 200 + len(self._prefix),
            "template": {"mappings": mappings, "settings": self._settings},
        }
        await self._cluster.ask("PUT", f"_index_template/{self._prefix}", encode(template))

    async def _send(self, documents: list[_Document]) -> None:
        backoff = Backoff(self._cluster.patience)
        while documents:
            try:
                body = b"".join(document.lines for document in documents)
                answer = await self._cluster.ask("POST", "_bulk", body, self.keep_template)
            except TooLarge:
                return await self._send_halves(documents)
            results = [item["create"] for item in answer["items"]]
            again = [
                pair
                for pair in zip(documents, results, strict=True)
                if not self._needs_no_retry(*pair)
            ]
            documents = [document for document, _ in again]
            if again:
                await backoff.wait(f"{self._cluster.url} puts records off ({_cause(again[0][1])})")
        return None

    async def _send_halves(self, documents: list[_Document]) -> None:
        if len(documents) == 1:
            self._reject(documents[0], "it is larger than the cluster takes")
        else:
            await self._send(documents[: len(documents) // 2])
            await self._send(documents[len(documents) // 2 :])

    def _needs_no_retry(self, document: _Document, result: dict[str, Any]) -> bool:
        status = result["status"]
        if status < 300 or status == 409:
            self.counts["present" if status == 409 else "indexed"] += 1
        elif is_passing(status) or not _is_about_the_document(result):
            return False
        else:
            self._reject(document, _cause(result))
        return True

    def _reject(self, document: _Document, cause: str) -> None:
        self.counts["rejected"] += 1
        logger.warning("%s was rejected: %s", document.record_name, cause)

    def _address(self, record_name: str) -> dict[str, str]:
        date = record_name.split("/")[1]
        return {"_index": f"{self._prefix}-{date}", "_id": task_id_in(record_name)}


def _as_source(name: str, record: Record) -> Record:
    source = record | {"record": name}
    with suppress(TaskError):
        source["host"] = parse_url(record["parames"]["url"]).host
    if source.get("meta") and _LONG_NAME.search(meta := encode(source["meta"])):
        source["meta"] = {"as_text": meta.decode()}
    return source


def _is_about_the_document(result: dict[str, Any]) -> bool:
    """Return whether a refusal is the document's fault."""
    # A closed or read-only index, or the shard limit, can be put right.
    kind = result["error"]["type"]
    if _CLUSTER_LIMIT.search(result["error"].get("reason") or ""):
        return False
    return "parsing" in kind or "mapping" in kind or kind == "illegal_argument_exception"


def _cause(result: dict[str, Any]) -> str:
    return f"{result['error']['type']}: {result['error'].get('reason')}"[:300]
