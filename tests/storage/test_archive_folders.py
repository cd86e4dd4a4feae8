"""Summing up an archive that is named by its folder in a bucket."""

import pytest

from stac_hsi_ae import encode, evaluate, info
from tests.support.scenes import small_cube, write_source


def test_a_folder_in_a_bucket_is_summed_up_like_one_on_disk(prefix, tmp_path):
    sources = [write_source(tmp_path / f"{number}.tif", small_cube(number)) for number in range(2)]
    encode(sources, tmp_path / "archive", max_error=2)
    encode(sources, f"{prefix}/archive", max_error=2)
    local = info(tmp_path / "archive")
    for url in (f"{prefix}/archive", f"{prefix}/archive/"):
        remote = info(url)
        assert (remote["scenes"], remote["worst_errors"]) == (2, local["worst_errors"])
        assert remote["archive_bytes"] == pytest.approx(local["archive_bytes"], rel=0.001)
    assert evaluate(f"{prefix}/archive", tmp_path)["measured"] == 2
