"""Choosing the pages of a source's TIFF whose blocks can be written again."""

import logging
import math
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.delivery.formats.tiff.compression import read_compression
from stac_hsi_ae.delivery.formats.tiff.grid import Grid
from stac_hsi_ae.delivery.formats.tiff.overviews import MAX_BAND_BYTES, find_resamplings
from stac_hsi_ae.delivery.formats.tiff.plan import MAX_MASK_BYTES, Page, is_overview_shape
from stac_hsi_ae.delivery.formats.tiff.structure import Directory, declares_frames
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.cube_file import CubeFile
from stac_hsi_ae.scene.formats.gdal.pages import band_pages
from stac_hsi_ae.scene.formats.gdal.sidecars import OVERVIEWS, PAGES

# A page as the plan describes it, and as the file holds it.
Chosen = tuple[Page, Directory]

_log = logging.getLogger(__name__)


def choose_pages(
    file: BinaryIO, directories: list[Directory], cube: CubeFile, samples: Scene
) -> list[Chosen]:
    """Choose the cube, the overviews that can be computed from it, and a COG's masks, which lie among them.

    Raises
    ------
    ValueError
        If the cube cannot be written again, or no overview of an .ovr file can.
    """
    if cube.variable == PAGES:
        return _choose_bands(file, directories, samples)
    chosen = []
    if cube.variable != OVERVIEWS:
        grid, page = _describe(file, directories[0], samples)
        if grid.shape != samples.shape:
            raise ValueError("its first page is not the cube")
        chosen.append((page, directories[0]))
    stored = [each for each in directories[len(chosen) :] if _is_overview(each, samples)]
    overviews = _computable(file, stored, samples)
    if not chosen and not overviews:
        raise ValueError("no resampling of the cube gives its overviews")
    if len(overviews) < len(stored):
        _log.warning(
            "%s: %d of its overviews are kept beside its product, because no resampling of the cube gives them",
            storage.redact(cube.href),
            len(stored) - len(overviews),
        )
    chosen += overviews
    if declares_frames(file) and any(page.compression for page, _ in chosen):
        sizes = {(each.page.imagelength, each.page.imagewidth) for _, each in chosen}
        masks = [each for each in directories if each.page.is_mask and each.page.shape in sizes]
        if sum(mask.counts.sum() for mask in masks) <= MAX_MASK_BYTES:
            chosen += [(Page(*mask.tables()), mask) for mask in masks]
    return chosen


def _choose_bands(file: BinaryIO, directories: list[Directory], samples: Scene) -> list[Chosen]:
    """Choose the pages of a file that has one for each band. Their overviews are kept as they are."""
    offsets = {page.offset for page in band_pages([directory.page for directory in directories])}
    stored = [directory for directory in directories if directory.page.offset in offsets]
    if len(stored) != samples.shape[0]:
        raise ValueError("its pages are not the cube")
    return [
        (replace(_describe(file, directory, samples)[1], band=band), directory)
        for band, directory in enumerate(stored)
    ]


def _describe(file: BinaryIO, directory: Directory, samples: Scene) -> tuple[Grid, Page]:
    grid = directory.grid(samples.meta.dtype)
    tables = directory.tables()
    compression = read_compression(file, directory, grid)
    grid.check(compression is not None)
    if len(grid) != len(directory.offsets):
        raise ValueError("its tables do not list each block once")
    if compression and compression.method.startswith("LERC") and grid.depth > 1 and _has_lone_nan(samples):
        raise ValueError("some versions of libtiff misplace NaN in LERC blocks of several bands")
    return grid, Page(*tables, grid, compression)


def _has_lone_nan(samples: Scene) -> bool:
    """Tell whether any pixel is NaN in some bands and not in all."""
    if samples.meta.dtype.kind != "f":
        return False
    masks = (np.isnan(samples.read(chunk)) for chunk in samples.chunks())
    return any((is_nan != is_nan[0]).any() for is_nan in masks)


def _is_overview(directory: Directory, samples: Scene) -> bool:
    page = directory.page
    return page.is_reduced and not page.is_mask and page.samplesperpixel == samples.shape[0]


def _computable(file: BinaryIO, stored: list[Directory], samples: Scene) -> list[Chosen]:
    """Give the overviews that a resampling reproduces, from the largest down."""
    candidates: list[Chosen] = []
    grids = {}
    larger = samples.shape
    for directory in sorted(stored, key=lambda each: each.page.size, reverse=True):
        with suppress(ValueError):
            grid, page = _describe(file, directory, samples)
            band_bytes = math.prod(grid.shape[1:]) * grid.dtype.itemsize
            if is_overview_shape(grid.shape, larger) and band_bytes <= MAX_BAND_BYTES:
                candidates.append((page, directory))
                grids[directory.page.offset] = grid
                larger = grid.shape
    resamplings = find_resamplings(file, grids, samples) if grids else []
    return [
        (replace(page, resampling=resampling), directory)
        for (page, directory), resampling in zip(candidates, resamplings, strict=False)
    ]
