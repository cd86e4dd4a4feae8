"""Requests to servers: credentials, retries and errors."""

import base64
import ssl
import sys
import time
import traceback
from datetime import datetime
from email.utils import formatdate
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from stac_hsi_ae import HsiAeError, storage
from stac_hsi_ae.catalog.api import Api
from stac_hsi_ae.errors import RemoteError
from stac_hsi_ae.storage import remote
from tests.support.commands import run_python
from tests.support.servers import Handler, serve

DATA = bytes(range(256)) * 4


@pytest.fixture
def url(server, tmp_path):
    (tmp_path / "x").write_bytes(DATA)
    return f"{server.url}/x"


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(remote, "FIRST_PAUSE", 0.5)
    monkeypatch.setattr(time, "sleep", lambda seconds: taken.append(seconds) if seconds else None)
    return taken


def basic(credentials):
    return f"Basic {base64.b64encode(credentials.encode()).decode()}"


@pytest.mark.parametrize(
    ("retry_after", "expected"),
    [
        ("7", [7, 7, 7, 7]),
        ("1", [1, 1, 2, 4]),
        ("86400", [60, 60, 60, 60]),
        (formatdate(2**32, usegmt=True), [60, 60, 60, 60]),
        (formatdate(0, usegmt=True), [0.5, 1, 2, 4]),
        ("soon", [0.5, 1, 2, 4]),
    ],
)
@pytest.mark.parametrize("client", ["storage", "api"])
def test_files_and_the_api_share_one_policy_that_honours_retry_after(
    server, url, pauses, client, retry_after, expected
):
    server.faults = [(429, {"Retry-After": retry_after})] * 9
    with pytest.raises(HsiAeError, match="429"):
        storage.read_bytes(url) if client == "storage" else Api(server.url).get("x")
    assert pauses == expected
    assert len(server.requests) == 5


@pytest.fixture(params=["s3", "gs", "az"])
def faulty(request, monkeypatch):
    """A server that takes faults, and the URL of an object on it that holds DATA."""
    if request.param == "s3":
        server = request.getfixturevalue("server")
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        (server.folder / "scenes").mkdir()
        (server.folder / "scenes" / "x").write_bytes(DATA)
    else:
        server = request.getfixturevalue(request.param)
        request.getfixturevalue("put")(f"{request.param}://scenes/x", DATA)
        server.requests.clear()
    return server, f"{request.param}://scenes/x"


def test_a_bucket_follows_the_same_policy(faulty, pauses):
    server, href = faulty
    server.faults = [(503, {"Retry-After": "3"})] * 9
    with pytest.raises(RemoteError, match=f"{href}: the server answered 503; gave up after 5"):
        storage.read_bytes(href)
    assert (pauses, len(server.requests)) == ([3, 3, 3, 4], 5)
    server.faults = [(403, {})]
    with pytest.raises(storage.ForbiddenError, match=href):
        storage.read_bytes(href)


def test_a_bucket_that_drops_or_is_silent_is_asked_again(faulty, monkeypatch):
    server, href = faulty
    monkeypatch.setattr(remote, "TIMEOUT", 0.5)
    server.faults = ["silence", "drop"]
    assert storage.read_bytes(href, 5, 500) == DATA[5:505]
    assert len(server.requests) == 3


@pytest.mark.parametrize("text", ["yesterday", "0", "Thu, 99 Jan 2026 00:00:00 GMT", ""])
def test_an_odd_last_modified_is_no_date(server, url, text):
    server.validators = {"Last-Modified": text}
    assert storage.stat(url) == (len(DATA), None, "")


def test_last_modified_is_read_as_utc(server, url):
    server.validators = {"Last-Modified": "Fri Jan  2 00:00:00 1970"}
    assert storage.stat(url).modified == 86400


def test_a_password_comes_from_the_url_or_from_netrc_also_after_a_redirect(
    server, url, tmp_path, monkeypatch
):
    storage.read_bytes(url.replace("//", "//me:p%40ss@"))
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login you password word")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    storage.read_bytes(url)
    with serve(tmp_path) as login:
        server.faults = [(302, {"Location": f"{login.url}/x"})]
        assert storage.read_bytes(url, 3, 4) == DATA[3:7]
    assert server.authorizations[:2] == [basic("me:p@ss"), basic("you:word")]
    assert login.authorizations == [basic("you:word")]


@pytest.mark.parametrize(("kind", "scheme"), [("gs", None), ("az", "SharedKey")])
def test_netrc_does_not_reach_a_bucket(kind, scheme, request, put, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login you password word")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    bucket = request.getfixturevalue(kind)
    assert storage.read_bytes(put(f"{kind}://scenes/x", DATA)) == DATA
    assert {header and header.split()[0] for header in bucket.authorizations} == {scheme}


@pytest.mark.parametrize("kind", ["gs", "az"])
def test_a_bucket_is_reached_through_the_proxy_of_the_environment(kind, request, server, monkeypatch):
    bucket = request.getfixturevalue(kind)
    monkeypatch.setenv("http_proxy", server.url)
    assert not storage.exists(f"{kind}://scenes/x")
    assert server.requests[0].startswith(bucket.url) and not bucket.requests


def test_a_certificate_is_checked_against_the_named_bundle(server, url, tmp_path, monkeypatch):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=test")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2200, 1, 1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    bundle = tmp_path / "bundle.pem"
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    bundle.write_bytes(certificate.public_bytes(Encoding.PEM) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(bundle)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    secure = url.replace("http:", "https:")
    with pytest.raises(RemoteError, match="check the server's certificate"):
        storage.read_bytes(secure)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(bundle))
    assert storage.read_bytes(secure) == DATA
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "none.pem"))
    with pytest.raises(RemoteError, match="cannot read the certificates"):
        storage.exists(secure)


