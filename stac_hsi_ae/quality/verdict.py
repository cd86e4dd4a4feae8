"""Whether a product does harm: its errors held against the source's noise, in plain words."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stac_hsi_ae.quality.levels import Levels
from stac_hsi_ae.quality.metrics import BandPeaks
from stac_hsi_ae.quality.results import Grade


class _Limits(NamedTuple):
    """The multiples of the noise above which an error is noticeable, and harmful."""

    noticeable: float
    harmful: float


# An RMSE of 0.45 adds a tenth to the noise, and one of 1 is as large as all of it.
_MEDIAN_RMSE = _Limits(0.45, 1)
# One band's error counts once it exceeds its noise, of which the estimate may be a fifth too low by chance.
_BAND_RMSE = _Limits(1.2, 2)
# A bias does not average out. A fifth of the noise is the standard error of the mean of 25 pixels.
_MEDIAN_BIAS = _Limits(0.2, 0.5)
# These are the usual thresholds for a likely and a certain detection, so a feature that strong may be lost.
_SAMPLE_ERROR = _Limits(3, 5)
# A product is not passed if the noise is unknown in more than this share of the bands that it changes.
_MOST_UNMEASURED_SHARE = 0.25
# The most band numbers that a sentence lists.
_BANDS_NAMED = 5


class Finding(NamedTuple):
    """One way in which a product's error shows, as a sentence. A local one is about single bands or samples."""

    is_harmful: bool
    text: str
    is_local: bool = False


class Judgement(NamedTuple):
    """The ``grade``, the ``verdict`` and the ``findings`` of an ``Evaluation``."""

    grade: Grade
    verdict: str
    findings: list[str]


# What is said where a lossy product equals the scene that it is compared with.
OWN_VALUES = Judgement(
    "unknown",
    "Harm can be neither shown nor ruled out. The scene that was compared holds the product's own lossy values, "
    "as a decoded or restored file does, and is not its source.",
    [],
)


def judge(levels: Levels, peaks: BandPeaks, validity_changes: int, within_bound: bool | None) -> Judgement:
    """Grade a product. A noise that is only an upper limit can fail it, but never pass it."""
    found = [*_broken_promises(validity_changes, within_bound)]
    if levels.names:
        found += [*_changed_flags(levels), *_errors_above_noise(levels, peaks)]
    found.sort(key=lambda finding: not finding.is_harmful)
    findings = [finding.text for finding in found]
    n_changed = np.count_nonzero(levels.is_changed)
    n_unmeasured = np.count_nonzero(levels.is_changed & ~levels.is_measured)

    if found and found[0].is_harmful:
        return Judgement("harmful", f"The product does harm. {findings[0]}", findings)
    if not n_changed:
        return Judgement("exact", "The product is exact: every valid sample equals the source's.", [])
    if n_unmeasured > _MOST_UNMEASURED_SHARE * n_changed:
        verdict = (
            f"Harm can be neither shown nor ruled out. In {n_unmeasured} of the {n_changed} changed bands "
            "the noise cannot be told from signal, for lack of bands or pixels, or because there is none."
        )
        return Judgement("unknown", verdict, findings)
    if found and found[0].is_local:
        return Judgement(
            "noticeable", f"The error is well within the noise, with exceptions. {findings[0]}", findings
        )
    if found:
        return Judgement(
            "noticeable", f"An analysis that is limited by noise may suffer. {findings[0]}", findings
        )
    ratios = levels.in_median_band(levels.rmse / levels.noise)
    worst = np.nanmax(ratios)
    where = "Wherever that is known" if np.isnan(ratios).any() else "At every brightness"
    verdict = (
        f"The error is well within the noise. {where}, the median band's RMSE is at most {worst:.2f} "
        f"of its noise, which adds {np.hypot(1, worst) - 1:.0%} to it"
    )
    if n_unmeasured:
        verdict += f"; the noise of {_name_bands(levels.is_changed & ~levels.is_measured)} is unknown"
    return Judgement("negligible", f"{verdict}.", [])


