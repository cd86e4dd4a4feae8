"""An archive as one lazy array."""

import math
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
from rasterio.crs import CRS

from stac_hsi_ae.archive.mosaic import Mosaic
from stac_hsi_ae.archive.mosaic_grid import Box, Placed, lay_out
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.extras import require_xarray_extra
from stac_hsi_ae.scene.formats.xarray.coordinates import band_coordinates
from stac_hsi_ae.scene.geolocation import MapGrid, longitudes_near, parse_crs
from stac_hsi_ae.scene.metadata import WGS84_EPSG, Metadata
from stac_hsi_ae.sources.products import ArchiveOptions, Archives, ListedProduct, common_bands, find_products

if TYPE_CHECKING:
    import xarray as xr


def open_archive(
    archive: Archives,
    *,
    bbox: Sequence[float] | None = None,
    bbox_crs: str | CRS = "EPSG:4326",
    crs: str | CRS | None = None,
    resolution: float | None = None,
    group_by: Literal["time", "day"] = "time",
    **options: Unpack[ArchiveOptions],
) -> "xr.DataArray":
    """Open the products of an archive or a search as one lazy array, without decoding any.

    Each cell takes the pixel under its centre, so every spectrum is one that was measured. Scenes of one time
    are a mosaic, in which the first by id that has a pixel gives it.

    Parameters
    ----------
    archive : str, path-like, STAC object, pystac_client.ItemSearch or list of these
        A folder or a URL, a Collection, an API, a search, an ItemCollection or Items.
    bbox : sequence of 4 floats, optional
        West, south, east and north. The array has the cells that touch this box, as far as the scenes reach.
    bbox_crs : str or rasterio.crs.CRS, default="EPSG:4326"
        The CRS of ``bbox``.
    crs : str or rasterio.crs.CRS, optional
        The CRS of the array. By default it is the one that most scenes have.
    resolution : float, optional
        The side of a cell in the units of ``crs``. By default it is that of most scenes' pixels.
    group_by : {"time", "day"}, default="time"
        Whether a step holds the scenes of exactly one time, or those of one day by the local sun.
    **options
        ``time``, ``ids``, ``collection``, ``filter``, ``bands``, ``wavelengths``, ``exact`` and ``sign``. See
        ``ArchiveOptions``.

    Returns
    -------
    xarray.DataArray of shape (n_times, n_bands, n_rows, n_columns)
        A Dask array of (time, band, y, x), north-up and in physical units, with NaN in the gaps. ``band`` counts
        from 1. ``wavelength`` is in µm, and ``sel`` takes it also where detectors overlap.

    Examples
    --------
    >>> import numpy as np
    >>> import rasterio
    >>> from stac_hsi_ae import encode, open_archive
    >>> cube = np.random.default_rng(0).integers(0, 999, (6, 20, 20), "int16")
    >>> for name, west in (("west.tif", 500_000), ("east.tif", 500_600)):
    ...     grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, west, 0, -30, 5_800_000)}
    ...     with rasterio.open(name, "w", "GTiff", 20, 20, 6, dtype="int16", **grid) as file:
    ...         file.write(cube)
    >>> _ = encode(["west.tif", "east.tif"], "archive", lossless=True, datetime="2024-06-01")
    >>> data = open_archive("archive", time="2024-06")
    >>> data.shape
    (1, 6, 20, 40)
    >>> bool((data[0, :, :, 20:] == cube).all())
    True
    """
    require_xarray_extra("open_archive", "xarray", "dask.array", "odc.geo")
    if group_by not in ("time", "day"):
        raise HsiAeError(f"`group_by` is 'time' or 'day', not {group_by!r}")
    if resolution is not None and not 0 < resolution < math.inf:
        raise HsiAeError(f"`resolution` is the side of a cell in the units of the CRS, not {resolution}")
    crs, bbox_crs = None if crs is None else parse_crs(crs, "crs"), parse_crs(bbox_crs, "bbox_crs")
    degrees = None if bbox is None else _in_degrees(bbox, bbox_crs)
    products = find_products(archive, options, degrees)
    grids = {product: _grid_of(product) for product in products}
    grid, placed = lay_out(grids, None if bbox is None else Box(bbox_crs, *bbox), crs, resolution)
    steps: dict[object, list[Placed]] = {}
    for each in placed:
        steps.setdefault(each.product.time if group_by == "time" else _local_day(each.product), []).append(
            each
        )

    meta = common_bands([each.product for each in placed])
    mosaic = Mosaic(list(steps.values()), grid, len(meta.bands), meta.dtype)
    return _as_data_array(mosaic, [step[0].product for step in steps.values()], meta, grid)