def test_a_signature_is_sent_as_it_was_spelled(server, url):
    query = "?credential=a%2Fb%3A&sig=c%2Bd%3D"
    server.faults = [(302, {"Location": url + query})]
    assert storage.size(url + query) == len(DATA)
    assert server.requests == [f"/x{query}"] * 2


def test_a_url_may_hold_what_it_should_have_escaped(server, tmp_path):
    (tmp_path / "é 5%.img").write_bytes(DATA)
    assert storage.read_bytes(f"{server.url}/é 5%.img") == DATA


@pytest.mark.parametrize("ranges", [True, False])
def test_ranges_end_with_the_file(server, url, tmp_path, ranges):
    server.ranges = ranges
    assert [storage.read_bytes(url, *span) for span in [(1000, 99), (1024, 9), (7,)]] == [
        DATA[1000:],
        b"",
        DATA[7:],
    ]
    (tmp_path / "x").write_bytes(b"")
    assert (storage.size(url), storage.read_bytes(url)) == (0, b"")


def test_ranges_end_with_the_object(prefix, put):
    href = put(f"{prefix}/x", DATA)
    assert [storage.read_bytes(href, *span) for span in [(1000, 99), (1024, 9), (7,)]] == [
        DATA[1000:],
        b"",
        DATA[7:],
    ]
    put(href, b"")
    assert (storage.size(href), storage.read_bytes(href)) == (0, b"")


def test_a_range_that_is_cut_short_is_completed_and_a_wrong_one_refused(server, url):
    server.validators = {}
    server.faults = [(206, {"Content-Range": "bytes 5-6/1024"}, DATA[5:7])]
    assert storage.read_bytes(url, 5, 100) == DATA[5:105]
    server.faults = [(206, {"Content-Range": "bytes 0-99/1024"}, DATA[:100])]
    with pytest.raises(RemoteError, match="another range"):
        storage.read_bytes(url, 5, 100)


@pytest.mark.parametrize("port", ["{port}", "port", "99999999"])
def test_errors_hold_no_credentials(server, port):
    server.faults = [(302, {"Location": "/x?sig=hunter2"})] * 99
    secret = "hunter2"
    href = f"http://me:{secret}@127.0.0.1:{port.format(port=server.server_port)}/x?sig={secret}"
    with pytest.raises(RemoteError, match="/x: ") as caught:
        storage.read_bytes(href)
    assert secret not in "".join(traceback.format_exception(caught.value))


def test_a_password_in_the_url_of_a_bucket_is_refused():
    with pytest.raises(HsiAeError, match=r"^s3://scenes/x: give credentials through the environment"):
        storage.read_bytes("s3://me:hunter2@scenes/x")


def test_s3_takes_profiles_unsigned_requests_and_requester_pays(server, tmp_path, monkeypatch):
    seen, get = [], Handler.do_GET
    monkeypatch.setattr(Handler, "do_GET", lambda self: seen.append(self.headers) or get(self))
    (tmp_path / "credentials").write_text(
        "[lab]\naws_access_key_id = LABKEY\naws_secret_access_key = dummy\n"
    )
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    with pytest.raises(RemoteError, match="set AWS_NO_SIGN_REQUEST=YES"):
        storage.exists("s3://scenes/x")
    for setting in ("AWS_PROFILE=lab", "AWS_REQUEST_PAYER=requester", "AWS_NO_SIGN_REQUEST=YES"):
        monkeypatch.setenv(*setting.split("="))
        assert not storage.exists("s3://scenes/x")
    profile, paying, unsigned = seen
    assert "Credential=LABKEY/" in profile["Authorization"]
    assert (profile["x-amz-request-payer"], paying["x-amz-request-payer"]) == (None, "requester")
    assert unsigned["Authorization"] is None


def test_gs_bills_the_named_project(gs, monkeypatch):
    monkeypatch.setenv("GS_USER_PROJECT", "lab")
    assert not storage.exists("gs://scenes/x")
    assert "userProject=lab" in gs.requests[0]


def test_az_names_its_settings(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", "hunter2")
    with pytest.raises(RemoteError, match="AZURE_STORAGE_ACCOUNT_NAME") as caught:
        storage.exists("az://scenes/x")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(("scheme", "package"), [("s3", "s3fs"), ("gs", "gcsfs.core"), ("az", "adlfs")])
def test_a_missing_package_is_named(monkeypatch, scheme, package):
    monkeypatch.delitem(sys.modules, f"stac_hsi_ae.storage.backends.{scheme}", raising=False)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(HsiAeError, match=f"{package}: pip install {package.removesuffix('.core')}$"):
        storage.size(f"{scheme}://scenes/x")


def test_local_files_import_no_library_for_servers(tmp_path):
    script = (
        "import sys; from stac_hsi_ae import storage\n"
        "storage.sha256(storage.href_of(open(sys.executable, 'rb'))); print(*sys.modules)"
    )
    modules = set(run_python("-c", script).stdout.split())
    assert "stac_hsi_ae.storage" in modules
    assert not modules & {"fsspec", "aiohttp", "requests", "urllib3", "botocore", "asyncio"}
