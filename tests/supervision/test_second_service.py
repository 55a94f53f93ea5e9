"""Services on one machine that share a Redis must share their store."""

import signal
import sys

import pytest

from tests.support.processes import BIN, Process, free_port, outcome, picture_tasks, wait_for
from tests.support.site import hang


def assert_refused(deployment, *command, **settings):
    result = deployment.run(*command, **settings)
    assert result.returncode != 0
    assert "with another store" in result.stderr, result.stderr
    assert "Traceback" not in result.stderr
    return result.stderr


def serve():
    return "serve", "--port", free_port()


def test_another_store_is_refused_and_takes_no_task(deployment, site):
    gateway = deployment.serve(workers=0)
    gateway.submit(picture_tasks(site, 10))
    other = deployment.folder / "other"
    said = assert_refused(deployment, *serve(), PICSPIDER_OUTPUT=other)
    assert str(deployment.output / "save") in said
    assert str(other / "save") in said
    assert "PICSPIDER_RESULTS" in assert_refused(deployment, *serve(), PICSPIDER_RESULTS=other)
    assert_refused(deployment, "crawl", "picture_download", PICSPIDER_STORE=other)
    assert site.visits == []

    # The same folder under another name, as a worker and as a second gateway.
    deployment.output.mkdir(exist_ok=True)
    (link := deployment.folder / "link").symlink_to(deployment.output)
    deployment.crawl(PICSPIDER_OUTPUT=f"{link}/")
    deployment.serve(workers=0, PICSPIDER_OUTPUT="output/../link")
    assert list(map(outcome, deployment.wait_for_records(10))) == [(1000, None)] * 10
    # Another database is another queue.
    deployment.serve(workers=0, PICSPIDER_OUTPUT=other, REDIS_URL=deployment.server.url[:-1] + "1")


def test_a_worker_keeps_another_store_out_only_while_it_lives(deployment):
    worker = deployment.crawl()
    assert_refused(deployment, *serve(), PICSPIDER_OUTPUT="other")
    worker.popen.kill()  # Its parent does not collect it.
    deployment.serve(workers=0, PICSPIDER_OUTPUT="other")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_service_that_has_ended_keeps_nobody_out(deployment, site, number):
    gateway = deployment.serve()
    if number == signal.SIGKILL:  # Its worker then lingers over this download.
        deployment.push(site.serve("/slow", hang))
        wait_for(lambda: site.visits)
    gateway.stop(number)
    deployment.serve(workers=0, PICSPIDER_OUTPUT="other")


def test_a_service_that_began_while_redis_was_away_is_refused_later(deployment):
    deployment.serve(workers=0)
    deployment.redis.execute_command("ACL", "SETUSER", "late", "off", ">hush", "~*", "&*", "+@all")
    url = deployment.server.url.replace("//", "//late:hush@")
    late = deployment.start(*serve(), PICSPIDER_OUTPUT="other", REDIS_URL=url)
    late.wait_for_log("Try it:")
    assert late.descendants() == []
    deployment.redis.execute_command("ACL", "SETUSER", "late", "on")
    assert (late.popen.wait(60), "with another store" in late.log) == (2, True)


def test_another_machine_may_spell_the_store_as_it_likes(deployment):
    deployment.serve(workers=0)
    rename = (
        "import os, socket, sys; socket.sethostname('node2'); os.execv(sys.argv[1], sys.argv[1:])"
    )
    command = ["unshare", "--map-root-user", "--uts", sys.executable, "-c", rename]
    command += [BIN / "picspider", "crawl", "interface"]
    node = Process(command, deployment.folder, deployment.environment(PICSPIDER_OUTPUT="mounted"))
    deployment.processes.append(node)
    node.wait_for_log("Waiting for tasks")


def test_two_services_do_not_run_redis_on_one_folder(deployment):
    deployment.serve(workers=0, REDIS_URL=f"redis://127.0.0.1:{free_port()}")
    result = deployment.run(*serve(), REDIS_URL=f"redis://127.0.0.1:{free_port()}")
    assert (result.returncode, "keeps its Redis in" in result.stderr) == (2, True)
