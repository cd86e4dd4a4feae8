"""Spectra at points and polygons, from every scene of an archive that covers them."""

import logging
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv
import shapely
from rasterio.crs import CRS
from rasterio.windows import Window
from scipy.sparse import csr_array

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.items import timestamp
from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.engine.spool import Spool
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.reference.coverage import Coverage, covered_pixels, in_crs
from stac_hsi_ae.maps.reference.places import Places, read_places, unique_names
from stac_hsi_ae.maps.reference.tables import is_number
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene.gather import Cache, by_tile, gather
from stac_hsi_ae.scene.metadata import WGS84_EPSG, Metadata
from stac_hsi_ae.scene.physical import physical_values
from stac_hsi_ae.sources.outputs import Output
from stac_hsi_ae.sources.products import (
    ArchiveOptions,
    Archives,
    ListedProduct,
    chosen_items,
    common_bands,
    listed_products,
)

# The degrees by which the box that an API searches is grown, since some refuse one without an area.
_SEARCH_MARGIN = 0.001
# A spreadsheet takes a cell that starts with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@")

_log = logging.getLogger(__name__)


class _Table(NamedTuple):
    """The rows of one product: the columns that identify them, and their spectra of shape (n_rows, n_bands)."""

    name: str
    time: datetime
    keys: dict[str, np.ndarray]
    spectra: np.ndarray


def extract(
    archive: Archives,
    output: storage.Href | None = None,
    *,
    points: storage.Readable | pd.DataFrame,
    layer: str | None = None,
    points_crs: str | CRS | None = None,
    xy: str | Sequence[str] | None = None,
    buffer: float = 0,
    each_pixel: bool = False,
    overwrite: bool = False,
    progress: bool | None = None,
    **options: Unpack[ArchiveOptions],
) -> pd.DataFrame:
    """Read the spectra at points or polygons from every scene that covers them, decoding each tile once.

    A point gets the pixel in which it lies. A polygon gets the mean of the pixels whose centres it holds or,
    if it holds none, the pixel in which it lies.

    Parameters
    ----------
    archive : str, path-like, STAC object, pystac_client.ItemSearch or list of these
        A folder or a URL, a Collection, an API, a search, an ItemCollection or Items.
    output : str or path-like, optional
        The path or URL of a .csv or .parquet file to write.
    points : str, path-like, file or pandas.DataFrame
        A GeoPackage, GeoJSON or shapefile, a CSV file or a DataFrame with coordinates, or a GeoDataFrame.
    layer : str, optional
        The layer to read, of a file that has several.
    points_crs : str or rasterio.crs.CRS, optional
        The CRS of the points, in place of any that they state. Columns of longitude and latitude need none.
    xy : str or sequence of two str, optional
        The columns that hold x and y, such as ``"E,N"``, if their names are unusual.
    buffer : float, default=0
        The metres by which each shape grows. A negative buffer keeps a polygon's mixed edge out.
    each_pixel : bool, default=False
        Whether each pixel gets a row, in place of one row with their mean.
    overwrite : bool, default=False
        Whether to replace an earlier result. Inputs and the files of an archive are never replaced.
    progress : bool, optional
        Whether to show a progress bar. By default a terminal gets one.
    **options
        ``time``, ``ids``, ``collection``, ``filter``, ``bands``, ``wavelengths``, ``exact`` and ``sign``. See
        ``ArchiveOptions``.

    Returns
    -------
    pandas.DataFrame
        A row for each feature and scene: the feature's own fields, its number from 1 as ``feature``, ``item``,
        ``time``, the count of ``pixels`` or with ``each_pixel`` their ``row`` and ``column``, and last the bands
        in physical units, named by their wavelengths in nm. ``attrs["bands"]`` lists those names, and
        ``attrs["uncovered"]`` the numbers of the features at which no scene has data.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import rasterio
    >>> from stac_hsi_ae import encode, extract
    >>> grid = {"crs": "EPSG:4326", "transform": rasterio.Affine(0.01, 0, 13, 0, -0.01, 52)}
    >>> with rasterio.open("scene.tif", "w", "GTiff", 20, 20, 3, dtype="int16", **grid) as file:
    ...     file.write(np.arange(1200).reshape(3, 20, 20))
    >>> _ = encode("scene.tif", "archive", lossless=True)
    >>> plots = pd.DataFrame({"plot": ["A", "B"], "lon": [13.055, 14.0], "lat": [51.995, 50.0]})
    >>> spectra = extract("archive", points=plots)
    >>> spectra[["plot", "item", *spectra.attrs["bands"]]]
      plot   item  band_1  band_2  band_3
    0    A  scene     5.0   405.0   805.0
    >>> spectra.attrs["uncovered"]
    [2]
    """
    suffix = None if output is None else Path(storage.file_name(output)).suffix.lower()
    if suffix not in (None, ".csv", ".parquet"):
        raise HsiAeError(
            f"cannot tell a format from the name {storage.redact(output)}; end it in .csv or .parquet"
        )
    places = read_places(points, partial(_choose_layer, layer), points_crs, xy)
    crs = places.require_crs()
    boxes = _boxes_in_degrees(places, crs, buffer)
    items = Spool(chosen_items(archive, options, _search_box(boxes)))
    target = None if output is None else Output(output, overwrite, [*places.files, items])

    earliest: ListedProduct | None = None
    tables = []
    with bar(len(items), "extracting", "scene", progress) as shown:
        for product in listed_products(items, options):
            coverage = _coverage(product, places, crs, boxes, buffer)
            if coverage is not None and len(coverage.features):
                pair = sorted([earliest or product, product], key=_in_order)
                common_bands(pair)
                earliest = pair[0]
                tables.append(_read_spectra(product, coverage, each_pixel))
            shown.update()
    if earliest is None or not any(len(table.spectra) for table in tables):
        raise HsiAeError(
            f"no scene has data at any feature of {places.name}; check that x comes before y, and that the "
            f"coordinates are in {crs}"
        )
    tables.sort(key=_in_order)
    spectra = _assemble(places, tables, common_bands([earliest]), earliest.chosen_bands())
    if target:
        with target.staged() as path:
            if suffix == ".csv":
                _write_csv(spectra, path)
            else:
                spectra.to_parquet(path, index=False)
    return spectra


