"""Points, lines and polygons with classes, burnt into a scene's grid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.features import rasterize
from rasterio.warp import transform

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.reference.class_names import find_class_field, unify_spelling
from stac_hsi_ae.scene.formats.gdal.errors import GDAL_ERRORS
from stac_hsi_ae.scene.metadata import Metadata

# A shape with an area of fewer pixels than this may miss every pixel's centre, so one of its points is
# burnt as well.
_SMALL_SHAPE_PIXELS = 4
_NO_CLASS = -1


class Features(NamedTuple):
    """The features of a layer that have both a geometry and a class."""

    shapes: np.ndarray  # (n_features,) of shapely geometries
    classes: np.ndarray  # (n_features,) of int or str
    crs: str | None


def read_features(datasets: Sequence[str], field: str | None, name: str) -> Features:
    """Read one layer's shapes and classes.

    Parameters
    ----------
    datasets : sequence of str
        What GDAL is to open. A zip file may give several.
    field : str or None
        ``FIELD``, ``LAYER`` or ``LAYER:FIELD``. What is left out must be unambiguous.
    name : str
        What messages call the file.
    """
    try:
        dataset, layer, field = _choose_layer(datasets, field, name)
        about, _, geometries, columns = pyogrio.raw.read(dataset, layer=layer, force_2d=True)
    except (DataSourceError, DataLayerError) as error:
        raise HsiAeError(f"cannot read labels from {name}: {storage.redact(error)}") from None
    position = find_class_field(list(about["fields"]), field, name)
    shapes, values = shapely.from_wkb(geometries, on_invalid="fix"), columns[position]
    usable = ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
    if values.dtype.kind in "biuf":
        usable &= np.isfinite(values)
        if (values[usable] % 1).any():
            raise HsiAeError(f"the field {about['fields'][position]} of {name} holds fractions, not classes")
        classes = values[usable].astype(np.int64)
    else:
        texts = np.array(unify_spelling("" if value is None else str(value) for value in values), str)
        usable &= texts != ""
        classes = texts[usable]
    if not usable.any():
        raise HsiAeError(f"{name} has no feature with both a geometry and a class")
    return Features(shapes[usable], classes, about["crs"])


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


def _choose_layer(datasets: Sequence[str], field: str | None, name: str) -> tuple[str, str, str | None]:
    """Return the dataset and the layer to read, and what ``field`` says beyond the layer."""
    dataset_of_layer = {
        layer: dataset
        for dataset in datasets
        for layer, geometry_type in pyogrio.list_layers(dataset)
        if geometry_type
    }
    layer, _, attribute = (field or "").partition(":")
    if layer in dataset_of_layer and (attribute or len(dataset_of_layer) > 1):
        return dataset_of_layer[layer], layer, attribute or None
    if len(dataset_of_layer) != 1:
        listed = ", ".join(dataset_of_layer)
        raise HsiAeError(f"pass `field='LAYER:FIELD'` with one of the layers of {name}: {listed}")
    layer, dataset = dataset_of_layer.popitem()
    return dataset, layer, field


def _in_scene_crs(features: Features, meta: Metadata, name: str) -> np.ndarray:
    if not (features.crs and meta.crs):
        return features.shapes

    def reproject(points: np.ndarray) -> np.ndarray:
        return np.column_stack(transform(features.crs, meta.crs, points[:, 0], points[:, 1]))

    try:
        return shapely.transform(features.shapes, reproject)
    except GDAL_ERRORS as error:
        raise HsiAeError(f"the coordinates of {name} are not in its CRS, {features.crs}: {error}") from None