def _broken_promises(validity_changes: int, within_bound: bool | None) -> Iterator[Finding]:
    if validity_changes:
        yield Finding(True, f"Samples that are valid in only one of the two scenes: {validity_changes:,}.")
    elif within_bound is False:
        yield Finding(True, "It is further from this source than its bound allows.")


def _changed_flags(levels: Levels) -> Iterator[Finding]:
    is_lost = levels.is_changed & levels.is_noiseless
    if is_lost.any():
        text = f"It changes {_name_bands(is_lost)}, whose values are few or repeated and show no noise, like flags."
        yield Finding(True, text)


def _errors_above_noise(levels: Levels, peaks: BandPeaks) -> Iterator[Finding]:
    """Find the largest of each kind of error, in multiples of the noise, where it exceeds its limit."""
    over_noise = levels.rmse / levels.noise

    ratio, (level,) = _largest(levels.in_median_band(over_noise))
    if ratio > _MEDIAN_RMSE.noticeable:
        text = f"In {levels.names[level]}, the median band's RMSE is {_times(ratio)} its noise"
        if ratio <= _MEDIAN_RMSE.harmful:
            text += f", which adds {np.hypot(1, ratio) - 1:.0%} to it"
        yield Finding(ratio > _MEDIAN_RMSE.harmful, f"{text}.")

    ratio, (level,) = _largest(levels.in_median_band(np.abs(levels.bias) / levels.noise))
    if ratio > _MEDIAN_BIAS.noticeable:
        text = f"In {levels.names[level]}, the median band is biased by {_times(ratio)} its noise."
        yield Finding(ratio > _MEDIAN_BIAS.harmful, text)

    ratio, (level, band) = _largest(over_noise)
    if ratio > _BAND_RMSE.noticeable:
        text = f"In {levels.names[level]}, the RMSE of band {band + 1} is {_times(ratio)} its noise"
        n_bands = np.count_nonzero((over_noise > 1).any(axis=0))
        if n_bands > 1:
            text += f", and {n_bands} bands in all exceed theirs at some brightness"
        yield Finding(ratio > _BAND_RMSE.harmful, f"{text}.", is_local=True)

    ratio, band = worst_sample(levels, peaks)
    if ratio > _SAMPLE_ERROR.noticeable:
        text = (
            f"At row {peaks.rows[band]}, column {peaks.columns[band]}, band {band + 1} is off by "
            f"{peaks.errors[band]:.4g}, or {_times(ratio)} its noise, which can erase a small target."
        )
        yield Finding(ratio > _SAMPLE_ERROR.harmful, text, is_local=True)


def worst_sample(levels: Levels, peaks: BandPeaks) -> tuple[float, int]:
    """Find the band whose largest error is the largest multiple of the noise, and give that multiple first."""
    ratio, (band,) = _largest(peaks.errors / levels.noise_at(peaks.brightness))
    return ratio, band


def _largest(ratios: np.ndarray) -> tuple[float, tuple[int, ...]]:
    """Give the largest ratio and its index. NaN counts as 0."""
    ratios = np.nan_to_num(ratios)
    index = np.unravel_index(ratios.argmax(), ratios.shape)
    return float(ratios[index]), tuple(map(int, index))


def _times(ratio: float) -> str:
    decimals = 2 if ratio < 2 else 1 if ratio < 10 else 0
    return f"{ratio:,.{decimals}f} times"


def _name_bands(is_chosen: np.ndarray) -> str:
    """Name some bands by their numbers, counted from 1, or count them if they are many."""
    *first, last = np.flatnonzero(is_chosen) + 1
    if len(first) >= _BANDS_NAMED:
        return f"{len(first) + 1} bands"
    return f"bands {', '.join(map(str, first))} and {last}" if first else f"band {last}"
