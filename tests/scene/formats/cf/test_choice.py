"""Which variables are the cube, and what its bands are."""

import numpy as np
import pytest
import xarray as xr

from stac_hsi_ae import HsiAeError, open_scene
from tests.support.netcdf import (
    NANOMETRES,
    SAMPLES,
    acolite,
    open_each_way,
    open_stored,
    stored,
    write_netcdf,
)


def pictures(names, **attrs):
    return xr.Dataset({name: (("y", "x"), band, attrs) for name, band in zip(names, SAMPLES, strict=False)})


@pytest.mark.parametrize(
    "dataset",
    [
        acolite(),
        acolite().assign(rgb=(("y", "x", "colour"), np.zeros((5, 6, 3), "i1"))),
        acolite().set_coords("projection").expand_dims("time"),
    ],
    ids=["plain", "beside a picture", "with a time"],
)
def test_one_variable_a_band_is_a_cube(tmp_path, dataset):
    dataset.to_zarr(tmp_path / "x.zarr", zarr_format=2)
    for scene in (*open_each_way(tmp_path, dataset), open_scene(tmp_path / "x.zarr")):
        np.testing.assert_array_equal(scene.read(), SAMPLES)
        np.testing.assert_array_equal(scene.read(bands=[3, 0]), SAMPLES[[3, 0]])
        np.testing.assert_allclose(scene.meta.wavelengths * 1000, np.add(NANOMETRES, 0.25))
        assert [band.name for band in scene.meta.bands] == ["rhos_443", "rhos_560", "rhos_865", "rhos_1610"]
        assert (scene.meta.crs.to_epsg(), scene.meta.transform.c) == (32633, 380_000)
        assert scene.meta.datetime.isoformat() == "2023-06-01T10:20:30+00:00"


@pytest.mark.parametrize("variable", ["rhot", "rhot_*"])
def test_another_family_is_chosen_by_its_name(tmp_path, variable):
    for scene in open_stored(tmp_path, acolite(), variable=variable):
        np.testing.assert_array_equal(scene.read(), SAMPLES + 1)


def test_families_of_equal_standing_are_listed():
    with pytest.raises(HsiAeError, match=r"`variable` among: rhorc_\* \(4, 5, 6\), rhot_\*"):
        open_scene(acolite(families=("rhot", "rhorc")))


@pytest.mark.parametrize(
    ("names", "wavelengths"),
    [
        (["Rrs_412", "Rrs_443"], [0.412, 0.443]),
        (["B2", "B10"], None),
        (["Oa01_radiance", "Oa02_radiance"], None),
    ],
)
def test_a_number_in_a_name_is_a_wavelength_only_if_it_can_be(tmp_path, names, wavelengths):
    scene = open_scene(write_netcdf(tmp_path, pictures(names)))
    np.testing.assert_array_equal(scene.read(), SAMPLES[:2])
    np.testing.assert_equal(scene.meta.wavelengths, wavelengths)


def test_each_variable_has_its_own_packing_and_fill(tmp_path):
    dataset = pictures(["rhos_443", "rhos_560"], _FillValue=np.int16(0))
    dataset["rhos_560"].attrs.update(scale_factor=0.5, _FillValue=np.int16(31))
    for scene in open_stored(tmp_path, dataset):
        assert [band.scale for band in scene.meta.bands] == [1, 0.5]
        assert np.argwhere(~scene.read_block().valid).tolist() == [[0, 0, 0], [1, 0, 1]]


def test_what_does_not_stack_is_refused():
    with pytest.raises(HsiAeError, match="no array with three axes"):
        open_scene(pictures(["wind_850", "wind_500"]))
    with pytest.raises(HsiAeError, match=r"not one cube.*B8 is int16 \(2, 2\)"):
        open_scene(pictures(["B2", "B3"]).assign(B8=(("v", "u"), SAMPLES[0, :2, :2])))


@pytest.mark.parametrize(
    ("values", "attrs"),
    [
        (np.multiply(NANOMETRES, 1e-9), {"units": "m", "standard_name": "radiation_wavelength"}),
        (np.divide(1e7, NANOMETRES), {"units": "cm-1"}),
        (np.multiply(NANOMETRES, 10), {"unit": "Angstrom"}),
        (np.divide(1e9, NANOMETRES), {"units": "m-1"}),
        (np.int16([4430, 5600, 8650, 16100]), {"units": "nm", "scale_factor": 0.1}),
    ],
)
def test_the_bands_coordinate_has_its_units(tmp_path, values, attrs):
    for scene in open_each_way(tmp_path, stored(band=("band", values, attrs))):
        np.testing.assert_allclose(scene.meta.wavelengths * 1000, NANOMETRES, rtol=1e-6)
