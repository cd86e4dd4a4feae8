"""Rows of a spectral library that are no spectrum like the others: totals and means, and other units."""

import logging
import re
from collections.abc import Sequence

import numpy as np

from stac_hsi_ae.errors import HsiAeError

# What spreadsheets, pandas and R call a row that sums up others, with the word that a message has for it.
_SUMMARIES = {
    "a total": r"(?:grand |sub-?)?totals?|sums?|summe|gesamt(?:ergebnis)?|somme|suma|totale",
    "a mean": r"means?|averages?|avg|median|mittelwert|moyenne|promedio",
    "a statistic": r"std|sd|st\.? ?dev|std\.? ?dev|standard deviation|variance|minimum|maximum",
}
# A row is computed from others if it misses their sum or mean by less than this share of their spread.
_ROUNDING = 0.02
# With fewer bands than this, a row may be the sum or the mean of others by chance.
_FEWEST_BANDS = 5
# A spectrum's level is this quantile of its values, which a few spikes in absorption bands do not move.
_LEVEL_QUANTILE = 0.9
# A reflectance of 1 as a fraction and in percent. On the next scale, hardly any land is darker than that.
_FRACTION = 1
_PERCENT = 100
# The same in the usual whole numbers.
_TEN_THOUSANDTHS = 10_000
# The factor by which glint may exceed a reflectance of 1.
_GLINT = 1.5
# A gap is the factor between the levels of two groups of spectra that have none between them.
# From this one on, a few spectra beyond a reflectance of 1 are not among the fractions that the others are.
_GAP_ABOVE_FRACTIONS = 3
# From this one on, two groups are doubtful unless the darker may be water.
_GAP_OF_LAND = 20
# From this one on they are doubtful in any case, although a clear lake can be 300 times darker than a roof.
_GAP_OF_WATER = 100
# No real surfaces are this far apart.
_IMPOSSIBLE_GAP = 1000
# The end of visible light in µm.
_VISIBLE_END = 0.7
# The level of water in the infrared is at most this share of its peak in visible light.
_WATER_SHARE = 0.75
# The rows that a message names before it counts the rest.
_LISTED_ROWS = 3

_log = logging.getLogger(__name__)


def refuse_summaries(spectra: np.ndarray, labels: Sequence[np.ndarray], rows: Sequence[str]) -> None:
    """Refuse a row that sums up others, by its label or by its values.

    ``labels`` are the classes and then any names of the spectra. ``rows`` says where each is in its file.
    """
    for row, kind in (*_named_summaries(labels), *_computed_summaries(spectra, labels[0])):
        raise HsiAeError(f"{rows[row]}: {kind} is no spectrum; remove {str(labels[-1][row])!r}")


def check_units(
    spectra: np.ndarray, wavelengths: np.ndarray | None, labels: np.ndarray, rows: Sequence[str]
) -> None:
    """Refuse spectra that are on another scale than the rest, or warn where a real surface could be so."""
    # A flat spectrum, such as that of shade, has no level to tell its units by.
    varying = np.flatnonzero(np.nanmax(spectra, axis=1) > np.nanmin(spectra, axis=1))
    levels = np.nanquantile(np.abs(spectra[varying]), _LEVEL_QUANTILE, axis=1) if len(varying) else varying
    order = np.argsort(levels)[np.count_nonzero(levels == 0) :]
    if len(order) < 2:
        return
    rising, levels = varying[order], levels[order]
    gaps = levels[1:] / levels[:-1]
    doubts = []
    for cut in np.argsort(-gaps)[: np.count_nonzero(gaps >= _GAP_ABOVE_FRACTIONS)] + 1:
        dark, bright, gap = rising[:cut], rising[cut:], gaps[cut - 1]
        low, high = levels[cut - 1 : cut + 1]
        is_few_bright = len(bright) <= len(dark)
        n_land = sum(not _may_be_water(spectrum, wavelengths) for spectrum in spectra[dark])
        is_far = n_land > 0 and gap >= _GAP_OF_LAND
        scales = (_FRACTION, _PERCENT, _TEN_THOUSANDTHS) if is_far else (_FRACTION,)
        is_beyond = n_land > 0 and any(low <= _GLINT * one < high for one in scales)
        is_too_dark = n_land > 0 and any(low <= one and _GLINT * one < high for one in scales[:2])
        # A slightly brighter spectrum or two may be of a black surface, but not most of a library.
        is_certain = gap >= _IMPOSSIBLE_GAP or is_too_dark or (is_beyond and n_land > len(bright))
        if not (is_certain or is_far or (is_beyond and len(bright) < len(dark)) or gap >= _GAP_OF_WATER):
            continue
        odd, own, others = (bright, high, low) if is_few_bright else (dark, low, high)
        named = [f"{rows[row]} ({str(labels[row])!r})" for row in np.sort(odd)[:_LISTED_ROWS]]
        more = f" and {len(odd) - _LISTED_ROWS} more" if len(odd) > _LISTED_ROWS else ""
        problem = (
            f"{'; '.join(named)}{more}: values around {own:.3g} seem to be on another scale than the others' "
            f"{others:.3g} and {'less' if is_few_bright else 'more'}"
        )
        if is_certain:
            raise HsiAeError(f"{problem}; give all spectra one unit, best as fractions from 0 to 1")
        doubts.append(problem)
    if doubts:
        _log.warning("%s; check that all spectra have one unit", doubts[0])


