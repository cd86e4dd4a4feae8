"""The guard on a Zarr store that is written."""

import os

import pytest

from stac_hsi_ae import HsiAeError, decode, encode, open_scene
from stac_hsi_ae.product.reader import Product


def test_a_store_is_replaced_only_on_request_and_only_once_the_new_one_is_whole(
    archive, tmp_path, monkeypatch
):
    def write(width, **options):
        return decode(archive.item, tmp_path / "x.zarr", window=(0, 0, width, 4), **options)

    write(200)
    with pytest.raises(HsiAeError, match="pass `overwrite=True`"):
        write(5)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Product, "_read", lambda *given: 1 / 0)
        write(5, overwrite=True)
    assert open_scene(tmp_path / "x.zarr").shape == (12, 4, 200)
    assert open_scene(write(5, overwrite=True)).shape == (12, 4, 5)
    assert os.listdir(tmp_path) == ["x.zarr"] and not (tmp_path / "x.zarr/data/0.0.1").exists()


@pytest.mark.parametrize("files", [["x.zarr/.zgroup", "x.zarr/a/notes.txt"], ["x.zarr/2024"], ["x.zarr"]])
def test_nothing_but_a_store_is_replaced(archive, tmp_path, files):
    for file in files:
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text("mine")
    with pytest.raises(HsiAeError, match="choose another output"):
        decode(archive.item, tmp_path / "x.zarr", overwrite=True)
    assert all((tmp_path / file).read_text() == "mine" for file in files)


def test_a_store_that_is_a_source_is_never_written_to(archive, tmp_path):
    store = decode(archive.item, tmp_path / "x.zarr", window=(0, 20, 24, 20))
    (item,) = encode(store / "data", tmp_path / "out").items
    for target in (store, store / "inner.tif", store / "data/inner.zarr"):
        with pytest.raises(HsiAeError, match="a source, which is never replaced"):
            decode(item, target, overwrite=True)