def _in_order(scene: ListedProduct | _Table) -> tuple[datetime, str]:
    return scene.time, scene.name


def _choose_layer(layer: str | None, layers: list[str]) -> str:
    if layer in layers or (layer is None and len(layers) == 1):
        return layer or layers[0]
    raise HsiAeError(f"pass `layer` with one of the file's layers: {', '.join(layers)}")


def _boxes_in_degrees(places: Places, crs: CRS, buffer: float) -> np.ndarray:
    """Give each feature's (west, south, east, north), and refuse features that cannot have pixels."""
    dimensions = shapely.get_dimensions(places.shapes)
    if not np.isfinite(buffer) or (buffer < 0 and (dimensions < 2).all()):
        raise HsiAeError(f"`buffer` is a distance in metres, and negative only for polygons; got {buffer}")
    if buffer <= 0 and (dimensions == 1).any():
        raise HsiAeError(f"{places.name} has lines; give them a width with `buffer`")
    boxes = shapely.bounds(in_crs(places.shapes, crs, CRS.from_epsg(WGS84_EPSG), buffer=max(buffer, 0)))
    if np.isnan(boxes).all():
        raise HsiAeError(f"{places.name} has no feature with a place on Earth in {crs}")
    return boxes


def _search_box(boxes: np.ndarray) -> list[float]:
    west, south = np.nanmin(boxes[:, :2], axis=0) - _SEARCH_MARGIN
    east, north = np.nanmax(boxes[:, 2:], axis=0) + _SEARCH_MARGIN
    if west < -180 or east > 180:
        west, east = -180, 180
    return [float(side) for side in (west, max(south, -90), east, min(north, 90))]


def _coverage(
    product: ListedProduct, places: Places, crs: CRS, boxes: np.ndarray, buffer: float
) -> Coverage | None:
    """Find the features' pixels in a product, or give None if it is far from all or not on the map."""
    near = np.flatnonzero(product.may_touch(boxes))
    if len(near) == 0:
        return None
    ground = product.open()[1] if product.meta.transform is None else product.grid()
    if ground is None:
        _log.warning("Item %s is left out, since it has no map grid and no geolocation", product.name)
        return None
    coverage = covered_pixels(places.shapes[near], crs, buffer, ground)
    return coverage._replace(features=near[coverage.features])


