"""Points and polygons with their own fields, from a vector file or from a table with coordinates."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.reference.class_names import plain_name
from stac_hsi_ae.maps.reference.label_files import TABLE_SUFFIXES, VECTOR_SUFFIXES, vector_datasets
from stac_hsi_ae.maps.reference.tables import Table, plain_text, read_table
from stac_hsi_ae.scene.geolocation import parse_crs
from stac_hsi_ae.scene.metadata import WGS84_EPSG

# The names of the columns of x and of y, as plain_name spells them.
_IN_DEGREES = (
    r"(decimal|gps)?(lon|long|lng|longitude)(dd|deg|degrees|e|wgs84)?",
    r"(decimal|gps)?(lat|latitude)(dd|deg|degrees|n|wgs84)?",
)
_ON_A_MAP = (
    r"(point|coord|utm)?(x|east|easting)(coord|utm|m)?|utme",
    r"(point|coord|utm)?(y|north|northing)(coord|utm|m)?|utmn",
)
# A number that loses nothing as a float. One such as 007 or 12E3 is more likely a name.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})([.,]\d+)?")


@dataclass(frozen=True, eq=False)
class Places:
    """The features of a layer, or the rows of a table.

    Attributes
    ----------
    name : str
        What messages call the file.
    shapes : ndarray of shapely geometries of shape (n_features,)
        None for a feature without one.
    fields : pandas.DataFrame
        A row for each feature.
    crs : rasterio.crs.CRS or None
        That of the shapes, if it is known.
    locating_fields : tuple of str
        The fields that only say where a feature is, on the map or in its file.
    files : tuple of str
        Every file that was read.
    """

    name: str
    shapes: np.ndarray
    fields: pd.DataFrame
    crs: CRS | None
    locating_fields: tuple[str, ...] = ()
    files: tuple[str, ...] = ()

    def require_crs(self) -> CRS:
        """Give the CRS, and refuse places without one and those that cannot be in it."""
        if self.crs is None:
            raise HsiAeError(
                f"{self.name} does not say which CRS its coordinates are in; pass `points_crs`, such as "
                "EPSG:4326 for degrees or EPSG:32633 for UTM zone 33N"
            )
        beyond = (np.abs(shapely.bounds(self.shapes)) > (360, 90, 360, 90)).any(axis=1)
        if self.crs.is_geographic and beyond.any():
            x, y = shapely.get_coordinates(self.shapes[beyond])[0]
            raise HsiAeError(
                f"feature {beyond.argmax() + 1} of {self.name} is at {x:.10g}, {y:.10g}, which is no longitude "
                "and latitude; swap the two, or pass their CRS as `points_crs`"
            )
        return self.crs


def read_places(
    source: storage.Readable | pd.DataFrame,
    choose_layer: Callable[[list[str]], str],
    points_crs: str | CRS | None = None,
    xy: str | Sequence[str] | None = None,
    what: str = "points",
) -> Places:
    """Read the shapes and the fields of a vector file, a CSV file or a DataFrame.

    Parameters
    ----------
    source : str, path-like, open binary file or pandas.DataFrame
        A file's name gives its format. A GeoDataFrame gives its geometry and its CRS.
    choose_layer : callable
        Given the names of a vector file's layers, it gives the one to read.
    points_crs : str or CRS, optional
        The CRS of the coordinates, in place of any that the source states.
    xy : str or sequence of two str, optional
        The columns of a table that hold x and y.
    what : str
        What messages call the file's content.
    """
    crs = None if points_crs is None else parse_crs(points_crs, "points_crs")
    if isinstance(source, pd.DataFrame):
        # An index with a name, such as that of the plots, is a field too.
        is_field = set(source.index.names).isdisjoint([None, *source])
        places = _from_frame(source.reset_index(drop=not is_field), crs, xy)
    else:
        href = storage.href_of(source)
        name = storage.file_name(href)
        if not storage.exists(href):
            raise HsiAeError(f"{storage.redact(href)} does not exist")
        if name.lower().endswith(TABLE_SUFFIXES):
            places = replace(_from_table(read_table(href, verbatim=True), crs, xy, what), files=(href,))
        elif name.lower().endswith(VECTOR_SUFFIXES):
            places = _from_layer(href, choose_layer, what)
        else:
            raise HsiAeError(
                f"cannot read {what} from {name}; save them as GeoPackage, GeoJSON, shapefile or CSV"
            )
    return replace(places, crs=crs or places.crs)


def unique_names(names: Sequence[str]) -> list[str]:
    """Number the names that repeat an earlier one, as in ``plot``, ``plot_2``."""
    taken: dict[str, None] = {}
    for name in names:
        unique, count = name, 1
        while unique in taken:
            count += 1
            unique = f"{name}_{count}"
        taken[unique] = None
    return list(taken)


def _from_layer(href: str, choose_layer: Callable[[list[str]], str], what: str) -> Places:
    name = storage.file_name(href)
    try:
        with vector_datasets(href) as (datasets, files):
            dataset_of = {
                layer: each for each in datasets for layer, kind in pyogrio.list_layers(each) if kind
            }
            layer = choose_layer(list(dataset_of))
            key = pyogrio.read_info(dataset_of[layer], layer)["fid_column"]
            about, ids, geometries, columns = pyogrio.raw.read(
                dataset_of[layer], layer=layer, force_2d=True, return_fids=True, datetime_as_string=True
            )
    except (DataSourceError, DataLayerError) as error:
        raise HsiAeError(f"cannot read {what} from {name}: {storage.redact(error)}") from None
    # A GeoPackage's primary key, which may be the user's own id, is no field to GDAL.
    keys = {key: ids} if key and key not in about["fields"] else {}
    fields = pd.DataFrame(keys | dict(zip(about["fields"], columns, strict=True)), range(len(ids)))
    for field, dtype in zip(about["fields"], about["dtypes"], strict=True):
        if str(dtype).startswith("int") and fields[field].dtype.kind == "f":  # It has empty values.
            fields[field] = fields[field].astype("Int64")
    crs = CRS.from_user_input(about["crs"]) if about["crs"] else None
    return Places(name, shapely.from_wkb(geometries, on_invalid="fix"), fields, crs, tuple(keys), files)


def _from_frame(frame: pd.DataFrame, crs: CRS | None, xy: str | Sequence[str] | None) -> Places:
    name = "the DataFrame"
    if xy is None and hasattr(frame, "set_crs"):  # It is a GeoDataFrame.
        fields = pd.DataFrame(frame.drop(columns=frame.geometry.name)).rename(columns=str)
        return Places(name, frame.geometry.to_numpy(), fields, frame.crs and CRS.from_user_input(frame.crs))
    fields = frame.set_axis(unique_names(list(map(str, frame))), axis="columns")
    places = _from_table(
        Table(name, fields.astype("string").fillna("").astype(object), 0, ","), crs, xy, "points"
    )
    return replace(places, fields=fields)


def _from_table(table: Table, crs: CRS | None, xy: str | Sequence[str] | None, what: str) -> Places:
    cells = table.cells.set_axis(unique_names(list(table.cells)), axis="columns")
    columns = _coordinate_columns(list(cells), f"cannot read {what} from {table.name}", crs, xy)
    if crs is None and all(map(re.fullmatch, _IN_DEGREES, map(plain_name, columns))):
        crs = CRS.from_epsg(WGS84_EPSG)
    texts = cells[columns].map(plain_text)
    if crs and crs.is_geographic:  # No angle has thousands, so either mark is a decimal one.
        coordinates = table._replace(delimiter=",").to_numbers(texts.replace(",", ".", regex=True))
    else:
        coordinates = table.to_numbers(texts)
    shapes = shapely.points(coordinates)
    shapes[np.isnan(coordinates).any(axis=1)] = None
    fields = pd.DataFrame({name: _typed(table, cells[name]) for name in cells}).reset_index(drop=True)
    fields[columns] = coordinates
    return Places(table.name, shapes, fields, crs, tuple(columns))


def _coordinate_columns(
    names: list[str], refusal: str, crs: CRS | None, xy: str | Sequence[str] | None
) -> list[str]:
    """Find the columns of x and y. Of a pair in degrees and a pair on a map, the CRS decides."""
    if xy is not None:
        asked = xy.split(",") if isinstance(xy, str) else xy
        candidates = [[re.escape(plain_name(name)) for name in asked]]
    elif crs is None or crs.is_geographic:
        candidates = [list(_IN_DEGREES), list(_ON_A_MAP)]
    else:
        candidates = [list(_ON_A_MAP)]
    for patterns in candidates:
        found = [[name for name in names if re.fullmatch(each, plain_name(name))] for each in patterns]
        if list(map(len, found)) == [1, 1] and found[0] != found[1]:
            return [*found[0], *found[1]]
        if all(found):
            break
    problem = (
        "does not say which columns hold the coordinates" if xy is None else f"has no two columns {xy!r}"
    )
    raise HsiAeError(f"{refusal}: it {problem}; pass `xy='X,Y'` with two of: {', '.join(names)}")


def _typed(table: Table, texts: pd.Series) -> pd.Series:
    """Give a column as numbers if that loses nothing, and otherwise as its text. Empty cells are missing."""
    present = texts[texts != ""]
    is_list = table.delimiter == "," and present.str.contains(",").any()
    if len(present) and present.str.fullmatch(_PLAIN_NUMBER).all() and not is_list:
        with suppress(HsiAeError):
            numbers = pd.Series(table.to_numbers(texts.to_frame())[:, 0], texts.index)
            if numbers.nunique() == present.nunique():  # The plots 1.1 and 1.10 must stay apart.
                return numbers if present.str.contains("[.,]").any() else numbers.astype("Int64")
    return texts.where(texts != "").astype("string")
