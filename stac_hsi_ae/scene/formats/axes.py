"""Which axis of a bare array is the band, the row and the column."""

import math
import re
from collections.abc import Sequence

import numpy as np

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.metadata import BAND_FIRST

Axes = tuple[str, ...]
BAND_LAST = ("row", "column", "band")
INTERLEAVES = {"bsq": BAND_FIRST, "bil": ("row", "band", "column"), "bip": BAND_LAST}
_NAMES = {
    "band": r"b|z|wl|bands?|wavelengths?|channels?|spectral|lambda|number_of_bands",
    "row": r"r|y|rows?|lines?|height|lat|latitude|northing|downtrack|along_?track|number_of_scans|ydim",
    "column": r"c|x|cols?|columns?|samples?|width|lon|longitude|easting|a?cross_?track|pixels_per_line|xdim",
}
_FEWEST_SAMPLED, _MOST_SAMPLED = 8, 24
# On crops of real scenes, a lead of 2 was now and then a row's or a column's, and a lead of 4 never.
_LEAD = 4
_LEAST_CONTRAST = 0.005


def role(name: str) -> str | None:
    """``band``, ``row`` or ``column`` for a usual name of that axis."""
    return next((axis for axis, names in _NAMES.items() if re.fullmatch(names, name.strip().lower())), None)


def parse_axes(axes: str | Sequence[str], shape: Sequence[int]) -> tuple[Axes, tuple[int, ...]]:
    """The order of the axes and the 3-D shape that the ``axes`` option gives an array.

    Lengths, as in ``band,column=95,row=95``, unfold a matrix whose last two or first two axes are merged.
    """
    text = (axes if isinstance(axes, str) else ",".join(axes)).strip().lower()
    words = INTERLEAVES.get(text) or (list(text) if len(text) == 3 else re.split(r"\s*,\s*|\s+", text))
    names, _, lengths = zip(*(word.partition("=") for word in words), strict=True)
    order = tuple(role(name) or name for name in names)
    if sorted(order) != sorted(BAND_FIRST) or not all(re.fullmatch(r"([1-9]\d*)?", n) for n in lengths):
        raise HsiAeError(
            f"`axes` must name band, row and column once each, as in row,column,band; got {text!r}"
        )
    sides = [int(length or 0) for length in lengths]
    if len(shape) == 3:
        sides = [side or actual for side, actual in zip(sides, shape, strict=True)]
    elif len(shape) == 2 and order[1] != "band":
        place = 0 if order[0] == "band" else -1
        sides[place] = shape[place]
    if math.prod(sides) != math.prod(shape) or (len(shape) == 3 and sides != list(shape)):
        raise HsiAeError(
            f"`axes={text!r}` does not fit an array of shape {tuple(shape)}; "
            "a matrix needs the lengths, as in band,column=95,row=95"
        )
    return order, tuple(sides)


def shown_axes(cube: np.ndarray) -> Axes | None:
    """The order that the samples leave in no doubt, if they do.

    Bands are mixtures of a few pictures, while rows and columns far apart have little in common. So along
    the bands, the leading principal components of an even lattice of samples leave far the least.
    """
    side = min(*cube.shape, _MOST_SAMPLED)
    if side < _FEWEST_SAMPLED or cube.dtype.kind not in "iuf":
        return None
    lattice = np.ix_(*(np.linspace(0, length - 1, side, dtype=int) for length in cube.shape))
    sample = np.nan_to_num(cube[lattice].astype(np.float64), posinf=0, neginf=0)
    sample[(sample == sample.min()) | (sample == sample.max())] = 0  # a fill would outweigh all else
    sample /= np.abs(sample).max() or 1
    planes = [np.moveaxis(sample, axis, 0).reshape(side, -1) for axis in range(3)]
    left = [np.linalg.eigvalsh(np.cov(each))[: -(side // 4)].sum() + 1e-9 * sample.var() for each in planes]
    best, second, _ = np.argsort(left)
    # The rows of a striped target or a dark frame are as much alike, but they are also equally bright.
    contrast = planes[best].mean(axis=1).var() > _LEAST_CONTRAST * sample.var()
    return list(INTERLEAVES.values())[best] if contrast and left[second] > _LEAD * left[best] else None


def guess_axes(shape: Sequence[int], label: str, band_counts: Sequence[int] = ()) -> Axes:
    """The order that the shape makes plain, given the lengths of any wavelength lists beside the array."""
    matches = [order for order in INTERLEAVES.values() if shape[order.index("band")] in band_counts]
    if len(matches) == 1:
        return matches[0]
    first, middle, last = shape
    if first == middle != last:
        return BAND_LAST
    if first != middle == last:
        return BAND_FIRST
    raise HsiAeError(
        f"{label} has the shape {tuple(shape)}, which does not say where the bands are; pass "
        f"`axes='row,column,band'` for {last} bands or `axes='band,row,column'` for {first}"
    )


def band_first(order: Axes) -> tuple[int, ...]:
    """The transposition that turns an array in this order into (band, row, column)."""
    return tuple(order.index(axis) for axis in BAND_FIRST)


def fortran_order(order: Axes, ndim: int) -> Axes:
    """The axes of an array stored in Fortran's order, slowest first.

    A matrix has its bands at the other end, while its pixels stay in their order.
    """
    if ndim == 3:
        return order[::-1]
    return (*order[1:], "band") if order[0] == "band" else ("band", *order[:2])
