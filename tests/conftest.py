import gc
import ssl

import pytest
import trustme
from hypothesis import settings

from tests.support.datasets import DatasetLoader
from tests.support.fleet import S3Server, SearchServer
from tests.support.lists import tasks_in
from tests.support.nameserver import Nameserver
from tests.support.processes import Deployment
from tests.support.proxies import ProxyServer, TlsFront
from tests.support.site import Site

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


# A test that starts a server in any other way is marked by hand.
STARTING_FIXTURES = {"make_deployment", "make_site", "make_proxy", "nameserver", "hugging_face"}


def pytest_itemcollected(item):
    if STARTING_FIXTURES.intersection(item.fixturenames):
        item.add_marker("server")
    if item.get_closest_marker("long_after_first") and any(item.callspec.indices.values()):
        item.add_marker("long")


def pytest_collection_finish():
    """What the imports built lives to the end, so the collector need not look at it again."""
    gc.freeze()


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    """A CA that every deployment trusts."""
    authority = trustme.CA()
    authority.file = tmp_path_factory.mktemp("ca") / "ca.pem"
    authority.cert_pem.write_to_path(authority.file)
    return authority


@pytest.fixture(scope="session")
def nameserver():
    """The only DNS server that deployments know, so that no test's lookup leaves loopback."""
    server = Nameserver()
    yield server
    server.close()


@pytest.fixture
def make_site(authority):
    sites = []

    def make(address="127.0.0.1", port=0, https=False, certificate=None, tls=None):
        if https or certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            (certificate or authority.issue_cert(address, "localhost")).configure_cert(tls)
        sites.append(Site(address, port, tls))
        return sites[-1]

    yield make
    for site in sites:
        site.close()


@pytest.fixture
def site(make_site):
    return make_site()


@pytest.fixture
def make_proxy(tmp_path, authority):
    proxies = []

    def make(scheme="http", password=None):
        kind, exit = "http" if scheme == "https" else scheme, f"127.0.0.{50 + len(proxies)}"
        proxies.append(proxy := ProxyServer(tmp_path, kind, exit, password))
        if scheme == "https":
            front = TlsFront(authority.issue_cert("127.0.0.1"), proxy.port)
            proxy.name = f"https://127.0.0.1:{front.port}"
            proxy.url = proxy.name.replace("//", f"//me:{password}@") if password else proxy.name
        return proxy

    yield make
    for proxy in proxies:
        proxy.kill()


@pytest.fixture(scope="session")
def make_deployment(tmp_path_factory, authority, nameserver):
    return lambda: Deployment(
        tmp_path_factory.mktemp("deployment"),
        SSL_CERT_FILE=authority.file,
        PICSPIDER_NAMESERVERS=nameserver.address,
    )


@pytest.fixture
def deployment(make_deployment):
    """For a test that starts and stops processes of its own."""
    deployment = make_deployment()
    yield deployment
    deployment.close()


@pytest.fixture
def download(deployment):
    def run(*arguments, **options):
        return deployment.run("download", "--workers", 1, *arguments, **options)

    return run


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """What a list with this name and content is read as."""
    folder = tmp_path_factory.mktemp("lists")

    def read(name, content, *task_type, **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tasks_in(str(folder / name), *task_type, **options)

    return read


@pytest.fixture(scope="session")
def hugging_face(tmp_path_factory):
    """`datasets.load_dataset(folder)`."""
    loader = DatasetLoader(tmp_path_factory.mktemp("hub"))
    yield loader.load
    loader.close()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    server = S3Server(tmp_path_factory.mktemp("s3"))
    yield server
    server.close()


@pytest.fixture(scope="session")
def search():
    server = SearchServer()
    yield server
    server.close()


@pytest.fixture(scope="session")
def shared(make_deployment):
    """The deployment behind `gateway`."""
    deployment = make_deployment()
    yield deployment
    deployment.close()


@pytest.fixture(scope="session")
def gateway(shared):
    """A running service with default settings, but for a 4 MiB size limit."""
    return shared.serve(spiders="picture_download,html,interface", DOWNLOAD_MAXSIZE=4 * 1024 * 1024)
