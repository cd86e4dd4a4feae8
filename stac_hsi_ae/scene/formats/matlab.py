"""MATLAB's .mat files, versions 5 to 7.3."""

import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import IO, Any

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import CHUNK_BYTES, Scene, stem
from stac_hsi_ae.scene.formats.axes import BAND_LAST, Axes, fortran_order, guess_axes, parse_axes, shown_axes
from stac_hsi_ae.scene.formats.raw import Layout, RawScene, scene_shape
from stac_hsi_ae.scene.formats.spool import spool_key, spooled
from stac_hsi_ae.scene.formats.variables import WAVELENGTHS, bands_from_lists, choose, is_band_list
from stac_hsi_ae.scene.metadata import DTYPES, MAX_BANDS, Metadata, check_limits
from stac_hsi_ae.scene.tags import interpret

_CLASSES = ("double", "single", *DTYPES)
_SIDES = {
    "row": ("nrow", "nrows", "rows", "lines", "h", "height"),
    "column": ("ncol", "ncols", "cols", "w", "width"),
}
Shapes = dict[str, tuple[int, ...]]


def is_hdf5(href: str) -> bool:
    return storage.read_bytes(href, 512, 4) == b"\x89HDF"


def open_mat(href: str, variable: str | None = None, axes: str | Sequence[str] | None = None) -> Scene:
    label = storage.redact(href)
    shapes, small, others = _survey(href)
    sides = _sides(small)
    name = choose(shapes, _cubes(shapes, sides), variable, label)
    if axes is None and len(shapes[name]) == 3 and not _band_counts(small) and not is_hdf5(href):
        axes = _shown_axes(href, name, shapes[name])
    order, shape = _orient(f"{name} in {label}", shapes[name], axes, sides, small)
    stored = fortran_order(order, len(shapes[name]))
    layout = Layout(stored, tuple(shape[order.index(axis)] for axis in stored), np.dtype(np.uint8))
    meta = Metadata.plain(
        scene_shape(layout), layout.dtype, axes=order if len(shapes[name]) == 3 else BAND_LAST
    )
    meta = interpret(replace(meta, bands=bands_from_lists(meta.shape[0], small)))
    scene: Scene
    if is_hdf5(href) and len(shapes[name]) == 3:
        from stac_hsi_ae.scene.formats.hdf5.reader import open_variable

        scene = open_variable(href, name, stored, meta)
    else:
        scene = _Unpacked(href, name, layout, meta)
    used = [key for key, values in small.items() if is_band_list(key) and values.size == meta.shape[0]]
    scene.not_kept = [f"the variable {key}" for key in [*shapes, *others] if key not in (name, *used)]
    return scene


def read_matrices(href: str) -> dict[str, np.ndarray]:
    """The two-dimensional arrays, such as labels beside a cube."""
    return _load(href, [name for name, shape in _survey(href)[0].items() if len(shape) == 2])


def holds_cube(href: str) -> bool:
    shapes, small, _ = _survey(href)
    return bool(_cubes(shapes, _sides(small)))


class _Unpacked(RawScene):
    """An array that can only be loaded whole. It is then kept on disk and not in memory."""

    def __init__(self, href: str, variable: str, layout: Layout, meta: Metadata) -> None:
        self._data, self._variable, self._spool = href, variable, spool_key(href, variable)
        with self._open() as file:
            dtype = _unpacked_type(file)
            layout = replace(layout, dtype=dtype, offset=file.tell())
        super().__init__(href, layout, replace(meta, dtype=dtype), stem(href))

    def _open(self) -> Any:
        return spooled(self._spool, partial(_unpack, self._data, self._variable))


def _unpack(href: str, variable: str, file: IO[bytes]) -> None:
    # The type is known only now: MATLAB stores doubles that are whole numbers as integers.
    samples = _load(href, [variable])[variable].ravel("F")
    file.write(f"{samples.dtype.str}\n".encode())
    for start in range(0, len(samples), CHUNK_BYTES):
        file.write(samples[start : start + CHUNK_BYTES].data)


def _unpacked_type(file: IO[bytes]) -> np.dtype:
    """Leaves the file at its first sample."""
    file.seek(0)
    return np.dtype(file.readline().decode().strip())


