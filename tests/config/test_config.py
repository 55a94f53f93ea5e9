"""Settings: where they come from, and what a bad one does."""

import re
import zipfile

import pytest
from scrapy.settings import Settings

from picspider.config import Config, ConfigError
from picspider.worker.preflight import refuse_hidden_egg
from tests.support.processes import ROOT, outcome


def config(**overrides):
    settings = Settings()
    settings.setmodule("picspider.settings")
    settings.setdict(overrides, priority="cmdline")
    return Config.from_settings(settings)


def test_folders_follow_the_output_folder():
    read = config(PICSPIDER_OUTPUT="/data", PICSPIDER_BACKUP="")
    assert (read.store, read.backup, read.results) == ("/data/save", "", "/data/results")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("REDIS_URL", "localhost"),
        ("REDIS_URL", "redis://:secret/word@host"),
        ("PICSPIDER_LEASE_SECONDS", "soon"),
        ("PICSPIDER_ALLOW_NETWORKS", "10.0.0.0/8,intranet"),
        ("PICSPIDER_STORE", "ftp://host/a"),
        ("PICSPIDER_BACKUP", "{output}/save"),
        ("PICSPIDER_PROXIES", "gopher://me:secret@host:1"),
        ("PICSPIDER_PROXY_REQUIRED", "maybe"),
        ("PICSPIDER_PUBLIC_URL", "host:9001"),
        ("PICSPIDER_HOST_RATES", "example.org"),
        ("PICSPIDER_CALLBACK_SECRET", "my secret!"),
        ("DOWNLOAD_TIMEOUT", "0"),
        ("RETRY_TIMES", "-1"),
        ("LOG_LEVEL", "loud"),
    ],
)
def test_a_bad_value_is_reported_by_name_and_without_secrets(name, value):
    with pytest.raises(ConfigError, match=f"Bad setting {name}:") as caught:
        config(**{name: value})
    assert "secret" not in str(caught.value)


def test_bad_values_are_reported_together():
    with pytest.raises(ConfigError, match=r"(?s)DOWNLOAD_TIMEOUT.*RETRY_TIMES"):
        config(DOWNLOAD_TIMEOUT="x", RETRY_TIMES="x")


def test_scrapy_redis_connection_settings_count():
    assert config(REDIS_HOST="queue", REDIS_DB=3).redis_url == "redis://queue:6379/3"


def test_the_port_in_the_output_folder_counts_unless_a_redis_is_named(tmp_path):
    default = "redis://127.0.0.1:6379/0"
    assert config(PICSPIDER_OUTPUT=str(tmp_path)).redis_url == default
    (tmp_path / "redis.port").write_text("20001\n")
    assert config(PICSPIDER_OUTPUT=str(tmp_path)).redis_url == "redis://127.0.0.1:20001/0"
    for named in (
        {"REDIS_URL": default},
        {"REDIS_PORT": 6379},
        {"REDIS_PARAMS": {"password": "p"}},
    ):
        assert config(PICSPIDER_OUTPUT=str(tmp_path), **named).redis_url == default
    (tmp_path / "redis.port").write_text("")
    with pytest.raises(ConfigError, match="holds no port"):
        config(PICSPIDER_OUTPUT=str(tmp_path))


@pytest.mark.parametrize(
    "url", ["redis://queue.test", "redis://127.0.0.1.test", "redis://:own@127.0.0.1", "unix:///a"]
)
def test_the_token_goes_to_no_redis_that_serve_could_not_have_started(url):
    assert config(REDIS_URL=url, PICSPIDER_TOKEN="hush").redis_params == {}


def test_a_job_ends_only_if_its_egg_has_other_code_than_runs(tmp_path, monkeypatch):
    def deploy(name, content):
        with zipfile.ZipFile(tmp_path / "project.egg", "w") as egg:
            egg.writestr(name, content)
        refuse_hidden_egg()

    monkeypatch.setenv("SCRAPY_PROJECT", "project")
    monkeypatch.syspath_prepend(tmp_path / "project.egg")
    deploy("shop/spiders.py", "")
    deploy("picspider/settings.py", (ROOT / "picspider/settings.py").read_bytes())
    with pytest.raises(SystemExit):
        deploy("picspider/settings.py", "CHANGED = True")


