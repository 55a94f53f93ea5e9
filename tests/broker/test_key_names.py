"""No name that a user chooses makes another Redis key, and queues under former names are kept."""

import asyncio
import json
from dataclasses import asdict

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from picspider.broker import keys
from picspider.broker.connection import connect
from picspider.broker.keys import QueueKeys, former_prefix
from picspider.broker.scripts import QueueScripts
from picspider.cli.options import load_settings
from picspider.config import Config, ConfigError
from tests.support.processes import counts_of, outcome, picture_tasks, wait_for
from tests.support.site import hang, reply

SHARED = [key for name, key in vars(keys).items() if name.isupper() and name[0] != "_"]
WORDS = sorted(
    {word for key in SHARED for word in key.split(":")}
    | {*QueueKeys.__dataclass_fields__, "start_urls", "fast", "ready", "hosts", "1", "%3A", "图"}
)
NAMES = st.lists(st.sampled_from(WORDS), min_size=1, max_size=4).map(":".join).filter(bool)
START_KEYS = st.one_of(NAMES, NAMES.map("{}:start_urls".format), NAMES.map("picspider:{}".format))


def keys_of(queue, host):
    """Return a queue's keys, with `host` after each stem that a host can follow."""
    named = {key for key in asdict(queue).values() if not key.endswith(":")}
    lanes = [queue.lanes + lane for lane in ("fast", "backlog", "batch:1", "suspects:1")]
    return [
        *named,
        *(stem + "1" for stem in (queue.sealed, queue.turns, queue.pace, queue.held)),
        queue.waiting_lanes + host,
        *(f"{lane}:hosts" for lane in lanes),
        *(f"{lane}:ready:{host}" for lane in lanes),
    ]


def test_no_shared_stem_starts_another_shared_key():
    stems = [key for key in SHARED if key.endswith(":")]
    assert [(a, b) for a in stems for b in SHARED if a != b and b.startswith(a)] == []


def test_no_key_of_a_spider_with_one_of_our_words_for_a_name_is_a_shared_one():
    stems = tuple(key for key in SHARED if key.endswith(":"))
    queues = [QueueKeys.for_start_key(f"{word}:start_urls") for word in WORDS]
    made = [key for queue in queues for key in keys_of(queue, "host")]
    assert [key for key in made if key in SHARED or key.startswith(stems)] == []


@settings(max_examples=500)
@given(first=START_KEYS, more=NAMES, other=START_KEYS, name=NAMES)
@example(first="gallery:start_urls", more="1", other="html:start_urls", name="messages")
@example(first="html:start_urls", more="waiting_lanes", other="html", name="states")
@example(first="html:start_urls", more="fast:ready", other="picspider:html:states", name="states")
def test_whatever_the_names_every_key_is_different(first, more, other, name):
    made = [key + name if key.endswith(":") else key for key in SHARED]
    nested = f"{first.removesuffix(':start_urls')}:{more}:start_urls"
    for start in {first, nested, other}:
        try:
            made += keys_of(QueueKeys.for_start_key(start), name)
        except ConfigError:
            assert start.startswith("picspider:")
    assert sorted(made) == sorted(set(made))


@pytest.mark.parametrize("start", ["picspider:%s:start_urls", "picspider:%s", "crawl:%s", "%s"])
def test_ordinary_start_keys_are_accepted_and_stay_as_they_are(start):
    assert QueueKeys.for_start_key(start % "html").start == start % "html"


def test_a_start_key_that_is_one_of_ours_is_refused():
    with pytest.raises(ConfigError, match="uses itself"):
        QueueKeys.for_start_key("picspider:gallery:start_urls")


def as_in_format_2(deployment):
    """Return settings that give every queue its former prefix, and leave seals to the workers."""
    (folder := deployment.folder / "former").mkdir()
    (folder / "former_settings.py").write_text(
        "from picspider.settings import *\n"
        "from picspider.broker import keys\n"
        "keys.queue_prefix = keys.former_prefix\n"
        "from picspider.broker import batches\n"
        "async def leave_sealed(*_): pass\n"
        "batches.Batches.sort_sealed = leave_sealed\n"
    )
    return {"PYTHONPATH": folder, "SCRAPY_SETTINGS_MODULE": "former_settings"}


