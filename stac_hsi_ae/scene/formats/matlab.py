"""MATLAB's .mat files, versions 5 to 7.3. Version 7.3 is an HDF5 file after a header of MATLAB's."""

import math
import zlib
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene, stem
from stac_hsi_ae.scene.cube_file import CubeFile
from stac_hsi_ae.scene.formats.axes import (
    BAND_LAST,
    Axes,
    AxesOption,
    fortran_order,
    guess_axes,
    parse_axes,
    reorder,
    shown_axes,
)
from stac_hsi_ae.scene.formats.raw import Layout, RawScene
from stac_hsi_ae.scene.formats.spool import spool_key, spooled
from stac_hsi_ae.scene.formats.variables import (
    WAVELENGTH_NAMES,
    bands_from_lists,
    choose_variable,
    is_band_list,
)
from stac_hsi_ae.scene.metadata import BAND_FIRST, DTYPES, MAX_BANDS, Metadata, check_limits
from stac_hsi_ae.scene.tags import interpret

_NUMERIC_CLASSES = ("double", "single", *DTYPES)
# The names of the scalars that give the size of a scene beside a matrix of its pixels, in lower case.
_SIDE_NAMES = {
    "row": ("nrow", "nrows", "rows", "lines", "h", "height"),
    "column": ("ncol", "ncols", "cols", "w", "width"),
}
# The bytes of MATLAB's header before the HDF5 signature, in version 7.3.
_HDF5_OFFSET = 512
# It stands in for the type, which is known only once an array is loaded: MATLAB stores doubles that are whole
# numbers as integers.
_UNKNOWN_TYPE = np.dtype(np.uint8)


def open_mat(href: str, variable: str | None = None, axes: AxesOption | None = None) -> Scene:
    """Open a cube, or a matrix of bands and pixels, in a .mat file."""
    label = storage.redact(href)
    file = _MatFile(href)
    contents = _Contents(file)
    name = choose_variable(contents.shapes, contents.cubes(), variable, label)
    ndim = len(contents.shapes[name])
    if axes is None and ndim == 3 and not contents.band_counts() and not file.is_hdf5:
        axes = _shown_axes(file, name, contents.shapes[name])
    if axes is None:
        order, shape = contents.default_axes(name, f"{name} in {label}")
    else:
        order, shape = parse_axes(axes, contents.shapes[name])

    scene_shape = reorder(shape, order, BAND_FIRST)
    meta = Metadata.plain(scene_shape, _UNKNOWN_TYPE, axes=order if ndim == 3 else BAND_LAST)
    meta = interpret(replace(meta, bands=bands_from_lists(scene_shape[0], contents.small)))
    not_kept = [f"the variable {other}" for other in contents.unused(name, scene_shape[0])]
    stored = fortran_order(order, ndim)
    if file.is_hdf5 and ndim == 3:
        from stac_hsi_ae.scene.formats.hdf5.reader import open_cube

        return open_cube(href, name, stored, meta, not_kept)
    return _MatScene(file, name, stored, meta, not_kept)


def read_matrices(href: str) -> dict[str, np.ndarray]:
    """Read the two-dimensional arrays of a .mat file, such as labels beside a cube."""
    file = _MatFile(href)
    return file.load([name for name, shape in _Contents(file).shapes.items() if len(shape) == 2])


def holds_cube(href: str) -> bool:
    """Tell whether a .mat file has an array that could be a scene."""
    return bool(_Contents(_MatFile(href)).cubes())


class _MatFile:
    """The variables of a .mat file of any version. SciPy and h5py load slowly, so only one is imported."""

    def __init__(self, href: str) -> None:
        self.href = href
        self.is_hdf5 = storage.read_bytes(href, _HDF5_OFFSET, 4) == b"\x89HDF"

    def variables(self) -> list[tuple[str, tuple[int, ...], str]]:
        """List the name, the shape and the MATLAB class of each variable."""
        with self._open() as file:
            if self.is_hdf5:
                return [
                    (
                        name,
                        getattr(node, "shape", ())[::-1],
                        bytes(node.attrs.get("MATLAB_class", b"")).decode(),
                    )
                    for name, node in file.items()
                    if not name.startswith("#")  # MATLAB keeps the members of cells and objects there.
                ]
            from scipy.io import whosmat

            return whosmat(file)

    def load(self, names: list[str]) -> dict[str, np.ndarray]:
        if not names:
            return {}
        with self._open() as file:
            if self.is_hdf5:
                return {name: file[name][()].T for name in names}
            from scipy.io import loadmat
            from scipy.sparse import issparse

            found = loadmat(file, variable_names=names)
            return {name: found[name].toarray() if issparse(found[name]) else found[name] for name in names}

    @contextmanager
    def _open(self) -> Iterator[Any]:
        if self.is_hdf5:
            from stac_hsi_ae.scene.formats.hdf5.file import Hdf5Source

            with Hdf5Source(self.href).open() as file:
                yield file
            return
        from scipy.io.matlab import MatReadError

        with storage.open_binary(self.href) as file:
            try:
                yield file
            except HsiAeError:
                raise
            except (MatReadError, OSError, ValueError, TypeError, LookupError, zlib.error) as error:
                raise HsiAeError(
                    f"cannot read {storage.redact(self.href)}; it is damaged or incomplete: {error}"
                ) from None


