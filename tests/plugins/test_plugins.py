import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rioxarray  # noqa: F401 (adds the accessor)
import xarray as xr

from stac_hsi_ae import HsiAeError, decode
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.formats.xarray.dataset import to_dataset
from stac_hsi_ae.scene.metadata import Band, Metadata
from stac_hsi_ae.scene.wavelength_index import with_wavelength_index
from tests.support.archives import NODATA
from tests.support.commands import command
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


def test_wavelengths_select_where_two_detectors_overlap():
    centres = [0.8, 0.9, 0.99, 0.91, 0.99, 1.1, None]
    meta = Metadata(7, 9, "int16", [Band(wavelength=centre) for centre in centres])
    data = with_wavelength_index(xr.decode_cf(to_dataset(ArrayScene(numbered_cube(7), meta), True)))["data"]
    data = pickle.loads(pickle.dumps(data.chunk(y=2)))
    np.testing.assert_array_equal(data.sel(wavelength=0.92, method="nearest"), numbered_cube(7)[3])
    assert data.sel(wavelength=[1.2, 0.98], method="nearest").band.values.tolist() == [6, 3]
    assert data.sel(wavelength=xr.DataArray([0.91], dims="line")).dims == ("line", "y", "x")
    assert data.sel(wavelength=slice(0.85, 1)).band.values.tolist() == [2, 3, 4, 5]
    assert data.sel(band=[4, 2, 1]).sel(wavelength=0.9).band == 2
    assert (data.isel(band=[0, 1]) + data.isel(band=[1, 2])).band.values.tolist() == [2]
    with pytest.raises(KeyError):
        data.sel(wavelength=0.5, method="nearest", tolerance=0.01)
    assert data.swap_dims(band="wavelength").sortby("wavelength").sel(wavelength=0.91).band == 4
    swapped = data[:4].swap_dims(band="wavelength")
    plain = data[:4].drop_indexes("wavelength").swap_dims(band="wavelength")
    for step in (
        lambda array: array + array.sortby("wavelength"),
        lambda array: array.rename(wavelength="centre").sortby("centre").rename(centre="wavelength"),
    ):
        found, expected = step(swapped), step(plain)
        assert found.variable.equals(expected.variable) and found.wavelength.variable.equals(
            expected.wavelength.variable
        )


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
