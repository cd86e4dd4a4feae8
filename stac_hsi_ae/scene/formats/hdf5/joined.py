"""A scene whose bands lie in several arrays of one HDF5 file."""

from collections.abc import Mapping, Sequence

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.scene.base import Scene, stem
from stac_hsi_ae.scene.cube_file import CubeFile
from stac_hsi_ae.scene.formats.axes import Axes
from stac_hsi_ae.scene.formats.hdf5.ancillary import ANCILLARY_KEY, Ancillary
from stac_hsi_ae.scene.formats.hdf5.file import Hdf5Source
from stac_hsi_ae.scene.metadata import Metadata


class JoinedArrays(Scene):
    """The bands of several arrays, one array after the other. The rest of the file is its companion.

    Parameters
    ----------
    href : str
        The file.
    parts : mapping of str to Scene
        Each array by its path. All have the same rows, columns and type.
    order : tuple of str
        The order in which their axes are stored.
    meta : Metadata
        The metadata of all the bands together.
    not_kept : sequence of str
        As for `Scene`.
    """

    def __init__(
        self, href: str, parts: Mapping[str, Scene], order: Axes, meta: Metadata, not_kept: Sequence[str] = ()
    ) -> None:
        self._parts = list(parts.values())
        self._ancillary = Ancillary(Hdf5Source(href), *parts)
        arrays = tuple((path, part.shape[0]) for path, part in parts.items())
        super().__init__(
            meta,
            stem(href),
            href,
            files=[href],
            cube_files=[CubeFile(href, "hdf5", tuple(range(meta.shape[0])), order, arrays=arrays)],
            not_kept=not_kept,
            block_shape=self._parts[0].block_shape,
        )

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        samples = np.empty((len(bands), window.height, window.width), self.meta.dtype)
        wanted = np.array(bands)
        for part in self._parts:
            is_own = (wanted >= 0) & (wanted < part.shape[0])
            if is_own.any():
                samples[is_own] = part.read(window, wanted[is_own].tolist())
            wanted -= part.shape[0]
        return samples

    def _extracted_companions(self) -> dict[str, str]:
        return {ANCILLARY_KEY: self._ancillary.path()}
