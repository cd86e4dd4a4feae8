import base64
import os
import socket
import uuid

import pytest

from stac_hsi_ae import storage
from stac_hsi_ae.storage import remote
from tests.storage.buckets import BUCKET, AzureHandler, GoogleHandler, mock_bucket
from tests.support.servers import serve


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """Stop and report any library that reaches for another machine, such as a cloud's metadata service."""
    strays = []

    def guarded(function, host_of):
        def call(*arguments, **options):
            host = host_of(*arguments)
            if host != "127.0.0.1":
                strays.append(host)
                raise OSError(f"{host} is not this machine")
            return function(*arguments, **options)

        return call

    monkeypatch.setattr(socket, "getaddrinfo", guarded(socket.getaddrinfo, lambda host, *_: host))
    monkeypatch.setattr(socket.socket, "connect", guarded(socket.socket.connect, lambda _, to: to[0]))
    yield
    assert not strays


@pytest.fixture(autouse=True)
def dummy_credentials(monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(("AWS_", "AZURE_", "GOOGLE_", "GS_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    variables = {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "GS_NO_SIGN_REQUEST": "YES",
        "GCSFS_NO_TELEMETRY": "true",
        "NO_GCE_CHECK": "true",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(remote, "FIRST_PAUSE", 0.001)


@pytest.fixture
def server(tmp_path):
    """A web server of the test's folder."""
    with serve(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def moto_url():
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = "http://{}:{}".format(*server.get_host_and_port())
    boto3.Session("dummy", "dummy", region_name="us-east-1").client("s3", endpoint_url=url).create_bucket(
        Bucket=BUCKET
    )
    yield url
    server.stop()


@pytest.fixture
def s3(moto_url, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_url)


@pytest.fixture
def gs(monkeypatch):
    with mock_bucket(GoogleHandler) as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        yield server


@pytest.fixture
def az(monkeypatch):
    with mock_bucket(AzureHandler) as server:
        key = base64.b64encode(b"dummy").decode()
        connection = f"AccountName=account;AccountKey={key};BlobEndpoint={server.url}/account"
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection)
        yield server


@pytest.fixture(params=["s3", "gs", "az"])
def prefix(request):
    """The URL of an empty folder in a bucket of each kind."""
    request.getfixturevalue(request.param)
    return f"{request.param}://{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture
def put():
    """A function that writes bytes to an href, replacing what is there."""

    def write(href, data):
        with storage.staged(href, overwrite=True) as path:
            path.write_bytes(data)
        return href

    return write
