"""Datasets as the CF conventions store them, and each way in which one reaches the product."""

import numpy as np
import xarray as xr

from stac_hsi_ae import open_scene

SAMPLES = np.arange(120, dtype="i2").reshape(4, 5, 6)
NANOMETRES = [443.0, 560.0, 865.0, 1610.0]
UTM_33N = {
    "grid_mapping_name": "transverse_mercator",
    "longitude_of_central_meridian": 15.0,
    "latitude_of_projection_origin": 0.0,
    "scale_factor_at_central_meridian": 0.9996,
    "false_easting": 500_000.0,
    "false_northing": 0.0,
    "semi_major_axis": 6378137.0,
    "inverse_flattening": 298.257223563,
}
EASTINGS = 380_015 + 30.0 * np.arange(6)
NORTHINGS = 5_819_985 - 30.0 * np.arange(5)


def stored(samples=SAMPLES, attrs=(), dims=("band", "y", "x"), **others):
    """A Dataset whose values are as a file has them. Each of ``others`` is (dimensions, values, attributes)."""
    return xr.Dataset({"radiance": (dims, samples, dict(attrs)), **others})


def mapped(mapping=UTM_33N, x=EASTINGS, y=NORTHINGS, **about):
    """A stored Dataset on a grid. Both coordinates have the attributes ``about``."""
    others = {"x": ("x", x, about), "y": ("y", y, about), "projection": ((), np.int32(0), mapping)}
    return stored(attrs={"grid_mapping": "projection"}, **others)


def acolite(samples=None, families=("rhot", "rhos")):
    """A stored Dataset with a variable for each band of each family. Those of ``rhos`` hold the samples."""
    samples = SAMPLES.astype("f4") if samples is None else samples
    _, rows, columns = samples.shape
    dataset = xr.Dataset(
        {"projection": ((), np.int32(0), UTM_33N), "sza": (("y", "x"), np.full((rows, columns), 30.0))},
        {"x": 380_015 + 30.0 * np.arange(columns), "y": 5_819_985 - 30.0 * np.arange(rows)},
        {"isodate": "2023-06-01T10:20:30"},
    )
    for family in families:
        # In the order of the alphabet, 1610 comes first.
        for centre, band in sorted(zip(NANOMETRES, samples, strict=True), key=lambda each: str(each[0])):
            attrs = {"wavelength": centre + 0.25, "grid_mapping": "projection"}
            dataset[f"{family}_{centre:.0f}"] = ("y", "x"), band if family == "rhos" else band + 1, attrs
    return dataset


def write_netcdf(folder, dataset, is_classic=False, **options):
    """Write a stored Dataset with no attribute added. ``options`` are those of ``to_netcdf``."""
    dataset = dataset.copy()
    for variable in dataset.variables.values():
        if "_FillValue" not in variable.attrs:
            variable.encoding["_FillValue"] = None
    path = folder / ("classic.nc" if is_classic else "scene.nc")
    dataset.to_netcdf(path, engine="scipy" if is_classic else "h5netcdf", **options)
    return path


def open_stored(folder, dataset, **options):
    """Open a stored Dataset as classic netCDF, as netCDF-4, and through xarray without decoding."""
    classic = write_netcdf(folder, dataset, is_classic=True)
    sources = (
        classic,
        write_netcdf(folder, dataset),
        xr.load_dataset(classic, engine="scipy", decode_cf=False),
    )
    return [open_scene(source, **options) for source in sources]


def open_each_way(folder, dataset, **options):
    """Open it in those ways, and after xarray has decoded it."""
    scenes = open_stored(folder, dataset, **options)
    return [*scenes, open_scene(xr.load_dataset(folder / "classic.nc", engine="scipy"), **options)]
