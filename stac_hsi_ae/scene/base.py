"""A scene: metadata, and samples that are read by window."""

import copy
import dataclasses
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Self, TypedDict, Unpack

import numpy as np
import xxhash
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.engine.cores import thread_count
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.pixels.blocks import Block, Pixels
from stac_hsi_ae.pixels.valid_values import keep_valid
from stac_hsi_ae.pixels.validity import valid_samples
from stac_hsi_ae.scene import metadata_json, windows
from stac_hsi_ae.scene.cube_file import CubeFile
from stac_hsi_ae.scene.metadata import Metadata

# The rows and columns of a product's usual tile. Chunks that follow it decode no tile twice.
TILE = (64, 128)
# The bytes up to which a local file is quick enough to identify by its content.
HASHED_WHOLE = 64 << 20


class SourceFields(TypedDict, total=False):
    """The attributes of a `Scene` that describe its source."""

    files: Sequence[str]
    cube_files: Sequence[CubeFile]
    companion_files: Mapping[str, str]
    not_kept: Sequence[str]
    block_shape: tuple[int, int]


class SceneFields(SourceFields, total=False):
    """The attributes of a `Scene` that `Scene.replace` can change."""

    meta: Metadata
    name: str
    href: str | None


class Scene(ABC):
    """A hyperspectral image whose samples are read by window. `open_scene` gives one for any source.

    A subclass implements ``_read`` and, if it has a mask band, ``_read_mask``. It must be picklable, safe to
    read from several threads at once, and share no open file with a forked child.

    Parameters
    ----------
    meta : Metadata
        The shape, the type, the bands and the place on Earth.
    name : str, default="scene"
        What messages call the scene, and the default id of its Item.
    href : str, optional
        The path or URL that the scene was opened from.
    **source
        Any of the attributes ``files``, ``cube_files``, ``companion_files``, ``not_kept`` and ``block_shape``.

    Attributes
    ----------
    meta, name, href
        As given. Use `replace` to change any attribute.
    files : sequence of str
        The files that hold the samples and the metadata.
    cube_files : sequence of CubeFile
        Those of them that hold samples. Without these, ``restore`` cannot rebuild the files.
    companion_files : mapping of str to str
        The hrefs of further files, such as quality masks, by the key of the asset that will carry each.
    not_kept : sequence of str
        Phrases for what the source holds and neither the scene nor its companions do.
    block_shape : (int, int)
        The rows and columns that the source can only read together.

    Examples
    --------
    >>> import numpy as np
    >>> from rasterio.windows import Window
    >>> from stac_hsi_ae.scene.base import ArrayScene
    >>> scene = ArrayScene(np.arange(24, dtype="int16").reshape(2, 3, 4), name="plot")
    >>> scene
    <ArrayScene 'plot': 2 bands, 3 x 4, int16>
    >>> scene.read(Window(1, 0, 2, 1), bands=[1]).tolist()
    [[[13, 14]]]
    """

    # These defaults are the class's, so that a subclass may also set its own, at any point of its __init__.
    meta: Metadata
    name: str = "scene"
    href: str | None = None
    files: Sequence[str] = ()
    cube_files: Sequence[CubeFile] = ()
    companion_files: Mapping[str, str] = MappingProxyType({})
    not_kept: Sequence[str] = ()
    block_shape: tuple[int, int] = (1, 1)

    def __init__(
        self, meta: Metadata, name: str = "scene", href: str | None = None, **source: Unpack[SourceFields]
    ) -> None:
        self._set({"meta": meta, "name": name, "href": href, **source})

    def _set(self, fields: SceneFields) -> None:
        if unknown := fields.keys() - SceneFields.__optional_keys__:
            raise TypeError(f"a scene has no field {min(unknown)!r}")
        vars(self).update(fields)

    def __repr__(self) -> str:
        bands, height, width = self.shape
        return f"<{type(self).__name__} {self.name!r}: {bands} bands, {height} x {width}, {self.meta.dtype}>"

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers of bands, rows and columns."""
        return self.meta.shape

    @property
    def companions(self) -> dict[str, str]:
        """The hrefs of all further files to carry as assets, by key.

        Beside ``companion_files`` these are temporary files, which last as long as the scene does.
        """
        return self._extracted_companions() | dict(self.companion_files)

    def read(self, window: Window | None = None, bands: Sequence[int] | None = None) -> np.ndarray:
        """Read samples as they are stored, with no scale applied and no nodata replaced.

        Parameters
        ----------
        window : rasterio.windows.Window, optional
            Whole pixels inside the scene. By default, all of it.
        bands : sequence of int, optional
            Band indices, counted from 0. By default, all bands.

        Returns
        -------
        ndarray of shape (n_bands, n_rows, n_columns)
            C-contiguous, of the type ``meta.dtype``.
        """
        samples = self._read(self.checked_window(window), self.checked_bands(bands))
        return np.ascontiguousarray(samples, self.meta.dtype)

    def read_mask(self, window: Window | None = None) -> np.ndarray | None:
        """Read the mask band.

        Parameters
        ----------
        window : rasterio.windows.Window, optional
            Whole pixels inside the scene. By default, all of it.

        Returns
        -------
        ndarray of bool of shape (n_rows, n_columns), or None
            True where a pixel is valid. None if the scene has no mask band.
        """
        return self._read_mask(self.checked_window(window)) if self.meta.has_mask else None

    def read_block(self, window: Window | None = None, bands: Sequence[int] | None = None) -> Block:
        """Read samples together with their validity and the mask band.

        Parameters
        ----------
        window : rasterio.windows.Window, optional
            Whole pixels inside the scene. By default, all of it.
        bands : sequence of int, optional
            Band indices, counted from 0. By default, all bands.

        Returns
        -------
        Block
            Samples of shape (n_bands, n_rows, n_columns), and which of them are valid.
        """
        return self.block_of(self.read(window, bands), self.read_mask(window), bands)

    def read_pixels(self, window: Window | None = None) -> Pixels:
        """Read a window as a list of pixels, row by row.

        Parameters
        ----------
        window : rasterio.windows.Window, optional
            Whole pixels inside the scene. By default, all of it.

        Returns
        -------
        Pixels
            Samples of shape (n_pixels, n_bands). Each pixel is numbered ``row * width + column``.
        """
        rows, columns = np.ogrid[self.checked_window(window).toslices()]
        return self.read_block(window).pixels(rows * self.meta.width + columns)

    def block_of(
        self, samples: np.ndarray, mask: np.ndarray | None = None, bands: Sequence[int] | None = None
    ) -> Block:
        """Add their validity to samples that were read from this scene.

        Parameters
        ----------
        samples : ndarray of shape (n_bands, n_rows, n_columns)
            What `read` gave.
        mask : ndarray of bool of shape (n_rows, n_columns), optional
            What `read_mask` gave for the same window.
        bands : sequence of int, optional
            The bands that were read. By default, all.

        Returns
        -------
        Block
            The samples, of which those that are nodata, not finite, masked or outside their band's valid values
            are not valid.
        """
        valid = valid_samples(samples, self.meta.stored_nodata, mask)
        rules = [self.meta.bands[band].valid for band in self.checked_bands(bands)]
        return Block(samples, keep_valid(valid, samples, rules), mask)

    def chunks(
        self,
        area: Window | None = None,
        *,
        tile: tuple[int, int] = TILE,
        workers: int | None = None,
        max_bytes: int | None = None,
    ) -> list[Window]:
        """Cut the scene into windows of whole tiles that follow the source's own blocks.

        Parameters
        ----------
        area : rasterio.windows.Window, optional
            The part to cover. By default, the whole scene.
        tile : (int, int), default=(64, 128)
            The rows and columns of a tile. Tiles start at the scene's corner, and only ``area`` cuts one.
        workers : int, optional
            How many readers to keep busy. By default, this machine's threads.
        max_bytes : int, optional
            The most that a window of more than one tile holds over all bands. By default it is chosen for
            ``workers``.

        Returns
        -------
        list of rasterio.windows.Window
            Windows that cover each pixel of the area once.
        """
        count, height, width = self.shape
        area = self.checked_window(area)
        pixel_bytes = count * self.meta.dtype.itemsize
        block = windows.tiled_block(self.block_shape, tile, (height, width))
        if max_bytes is None:
            max_bytes = windows.chunk_bytes(area, block, width, pixel_bytes, workers or thread_count())
        return windows.chunk_windows(area, (height, width), block, tile, max_bytes // pixel_bytes)

    def replace(self, **changes: Unpack[SceneFields]) -> Self:
        """Make a copy that reads the same samples and has other attributes.

        Parameters
        ----------
        **changes
            New values for ``meta``, ``name``, ``href``, ``files``, ``companion_files``, ``not_kept`` or
            ``block_shape``.

        Returns
        -------
        Scene
            A scene of the same class. This one is left as it is.
        """
        changed = copy.copy(self)
        changed._set(changes)
        return changed

    def fingerprint(self) -> str:
        """Compute a cheap identity, which is equal for the same source and differs once that has changed.

        Small local files count by their content, and other files by their size and time of change. A scene
        without files counts by its samples.

        Returns
        -------
        str
            32 hexadecimal digits.
        """
        described = json.dumps(metadata_json.to_unchecked_dict(self.meta), sort_keys=True)
        digest = xxhash.xxh3_128(described.encode())
        for file in self.files:
            found = storage.stat(file)
            if found.version and (storage.is_remote(file) or found.size > HASHED_WHOLE):
                digest.update(f"{found.size} {found.version}".encode())
            else:
                for start in range(0, found.size, HASHED_WHOLE):
                    digest.update(storage.read_bytes(file, start, HASHED_WHOLE))
        if not self.files:
            for window in self.chunks(max_bytes=windows.CHUNK_BYTES):
                digest.update(self.read(window).data)
                if (mask := self.read_mask(window)) is not None:
                    digest.update(mask.tobytes())
        return digest.hexdigest()

    def inherited_error(self) -> np.ndarray | None:
        """Tell how far each band may already lie from the first source.

        Returns
        -------
        ndarray of shape (n_bands,), or None
            The bounds in stored units if the scene is a decoded product, and otherwise None.
        """
        return None

    def checked_window(self, window: Window | None) -> Window:
        """Refuse a window that is not whole pixels inside the scene.

        Parameters
        ----------
        window : rasterio.windows.Window or None
            None stands for the whole scene.

        Returns
        -------
        rasterio.windows.Window
            The window, with Python integers for its offsets and lengths.
        """
        _, height, width = self.shape
        if window is None:
            return Window(0, 0, width, height)
        sides = window.flatten()
        left, top, columns, rows = sides
        inside = 0 <= left < left + columns <= width and 0 <= top < top + rows <= height
        if not inside or any(side != int(side) for side in sides):
            raise HsiAeError(
                f"the window of {columns} columns and {rows} rows at column {left}, row {top} is not whole "
                f"pixels inside {self.name}, which has {width} columns and {height} rows"
            )
        return Window(*map(int, sides))

    def checked_bands(self, bands: Sequence[int] | None) -> list[int]:
        """Refuse band indices that the scene does not have.

        Parameters
        ----------
        bands : sequence of int or None
            Indices counted from 0. None stands for all bands.

        Returns
        -------
        list of int
            The indices, in the order given.
        """
        count = self.shape[0]
        if bands is None:
            return list(range(count))
        if len(bands) == 0 or not all(0 <= band < count for band in bands):
            raise HsiAeError(f"{self.name} has {count} bands, so band indices run from 0 to {count - 1}")
        return [int(band) for band in bands]

    @abstractmethod
    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        """Read a checked window as (band, row, column), in any memory layout or byte order."""

    def _read_mask(self, window: Window) -> np.ndarray | None:
        """Read a checked window of the mask band. It is called only if ``meta.has_mask``."""
        return None

    def _extracted_companions(self) -> dict[str, str]:
        """Write the companions that lie inside the source's own file to temporary files, by key."""
        return {}


def stem(href: storage.Href) -> str:
    """Name a scene after its file.

    Parameters
    ----------
    href : str or path-like
        A path or a URL.

    Returns
    -------
    str
        The file's name without its last suffix.

    Examples
    --------
    >>> stem("https://example.com/flights/line%201.tif?signature=x")
    'line 1'
    """
    return Path(storage.file_name(href)).stem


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
