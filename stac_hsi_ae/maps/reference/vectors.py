"""Points, lines and polygons with classes, burnt into a scene's grid or placed on a swath."""

from typing import NamedTuple

import numpy as np
import shapely
from rasterio.crs import CRS
from rasterio.features import rasterize
from rasterio.warp import transform

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.reference.class_names import find_class_field, unify_spelling
from stac_hsi_ae.maps.reference.coverage import covered_pixels
from stac_hsi_ae.maps.reference.places import Places
from stac_hsi_ae.scene.formats.gdal.errors import GDAL_ERRORS
from stac_hsi_ae.scene.geolocation import Geolocation
from stac_hsi_ae.scene.metadata import Metadata

# A shape with an area of fewer pixels than this may miss every pixel's centre, so one of its points is
# burnt as well.
_SMALL_SHAPE_PIXELS = 4
_NO_CLASS = -1


class Features(NamedTuple):
    """The features of a layer that have both a geometry and a class."""

    shapes: np.ndarray  # (n_features,) of shapely geometries
    classes: np.ndarray  # (n_features,) of int or str
    crs: CRS | None


def with_classes(places: Places, field: str | None) -> Features:
    """Keep the places that have a geometry and a class. Without ``field``, its name must be unambiguous."""
    names = [name for name in places.fields if name not in places.locating_fields or field is not None]
    column = places.fields[names[find_class_field(names, field, places.name)]]
    usable = ~(shapely.is_missing(places.shapes) | shapely.is_empty(places.shapes))
    if column.dtype.kind in "biuf":
        values = column.to_numpy(float, na_value=np.nan)
        usable &= np.isfinite(values)
        if (values[usable] % 1).any():
            raise HsiAeError(f"the field {column.name} of {places.name} holds fractions, not classes")
        classes = column[usable].to_numpy(np.int64)
    else:
        texts = np.array(unify_spelling(map(str, column.fillna(""))), str)
        usable &= texts != ""
        classes = texts[usable]
    if not usable.any():
        raise HsiAeError(f"{places.name} has no feature with both a geometry and a class")
    return Features(places.shapes[usable], classes, places.crs)


def lie_on_grid(places: Places, meta: Metadata) -> bool:
    """Tell whether most places fall inside a scene if they are in its CRS, which is then no accident."""
    assert meta.transform is not None
    columns, rows = ~meta.transform @ tuple(shapely.get_coordinates(places.shapes).T)
    is_inside = (columns >= 0) & (columns < meta.width) & (rows >= 0) & (rows < meta.height)
    return bool(2 * is_inside.sum() > len(is_inside))


def burn(features: Features, meta: Metadata, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Find the flat indices of the pixels that features label on a scene's map grid, and their classes.

    A polygon labels the pixels whose centres it holds, and a small one at least one pixel. A pixel that two
    classes claim gets none.
    """
    assert meta.transform is not None
    shapes = _in_scene_crs(features, meta, name)
    classes, class_index = np.unique(features.classes, return_inverse=True)
    is_small = shapely.area(shapes) < _SMALL_SHAPE_PIXELS * abs(meta.transform.determinant)
    shapes = np.concatenate([shapes, shapely.point_on_surface(shapes[is_small])])
    class_index = np.concatenate([class_index, class_index[is_small]])

    def burn_in_order(order: np.ndarray) -> np.ndarray:
        pairs = zip(shapes[order], class_index[order], strict=True)
        size = meta.height, meta.width
        return rasterize(pairs, size, fill=_NO_CLASS, transform=meta.transform, dtype="int32").ravel()

    # Later shapes cover earlier ones, so the two orders agree just where one class is alone.
    rising = np.argsort(class_index, kind="stable")
    highest, lowest = burn_in_order(rising), burn_in_order(rising[::-1])
    pixels = np.flatnonzero((highest == lowest) & (highest != _NO_CLASS))
    return pixels, classes[highest[pixels]]


def on_swath(features: Features, located: Geolocation) -> tuple[np.ndarray, np.ndarray]:
    """Do as `burn` does, with the pixels of a swath that ``extract`` would give each feature."""
    coverage = covered_pixels(features.shapes, features.crs, 0, located)
    classes, class_index = np.unique(features.classes, return_inverse=True)
    flat = coverage.rows * located.latitude.meta.width + coverage.columns
    claimed, claiming = np.unique([flat, class_index[coverage.features]], axis=1)
    pixels, firsts, n_claims = np.unique(claimed, return_index=True, return_counts=True)
    return pixels[n_claims == 1], classes[claiming[firsts[n_claims == 1]]]


def _in_scene_crs(features: Features, meta: Metadata, name: str) -> np.ndarray:
    if not (features.crs and meta.crs):
        return features.shapes

    def reproject(points: np.ndarray) -> np.ndarray:
        return np.column_stack(transform(features.crs, meta.crs, points[:, 0], points[:, 1]))

    try:
        return shapely.transform(features.shapes, reproject)
    except GDAL_ERRORS as error:
        raise HsiAeError(f"the coordinates of {name} are not in its CRS, {features.crs}: {error}") from None
