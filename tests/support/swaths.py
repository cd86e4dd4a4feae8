"""Small swaths in the layouts of EMIT and PACE OCI, and a count of the tiles that are decoded."""

import h5py
import numpy as np

from stac_hsi_ae.product.reader import Product

GRANULE = "001_20260113T202756_2601313_003"
CELL = 5e-4  # degrees
EMIT_TRANSFORM = (20.0, CELL, 0.0, 30.0, 0.0, -CELL)


def numbered_swath(bands=6, rows=20, columns=24):
    """Whole numbers as (band, row, column), in which every pixel differs from all others."""
    return np.arange(rows * columns).reshape(rows, columns) + 7 * np.arange(bands)[:, None, None]


def emit_cells(rows, columns):
    """The map's row and column of each pixel. The swath is turned by a quarter and sheared."""
    row, column = np.indices((rows, columns))
    return columns - 1 - column + row // 4, row + 2


def write_emit(folder, samples):
    """Write a granule's reflectance and masks, and give the first. Its top five rows are cloud."""
    folder.mkdir(parents=True, exist_ok=True)
    bands, rows, columns = samples.shape
    y, x = emit_cells(rows, columns)
    table = np.zeros((2, y.max() + 3, x.max() + 2), "i4")
    table[:, y, x] = np.indices((rows, columns)) + 1
    path = folder / f"EMIT_L2A_RFL_{GRANULE}.nc"
    with h5py.File(path, "w") as file:
        file.attrs.update(geotransform=EMIT_TRANSFORM, time_coverage_start="2026-01-13T20:27:56+0000")
        file["reflectance"] = samples.transpose(1, 2, 0).astype("f4")
        file["reflectance"].attrs["_FillValue"] = np.float32(-9999)
        file["sensor_band_parameters/wavelengths"] = np.linspace(400, 2400, bands)
        file["location/lon"], file["location/lat"] = 20 + CELL * (x + 0.5), 30 - CELL * (y + 0.5)
        file["location/glt_y"], file["location/glt_x"] = table
    with h5py.File(folder / f"EMIT_L2A_MASK_{GRANULE}.nc", "w") as file:
        file["mask"] = np.zeros((rows, columns, 2), "f4")
        file["mask"][:5, :, 0], file["mask"][..., 1] = 1, 0.7
        file["sensor_band_parameters/mask_bands"] = ["Cloud flag", "H2O (g cm-2)"]
    return path


def pace_positions(rows=20, columns=24, west=10.0, north=40.0):
    """Longitudes and latitudes of a slanted swath whose pixels widen across the track."""
    row, column = np.indices((rows, columns))
    across = column + column**2 / 40
    return (west + 0.013 * across + 0.003 * row + 180) % 360 - 180, north - 0.01 * row + 0.002 * across


def orbit_positions(middle, node=0.0, length=18.0, rows=57, columns=43):
    """Longitudes and latitudes of a wide scanner in a polar orbit, at ``middle`` degrees past the equator."""
    along = np.radians(middle + np.linspace(-length / 2, length / 2, rows))[:, None]
    scan = np.radians(np.linspace(-56, 56, columns))
    across = np.arcsin(1.1 * np.sin(scan)) - scan
    tilted = (np.cos(across) * np.sin(along) + 1j * np.sin(across)) * np.exp(1j * np.radians(98))
    longitude = np.degrees(np.arctan2(tilted.real, np.cos(across) * np.cos(along))) + node
    return (longitude + 180) % 360 - 180, np.degrees(np.arcsin(tilted.imag))


def write_pace(path, samples, longitude, latitude):
    """Write scaled integers. The flag LAND is set in every other column."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.attrs["time_coverage_start"] = "2024-05-01T16:53:11.120Z"
        cube = file.create_dataset("geophysical_data/rhos", data=samples.transpose(1, 2, 0).astype("i2"))
        cube.attrs.update(_FillValue=np.int16(-32767), scale_factor=0.5, add_offset=1.0)
        land = 2 * (np.indices(latitude.shape, "i4")[1] % 2)
        flags = file.create_dataset("geophysical_data/l2_flags", data=land)
        flags.attrs.update(flag_masks=np.array([1, 2], "i4"), flag_meanings="ATMFAIL LAND")
        file["sensor_band_parameters/wavelength"] = np.linspace(400, 2400, len(samples))
        file["navigation_data/longitude"] = np.nan_to_num(longitude, nan=-999)
        file["navigation_data/latitude"] = np.nan_to_num(latitude, nan=-999)
    return path


def count_decodes(monkeypatch):
    """Give a list that gains the product's name and the tile's number whenever one is decoded."""
    decoded, decode = [], Product._decode_tile

    def counted(self, number, *arguments):
        decoded.append((self.name, number))
        return decode(self, number, *arguments)

    monkeypatch.setattr(Product, "_decode_tile", counted)
    return decoded
