import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rioxarray  # noqa: F401 (adds the accessor)
import xarray as xr

from stac_hsi_ae import decode
from stac_hsi_ae.plugins.xarray_dataset import to_dataset
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.metadata import Band, Metadata
from tests.support.archives import NODATA
from tests.support.scenes import GRID, numbered_cube


@pytest.fixture(scope="module")
def stored(archive):
    return decode(archive.item)


def test_xarray_masks_and_scales_each_band(archive, stored):
    data = xr.open_dataset(archive.item, engine="stac_hsi_ae")["data"]
    scales = np.array([1e-4] * 11 + [2e-4])[:, None, None]
    assert (data.dims, data.dtype) == (("band", "y", "x"), np.float32)
    np.testing.assert_allclose(data, np.where(stored == NODATA, np.nan, stored * scales), rtol=1e-6)
    assert data.wavelength.values[:2].tolist() == [0.45, 0.5]
    assert (data.rio.crs.to_epsg(), data.rio.transform()) == (32633, GRID["transform"])
    assert (data.x[0], data.y[0], data.time) == (400_015, 5_799_985, np.datetime64("2022-07-24T10:45:26"))


def test_xarray_gives_stored_values_on_request_and_finds_the_engine_itself(archive, stored):
    data = xr.open_dataset(archive.item, mask_and_scale=False)["data"]
    np.testing.assert_array_equal(data.values, stored, strict=True)
    assert (data.attrs["_FillValue"], data.scale_factor.values[-1]) == (NODATA, 2e-4)


@pytest.mark.parametrize(
    "index",
    [
        {"band": 3, "y": -1, "x": 200},
        {"band": [7, 1, 7], "y": slice(None, None, -7), "x": [299, 0]},
        {"y": xr.DataArray([140, 3]), "x": xr.DataArray([5, 250])},
        {"x": slice(5, 5)},
    ],
)
def test_xarray_indexes_as_numpy_does(archive, stored, index):
    data = xr.open_dataset(archive.item, engine="stac_hsi_ae", mask_and_scale=False)["data"]
    expected = xr.DataArray(stored, dims=data.dims).isel(index)
    np.testing.assert_array_equal(data.isel(index).values, expected.values, strict=True)


def test_xarray_decodes_only_what_is_used(archive, monkeypatch):
    windows, read = [], Product._read
    monkeypatch.setattr(Product, "_read", lambda *given: windows.append(given[1]) or read(*given))
    dataset = xr.open_dataset(archive.item, engine="stac_hsi_ae")
    repr(dataset)
    assert not windows
    dataset["data"][:, 70:72, 130:133].load()
    assert [window.flatten() for window in windows] == [(130, 70, 3, 2)]


def test_dask_computes_by_chunk(archive, stored):
    options = {"engine": "stac_hsi_ae", "mask_and_scale": False}
    assert xr.open_dataset(archive.item, chunks={}, **options)["data"].chunks[0] == (12,)
    data = xr.open_dataset(archive.item, chunks={"y": 256, "x": 256}, **options)["data"]
    assert data.chunks == ((12,), (256, 256, 88), (256, 44))
    np.testing.assert_array_equal(data.compute(), stored)


def test_a_mask_band_becomes_nan_or_a_variable():
    samples = numbered_cube()
    mask = samples[0] % 3 > 0
    scene = ArrayScene(samples, Metadata(7, 9, samples.dtype, [Band(scale=0.5, offset=1)] * 5), mask)
    np.testing.assert_array_equal(to_dataset(scene, True)["data"], np.where(mask, samples / 2 + 1, np.nan))
    raw = to_dataset(scene, False)
    np.testing.assert_array_equal(raw["valid"], mask)
    np.testing.assert_array_equal(xr.decode_cf(raw)["data"], samples / 2 + 1)


def test_rio_runs_the_commands(archive, stored, tmp_path):
    rio = Path(sys.executable).with_name("rio")
    subprocess.run([rio, "hsi-ae", "decode", archive.item, "-o", tmp_path / "x.npy"], check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), stored)