def _may_be_water(spectrum: np.ndarray, wavelengths: np.ndarray | None) -> bool:
    """Tell whether a spectrum is brightest in visible light, as those of water, shadow and radiance are.

    Without wavelengths on both sides of its end, the first third of the bands stands for visible light.
    """
    is_known = np.isfinite(spectrum)
    places = np.flatnonzero(is_known) if wavelengths is None else wavelengths[is_known]
    has_both = wavelengths is not None and places.min() < _VISIBLE_END <= places.max()
    is_visible = places < _VISIBLE_END if has_both else places <= np.quantile(places, 1 / 3)
    visible, infrared = spectrum[is_known][is_visible], spectrum[is_known][~is_visible]
    return not len(infrared) or bool(np.quantile(infrared, _LEVEL_QUANTILE) <= _WATER_SHARE * visible.max())


def _named_summaries(labels: Sequence[np.ndarray]) -> list[tuple[int, str]]:
    """Find the rows with a label such as "Total", or such as "soil mean" beside the class "soil"."""
    classes = {label.casefold() for label in labels[0]}
    found = []
    for kind, words in _SUMMARIES.items():
        pattern = re.compile(rf"(?:(.+?)[\W_]+)??(?:{words})(?:[\W_]+(.+?))?\W*")
        # A file of one surface's mean and deviation is of use, since `name` picks from it.
        if len(labels[0]) > (1 if kind == "a total" else 2):
            for column in labels[:1] if len(classes) > 1 else labels:
                for row, label in enumerate(column):
                    match = pattern.fullmatch(label.casefold())
                    if match and classes.issuperset(filter(None, match.groups())):
                        found.append((row, kind))
    return sorted(found)


def _computed_summaries(spectra: np.ndarray, classes: np.ndarray) -> list[tuple[int, str]]:
    """Find a row that is a class by itself, and is the sum or the mean of the other rows.

    A mean is looked for in the first and last row. A total is the brightest, and may have further rows below it.
    """
    values = spectra[:, np.isfinite(spectra).all(axis=0)]
    if len(values) < 3 or values.shape[1] < _FEWEST_BANDS:
        return []
    brightest = int(values.sum(axis=1).argmax())
    candidates = [
        (brightest, "a total", np.delete(values, brightest, axis=0)),
        (brightest, "a total", values[:brightest]),
        (len(values) - 1, "a mean", values[:-1]),
        (0, "a mean", values[1:]),
    ]
    found = []
    for row, kind, others in candidates:
        if len(others) > 1 and np.count_nonzero(classes == classes[row]) == 1:
            as_mean = values[row] / len(others) if kind == "a total" else values[row]
            if np.linalg.norm(as_mean - others.mean(axis=0)) < _ROUNDING * np.linalg.norm(others.std(axis=0)):
                found.append((row, kind))
    return found
