"""Class labels on a scene's grid, from a raster on any grid, an array or a vector file."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import rasterio
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.errors import RasterioError
from rasterio.warp import reproject

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.discovery.names import samples_of
from stac_hsi_ae.scene.formats.envi.header import split_list
from stac_hsi_ae.scene.formats.gdal import dataset as gdal
from stac_hsi_ae.scene.formats.matlab import read_matrices
from stac_hsi_ae.scene.metadata import Metadata

LabelSource = storage.Readable | np.ndarray

MAX_CLASSES = 255
VECTOR_SUFFIXES = (".gpkg", ".geojson", ".json", ".shp", ".fgb", ".kml", ".gml", ".zip")
_NO_CRS = CRS.from_epsg(3857)  # GDAL's warper wants one; the same on both sides changes nothing


@dataclass(frozen=True, eq=False)
class Labels:
    """``classes`` (n,) are whole numbers or text, at the rising flat ``pixels`` (row * width + column).

    ``names`` and ``colors`` are by class, where the file has them. ``unlabelled`` is a value that was taken
    to mean no class although the file does not say so.
    """

    pixels: np.ndarray
    classes: np.ndarray
    names: dict[Any, str] = field(default_factory=dict)
    colors: dict[Any, tuple[int, ...]] = field(default_factory=dict)
    unlabelled: int | None = None
    files: tuple[str, ...] = ()


def read_labels(
    source: LabelSource, meta: Metadata, *, field: str | None = None, unlabelled: int | None = None
) -> Labels:
    """Labels from a file or a (row, column) array, on the grid of ``meta``. A finer grid votes by majority.

    ``field`` names a vector file's attribute or a .mat file's variable. Nodata, NaN and ``unlabelled`` mean
    no class. A raster with none of them has its lowest value read so, if that is 0 or less and two classes
    remain.
    """
    where = "the array of labels" if isinstance(source, np.ndarray) else storage.file_name(source)
    if isinstance(source, np.ndarray):
        labels = _from_array(source, meta, unlabelled, where)
    elif not storage.exists(source):
        raise HsiAeError(f"{storage.redact(source)} does not exist")
    elif where.lower().endswith(VECTOR_SUFFIXES):
        from stac_hsi_ae.maps.reference.vectors import burn

        pixels, classes = burn(os.fspath(source), meta, field)
        kept = classes.astype(object) != unlabelled
        labels = Labels(pixels[kept], classes[kept])
    elif where.lower().endswith((".mat", ".npy")):
        labels = _from_array(_read_array(os.fspath(source), meta, field), meta, unlabelled, where)
    else:
        labels = _from_raster(os.fspath(source), meta, unlabelled, where)
    count = len(np.unique(labels.classes))
    if count == 0:
        raise HsiAeError(f"{where} labels no pixel of the scene; do the two overlap?")
    if count > MAX_CLASSES:
        raise HsiAeError(f"{where} holds {count:,} classes; the limit is {MAX_CLASSES}")
    return labels if labels.files or isinstance(source, np.ndarray) else replace(labels, files=(str(source),))


def _read_array(href: str, meta: Metadata, variable: str | None) -> np.ndarray:
    where = storage.file_name(href)
    if where.lower().endswith(".npy"):
        try:
            with storage.open_binary(href) as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            raise HsiAeError(f"{where} is not a NumPy array of numbers: {error}") from None
    matrices = read_matrices(href)
    fitting = [name for name, matrix in matrices.items() if _fineness(matrix.shape, meta)]
    names = [name for name in matrices if name == variable] if variable else fitting or list(matrices)
    if len(names) != 1:
        listed = ", ".join(f"{name} {matrix.shape}" for name, matrix in matrices.items()) or "none"
        raise HsiAeError(f"pass `field` with the variable of {where} that holds the labels: {listed}")
    return matrices[names[0]]


def _from_array(array: np.ndarray, meta: Metadata, unlabelled: int | None, where: str) -> Labels:
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise HsiAeError(f"{where} must be numbers by (row, column), but is {array.dtype} {array.shape}")
    values = np.ma.filled(array.astype(np.float64), np.nan)
    grid = _aligned(values, array.shape, None, None, meta, where, src_nodata=np.nan)
    return _sparse(grid, bool(np.isnan(values).any()), unlabelled, where)


def _from_raster(href: str, meta: Metadata, unlabelled: int | None, where: str) -> Labels:
    try:
        with gdal.open_dataset(samples_of(href) if where.lower().endswith(".hdr") else href) as dataset:
            if dataset.count != 1:
                raise HsiAeError(f"{where} has {dataset.count} bands, but labels are one band of classes")
            transform = None if dataset.transform.is_identity else dataset.transform
            if transform is None or meta.transform is None or (transform, dataset.shape) == _grid(meta):
                source = dataset.read(1, masked=True, out_dtype=np.float64).filled(np.nan)
                grid = _aligned(source, dataset.shape, transform, dataset.crs, meta, where, src_nodata=np.nan)
                declared = bool(np.isnan(source).any())
            else:
                grid = _aligned(rasterio.band(dataset, 1), dataset.shape, transform, dataset.crs, meta, where)
                declared = False
            declared |= dataset.mask_flag_enums[0] != [MaskFlags.all_valid]
            colors = dataset.colormap(1) if dataset.colorinterp[0] == ColorInterp.palette else {}
            names, files = _class_names(dataset), tuple(dataset.files)
    except RasterioError as error:
        raise HsiAeError(f"cannot read labels from {where}: {storage.redact(error)}") from None
    if unlabelled is None and names.get(0, "").lower() == "unclassified":
        unlabelled = 0
    return replace(_sparse(grid, declared, unlabelled, where), names=names, colors=colors, files=files)


def _grid(meta: Metadata) -> tuple[Affine | None, tuple[int, int]]:
    return meta.transform, (meta.height, meta.width)


def _class_names(dataset: Any) -> dict[Any, str]:
    """From an ENVI header, or from the tags that our own class maps carry."""
    listed = dataset.tags(ns="ENVI").get("class_names")
    tagged = {key.removeprefix("CLASS_"): name for key, name in dataset.tags(1).items()}
    return dict(enumerate(split_list(listed) if listed else ())) | {
        int(key): name for key, name in tagged.items() if key.isdigit()
    }


def _fineness(shape: tuple[int, ...], meta: Metadata) -> int | None:
    """How many cells of a grid of this shape lie along a pixel's side, if it can cover the same ground."""
    factor = shape[0] // meta.height
    return factor if factor and shape == (factor * meta.height, factor * meta.width) else None


