import pickle

import numpy as np
import pytest
import xarray as xr

from stac_hsi_ae.archive.wavelength_index import WavelengthIndex
from tests.support.scenes import numbered_cube


@pytest.fixture
def data():
    centres = [0.8, 0.9, 0.99, 0.91, 0.99, 1.1, np.nan]
    coords = {"band": np.arange(1, 8), "wavelength": ("band", centres)}
    array = xr.DataArray(numbered_cube(7), coords, ("band", "y", "x")).set_xindex(
        "wavelength", WavelengthIndex
    )
    return pickle.loads(pickle.dumps(array.chunk(y=2)))


def test_wavelengths_select_where_two_detectors_overlap(data):
    np.testing.assert_array_equal(data.sel(wavelength=0.92, method="nearest"), numbered_cube(7)[3])
    assert data.sel(wavelength=[1.2, 0.98], method="nearest").band.values.tolist() == [6, 3]
    assert data.sel(wavelength=xr.DataArray([0.91], dims="line")).dims == ("line", "y", "x")
    assert data.sel(wavelength=slice(0.85, 1)).band.values.tolist() == [2, 3, 4, 5]
    assert data.sel(wavelength=slice(1, np.inf)).band.values.tolist() == [6]
    assert data.sel(band=[4, 2, 1]).sel(wavelength=0.9).band == 2
    assert (data.isel(band=[0, 1]) + data.isel(band=[1, 2])).band.values.tolist() == [2]
    with pytest.raises(KeyError):
        data.sel(wavelength=0.5, method="nearest", tolerance=0.01)


def test_wavelengths_stay_with_their_bands_once_they_are_the_dimension(data):
    assert data.swap_dims(band="wavelength").sortby("wavelength").sel(wavelength=0.91).band == 4
    swapped = data[:4].swap_dims(band="wavelength")
    plain = data[:4].drop_indexes("wavelength").swap_dims(band="wavelength")
    for step in (
        lambda array: array + array.sortby("wavelength"),
        lambda array: array.rename(wavelength="centre").sortby("centre").rename(centre="wavelength"),
    ):
        found, expected = step(swapped), step(plain)
        assert found.variable.equals(expected.variable)
        assert found.wavelength.variable.equals(expected.wavelength.variable)
