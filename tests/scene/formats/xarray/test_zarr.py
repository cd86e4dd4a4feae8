"""Zarr stores as sources."""

import json
import pickle

import numpy as np
import pytest
import zarr

from stac_hsi_ae import HsiAeError, VerifyError, decode, encode, evaluate, open_scene, verify
from tests.support.arrays import CUBE, assert_is_labelled, labelled
from tests.support.scenes import write_source
from tests.support.servers import serve

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def write_store(path, zarr_format=3, group=None, consolidated=True, **encoding):
    dataset, options = labelled().to_dataset(), {"plot": {"chunks": (5, 8, 24), **encoding}}
    dataset.to_zarr(path, group=group, zarr_format=zarr_format, consolidated=consolidated, encoding=options)
    return path


@pytest.mark.parametrize(("zarr_format", "encoding"), [(2, {}), (3, {"shards": (10, 16, 24)})])
def test_a_store_opens_on_disk_and_at_a_signed_url(tmp_path, zarr_format, encoding):
    path = write_store(tmp_path / "private/a b.zarr", zarr_format, "flight", **encoding)
    scene = open_scene(path)
    assert_is_labelled(scene)
    assert scene.name == "a b" and len(scene.not_kept) == 1
    assert_is_labelled(open_scene(path / "flight/plot"))
    with serve(tmp_path) as server:
        url = f"{server.url}/private/a%20b.zarr/?sig=SECRET"
        assert_is_labelled(pickle.loads(pickle.dumps(open_scene(url))))
        expired = open_scene(url)
        server.faults += [403] * 99
        with pytest.raises(HsiAeError, match="403") as raised:
            expired.read()
    assert "SECRET" not in str(raised.value)


def test_a_store_that_cannot_be_read_says_why(tmp_path):
    write_store(tmp_path / "x.zarr", consolidated=False)
    with serve(tmp_path) as server:
        with pytest.raises(HsiAeError, match="consolidate its metadata"):
            open_scene(f"{server.url}/x.zarr")
        with pytest.raises(HsiAeError, match=r"cannot read .*y\.zarr as a Zarr store") as raised:
            open_scene(f"{server.url}/y.zarr?sig=SECRET")
    assert "SECRET" not in str(raised.value)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_plain_array_needs_its_axes_and_has_no_nodata(tmp_path, zarr_format):
    zarr.save_array(tmp_path / "cube", CUBE.transpose(1, 2, 0), zarr_format=zarr_format)
    with pytest.raises(HsiAeError, match="`axes='row,column,band'` for 12"):
        open_scene(tmp_path / "cube")
    scene = open_scene(tmp_path / "cube", axes="row,column,band", bands="2-3")
    np.testing.assert_array_equal(scene.read(), CUBE[1:3])
    assert scene.meta.nodata is None


def test_pickled_data_is_refused(tmp_path):
    described = write_store(tmp_path / "x.zarr", 2, consolidated=False) / "x/.zarray"
    # Zarr itself refuses this codec for numbers, but not for text.
    text = {
        "dtype": "|O",
        "fill_value": None,
        "filters": [{"id": "vlen-utf8"}],
        "compressor": {"id": "pickle"},
    }
    described.write_text(json.dumps(json.loads(described.read_text()) | text))
    with pytest.raises(HsiAeError, match="pickled data"):
        open_scene(tmp_path / "x.zarr")


def test_a_store_in_a_folder_is_encoded_again_once_it_changes_and_is_never_cleared(tmp_path):
    store = write_store(tmp_path / "scenes/deep/x.zarr")
    raster = write_source(tmp_path / "scenes/y.tif")

    def run():
        return {
            scene.source: scene for scene in encode(raster.parent, tmp_path / "out", lossless=True).scenes
        }

    first = run()[str(store)]
    assert (first.id, run()[str(store)].status) == ("x", "skipped")
    assert evaluate(first.item)["max_error"] == 0
    with pytest.raises(VerifyError) as raised:
        verify(tmp_path / "out", source=raster.parent)
    assert [file for verdict in raised.value.verdicts for file in verdict.removable] == [str(raster)]

    zarr.open_array(store / "plot")[3, 4, 5] = 77
    assert decode(run()[str(store)].item)[3, 4, 5] == 77
    np.testing.assert_array_equal(decode(first.item), CUBE)
