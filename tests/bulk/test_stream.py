"""`picspider.stream`, as a user's program calls it."""

import itertools
import os

import psutil
import pytest

import picspider
from picspider.config import ConfigError
from tests.support.datasets import pictures_by_address
from tests.support.lists import write_list
from tests.support.processes import command_of
from tests.support.site import reply


@pytest.fixture(autouse=True)
def _in_a_deployment(deployment, monkeypatch):
    monkeypatch.chdir(deployment.folder)
    for name, value in deployment.settings.items():
        monkeypatch.setenv(name, str(value))


def test_each_row_gives_a_picture_or_an_error_and_nothing_is_written(deployment, site):
    site.default = pictures_by_address
    rows = [f"{site.url(f'/{n}.jpg')},{n}" for n in range(30)]
    rows += [
        f"{site.serve('/gone', reply(status=404))},gone",
        "http://127.0.0.200/,guarded",
        "x,bad",
    ]
    name = write_list(deployment, ["url,label", *rows], "list.csv")
    before = set(deployment.folder.iterdir())

    def measure(sample):
        sample.columns["side"] = sample.image.width
        return None if sample.columns["label"] == "7" else sample

    samples = picspider.stream(name, resize=16, resize_mode="pad", transform=measure, workers=1)
    by_label = {sample.columns["label"]: sample for sample in samples}

    errors = {label: one.error.reason for label, one in by_label.items() if one.error}
    assert errors == {
        "gone": "status",
        "guarded": "address_refused",
        "bad": "bad_url",
        "7": "dropped",
    }
    assert (by_label["gone"].error.http_code, by_label["gone"].image) == (404, None)
    good = [one for one in by_label.values() if not one.error]
    assert {(one.image.size, one.data[:2], one.columns["side"]) for one in good} == {
        ((16, 16), b"\xff\xd8", 16)
    }
    assert (len(good), set(deployment.folder.iterdir())) == (29, before)


def test_endless_rows_are_read_as_needed_and_leaving_ends_the_workers(site):
    numbers = itertools.count()
    samples = picspider.stream((site.url(f"/{n}.jpg") for n in numbers), workers=1)
    assert all(sample.data for sample in itertools.islice(samples, 20))
    assert next(numbers) < 5000
    children = psutil.Process(os.getpid()).children
    assert [one for one in children() if "picspider crawl" in command_of(one)]
    samples.close()
    assert not [one for one in children() if "picspider crawl" in command_of(one)]


def test_a_flag_for_files_is_refused():
    with pytest.raises(ConfigError, match="takes no `dataset`"):
        next(picspider.stream([], dataset="set"))