def _read_spectra(product: ListedProduct, coverage: Coverage, each_pixel: bool) -> _Table:
    """Read the rows of a product. A row without any data is left out."""
    scene, bands = product.open()[0], product.chosen_bands()
    dtype = np.result_type(scene.meta.dtype, np.float32)
    if each_pixel:
        keys = {"feature": coverage.features, "row": coverage.rows, "column": coverage.columns}
        groups = np.arange(len(coverage.features))
    else:
        features, groups = np.unique(coverage.features, return_inverse=True)
        keys = {"feature": features}

    def add_up(tile: tuple[Window, np.ndarray]) -> tuple[np.ndarray, ...]:
        """Give the groups that have pixels in a tile, and their sums, valid samples and pixels there."""
        _, indices = tile
        read = gather(scene, coverage.rows[indices], coverage.columns[indices], bands, Cache(0))
        values = physical_values(scene.meta, bands, *read, dtype).T
        is_valid = np.isfinite(values)
        present, members = np.unique(groups[indices], return_inverse=True)
        adder = csr_array((np.ones(len(members)), (members, np.arange(len(members)))))
        return present, adder @ np.where(is_valid, values, 0), adder @ is_valid, adder @ is_valid.any(axis=1)

    pixels = np.zeros(len(keys["feature"]))
    sums, counts = np.zeros((2, len(pixels), len(bands)))
    tiles = list(by_tile(scene, coverage.rows, coverage.columns))
    for present, tile_sums, tile_counts, tile_pixels in map_threads(add_up, tiles):
        sums[present] += tile_sums
        counts[present] += tile_counts
        pixels[present] += tile_pixels
    with np.errstate(invalid="ignore"):
        sums /= counts
    if not each_pixel:
        keys["pixels"] = pixels.astype(int)
    keys = {name: column[pixels > 0] for name, column in keys.items()}
    return _Table(product.name, product.time, keys, sums.astype(dtype)[pixels > 0])


def _assemble(places: Places, tables: list[_Table], meta: Metadata, bands: list[int]) -> pd.DataFrame:
    """Join the features' fields to their spectra, in the features' order. A field keeps a name that both have."""
    keys = pd.DataFrame(
        {name: np.concatenate([table.keys[name] for table in tables]) for name in tables[0].keys}
    )
    lengths = [len(table.spectra) for table in tables]
    keys.insert(1, "item", pd.Index([table.name for table in tables]).repeat(lengths))
    keys.insert(2, "time", pd.DatetimeIndex([table.time for table in tables]).repeat(lengths))
    values = pd.DataFrame(np.vstack([table.spectra for table in tables]))
    features = keys["feature"].to_numpy(copy=True)
    keys["feature"] += 1
    own = places.fields.iloc[features].reset_index(drop=True)
    spectra = pd.concat([own, keys, values], axis="columns").iloc[np.argsort(features, kind="stable")]
    band_names = [
        f"{1000 * band.wavelength:g}" if band.wavelength else f"band_{index + 1}"
        for index, band in zip(bands, meta.bands, strict=True)
    ]
    names = unique_names([*own, *keys, *band_names])
    spectra = spectra.set_axis(names, axis="columns").reset_index(drop=True)
    uncovered = np.setdiff1d(np.arange(len(places.shapes)), features)
    spectra.attrs = {"bands": names[-len(bands) :], "uncovered": (uncovered + 1).tolist()}
    if len(uncovered):
        listed = ", ".join(_feature_names(places, uncovered))
        _log.warning("no scene has data at %d of %d features: %s", len(uncovered), len(places.shapes), listed)
    return spectra


def _feature_names(places: Places, features: np.ndarray) -> list[str]:
    """Name features by their numbers, and by the first field that tells all of them apart."""
    for name, column in places.fields.items():
        if name not in places.locating_fields and column.dtype.kind != "f" and column.map(str).is_unique:
            return [f"{feature + 1} ({name} {column.iloc[feature]})" for feature in features]
    return [str(feature + 1) for feature in features]


def _write_csv(spectra: pd.DataFrame, path: Path) -> None:
    """Write a table in which no text is a formula to a spreadsheet."""
    columns = [
        column if column.dtype.kind in "biuf" else column.map(_as_text, na_action="ignore").astype("string")
        for _, column in spectra.items()
    ]
    arrays = [pyarrow.array(column, from_pandas=True) for column in columns]
    with path.open("wb") as file:
        pyarrow.csv.write_csv(pyarrow.table(arrays, list(map(_as_text, spectra))), file)


def _as_text(value: object) -> str:
    """Spell a cell, after an apostrophe if it would be taken for a formula."""
    text = timestamp(value) if isinstance(value, pd.Timestamp) and value.tzinfo else str(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) and not is_number(text) else text