def test_a_bad_value_stops_both_commands_without_a_traceback(deployment):
    worker = deployment.crawl(wait=False, PICSPIDER_MAX_PIXELS="many")
    served = deployment.run("serve", "-s", "PICSPIDER_MAX_PIXELS=many")
    assert (worker.popen.wait(30), served.returncode) == (2, 2)
    for output in (worker.log, served.stderr):
        assert "Bad setting PICSPIDER_MAX_PIXELS" in output
        assert "Traceback" not in output


def test_a_settings_module_that_is_not_there_is_named(deployment):
    said = deployment.run("status", SCRAPY_SETTINGS_MODULE="myproject.settings").stderr
    assert said.startswith("picspider: Bad setting SCRAPY_SETTINGS_MODULE: No module named 'myp")


def test_a_misspelt_setting_is_refused(deployment):
    assert "PICSPIDER_TOKN is not" in deployment.run("serve", "-s", "PICSPIDER_TOKN=a").stderr


def test_the_command_line_wins_over_the_environment(deployment, site):
    gateway = deployment.serve("-s", "USER_AGENT=from-flag", USER_AGENT="from-environment")
    assert outcome(gateway.download(site.url())) == (1000, None)
    assert site.visits[0].headers["User-Agent"] == "from-flag"


def test_settings_come_from_a_file_which_the_environment_and_flags_override(deployment, site):
    file = deployment.folder / "picspider.toml"
    lines = [
        'USER_AGENT = "from-file"',
        "PICSPIDER_MIN_SIDE = 500",
        "PICSPIDER_MAX_PIXELS = 1",
        'PICSPIDER_HOST_RATES = ["a.test=5", "*.b.test=2"]',
        "[DEFAULT_REQUEST_HEADERS]",
        'X-Team = "春"',
    ]
    file.write_text("\r\n".join(lines), encoding="utf-8-sig")
    deployment.settings |= {"PICSPIDER_SETTINGS_FILE": file, "PICSPIDER_MIN_SIDE": 0}
    deployment.crawl("picture_download", "-s", "PICSPIDER_MAX_PIXELS=9999")
    assert outcome(deployment.result_of({"url": site.url()})) == (1000, None)
    assert site.visits[0].headers["User-Agent"] == "from-file"
    assert site.visits[0].headers["X-Team"].encode("latin-1").decode() == "春"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "can't be read"),
        (b"PICSPIDER_TOKEN=secret", "is not TOML: Invalid value (at line 1"),
        ('PICSPIDER_TOKEN = "secret"'.encode("utf-16"), "is not UTF-8"),
    ],
)
def test_a_bad_file_stops_both_commands_with_its_cause(deployment, content, cause):
    file = deployment.settings["PICSPIDER_SETTINGS_FILE"] = deployment.folder / "bad.toml"
    if content:
        file.write_bytes(content)
    worker, status = deployment.crawl(wait=False), deployment.run("status")
    assert (worker.popen.wait(30), status.returncode) == (2, 2)
    for output in (worker.log, status.stderr):
        assert cause in output
        assert "secret" not in output


def test_a_misspelt_name_is_warned_of_with_the_nearest(deployment):
    file = deployment.folder / "picspider.toml"
    file.write_text("PICSPIDER_HOST_RATE = 1\ndownload_timeout = 1\nSOME_EXTENSIONS_OWN = 1")
    deployment.settings |= {"PICSPIDER_SETTINGS_FILE": file, "PICSPIDER_PROXY": "secret"}
    worker = deployment.crawl("html", "-s", "PICSPIDER_TOKN=secret")
    nearest = {
        "PICSPIDER_HOST_RATE": "PICSPIDER_HOST_RATES",
        "PICSPIDER_PROXY": "PICSPIDER_PROXIES",
        "download_timeout": "DOWNLOAD_TIMEOUT",
    }
    warning = r"(\w+) is not a setting, and is ignored; did you mean (\w+)"
    assert dict(re.findall(warning, deployment.run("status").stderr)) == nearest
    assert dict(re.findall(warning, worker.log)) == nearest | {"PICSPIDER_TOKN": "PICSPIDER_TOKEN"}
    assert "secret" not in worker.log
