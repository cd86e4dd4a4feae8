"""Holding a product's samples against those of its source, and against those of a rebuilt file."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.codec.verbatim import bits_of
from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.pixels.blocks import Block
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats.raw import Layout, RawScene
from stac_hsi_ae.scene.metadata import BAND_FIRST
from stac_hsi_ae.scene.windows import relative_window
from stac_hsi_ae.sources.originals import has_original_samples


class Part(NamedTuple):
    """The samples of one file or array, and for each of its bands the index in the product."""

    scene: Scene
    bands: list[int]

    def check_shape(self, product: Product) -> None:
        """Refuse samples of another shape or type than those bands of the product."""
        expected = (len(self.bands), *product.shape[1:])
        if (self.scene.shape, self.scene.meta.dtype) != (expected, product.meta.dtype):
            raise DamagedError(f"{self.scene.name} does not have the shape and type of the product")


def keeps_bound(decoded: np.ndarray, source: Block, bounds: np.ndarray) -> bool:
    """Tell whether decoded samples, of shape (n_bands, n_rows, n_columns), are true to the source's.

    Only a valid sample with a bound above zero may differ at all. Any other must come back bit for bit.
    """
    is_true = bits_of(decoded) == bits_of(source.samples)
    if decoded.dtype.kind == "f":
        with np.errstate(invalid="ignore", over="ignore"):
            errors = np.subtract(decoded, source.samples, dtype=np.float64)
        np.abs(errors, out=errors)
    else:
        # As an unsigned integer of the samples' width, this difference is exact even where it wraps.
        errors = bits_of(np.maximum(decoded, source.samples) - np.minimum(decoded, source.samples))
    is_within = errors <= bounds
    is_within &= bounds > 0
    if source.valid is not None:
        is_within &= source.valid
    return bool(np.all(is_true | is_within))


def compare_with_source(product: Product, parts: Sequence[Part], copy: Path | None = None) -> Scene:
    """Decode each tile once, and refuse the product unless it is true to these parts of its source.

    Parameters
    ----------
    product : Product
        The product.
    parts : sequence of Part
        They need not cover all bands, and there may be none.
    copy : Path, optional
        A new file that is to take the decoded samples.

    Returns
    -------
    Scene
        The product's samples. With ``copy``, reading them decodes nothing.
    """
    for part in parts:
        part.check_shape(product)
    if copy:
        copy.touch()
    # The chunks follow the source's blocks, so that none of those is unpacked twice.
    leading = parts[0].scene if parts else product
    blocks = product.replace(block_shape=leading.block_shape)
    chunks = blocks.chunks(tile=(product.tiling.rows, product.tiling.columns))
    for _ in map_threads(
        partial(_compare_chunk, product, parts, _combined_bounds(product, parts), copy), chunks
    ):
        pass
    return _DecodedCopy(product, copy) if copy else product


def holds_samples(part: Part, decoded: Scene, compare_masks: bool) -> bool:
    """Tell whether a rebuilt file has the bits of its bands of the decoded product, and perhaps its mask."""

    def is_equal(window: Window) -> bool:
        if not np.array_equal(bits_of(part.scene.read(window)), bits_of(decoded.read(window, part.bands))):
            return False
        expected = decoded.read_mask(window) if compare_masks else None
        if expected is None:
            return True
        mask = part.scene.read_mask(window)
        return mask is not None and np.array_equal(mask, expected)

    return all(list(map_threads(is_equal, part.scene.chunks())))


def _combined_bounds(product: Product, parts: Sequence[Part]) -> np.ndarray | None:
    """Give the bounds against the first source, if these parts may be that and not the one that was encoded.

    A product that is encoded again hands its record on, so the new product stands in for the first files.
    """
    if product.trailer.combined_max_error is None:
        return None
    if len(parts) == 1 and has_original_samples(parts[0].scene, product):
        return None
    return np.reshape(np.asarray(product.inherited_error()), (-1, 1, 1))


def _compare_chunk(
    product: Product, parts: Sequence[Part], combined: np.ndarray | None, copy: Path | None, chunk: Window
) -> None:
    decoded = product.read(chunk)
    if copy:
        with copy.open("r+b") as file:
            Layout.of(product.meta, BAND_FIRST).write(file, decoded, chunk)
    if not parts:
        return
    samples = decoded.copy()
    for part in parts:
        samples[part.bands] = part.scene.read(chunk)
    # Errors are computed as doubles, so a tile at a time bounds the memory.
    for _, tile in product.tiling.within(chunk):
        place = (slice(None), *relative_window(tile, chunk).toslices())
        bounds = product.error_bounds(decoded[place]) if combined is None else combined
        if not keeps_bound(decoded[place], product.block_of(samples[place], product.read_mask(tile)), bounds):
            raise DamagedError(
                f"a sample near row {tile.row_off}, column {tile.col_off} breaks the promised bound"
            )


class _DecodedCopy(RawScene):
    """A product's samples in a local file. The mask band is read from the product itself."""

    def __init__(self, product: Product, path: Path) -> None:
        super().__init__(str(path), Layout.of(product.meta, BAND_FIRST), product.meta, product.name)
        self._product = product

    def _read_mask(self, window: Window) -> np.ndarray | None:
        return self._product.read_mask(window)