class _Contents:
    """The ``shapes`` of a file's numeric arrays, and the values of the ``small`` ones, which may describe a cube."""

    def __init__(self, file: _MatFile) -> None:
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._not_numeric = []
        for name, shape, matlab_class in file.variables():
            may_be_labels = matlab_class == "logical" and len(shape) == 2
            if (matlab_class in _NUMERIC_CLASSES and shape) or may_be_labels:
                self.shapes[name] = tuple(map(int, shape))
            else:
                self._not_numeric.append(name)
        self.small = file.load(
            [name for name, shape in self.shapes.items() if len(shape) < 3 and math.prod(shape) <= MAX_BANDS]
        )

    def band_counts(self) -> list[int]:
        """List the lengths of the lists of wavelengths."""
        return [values.size for name, values in self.small.items() if WAVELENGTH_NAMES.fullmatch(name)]

    def cubes(self) -> list[str]:
        """List the arrays with three axes, or else the matrices that have a side as long as the scene's pixels."""
        cubes = [name for name, shape in self.shapes.items() if len(shape) == 3]
        size = self._scene_size()
        if cubes or size is None:
            return cubes
        matrices = {name: shape for name, shape in self.shapes.items() if len(shape) == 2 and 1 not in shape}
        return [name for name, shape in matrices.items() if math.prod(size) in shape]

    def default_axes(self, name: str, label: str) -> tuple[Axes, tuple[int, ...]]:
        """Give the order and the three lengths of an array's axes, where neither user nor samples do."""
        shape = self.shapes[name]
        if len(shape) == 3:
            # The custom is (row, column, band), unless the wavelengths or a square scene speak against it.
            counts = self.band_counts()
            bands_elsewhere = shape[0] in counts or shape[1] in counts or shape[0] != shape[1] == shape[2]
            if shape[2] not in counts and bands_elsewhere:
                return guess_axes(shape, label, counts), shape
            return BAND_LAST, shape
        size = self._scene_size()
        if len(shape) == 2 and size and math.prod(size) in shape:
            pixels = f"column={size[1]},row={size[0]}"  # MATLAB counts pixels down the columns.
            return parse_axes(f"band,{pixels}" if shape[1] == math.prod(size) else f"{pixels},band", shape)
        raise HsiAeError(
            f"{label} has the shape {shape}, but a scene has three axes; "
            "unfold a matrix with its lengths, as in `axes='band,column=95,row=95'`"
        )

    def unused(self, cube: str, n_bands: int) -> list[str]:
        """List the variables that are neither the cube nor a list that describes its bands."""
        lists = [name for name, values in self.small.items() if is_band_list(name) and values.size == n_bands]
        return [name for name in [*self.shapes, *self._not_numeric] if name != cube and name not in lists]

    def _scene_size(self) -> tuple[int, int] | None:
        """Find the numbers of rows and columns that come with a matrix of pixels."""
        scalars = {name.lower(): values.item() for name, values in self.small.items() if values.size == 1}
        sides = {}
        for axis, names in _SIDE_NAMES.items():
            for name in names:
                if name in scalars:
                    sides[axis] = scalars[name]
        if len(sides) == 2 and all(np.isreal(side) and 1 <= side.real < math.inf for side in sides.values()):
            return int(sides["row"].real), int(sides["column"].real)
        return None


class _MatScene(RawScene):
    """An array that can only be loaded whole. It is then kept in a spool and not in memory."""

    def __init__(
        self, file: _MatFile, variable: str, order: Axes, meta: Metadata, not_kept: list[str]
    ) -> None:
        self._file = file
        self._variable = variable
        self._spool_key = spool_key([file.href], variable)
        with self._open_samples() as spool:
            dtype = _read_type(spool)
            layout = replace(Layout.of(meta, order, spool.tell()), dtype=dtype)
        format = "hdf5" if file.is_hdf5 else "matlab"
        cube_file = CubeFile(file.href, format, tuple(range(meta.shape[0])), order, variable)
        meta = replace(meta, dtype=dtype)
        super().__init__(file.href, layout, meta, stem(file.href), cube_files=[cube_file], not_kept=not_kept)

    def _open_samples(self) -> BinaryIO:
        return _open_unpacked(self._spool_key, self._file, self._variable)


def _open_unpacked(key: Hashable, file: _MatFile, variable: str) -> BinaryIO:
    return spooled(key, partial(_unpack, file, variable))


def _unpack(file: _MatFile, variable: str, spool: BinaryIO) -> None:
    """Write a line that names the array's type, and then its samples in Fortran's order."""
    samples = file.load([variable])[variable].ravel("F")
    spool.write(f"{samples.dtype.str}\n".encode())
    spool.write(samples.view(np.uint8).data)


def _read_type(spool: BinaryIO) -> np.dtype:
    """Read the line that ``_unpack`` writes first, which leaves the spool at its first sample."""
    return np.dtype(spool.readline().decode().strip())


def _shown_axes(file: _MatFile, variable: str, shape: tuple[int, ...]) -> Axes | None:
    # An array that is too large in any order is refused before it is loaded. Sorted, it is likeliest to pass.
    check_limits(sorted(shape), _UNKNOWN_TYPE)
    with _open_unpacked(spool_key([file.href], variable), file, variable) as spool:
        dtype = _read_type(spool)
        return shown_axes(np.memmap(spool, dtype, "r", spool.tell(), shape, "F"))
