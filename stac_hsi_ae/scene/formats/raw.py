"""Uncompressed samples in a file, in any order of the axes: the body of ENVI, .npy and plain TIFF files."""

import math
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats.axes import Axes, band_first
from stac_hsi_ae.scene.metadata import BAND_FIRST, Metadata

_BATCH_BYTES = 1 << 20  # read and transposed at once: small enough to stay in the processor's cache


@dataclass(frozen=True)
class Layout:
    """A C-ordered array of ``shape`` whose axes are ``order``, with ``gap`` bytes after each plane."""

    order: Axes
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int = 0
    gap: int = 0

    @classmethod
    def of(cls, meta: Metadata, order: Axes, offset: int = 0, gap: int = 0) -> "Layout":
        shape = tuple(meta.shape[BAND_FIRST.index(axis)] for axis in order)
        return cls(order, shape, meta.dtype, offset, gap)

    @property
    def end(self) -> int:
        return self.position(self.shape[0], 0, 0) - self.gap

    def position(self, plane: int, line: int, sample: int) -> int:
        index = (plane * self.shape[1] + line) * self.shape[2] + sample
        return self.offset + index * self.dtype.itemsize + plane * self.gap

    def read(self, file: Any, window: Window, bands: list[int]) -> np.ndarray:
        """A (band, row, column) block. Whole lines are read, a batch at a time, and then cut."""
        rows, columns = window.toranges()
        wanted = {"band": bands, "row": range(*rows), "column": range(*columns)}
        planes, lines, samples = (wanted[axis] for axis in self.order)
        block = np.empty((len(bands), window.height, window.width), self.dtype.newbyteorder("="))
        target = block.transpose([BAND_FIRST.index(axis) for axis in self.order])
        first = min(lines)
        span = (max(lines) + 1 - first, self.shape[2])
        batch = max(_BATCH_BYTES // (math.prod(span) * self.dtype.itemsize), 1)
        buffer = np.empty((min(batch, len(planes)), *span), self.dtype)
        cut = (slice(None), _index([line - first for line in lines]), _index(list(samples)))
        for start in range(0, len(planes), batch):
            some = planes[start : start + batch]
            for plane, part in zip(some, buffer, strict=False):
                file.seek(self.position(plane, first, 0))
                if file.readinto(part.reshape(-1).view(np.uint8)) != part.nbytes:
                    raise EOFError
            target[start : start + batch] = buffer[: len(some)][cut]
        return block

    def write(self, file: IO[bytes], block: np.ndarray, window: Window, first_band: int = 0) -> None:
        """Put a (band, row, column) block in its place. Threads may do so at once, each with its own file."""
        corner = {"band": first_band, "row": window.row_off, "column": window.col_off}
        top, first, left = (corner[axis] for axis in self.order)
        for plane, part in enumerate(block.transpose([BAND_FIRST.index(axis) for axis in self.order]), top):
            part = np.ascontiguousarray(part, self.dtype)
            for line, run in enumerate([part] if part.shape[1] == self.shape[2] else part, first):
                file.seek(self.position(plane, line, left))
                file.write(run.data)


class RawScene(Scene):
    def __init__(self, href: str, layout: Layout, meta: Metadata, name: str) -> None:
        super().__init__(meta, name, href)
        self.files, self._data, self._layout = [href], href, layout
        fastest = [axis for axis in layout.order if axis != "band"][-1]
        self.block_shape = (1, meta.width) if fastest == "column" else (meta.height, 1)

    def _open(self) -> Any:
        return storage.open_binary(self._data)

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        try:
            with self._open() as file:
                return self._layout.read(file, window, bands)
        except EOFError:
            raise HsiAeError(f"{storage.redact(self._data)} ends early; the file is incomplete") from None


def scene_shape(layout: Layout) -> tuple[int, ...]:
    return tuple(layout.shape[axis] for axis in band_first(layout.order))


def _index(wanted: list[int]) -> slice | list[int]:
    """A slice where one will do, since it makes no copy."""
    span = range(wanted[0], wanted[0] + len(wanted))
    return slice(span.start, span.stop) if wanted == list(span) else wanted
