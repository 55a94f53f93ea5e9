"""A dataset, its lists and its site, as someone who keeps one would handle them."""

import csv
import json

from tests.support.datasets import pictures_by_address, rows_in
from tests.support.lists import write_list


class KeptDataset:
    """Rows are (key, path, caption). A key of None leaves out the column of keys."""

    def __init__(self, deployment, site, *flags):
        site.default = pictures_by_address
        self.deployment, self.site = deployment, site
        self.flags = ["--dataset", "set", "--workers", 1, *flags]
        self.folder = deployment.folder / "set"

    def write(self, rows, name="list.csv"):
        has_keys = rows[0][0] is not None
        lines = [f"{key},{self.site.url(path)},{caption}" for key, path, caption in rows]
        lines = ["key,url,caption", *lines]
        return write_list(
            self.deployment, [one if has_keys else one.partition(",")[2] for one in lines], name
        )

    def run(self, rows, *flags, name="list.csv", status=0, **settings):
        """Run a list, or with no rows the one that is there. Returns the summary, or the error."""
        self.site.visits.clear()
        summary = self.deployment.folder / "summary.json"
        name = self.write(rows, name) if rows else name
        self.result = self.deployment.run(
            "download", name, *self.flags, *flags, "--summary", summary, **settings
        )
        assert self.result.returncode == status, self.result.stdout + self.result.stderr
        assert "Traceback" not in self.result.stderr, self.result.stderr
        return json.loads(summary.read_text()) if status < 2 else self.result.stderr

    def changes(self, rows, *flags, **options):
        """Run a list, and return the changes that it made."""
        return {name: n for name, n in self.run(rows, *flags, **options)["changes"].items() if n}

    def command(self, name, *arguments, status=0, **options):
        result = self.deployment.run("dataset", name, self.folder, *arguments, **options)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    def show(self):
        return json.loads(self.deployment.run("dataset", "show", self.folder, "--json").stdout)

    @property
    def rows(self):
        return rows_in(self.folder)

    @property
    def fetched(self):
        return sorted(visit.target for visit in self.site.visits)

    @property
    def change_lines(self):
        with (self.deployment.output / "changes.csv").open(encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))


def numbered(count, start=0):
    return [(f"k{n:02}", f"/{n}.jpg", f"caption {n}") for n in range(start, start + count)]
