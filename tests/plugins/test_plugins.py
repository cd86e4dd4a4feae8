import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rioxarray  # noqa: F401 (adds the accessor)
import xarray as xr
from rasterio import Affine

from stac_hsi_ae import HsiAeError, decode, encode
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.formats.xarray.dataset import to_dataset
from stac_hsi_ae.scene.metadata import Band, Metadata
from tests.support.archives import NODATA
from tests.support.commands import command
from tests.support.placed import CENTRES, placed_scene
from tests.support.products import product_of
from tests.support.scenes import GRID, numbered_cube, small_cube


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


def test_the_decoding_arguments_mean_what_they_do_for_a_file(archive, stored):
    def opened(**options):
        return xr.open_dataset(archive.item, engine="stac_hsi_ae", **options)

    raw = opened(decode_cf=False)
    np.testing.assert_array_equal(raw["data"], stored, strict=True)
    assert set(raw.coords) == {"band", "y", "x"} and raw["data"].attrs["grid_mapping"] == "spatial_ref"
    decoded = xr.decode_cf(raw, decode_coords="all")
    assert decoded.time == opened().time and decoded["data"].rio.crs.to_epsg() == 32633
    assert opened(mask_and_scale={"data": False})["data"].dtype == np.int16
    assert opened(decode_times=False).time.item() == 1_658_659_526_000_000
    assert opened(decode_times=xr.coders.CFDatetimeCoder(time_unit="us")).time.dtype == "datetime64[us]"
    assert "wavelength" in opened(decode_coords=False).data_vars
    assert opened(decode_coords=True)["data"].attrs["grid_mapping"] == "spatial_ref"
    assert opened(decode_timedelta=False, concat_characters=False).coords.keys() == opened().coords.keys()
    assert opened().variables.keys() - opened(drop_variables="time").variables.keys() == {"time"}
    assert "data" not in opened(drop_variables=["data", "unknown"])
    assert opened(drop_variables="spatial_ref")["data"].wavelength.size == 12
    with pytest.raises(HsiAeError, match="no exact layer"):
        opened(exact=True)


def test_overlapping_detectors_leave_an_ordinary_array(tmp_path):
    samples = numbered_cube(len(CENTRES))
    encode(placed_scene("scene", samples, Affine(30, 0, 400_000, 0, -30, 5_800_000)), tmp_path, lossless=True)
    data = xr.open_dataset(tmp_path, engine="stac_hsi_ae")["data"]
    assert data.isel(y=0, x=0).to_dataframe()["wavelength"].tolist() == CENTRES.tolist()
    assert data.stack(sample=("band", "x")).unstack().sizes == data.sizes
    data = data.drop_sel(band=18)  # It repeats a wavelength.
    assert data.swap_dims(band="wavelength").reindex(wavelength=[0.93]).band == 19
    assert data.sortby("wavelength").sel(wavelength=0.932, method="nearest").band == 19


def test_rio_runs_the_commands(archive, stored, tmp_path):
    rio = Path(sys.executable).with_name("rio")
    subprocess.run([rio, "hsi-ae", "decode", archive.item, "-o", tmp_path / "x.npy"], check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), stored)


def test_decode_and_xarray_apply_an_exact_layer_unless_told_not_to(tmp_path):
    item = product_of(small_cube(), tmp_path, max_error=20, keep_exact=True)
    lossy = np.load(command("decode", item, "-o", tmp_path / "x.npy", "--no-exact", status=0).stdout.strip())
    assert 0 < np.abs(lossy - small_cube()).max() <= 20
    np.testing.assert_array_equal(xr.open_dataarray(item, exact=False), lossy)
    for values in (decode(item), decode(item, exact=True), xr.open_dataarray(item)):
        np.testing.assert_array_equal(values, small_cube())
