"""Points, lines and polygons with classes, burnt into a scene's grid."""

from typing import Any

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio import Affine
from rasterio._err import CPLE_BaseError
from rasterio.features import rasterize
from rasterio.warp import transform

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.reference.tables import class_field, same_spelling
from stac_hsi_ae.scene.metadata import Metadata


def burn(href: str, meta: Metadata, field: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Flat pixel indices and their classes. ``field`` may be ``LAYER:FIELD``.

    A polygon labels the pixels whose centres it holds, and always one. Pixels that two classes claim get
    none.
    """
    where = storage.file_name(href)
    if meta.transform is None:
        raise HsiAeError(f"{where} cannot be placed on a scene without a map grid; give labels as a raster")
    shapes, values, crs = _read(href, field, where)
    if crs and meta.crs:
        try:
            shapes = shapely.transform(shapes, lambda xy: np.column_stack(transform(crs, meta.crs, *xy.T)))
        except CPLE_BaseError as error:
            raise HsiAeError(f"the coordinates of {where} are not in its CRS, {crs}: {error}") from None
    classes, index = np.unique(values, return_inverse=True)
    specks = shapely.area(shapes) < 4 * abs(meta.transform.determinant)
    shapes = np.concatenate([shapes, shapely.point_on_surface(shapes[specks])])
    index = np.concatenate([index, index[specks]])
    # Later shapes cover earlier ones, so the two orders agree just where one class is alone.
    order = np.argsort(index, kind="stable")
    highest, lowest = (
        _burnt(shapes[each], index[each], meta.shape[1:], meta.transform) for each in (order, order[::-1])
    )
    pixels = np.flatnonzero((highest == lowest) & (highest >= 0))
    return pixels, classes[highest[pixels]]


def _burnt(shapes: np.ndarray, values: np.ndarray, shape: tuple[int, ...], grid: Affine) -> np.ndarray:
    return rasterize(zip(shapes, values, strict=True), shape, fill=-1, transform=grid, dtype="int32").ravel()


def _read(href: str, field: str | None, where: str) -> tuple[np.ndarray, np.ndarray, Any]:
    """The features that have both a geometry and a class, and their CRS."""
    try:
        layers = [name for name, kind in pyogrio.list_layers(href) if kind]
        layer, _, name = (field or "").partition(":")
        if layer in layers and (name or len(layers) > 1):
            field = name or None
        elif len(layers) == 1:
            layer = layers[0]
        else:
            raise HsiAeError(
                f"pass `field='LAYER:FIELD'` with one of the layers of {where}: {', '.join(layers)}"
            )
        about, _, geometries, columns = pyogrio.raw.read(href, layer=layer, force_2d=True)
    except (DataSourceError, DataLayerError) as error:
        raise HsiAeError(f"cannot read labels from {where}: {storage.redact(error)}") from None
    at = class_field(list(about["fields"]), field, where)
    shapes, values = shapely.from_wkb(geometries, on_invalid="fix"), columns[at]
    kept = ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
    if values.dtype.kind in "biuf":
        kept &= np.isfinite(values)
        if (values[kept] % 1).any():
            raise HsiAeError(f"the field {about['fields'][at]} of {where} holds fractions, not classes")
        values = values[kept].astype(np.int64)
    else:
        values = np.array(same_spelling("" if value is None else str(value) for value in values), str)
        kept &= values != ""
        values = values[kept]
    if not kept.any():
        raise HsiAeError(f"{where} has no feature with both a geometry and a class")
    return shapes[kept], values, about["crs"]