def test_a_spider_named_gallery_keeps_its_tasks_and_shares_no_key_with_a_bucket(deployment, site):
    (deployment.folder / "named.py").write_text(
        "from picspider.spiders import picture_download\n"
        "class Gallery(picture_download.PictureSpider):\n"
        "    name = 'gallery'\n"
    )
    former = as_in_format_2(deployment)
    deployment.settings |= {"SPIDER_MODULES": "named", "PYTHONPATH": deployment.folder}
    former["PYTHONPATH"] = f"{former['PYTHONPATH']}:{deployment.folder}"
    site.serve("/gone", reply(status=404))
    site.serve("/held", hang)

    # Finished, failed, in flight, in a paused batch, behind a seal, and not yet sorted.
    old = deployment.serve(spiders="gallery", PICSPIDER_LEASE_SECONDS=1, **former)
    old.submit(
        [{"url": site.url(path), "key": path, "bucket": "birds"} for path in ("/a", "/gone")],
        "gallery",
    )
    deployment.wait_until_drained("gallery")
    old.submit({"url": site.url("/held"), "key": "held", "bucket": "held"}, "gallery")
    wait_for(lambda: site.visits_to("/held"))
    old.workers("gallery")[0].suspend()
    old.submit(picture_tasks(site, 3, "paused"), "gallery")
    old.batch("paused", "pause")
    deployment.push(*picture_tasks(site, 2, "sealed"), spider="gallery")
    old.put("/batches/sealed", {})
    old.batch("sealed", "close")
    deployment.push(*picture_tasks(site, 4, "messages"), spider="gallery")
    old.kill()
    assert deployment.redis.hlen("picspider:gallery:messages") == 4
    assert deployment.redis.llen("picspider:gallery:seals") == 1

    site.pages.clear()
    gateway = deployment.serve(spiders="gallery")
    assert counts_of(gateway.wait_until_done("sealed")) == (2, 0, 2, 0, 0)
    gateway.batch("paused", "resume")
    assert counts_of(gateway.wait_until_done("paused")) == (3, 0, 3, 0, 0)
    assert counts_of(gateway.wait_until_done("messages")) == (4, 0, 4, 0, 0)
    assert outcome(deployment.wait_for_records(1, "held")[0]) == (1000, None)
    assert "Queued again: 1." in deployment.run("retry").stdout
    gateway.submit(picture_tasks(site, 1, "states"), "gallery")
    gateway.wait_until_done("states")
    gateway.submit(picture_tasks(site, 1, "last"), "gallery")
    assert len(deployment.wait_for_records(15)) == 15
    assert not deployment.redis.keys("*script_errors")


def test_a_move_leaves_what_is_not_the_queues(deployment):
    redis = deployment.redis
    config = Config.from_settings(load_settings({"REDIS_URL": deployment.server.url}))
    for prefix in ("results", "batch", "html", "a*"):
        redis.hset(f"picspider:{prefix}:states", "id", json.dumps({"host": "a.test"}))
    redis.rpush("picspider:gallery:parked", "a picture")
    redis.hset("picspider:gallery:states", "id", "{}")
    redis.zadd("picspider:galleries", {"parked": 1})
    redis.rpush("picspider:results:parked", "a record")
    redis.expire("picspider:results:parked", 600)
    redis.hset("picspider:batch:counts", "total", 1)
    redis.zadd("picspider:batches", {"counts": 1})
    redis.hset("picspider:ab:states", "id", "{}")
    starts = ["results:start_urls", "batch:start_urls", "gallery:start_urls", "a*", "html"]

    async def migrate():
        async with connect(config) as client:
            await asyncio.gather(
                *(QueueScripts(client, config, "html", s).migrate() for s in starts * 2)
            )

    before = set(redis.keys())
    asyncio.run(migrate())
    moved = starts[:-1]  # The last one's former prefix is still the spider `html`'s.
    assert before - set(redis.keys()) == {f"{former_prefix(s)}states".encode() for s in moved}
    assert [redis.hlen(QueueKeys.for_start_key(start).states) for start in moved] == [1] * 4