def _aligned(
    source: Any,
    shape: tuple[int, ...],
    transform: Affine | None,
    crs: CRS | None,
    meta: Metadata,
    where: str,
    **options: Any,
) -> np.ndarray:
    """The values on the scene's grid, NaN where there are none."""
    target = meta.transform
    if transform is None or target is None:
        factor = _fineness(shape, meta)
        if factor is None:
            raise HsiAeError(
                f"{where} has {shape[0]} rows and {shape[1]} columns but the scene {meta.height} and "
                f"{meta.width}, and only georeferenced grids can be aligned"
            )
        if factor == 1:
            return source
        transform, target, crs = Affine.scale(2, -2), Affine.scale(2 * factor, -2 * factor), None
    grid = np.full((meta.height, meta.width), np.nan)
    crs = crs or meta.crs or _NO_CRS
    grids = {"src_transform": transform, "src_crs": crs, "dst_transform": target, "dst_crs": meta.crs or crs}
    reproject(source, grid, **grids, dst_nodata=np.nan, resampling=Resampling.mode, **options)
    # GDAL's vote reaches one pixel past the edge of the labels.
    covered = np.zeros(grid.shape, np.uint8)
    grids["src_transform"] = Affine(*np.multiply(tuple(transform)[:6], (*shape[::-1], 1) * 2))
    reproject(np.ones((1, 1), np.uint8), covered, **grids)
    grid[covered == 0] = np.nan
    return grid


def _sparse(grid: np.ndarray, declared: bool, unlabelled: int | None, where: str) -> Labels:
    pixels = np.flatnonzero(np.isfinite(grid))
    values = grid.ravel()[pixels]
    distinct = np.unique(values)
    if len(odd := distinct[distinct != np.rint(distinct)]):
        raise HsiAeError(f"{where} holds {odd[0]:g}, but classes are whole numbers")
    assumed = None
    if unlabelled is None and not declared and len(distinct) > 2 and distinct[0] <= 0:
        unlabelled = assumed = int(distinct[0])
    kept = values != (np.nan if unlabelled is None else unlabelled)
    return Labels(pixels[kept], values[kept].astype(np.int64), unlabelled=assumed)
