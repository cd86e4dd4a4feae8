"""Zarr stores in buckets."""

import numpy as np
import pytest

from stac_hsi_ae import HsiAeError, decode, open_scene, storage
from tests.storage.buckets import BUCKET


def test_a_store_is_written_to_a_bucket_replaced_and_read_without_its_summary(s3, archive):
    prefix = f"s3://{BUCKET}/stores"
    url = decode(archive.item, f"{prefix}/x.zarr/", window=(0, 20, 140, 3))
    with pytest.raises(HsiAeError, match="`overwrite=True`"):
        decode(archive.item, url)
    decode(archive.item, url, window=(0, 20, 5, 3), bands=1, overwrite=True)
    assert not storage.exists(f"{url}/data/0.0.1")
    storage.remove(f"{url}/.zmetadata")
    np.testing.assert_array_equal(open_scene(url).read(), decode(archive.item, window=(0, 20, 5, 3), bands=1))
