"""A scene in memory."""

import dataclasses

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.metadata import Metadata


class ArrayScene(Scene):
    """A scene whose samples are an array in memory.

    Parameters
    ----------
    array : ndarray of shape (n_bands, n_rows, n_columns)
        The samples. They are not copied.
    meta : Metadata, optional
        Metadata of the array's shape and type. By default the bands have no description.
    mask : ndarray of bool of shape (n_rows, n_columns), optional
        The mask band, True where a pixel is valid.
    name : str, default="scene"
        What messages call the scene, and the default id of its Item.

    Examples
    --------
    >>> import numpy as np
    >>> samples = np.array([[[5, -9999]], [[6, 7]]], dtype="int16")
    >>> scene = ArrayScene(samples, Metadata.plain(samples.shape, samples.dtype, nodata=-9999))
    >>> scene.read_block().valid.tolist()
    [[[True, False]], [[True, True]]]
    """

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
        super().__init__(dataclasses.replace(meta, has_mask=mask is not None), name)
        self._array = np.asarray(array)
        self._mask = None if mask is None else mask.astype(bool)

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        return self._array[bands, *window.toslices()]

    def _read_mask(self, window: Window) -> np.ndarray | None:
        return None if self._mask is None else self._mask[window.toslices()].copy()
