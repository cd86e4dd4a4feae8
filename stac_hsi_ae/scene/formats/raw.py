"""Uncompressed samples in a file, in any order of the axes: the body of ENVI, .npy and plain TIFF files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any, BinaryIO, Unpack

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene, SourceFields
from stac_hsi_ae.scene.cube_file import CubeFile
from stac_hsi_ae.scene.formats.axes import Axes, reorder
from stac_hsi_ae.scene.metadata import BAND_FIRST, Metadata

# The bytes that are read and transposed at once: few enough to stay in the processor's cache.
_BATCH_BYTES = 1 << 20


@dataclass(frozen=True)
class Layout:
    """Where the samples of a cube lie in a file.

    Whatever they mean, the three axes are called plane, line and sample, from the slowest to the fastest.

    Attributes
    ----------
    order : tuple of str
        Which of the axes is the band, the row and the column.
    shape : tuple of int
        The numbers of planes, lines and samples.
    dtype : numpy.dtype
        The type of the samples, with the file's byte order.
    offset : int
        The bytes before the first plane.
    gap : int
        The bytes between two planes.
    """

    order: Axes
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int = 0
    gap: int = 0

    @classmethod
    def of(cls, meta: Metadata, order: Axes, offset: int = 0, gap: int = 0) -> "Layout":
        """Lay out a scene with its axes in this order."""
        return cls(order, reorder(meta.shape, BAND_FIRST, order), meta.dtype, offset, gap)

    @property
    def end(self) -> int:
        """The position of the byte after the last sample."""
        return self.position(self.shape[0], 0, 0) - self.gap

    def cube_file(self, href: str, format: str = "raw") -> CubeFile:
        """Describe a file whose samples, once unpacked, lie like this."""
        bands = tuple(range(self.shape[self.order.index("band")]))
        return CubeFile(
            href, format, bands, self.order, offset=self.offset, is_big_endian=self.dtype.str[0] == ">"
        )

    def position(self, plane: int, line: int, sample: int) -> int:
        """Compute the position of a sample's first byte."""
        index = (plane * self.shape[1] + line) * self.shape[2] + sample
        return self.offset + index * self.dtype.itemsize + plane * self.gap

    def read(self, file: Any, window: Window, bands: list[int], out: np.ndarray) -> None:
        """Fill ``out``, which is (band, row, column), or raise EOFError if the file is too short.

        From each plane, one run of whole lines is read and then cut.
        """
        rows, columns = window.toranges()
        wanted: list[Sequence[int]] = [bands, range(*rows), range(*columns)]
        planes, lines, samples = reorder(wanted, BAND_FIRST, self.order)
        first_line = min(lines)
        run_shape = (max(lines) + 1 - first_line, self.shape[2])
        cut = (slice(None), _as_index([line - first_line for line in lines]), _as_index(list(samples)))
        batch_size = max(_BATCH_BYTES // (math.prod(run_shape) * self.dtype.itemsize), 1)
        runs = np.empty((min(batch_size, len(planes)), *run_shape), self.dtype)
        target = self._in_file_order(out)
        for start in range(0, len(planes), batch_size):
            batch = planes[start : start + batch_size]
            for plane, run in zip(batch, runs, strict=False):
                file.seek(self.position(plane, first_line, 0))
                if file.readinto(run.reshape(-1).view(np.uint8)) != run.nbytes:
                    raise EOFError
            target[start : start + batch_size] = runs[: len(batch)][cut]

    def write(self, file: IO[bytes], block: np.ndarray, window: Window, first_band: int = 0) -> None:
        """Put a (band, row, column) block in its place. Threads may do so at once, each with its own file."""
        corner = (first_band, window.row_off, window.col_off)
        first_plane, first_line, first_sample = reorder(corner, BAND_FIRST, self.order)
        for plane, lines in enumerate(self._in_file_order(block), first_plane):
            lines = np.ascontiguousarray(lines, self.dtype)
            # Whole lines follow each other in the file, so they are written as one run.
            runs = [lines] if lines.shape[1] == self.shape[2] else lines
            for line, run in enumerate(runs, first_line):
                file.seek(self.position(plane, line, first_sample))
                file.write(run.data)

    def _in_file_order(self, block: np.ndarray) -> np.ndarray:
        return block.transpose(reorder(range(3), BAND_FIRST, self.order))


class RawScene(Scene):
    """A scene whose samples lie uncompressed in the file ``href``, or in what a subclass unpacks from it."""

    def __init__(
        self, href: str, layout: Layout, meta: Metadata, name: str, **source: Unpack[SourceFields]
    ) -> None:
        rows_are_contiguous = layout.order.index("row") < layout.order.index("column")
        source.setdefault("block_shape", (1, meta.width) if rows_are_contiguous else (meta.height, 1))
        source.setdefault("files", [href])
        super().__init__(meta, name, href, **source)
        self._samples_href = href
        self._layout = layout

    def _open_samples(self) -> BinaryIO:
        return storage.open_binary(self._samples_href)

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        samples = np.empty((len(bands), window.height, window.width), self._layout.dtype.newbyteorder("="))
        try:
            with self._open_samples() as file:
                self._layout.read(file, window, bands, samples)
        except EOFError:
            label = storage.redact(self._samples_href)
            raise HsiAeError(f"{label} ends early; the file is incomplete") from None
        return samples


def _as_index(wanted: list[int]) -> slice | list[int]:
    """Turn consecutive indices into a slice, which makes no copy."""
    span = range(wanted[0], wanted[0] + len(wanted))
    return slice(span.start, span.stop) if wanted == list(span) else wanted
