"""Which axis of a bare array is the band, the row and the column."""

import math
import re
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.metadata import BAND_FIRST

Value = TypeVar("Value")
# The words "band", "row" and "column", in the order of an array's axes.
Axes = tuple[str, ...]
# What users pass as ``axes``: text such as "row,column,band" or "bil", or a sequence of names.
AxesOption = str | Sequence[str]

BAND_LAST = ("row", "column", "band")
# ENVI's interleaves, which have the band as their first, second and third axis.
INTERLEAVES = {"bsq": BAND_FIRST, "bil": ("row", "band", "column"), "bip": BAND_LAST}
_USUAL_NAMES = {
    "band": r"b|z|wl|bands?|wavelengths?|channels?|spectral|lambda|number_of_bands",
    "row": r"r|y|rows?|lines?|height|lat|latitude|northing|downtrack|along_?track|number_of_scans|ydim",
    "column": r"c|x|cols?|columns?|samples?|width|lon|longitude|easting|a?cross_?track|pixels_per_line|xdim",
}
# The fewest samples along each axis from which the order is judged. They give two leading components.
_MIN_LATTICE_SIDE = 8
# The most samples along each axis that are looked at, so that little of a large file is read.
_MAX_LATTICE_SIDE = 24
# The share of the principal components that count as leading.
_LEADING_SHARE = 0.25
# How many times less variance the band axis must leave than the next best. On crops of real scenes, a lead
# of 2 was now and then a row's or a column's, and a lead of 4 never.
_MIN_LEAD = 4
# The share of the variance that is added to what each axis leaves, so that rounding errors make no lead.
_VARIANCE_FLOOR = 1e-9
# The least share of the variance by which the bands' means differ. The rows of a striped target or of a dark
# frame are as much alike as bands are, but they are also equally bright.
_MIN_CONTRAST = 0.005


def axis_named(name: str) -> str | None:
    """Give ``band``, ``row`` or ``column`` for a usual name of that axis, and None for any other name."""
    for axis, pattern in _USUAL_NAMES.items():
        if re.fullmatch(pattern, name.strip().lower()):
            return axis
    return None


def named_axes(names: Sequence[str]) -> Axes | None:
    """Infer the order of three axes from their names, or give None if these do not tell."""
    named = [axis_named(name) for name in names]
    known = [axis for axis in named if axis]
    if len(known) >= 2 and len(set(known)) == len(known):
        # Where two are known, the third is the one that is left.
        left = [axis for axis in BAND_FIRST if axis not in known]
        return tuple(axis or left[0] for axis in named)
    return next((order for order in INTERLEAVES.values() if named[order.index("band")] == "band"), None)


def reorder(values: Sequence[Value], source: Axes, target: Axes) -> tuple[Value, ...]:
    """Put values that are listed for the axes ``source``, such as a shape, in the order of ``target``."""
    return tuple(values[source.index(axis)] for axis in target)


def band_first(order: Axes) -> tuple[int, ...]:
    """Give the transposition that turns an array with these axes into (band, row, column)."""
    return reorder(range(3), order, BAND_FIRST)


def fortran_order(order: Axes, ndim: int) -> Axes:
    """List the axes of an array that is stored in Fortran's order, from the slowest to the fastest.

    A matrix has its bands at the other end, while its pixels stay in their order.
    """
    if ndim == 3:
        return order[::-1]
    return (*order[1:], "band") if order[0] == "band" else ("band", *order[:2])


def parse_axes(axes: AxesOption, shape: Sequence[int]) -> tuple[Axes, tuple[int, ...]]:
    """Find the order of the axes, and their three lengths, that the ``axes`` option gives an array.

    Lengths, as in ``band,column=95,row=95``, unfold a matrix whose last two or first two axes are merged.
    """
    text = (axes if isinstance(axes, str) else ",".join(axes)).strip().lower()
    names, _, lengths = zip(*(word.partition("=") for word in _axis_words(text)), strict=True)
    order = tuple(axis_named(name) or name for name in names)
    if sorted(order) != sorted(BAND_FIRST) or not all(re.fullmatch(r"([1-9]\d*)?", n) for n in lengths):
        raise HsiAeError(
            f"`axes` must name band, row and column once each, as in row,column,band; got {text!r}"
        )
    sides = [int(length or 0) for length in lengths]
    if len(shape) == 3:
        sides = [side or actual for side, actual in zip(sides, shape, strict=True)]
    elif len(shape) == 2 and order[1] != "band":
        band_axis = 0 if order[0] == "band" else -1
        sides[band_axis] = shape[band_axis]
    if math.prod(sides) != math.prod(shape) or (len(shape) == 3 and sides != list(shape)):
        raise HsiAeError(
            f"`axes={text!r}` does not fit an array of shape {tuple(shape)}; "
            "a matrix needs the lengths, as in band,column=95,row=95"
        )
    return order, tuple(sides)


def _axis_words(text: str) -> Sequence[str]:
    """Split an interleave such as ``bil``, three letters such as ``yxb``, or a list of names."""
    if text in INTERLEAVES:
        return INTERLEAVES[text]
    return list(text) if len(text) == 3 else re.split(r"\s*,\s*|\s+", text)


def shown_axes(cube: np.ndarray, min_lead: float = _MIN_LEAD) -> Axes | None:
    """Infer the order of the axes from the samples, or give None if they leave any doubt.

    Bands are mixtures of a few pictures, while rows or columns that lie far apart have little in common. So
    the leading principal components of the slices along the band axis leave far less variance unexplained
    than those along the other two: at least ``min_lead`` times less.
    """
    side = min(*cube.shape, _MAX_LATTICE_SIDE)
    if side < _MIN_LATTICE_SIDE or cube.dtype.kind not in "iuf":
        return None
    lattice = np.ix_(*(np.linspace(0, length - 1, side, dtype=int) for length in cube.shape))
    samples = np.nan_to_num(cube[lattice].astype(np.float64), posinf=0, neginf=0)
    samples[(samples == samples.min()) | (samples == samples.max())] = 0  # A fill would outweigh all else.
    samples /= np.abs(samples).max() or 1

    slices = [np.moveaxis(samples, axis, 0).reshape(side, -1) for axis in range(3)]
    leading = int(side * _LEADING_SHARE)
    # An axis along which most slices are empty has few components too, without being the bands'.
    if min(np.count_nonzero(along.any(axis=1)) for along in slices) <= 2 * leading:
        return None
    floor = _VARIANCE_FLOOR * samples.var()
    unexplained = [np.linalg.eigvalsh(np.cov(along))[:-leading].sum() + floor for along in slices]
    best, second, _ = np.argsort(unexplained)
    has_lead = unexplained[second] > min_lead * unexplained[best]
    has_contrast = slices[best].mean(axis=1).var() > _MIN_CONTRAST * samples.var()
    return list(INTERLEAVES.values())[best] if has_lead and has_contrast else None


def guess_axes(shape: Sequence[int], label: str, band_counts: Sequence[int] = ()) -> Axes:
    """Infer the order of the axes from the shape, or refuse the array ``label``.

    ``band_counts`` are the lengths of any lists of wavelengths beside the array. Unless just one axis has
    such a length, two equal sides next to each other are the rows and the columns.
    """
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
