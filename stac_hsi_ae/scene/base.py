"""A scene: metadata, and samples that are read by window."""

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import xxhash
from rasterio.windows import Window, intersect

from stac_hsi_ae import storage
from stac_hsi_ae.engine.cores import thread_count
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.pixels.blocks import Block, Pixels
from stac_hsi_ae.pixels.validity import valid_samples
from stac_hsi_ae.scene import metadata_json
from stac_hsi_ae.scene.metadata import Metadata

CHUNK_BYTES = 32 << 20
TILE = (64, 128)
HASHED_WHOLE = 64 << 20
_ALL_CHUNKS_BYTES = 128 << 20


class Scene(ABC):
    """Subclasses implement ``_read`` and, with a mask band, ``_read_mask``.

    They must be picklable, and safe to read from several threads at once.
    """

    meta: Metadata
    name: str = "scene"
    href: str | None = None
    files: Sequence[str] = ()  # those that hold the samples and the metadata
    companion_files: Mapping[str, str] = MappingProxyType({})  # the companions that are files of their own
    not_kept: Sequence[str] = ()  # what the source holds that neither the scene nor its companions do
    block_shape: tuple[int, int] = (1, 1)  # rows and columns that the source can only read together

    def __init__(self, meta: Metadata, name: str = "scene", href: str | None = None) -> None:
        self.meta, self.name, self.href = meta, name, href

    def __repr__(self) -> str:
        bands, height, width = self.shape
        return f"<{type(self).__name__} {self.name!r}: {bands} bands, {height} x {width}, {self.meta.dtype}>"

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.meta.shape

    @cached_property
    def companions(self) -> dict[str, str]:
        """Further files of the source to carry as assets, by key. They last as long as the scene does."""
        return self._find_companions() | dict(self.companion_files)

    def _find_companions(self) -> dict[str, str]:
        return {}

    def inherited_error(self) -> np.ndarray | None:
        """How far each band may already lie from the first source, if this scene is a decoded product."""
        return None

    @abstractmethod
    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        """(band, row, column) for a window of whole numbers inside the scene, in any layout or byte order."""

    def _read_mask(self, window: Window) -> np.ndarray | None:
        return None

    def read(self, window: Window | None = None, bands: Sequence[int] | None = None) -> np.ndarray:
        """Samples as stored, as a C-contiguous (band, row, column) array. Bands are zero-based."""
        block = self._read(self.checked_window(window), self.checked_bands(bands))
        return np.ascontiguousarray(block, self.meta.dtype)

    def read_mask(self, window: Window | None = None) -> np.ndarray | None:
        """The mask band as (row, column), True where valid, or None when the scene has none."""
        return self._read_mask(self.checked_window(window)) if self.meta.has_mask else None

    def read_block(self, window: Window | None = None, bands: Sequence[int] | None = None) -> Block:
        """Read the samples together with their validity and the mask band."""
        return self.block_of(self.read(window, bands), self.read_mask(window))

    def read_pixels(self, window: Window | None = None) -> Pixels:
        """Read a window as a list of pixels, row by row, each numbered ``row * width + column``."""
        rows, columns = np.ogrid[self.checked_window(window).toslices()]
        return self.read_block(window).pixels(rows * self.meta.width + columns)

    def block_of(self, samples: np.ndarray, mask: np.ndarray | None = None) -> Block:
        """Add their validity to samples that were read from this scene."""
        return Block(samples, valid_samples(samples, self.meta.stored_nodata, mask), mask)

    def chunks(
        self,
        area: Window | None = None,
        *,
        tile: tuple[int, int] = TILE,
        workers: int | None = None,
        max_bytes: int | None = None,
    ) -> list[Window]:
        """Cut the scene, or an area of it, into windows of whole tiles that follow the source's own blocks.

        Each is one tile or at most ``max_bytes``. By default they are sized to keep ``workers`` busy, who
        are by default this machine's threads.
        """
        count, height, width = self.shape
        area, pixel_bytes = self.checked_window(area), count * self.meta.dtype.itemsize
        rows, columns = (
            min(-(-block // step) * step, side)
            for block, step, side in zip(self.block_shape, tile, (height, width), strict=True)
        )
        if max_bytes is None:
            workers = workers or thread_count()
            share = min(area.height * area.width * pixel_bytes // (4 * workers), CHUNK_BYTES // 2)
            # Neither a block nor a row of blocks is split without need, since each part would read all of it.
            wholes = [columns, width] if area.height >= rows * workers else [columns]
            sizes = [rows * side * pixel_bytes for side in wholes]
            most = _ALL_CHUNKS_BYTES // min(workers, thread_count())
            max_bytes = max([share, min(sizes[0], most), *(size for size in sizes if size <= most)])
        pixels, whole = max_bytes // pixel_bytes, Window(0, 0, width, height)
        if rows * columns <= pixels:
            chunks = list(_split(whole, (rows, columns), pixels))
        else:
            chunks = [
                part for block in _split(whole, (rows, columns), 0) for part in _split(block, tile, pixels)
            ]
        return [chunk.intersection(area) for chunk in chunks if intersect(chunk, area)]

    def replace(self, **changes: Any) -> Self:
        """Make a copy with another ``meta``, ``name``, ``href``, ``files``, ``companion_files`` or ``not_kept``."""
        twin = copy.copy(self)
        vars(twin).pop("companions", None)
        vars(twin).update(changes)
        return twin

    def fingerprint(self) -> str:
        """A cheap identity: equal for the same source, and different once it has changed.

        Small local files count by their content, other files by their size and time of change.
        """
        digest = xxhash.xxh3_128(json.dumps(metadata_json.to_dict(self.meta), sort_keys=True).encode())
        for file in self.files:
            found = storage.stat(file)
            if found.version and (storage.is_remote(file) or found.size > HASHED_WHOLE):
                digest.update(f"{found.size} {found.version}".encode())
            else:
                for start in range(0, found.size, HASHED_WHOLE):
                    digest.update(storage.read_bytes(file, start, HASHED_WHOLE))
        if not self.files:
            for window in self.chunks(max_bytes=CHUNK_BYTES):
                digest.update(self.read(window).data)
                if (mask := self.read_mask(window)) is not None:
                    digest.update(mask.tobytes())
        return digest.hexdigest()

    def checked_window(self, window: Window | None) -> Window:
        _, height, width = self.shape
        if window is None:
            return Window(0, 0, width, height)
        left, top, columns, rows = sides = window.flatten()
        inside = 0 <= left < left + columns <= width and 0 <= top < top + rows <= height
        if not inside or any(side != int(side) for side in sides):
            raise HsiAeError(
                f"the window of {columns} columns and {rows} rows at column {left}, row {top} is not whole "
                f"pixels inside {self.name}, which has {width} columns and {height} rows"
            )
        return Window(*map(int, sides))

    def checked_bands(self, bands: Sequence[int] | None) -> list[int]:
        count = self.shape[0]
        if bands is None:
            return list(range(count))
        if len(bands) == 0 or not all(0 <= band < count for band in bands):
            raise HsiAeError(f"{self.name} has {count} bands, so band indices run from 0 to {count - 1}")
        return [int(band) for band in bands]


class ArrayScene(Scene):
    """A (band, row, column) array in memory. ``mask`` is (row, column), True where valid."""

    def __init__(
        self,
        array: np.ndarray,
        meta: Metadata | None = None,
        mask: np.ndarray | None = None,
        name: str = "scene",
    ) -> None:
        if array.ndim != 3:
            raise HsiAeError(
                f"a scene is a (band, row, column) array, but this one has the shape {array.shape}"
            )
        if np.ma.is_masked(array):
            raise HsiAeError("a masked array is not a scene; fill it with NaN or a nodata value first")
        meta = meta or Metadata.plain(array.shape, array.dtype)
        if (meta.shape, meta.dtype.name) != (array.shape, array.dtype.name):
            raise HsiAeError(
                f"the array is {array.dtype} {array.shape}, its metadata {meta.dtype} {meta.shape}"
            )
        if mask is not None and mask.shape != array.shape[1:]:
            raise HsiAeError(f"the mask has the shape {mask.shape}, the scene's bands {array.shape[1:]}")
        super().__init__(replace(meta, has_mask=mask is not None), name)
        self._array, self._mask = np.asarray(array), None if mask is None else mask.astype(bool)

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        return self._array[bands, *window.toslices()]

    def _read_mask(self, window: Window) -> np.ndarray | None:
        return None if self._mask is None else self._mask[window.toslices()].copy()


class Subset(Scene):
    """A window and some bands of another scene."""

    def __init__(
        self, scene: Scene, window: Window | None = None, bands: Sequence[int] | None = None
    ) -> None:
        self._scene, self._window, self._bands = (
            scene,
            scene.checked_window(window),
            scene.checked_bands(bands),
        )
        super().__init__(scene.meta.window(self._window, self._bands), scene.name, scene.href)
        self.files, self.companion_files, self.block_shape = (
            scene.files,
            scene.companion_files,
            scene.block_shape,
        )
        dropped = scene.shape[0] - len(set(self._bands))
        self.not_kept = [*scene.not_kept, *([f"{dropped} bands that were not chosen"] if dropped else [])]

    def _find_companions(self) -> dict[str, str]:
        return self._scene.companions

    def inherited_error(self) -> np.ndarray | None:
        errors = self._scene.inherited_error()
        return None if errors is None else errors[self._bands]

    def fingerprint(self) -> str:
        return xxhash.xxh3_128_hexdigest(f"{self._scene.fingerprint()} {self._window} {self._bands}".encode())

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        return self._scene.read(moved(window, self._window, 1), [self._bands[band] for band in bands])

    def _read_mask(self, window: Window) -> np.ndarray | None:
        return self._scene.read_mask(moved(window, self._window, 1))


def moved(window: Window, origin: Window, sign: int) -> Window:
    """The window with the corner of ``origin`` added (sign 1) or taken away (sign -1)."""
    left, top = window.col_off + sign * origin.col_off, window.row_off + sign * origin.row_off
    return Window(left, top, window.width, window.height)


def stem(href: storage.Href) -> str:
    return Path(storage.file_name(href)).stem


def _split(area: Window, unit: tuple[int, int], pixels: int) -> Iterator[Window]:
    """Cut an area into windows of whole units, as wide and then as tall as ``pixels`` allows."""
    rows, columns = min(unit[0], area.height), min(unit[1], area.width)
    if rows * area.width <= pixels:
        rows, columns = rows * (pixels // (rows * area.width)), area.width
    else:
        units = -(-area.width // columns)
        parts = -(-units // max(pixels // (rows * columns), 1))
        columns *= -(-units // parts)
    for top in range(0, area.height, rows):
        for left in range(0, area.width, columns):
            height, width = min(rows, area.height - top), min(columns, area.width - left)
            yield Window(area.col_off + left, area.row_off + top, width, height)
