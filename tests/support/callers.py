"""Callers of a gateway that have a token, and that send lists."""

import csv
import io
import json
import zipfile
from urllib.parse import quote

from urllib3 import encode_multipart_formdata

from tests.support.processes import fetch, wait_for

OPERATORS_TOKEN = "the-operators-token"


class Caller:
    def __init__(self, gateway, token=None):
        self.gateway, self.token = gateway, token

    def call(self, method, path, body=None, headers=None):
        own = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        own |= {"Content-Type": "application/json"} if isinstance(body, dict | list) else {}
        return fetch(self.gateway.url + path, body, own | (headers or {}), method)

    def get(self, path):
        return self.call("GET", path)

    def post(self, path, body=b""):
        return self.call("POST", path, body)

    def upload(self, batch, content, name="list.csv", **fields):
        form = [(field, str(value)) for field, value in fields.items()]
        form += [("file", (name, content))] if content is not None else []
        body, kind = encode_multipart_formdata(form)
        path = f"/batches/{quote(batch, safe='')}/list"
        return self.call("POST", path, body, {"Content-Type": kind})

    def finished(self, batch):
        """The batch, once nothing is pending in it."""
        path = f"/batches/{quote(batch, safe='')}"
        wait_for(lambda: self.get(path).json["pending"] == 0, what=f"the batch {batch}")
        return self.get(path).json

    def records(self, batch):
        lines = self.get(f"/batches/{quote(batch, safe='')}/records").body.splitlines()
        return [json.loads(line) for line in lines]

    def archive(self, batch, template=None):
        query = f"?name={quote(template)}" if template else ""
        reply = self.get(f"/batches/{quote(batch, safe='')}/pictures.zip{query}")
        assert reply.status == 200, reply.body
        return zipfile.ZipFile(io.BytesIO(reply.body))


def add_team(deployment, gateway, name, *options):
    """A new team, whose buckets start with its name."""
    arguments = ("team", "add", name, "--bucket", f"{name}*", *options)
    added = deployment.run(*arguments, PICSPIDER_TOKEN=OPERATORS_TOKEN)
    assert added.returncode == 0, added.stderr
    return Caller(gateway, added.stdout.splitlines()[-1])


def rows_in(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))