def _in_degrees(bbox: Sequence[float], crs: CRS) -> list[float]:
    """Check a box, and give it as a STAC search takes it."""
    is_box = len(bbox) == 4 and np.isfinite(bbox).all() and bbox[1] <= bbox[3]
    if crs.is_geographic and is_box and (np.abs(bbox) > (360, 90, 360, 90)).any():
        raise HsiAeError(
            f"`bbox` is in degrees unless `bbox_crs` says otherwise; got {' '.join(map(str, bbox))}"
        )
    if not is_box or not (crs.is_geographic or bbox[0] <= bbox[2]):
        raise HsiAeError(f"`bbox` takes west, south, east and north; got {' '.join(map(str, bbox))}")
    box = Box(crs, *bbox).to(CRS.from_epsg(WGS84_EPSG))
    # A search takes longitudes up to 180°, with the west beyond the east for a box across it.
    west, east = (
        (-180, 180) if box.east - box.west >= 360 else longitudes_near(np.array([box.west, box.east]), 0)
    )
    return [float(side) for side in (west, box.south, east, box.north)]


def _grid_of(product: ListedProduct) -> MapGrid:
    grid = product.grid()
    if grid is None:
        raise HsiAeError(
            f"Item {product.name} has no map grid and no geolocation; choose others with `ids`, or open it "
            "alone with xarray.open_dataset"
        )
    return grid


def _local_day(product: ListedProduct) -> object:
    """Give the date by the sun, which unlike that in UTC does not change during a pass by day."""
    return (product.time + timedelta(days=product.box[0] / 360 if product.box else 0)).date()


def _as_data_array(
    mosaic: Mosaic, firsts: list[ListedProduct], meta: Metadata, grid: MapGrid
) -> "xr.DataArray":
    """Label a mosaic with the time of each step's first scene, the bands of the earliest, and the grid."""
    import dask.array
    import xarray as xr
    from odc.geo.geobox import GeoBox
    from odc.geo.xr import xr_coords

    from stac_hsi_ae.archive.wavelength_index import WavelengthIndex

    # Dask must not ask for anything but whole slices, nor hash the Items for a name.
    values = dask.array.from_array(
        mosaic, mosaic.chunks(), name=False, fancy=False, meta=np.empty((0,) * 4, meta.dtype)
    )
    coords: dict[Any, Any] = {
        "time": np.array([each.time.replace(tzinfo=None) for each in firsts], "datetime64[ns]"),
        **band_coordinates(meta),
        "band": np.add(firsts[0].chosen_bands(), 1),
        **xr_coords(GeoBox((grid.height, grid.width), grid.transform, grid.crs.to_wkt()), always_yx=True),
    }
    units = {band.unit for band in meta.bands}
    attrs = {"units": units.pop()} if len(units) == 1 and None not in units else {}
    data = xr.DataArray(values, coords, ("time", "band", "y", "x"), "data", attrs)
    data.encoding = {"grid_mapping": "spatial_ref", "_FillValue": np.nan}
    return data.set_xindex("wavelength", WavelengthIndex) if "wavelength" in coords else data
