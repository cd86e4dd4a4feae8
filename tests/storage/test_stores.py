import boto3
import numpy as np
import pytest
from moto.server import ThreadedMotoServer

from stac_hsi_ae import HsiAeError, decode, encode, publish
from stac_hsi_ae.catalog.documents import read_document
from stac_hsi_ae.storage.s3_store import S3Store
from tests.support.fake_api import fake_api
from tests.support.scenes import small_cube, write_source


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        client = boto3.Session().client("s3")
        client.create_bucket(Bucket="archive")
        yield client
    server.stop()


def test_a_collection_on_s3_is_written_extended_replaced_and_published(s3, tmp_path):
    sources, out = [write_source(tmp_path / f"{n}.tif", small_cube(n)) for n in range(2)], "s3://archive/one/"
    encode(sources[0], out, lossless=True)
    first, second = encode(sources, out, lossless=True).scenes
    assert (first.status, second.status) == ("skipped", "encoded")
    assert first.fields["model"] == second.fields["model"]
    np.testing.assert_array_equal(decode("s3://archive/one/1/1.json"), small_cube(1))
    encode(sources[0], out, max_error=5, overwrite=True)
    assert s3.list_objects_v2(Bucket="archive", Prefix="one/0/")["KeyCount"] == 4
    with fake_api() as api:
        assert publish(out, api.url).created == ["0", "1"]
        assert 0 < np.abs(decode(api.items["0"]) - small_cube(0)).max() <= 5


@pytest.mark.parametrize("contested", ["scene/scene.json", "collection.json"])
def test_a_run_that_another_overtakes_loses_nothing(s3, monkeypatch, contested):
    out, swap, overtaking = f"s3://archive/{len(contested)}", S3Store.swap, []

    def overtaken(store, key, *rest):
        if key == contested:
            monkeypatch.undo()
            overtaking.extend(encode(small_cube(1), out, lossless=True).items)
        return swap(store, key, *rest)

    monkeypatch.setattr(S3Store, "swap", overtaken)
    result = encode(small_cube(0), out, lossless=True)
    assert sorted(read_document(result.collection).links("item")) == sorted(result.items + overtaking)
    for seed, item in enumerate(result.items + overtaking):
        np.testing.assert_array_equal(decode(item), small_cube(seed))
    assert len(overtaking) == 1


def test_a_missing_bucket_is_named(s3):
    with pytest.raises((HsiAeError, OSError), match="s3://no-such-bucket"):
        encode(small_cube(), "s3://no-such-bucket/out")
