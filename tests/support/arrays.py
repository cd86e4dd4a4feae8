"""A DataArray with all that describes a scene."""

import datetime as dt

import numpy as np
import rioxarray  # noqa: F401 (adds the accessor)
import xarray as xr

from tests.support.scenes import GRID, small_cube

CUBE = small_cube()
NANOMETRES = 450 + 50 * np.arange(12)


def labelled():
    coords = {
        "y": 5_799_985 - 30.0 * np.arange(20),
        "x": 400_015 + 30.0 * np.arange(24),
        "wavelength": ("band", NANOMETRES, {"units": "nm"}),
        "fwhm": ("band", np.full(12, 10)),
        "time": np.datetime64("2024-06-30T08:20:45"),
    }
    attrs = {"_FillValue": np.int16(-9999), "scale_factor": 1e-4, "sensor": "field"}
    array = xr.DataArray(CUBE.copy(), coords, ("band", "y", "x"), "plot", attrs)
    return array.rio.write_crs(GRID["crs"]).rio.write_transform(GRID["transform"])


def assert_is_labelled(scene):
    meta = scene.meta
    np.testing.assert_array_equal(scene.read(), CUBE, strict=True)
    np.testing.assert_array_equal(meta.wavelengths, NANOMETRES / 1000)
    assert (meta.crs, meta.transform, meta.nodata) == (GRID["crs"], GRID["transform"], -9999)
    assert {(band.scale, band.fwhm) for band in meta.bands} == {(1e-4, 0.01)}
    assert (meta.datetime, meta.tags["sensor"]) == (
        dt.datetime(2024, 6, 30, 8, 20, 45, tzinfo=dt.UTC),
        "field",
    )
