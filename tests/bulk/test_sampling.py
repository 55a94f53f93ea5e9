"""`download --sample`."""

import json
import random

import pytest

from picspider.bulk.sampling import draw, total_of
from picspider.lists.rows import Row
from tests.support.datasets import pictures_by_address
from tests.support.lists import write_list
from tests.support.site import reply


@pytest.mark.parametrize("flags", [["--dataset", "set"], pytest.param([], marks=pytest.mark.long)])
def test_its_bounds_hold_a_list_whose_dead_rows_are_all_at_one_end(
    deployment, download, site, flags
):
    site.default = lambda h: (pictures_by_address if "live" in h.path else reply(status=404))(h)
    urls = [site.url(f"/{'live' if n < 300 else 'dead'}{n}.jpg") for n in range(500)]
    command = [write_list(deployment, urls), *flags, "--summary", "summary.json"]
    result = download(*command, "--sample", 100)
    assert (result.returncode, len(site.visits)) == (0, 100), result.stderr
    assert "Tried 100 of the 500 rows" in result.stdout
    assert not (deployment.folder / "set").exists()
    assert [path.name for path in deployment.output.iterdir()] == ["sample.html"]
    estimate = json.loads((deployment.folder / "summary.json").read_text())["estimate"]

    download(*command)
    files = (deployment.folder / "set").glob("*.tar") if flags else deployment.files("save")
    size = sum((deployment.output / "save" / path).stat().st_size for path in files)
    for name, truth in (("stored", 300), ("bytes", size)):
        least, most = estimate["bounds"][name]
        assert truth * 0.6 < least <= min(truth, estimate[name])
        assert max(truth, estimate[name]) <= most < truth * 1.4
    assert 0 < estimate["bounds"]["seconds"][1] >= estimate["seconds"] > 0


def test_every_row_has_the_same_chance():
    drawn = draw((Row(number, {}) for number in range(100_000)), 2000)
    numbers = [row.number for row in drawn.rows]
    assert (drawn.total, numbers) == (100_000, sorted(set(numbers)))
    tenths = [sum(number // 10_000 == tenth for number in numbers) for tenth in range(10)]
    assert 150 < min(tenths) < max(tenths) < 250


@pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.97, 1])
@pytest.mark.parametrize("count", [10, 100, 2000])
def test_the_bounds_hold_about_99_times_in_100(share, count):
    chance, rows = random.Random(0), [float(n < share * 2000) for n in range(2000)]
    tries = 1 if count == 2000 else 200
    guesses = [total_of(chance.sample(rows, count), 2000, largest=1) for _ in range(tries)]
    assert sum(one.least <= sum(rows) <= one.most for one in guesses) >= 0.97 * tries
    assert count < 2000 or guesses[0].least == guesses[0].most