def _shown_axes(href: str, variable: str, shape: tuple[int, ...]) -> Axes | None:
    check_limits(sorted(shape), np.dtype(np.uint8))  # in the order that is likeliest to pass
    with spooled(spool_key(href, variable), partial(_unpack, href, variable)) as file:
        dtype = _unpacked_type(file)
        return shown_axes(np.memmap(file, dtype, "r", file.tell(), shape, "F"))


def _band_counts(small: dict[str, np.ndarray]) -> list[int]:
    return [values.size for key, values in small.items() if WAVELENGTHS.fullmatch(key)]


def _sides(small: dict[str, np.ndarray]) -> dict[str, int]:
    """The numbers of rows and columns that come with a matrix of bands by pixels."""
    scalars = {key.lower(): values.item() for key, values in small.items() if values.size == 1}
    found = {axis: scalars[key] for axis, keys in _SIDES.items() for key in keys if key in scalars}
    whole = len(found) == 2 and all(np.isreal(side) and 1 <= side < math.inf for side in found.values())
    return {axis: int(side.real) for axis, side in found.items()} if whole else {}


def _cubes(shapes: Shapes, sides: dict[str, int]) -> list[str]:
    cubes = [name for name, shape in shapes.items() if len(shape) == 3]
    pixels = math.prod(sides.values()) if sides else None
    return cubes or [
        name for name, shape in shapes.items() if len(shape) == 2 and pixels in shape and 1 not in shape
    ]


def _orient(
    label: str, shape: tuple[int, ...], axes: Any, sides: dict[str, int], small: dict[str, np.ndarray]
) -> tuple[Axes, tuple[int, ...]]:
    if axes is not None:
        return parse_axes(axes, shape)
    if len(shape) == 3:
        counts = _band_counts(small)
        plain = shape[2] not in counts and (set(shape) & set(counts) or shape[0] != shape[1] == shape[2])
        return guess_axes(shape, label, counts) if plain else BAND_LAST, shape
    if len(shape) == 2 and sides and math.prod(sides.values()) in shape:
        # MATLAB counts pixels down the columns.
        pixels = "column={column},row={row}".format(**sides)
        return parse_axes(
            f"band,{pixels}" if shape[1] == math.prod(sides.values()) else f"{pixels},band", shape
        )
    raise HsiAeError(
        f"{label} has the shape {shape}, but a scene has three axes; "
        "unfold a matrix with its lengths, as in `axes='band,column=95,row=95'`"
    )


def _survey(href: str) -> tuple[Shapes, dict[str, np.ndarray], list[str]]:
    """The shapes of the numeric arrays, the values of those that could describe the cube, and other names."""
    with _opened(href) as file:
        if is_hdf5(href):
            found = [
                (name, getattr(node, "shape", ())[::-1], bytes(node.attrs.get("MATLAB_class", b"")).decode())
                for name, node in file.items()
                if not name.startswith("#")
            ]
        else:
            from scipy.io import whosmat

            found = whosmat(file)
    shapes = {
        name: tuple(map(int, shape))
        for name, shape, kind in found
        if (kind in _CLASSES and shape) or (kind == "logical" and len(shape) == 2)  # labels, but no cube
    }
    small = [name for name, shape in shapes.items() if len(shape) < 3 and math.prod(shape) <= MAX_BANDS]
    return shapes, _load(href, small) if small else {}, [name for name, _, _ in found if name not in shapes]


def _load(href: str, names: list[str]) -> dict[str, np.ndarray]:
    with _opened(href) as file:
        if is_hdf5(href):
            return {name: file[name][()].T for name in names}
        from scipy.io import loadmat
        from scipy.sparse import issparse

        loaded = loadmat(file, variable_names=names)
        return {name: loaded[name].toarray() if issparse(loaded[name]) else loaded[name] for name in names}


@contextmanager
def _opened(href: str) -> Iterator[Any]:
    if is_hdf5(href):
        from stac_hsi_ae.scene.formats.hdf5.file import open_hdf5_file

        with open_hdf5_file(href) as file:
            yield file
        return
    from scipy.io.matlab import MatReadError

    with storage.open_binary(href) as file:
        try:
            yield file
        except HsiAeError:
            raise
        except (MatReadError, OSError, ValueError, TypeError, LookupError, zlib.error) as error:
            raise HsiAeError(
                f"cannot read {storage.redact(href)}; it is damaged or incomplete: {error}"
            ) from None
