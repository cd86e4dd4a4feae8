"""Class labels on a scene's grid, from a raster on any grid, an array, a vector file or a CSV file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import rasterio
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.reference.grids import align_by_map, align_by_shape, cells_per_pixel
from stac_hsi_ae.maps.reference.label_files import TABLE_SUFFIXES, VECTOR_SUFFIXES, open_raster
from stac_hsi_ae.scene.formats.envi.header import split_list
from stac_hsi_ae.scene.formats.gdal.errors import GDAL_ERRORS
from stac_hsi_ae.scene.formats.matlab import read_matrices
from stac_hsi_ae.scene.geolocation import Geolocation
from stac_hsi_ae.scene.metadata import Metadata

# What a user may pass as labels: a path, a URL, an open binary file or a (row, column) array.
LabelSource = storage.Readable | np.ndarray

# A class map has one byte a pixel, and one of its values is nodata.
MAX_CLASSES = 255


@dataclass(frozen=True, eq=False)
class Labels:
    """The labelled pixels of a scene, and their classes.

    Attributes
    ----------
    pixels : ndarray of int of shape (n_labelled,)
        The flat index of each pixel, ``row * width + column``, in rising order.
    classes : ndarray of int or str of shape (n_labelled,)
        The class of each pixel.
    names : dict of int to str
        The names of the classes, where a raster has them.
    colors : dict of int to tuple of int
        Their red, green, blue and alpha, where a raster has a colour table.
    unlabelled : int or None
        The value that was taken to mean no class although neither the file nor the user said so.
    files : tuple of str
        Every file that was read.
    """

    pixels: np.ndarray
    classes: np.ndarray
    names: dict[int, str] = field(default_factory=dict)
    colors: dict[int, tuple[int, ...]] = field(default_factory=dict)
    unlabelled: int | None = None
    files: tuple[str, ...] = ()


def read_labels(
    source: LabelSource,
    meta: Metadata,
    *,
    field: str | None = None,
    unlabelled: int | None = None,
    points_crs: str | CRS | None = None,
    xy: str | Sequence[str] | None = None,
    located: Geolocation | None = None,
) -> Labels:
    """Read labels and place them on a scene's grid.

    Parameters
    ----------
    source : str, path-like, open binary file or ndarray of shape (n_rows, n_columns)
        A raster of one band, a vector file, a CSV file of points, a .mat or .npy file, or an array. A file's
        name gives its format. A grid without georeferencing must have the scene's shape or a whole
        multiple of it. The cells of a finer grid vote by majority.
    meta : Metadata
        The scene's metadata.
    field : str, optional
        The attribute of a vector file, as ``FIELD`` or ``LAYER:FIELD``, or the variable of a .mat file.
    unlabelled : int, optional
        The value that means no class, as nodata and NaN do. In a grid with none of the three, the lowest
        value means no class if it is 0 or less and two classes remain.
    points_crs, xy : optional
        The CRS of a vector or CSV file, and the CSV's columns of coordinates, as for ``extract``.
    located : Geolocation, optional
        Where the pixels of a swath lie, so that a vector or CSV file can label them.

    Returns
    -------
    Labels
        At least one labelled pixel, of at most 255 classes.
    """
    if isinstance(source, np.ndarray):
        name = "the array of labels"
        labels = _from_array(source, meta, unlabelled, name)
    else:
        href = storage.href_of(source)
        name = storage.file_name(href)
        if name.lower().endswith((*VECTOR_SUFFIXES, *TABLE_SUFFIXES)):
            labels = _from_vectors(href, meta, field, unlabelled, points_crs, xy, located)
        else:
            labels = _from_file(href, meta, field, unlabelled)
    n_classes = len(np.unique(labels.classes))
    if n_classes == 0:
        raise HsiAeError(f"{name} labels no pixel of the scene; do the two overlap?")
    if n_classes > MAX_CLASSES:
        raise HsiAeError(f"{name} holds {n_classes:,} classes; the limit is {MAX_CLASSES}")
    return labels


def _from_file(href: str, meta: Metadata, field: str | None, unlabelled: int | None) -> Labels:
    if not storage.exists(href):
        raise HsiAeError(f"{storage.redact(href)} does not exist")
    name = storage.file_name(href)
    if name.lower().endswith((".mat", ".npy")):
        array = _read_npy(href) if name.lower().endswith(".npy") else _read_mat(href, meta, field)
        return replace(_from_array(array, meta, unlabelled, name), files=(href,))
    try:
        with open_raster(href) as (dataset, files):
            return replace(_from_raster(dataset, meta, unlabelled, name), files=files)
    except GDAL_ERRORS as error:
        raise HsiAeError(f"cannot read labels from {name}: {storage.redact(error)}") from None


def _from_vectors(
    href: str,
    meta: Metadata,
    field: str | None,
    unlabelled: int | None,
    points_crs: str | CRS | None,
    xy: str | Sequence[str] | None,
    located: Geolocation | None,
) -> Labels:
    from stac_hsi_ae.maps.reference import places, vectors  # pyogrio loads a second GDAL

    name = storage.file_name(href)
    if meta.transform is None and located is None:
        raise HsiAeError(f"{name} cannot be placed on a scene without a map grid; give labels as a raster")

    def choose_layer(layers: list[str]) -> str:
        """Take the layer from the start of ``field``, and leave there what it says beyond that."""
        nonlocal field
        layer, _, attribute = (field or "").partition(":")
        if layer in layers and (attribute or len(layers) > 1):
            field = attribute or None
            return layer
        if len(layers) != 1:
            raise HsiAeError(
                f"pass `field='LAYER:FIELD'` with one of the layers of {name}: {', '.join(layers)}"
            )
        return layers[0]

    found = places.read_places(href, choose_layer, points_crs, xy, "labels")
    if located is None and found.crs is None and vectors.lie_on_grid(found, meta):
        found = replace(found, crs=meta.crs)
    if located or (meta.crs and name.lower().endswith(TABLE_SUFFIXES)):
        found.require_crs()
    features = vectors.with_classes(found, field)
    pixels, classes = vectors.on_swath(features, located) if located else vectors.burn(features, meta, name)
    is_labelled = classes.astype(object) != unlabelled
    return Labels(pixels[is_labelled], classes[is_labelled], files=found.files)


def _read_npy(href: str) -> np.ndarray:
    with storage.open_binary(href) as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except HsiAeError:  # The server failed, which says nothing about the file.
            raise
        except ValueError as error:
            raise HsiAeError(f"{storage.file_name(href)} is not a NumPy array of numbers: {error}") from None


def _read_mat(href: str, meta: Metadata, variable: str | None) -> np.ndarray:
    """Read the named matrix, or else the only one that fits the scene."""
    matrices = read_matrices(href)
    if variable:
        candidates = [name for name in matrices if name == variable]
    else:
        fitting = [name for name, matrix in matrices.items() if cells_per_pixel(matrix.shape, meta)]
        candidates = fitting or list(matrices)
    if len(candidates) != 1:
        listed = ", ".join(f"{name} {matrix.shape}" for name, matrix in matrices.items()) or "none"
        raise HsiAeError(
            f"pass `field` with the variable of {storage.file_name(href)} that holds the labels: {listed}"
        )
    return matrices[candidates[0]]


def _from_array(array: np.ndarray, meta: Metadata, unlabelled: int | None, name: str) -> Labels:
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise HsiAeError(f"{name} must be numbers by (row, column), but is {array.dtype} {array.shape}")
    values = np.ma.filled(array.astype(np.float64), np.nan)
    return _from_grid(align_by_shape(values, meta, name), bool(np.isnan(values).any()), unlabelled, name)


def _from_raster(dataset: DatasetReader, meta: Metadata, unlabelled: int | None, name: str) -> Labels:
    if dataset.count != 1:
        raise HsiAeError(f"{name} has {dataset.count} bands, but labels are one band of classes")
    has_nodata = dataset.mask_flag_enums[0] != [MaskFlags.all_valid]
    both_on_maps = meta.transform is not None and not dataset.transform.is_identity
    if both_on_maps and (dataset.transform, dataset.shape) != (meta.transform, (meta.height, meta.width)):
        # The labels may cover far more than the scene, so GDAL reads only what it needs.
        grid = align_by_map(rasterio.band(dataset, 1), dataset.transform, dataset.crs, meta)
    else:
        values = dataset.read(1, masked=True, out_dtype=np.float64).filled(np.nan)
        has_nodata = has_nodata or bool(np.isnan(values).any())
        if both_on_maps:
            grid = align_by_map(values, dataset.transform, dataset.crs, meta)
        else:
            grid = align_by_shape(values, meta, name)
    names = _class_names(dataset)
    colors = dataset.colormap(1) if dataset.colorinterp[0] == ColorInterp.palette else {}
    if unlabelled is None and names.get(0, "").lower() == "unclassified":  # as ENVI calls it
        unlabelled = 0
    return replace(_from_grid(grid, has_nodata, unlabelled, name), names=names, colors=colors)


def _class_names(dataset: DatasetReader) -> dict[int, str]:
    """Read the names of the classes from an ENVI header, or from the tags of this package's class maps."""
    listed = dataset.tags(ns="ENVI").get("class_names")
    names = dict(enumerate(split_list(listed))) if listed else {}
    for key, name in dataset.tags(1).items():
        value = key.removeprefix("CLASS_")
        if value.isdigit():
            names[int(value)] = name
    return names


def _from_grid(grid: np.ndarray, has_nodata: bool, unlabelled: int | None, name: str) -> Labels:
    """Collect the labelled pixels of classes on the scene's grid, in which NaN stands for no class."""
    pixels = np.flatnonzero(np.isfinite(grid))
    values = grid.ravel()[pixels]
    distinct = np.unique(values)
    fractional = distinct[distinct != np.rint(distinct)]
    if len(fractional):
        raise HsiAeError(f"{name} holds {fractional[0]:g}, but classes are whole numbers")
    assumed = None
    if unlabelled is None and not has_nodata and len(distinct) > 2 and distinct[0] <= 0:
        unlabelled = assumed = int(distinct[0])
    if unlabelled is not None:
        is_labelled = values != unlabelled
        pixels, values = pixels[is_labelled], values[is_labelled]
    return Labels(pixels, values.astype(np.int64), unlabelled=assumed)
