"""Chooses how finely a model's codes are quantised: as coarsely as leaves them useful without the residual."""

from collections.abc import Sequence

import numpy as np

from stac_hsi_ae.codec.decoder import Decoder
from stac_hsi_ae.codec.fit.rounding import STEP_SQUARED_PER_VARIANCE, shortened
from stac_hsi_ae.codec.fit.sample import SceneSample
from stac_hsi_ae.codec.grid import CODE_LIMIT, CodeGrid

# Quantising may add 10% to the MSE of the codes. This aim leaves a margin for the rounding of the weights.
_ADDED_MSE = 0.09
# This aim also leaves one for the pixels that are not in the sample.
_ADDED_MSE_IF_SAMPLED = 0.07
# Errors are measured on at most this many pixels.
_MOST_PIXELS = 8192
# Floors that keep a code which is always zero, and a decoder which misses nothing, from dividing by zero.
_LEAST_EXTENT = 1e-290
_LEAST_MSE = 1e-300

# A code's effect is measured by moving it by its extent over this. So small a move is nearly linear.
_NUDGES_PER_EXTENT = 256
# Steps are accepted when they add at most this multiple of the aim.
_TOLERANCE = 1.02
# Steps that still add too much after shrinking this often are held up by their lower limit.
_MOST_ROUNDS = 8
# The MSE grows as the step squared, so the power 0.5 would just meet the aim. This one overshoots, to end sooner.
_SHRINKING_POWER = 0.7
# Steps have this many significant bits, so that they are short in the COG's tags and in the plan.
_STEP_DIGITS = 7

# Pixels outside the sample may have codes this many times as large before they are clipped.
_HEADROOM = 4
# The steps that a code's range may span as int8: its 254, less one at each end for rounding.
_INT8_STEPS = 252
# Deflate does this many bits better on a code of one byte than on the same code in two.
_BITS_SAVED_BY_INT8 = 0.6

# These are for ``plain_grid``.
_EFFECT_PIXELS = 2048  # at most, on which the effect of each code on the spectrum is measured
_LEAST_EFFECT = 1e-6  # as a share of the largest, for a code that the decoder does not use
_PLAIN_STEP_DIGITS = 4  # significant bits, so that many codes have the same step


def decoder_errors(sample: SceneSample, decoder: Decoder, codes: np.ndarray, stride: int) -> np.ndarray:
    """Compute what the decoder misses of every ``stride``-th coded pixel, as (pixel, band), with 0 where held."""
    values, usable = sample.pixels
    with np.errstate(invalid="ignore"):
        errors = values[::stride] - decoder.features(codes[::stride]) @ decoder.output.values
    return errors if usable is None else np.where(usable[::stride], errors, 0)


def choose_grid(
    sample: SceneSample,
    decoder: Decoder,
    codes: np.ndarray,
    scale: np.ndarray | None = None,
    byte_headrooms: Sequence[float] = (),
) -> CodeGrid:
    """Choose the steps, the origins and the type of the stored codes.

    Parameters
    ----------
    sample : SceneSample
    decoder : Decoder
    codes : ndarray of shape (n_pixels, n_components)
        The float codes of the sample's coded pixels.
    scale : ndarray of shape (n_bands,), optional
        What training divided each band by. Errors are measured in the same way.
    byte_headrooms : sequence of float
        The codes are bytes if those can span one of these multiples of their range. The first that can is taken.
    """
    no_origins = np.zeros(decoder.n_components, np.int64)
    if not len(codes):
        return CodeGrid(np.ones(decoder.n_components), no_origins, np.dtype("int8"))
    search = _StepSearch(sample, decoder, codes, np.ones(decoder.n_bands) if scale is None else scale)
    extents = search.extents
    finest = extents * _HEADROOM / CODE_LIMIT
    steps = search.steps(at_least=finest)
    if steps is None:
        steps = finest

    low, high = codes.min(axis=0), codes.max(axis=0)
    for headroom in byte_headrooms:
        byte_steps = search.steps(at_least=np.maximum(headroom * (high - low) / _INT8_STEPS, finest))
        if byte_steps is not None and np.log2(steps / byte_steps).mean() < _BITS_SAVED_BY_INT8:
            origins = np.rint((low + high) / 2 / byte_steps)
            return CodeGrid(byte_steps, origins.astype(np.int64), np.dtype("int8"))
    fits_int16 = _HEADROOM * (extents / steps).max() < np.iinfo(np.int16).max
    return CodeGrid(steps, no_origins, np.dtype("int16" if fits_int16 else "int32"))


class _StepSearch:
    """Finds steps under which the codes each add the same error, and together add as much as is allowed."""

    def __init__(
        self, sample: SceneSample, decoder: Decoder, codes: np.ndarray, band_scale: np.ndarray
    ) -> None:
        stride = len(codes) // _MOST_PIXELS + 1
        self._decoder = decoder
        self._codes = codes[::stride]
        self._features = decoder.features(self._codes)
        self.extents = np.maximum(np.abs(codes).max(axis=0), _LEAST_EXTENT)
        n_components, live = decoder.n_components, sample.live
        weights = np.where(live, band_scale[live].min() / band_scale, 0) if live.any() else np.ones(len(live))
        output, units = decoder.output.values * weights, sample.lattice.units * weights

        # Errors are measured against the largest that a weight can cause, so that their squares stay finite.
        scale = max(np.abs(output[1:]).max() * max(self.extents.max(), 1.0), float(units.max()))
        self._gram = (output / scale) @ (output / scale).T
        errors = decoder_errors(sample, decoder, codes, stride) * weights / scale
        missed = float((errors**2).sum()) / len(self._codes)
        allowed = missed * (_ADDED_MSE if sample.is_whole_scene else _ADDED_MSE_IF_SAMPLED)

        # Codes that miss nothing, as of a scene with few bands, need be no finer than the samples themselves.
        resolution = (
            np.maximum(sample.resolution * weights, units) if n_components >= live.sum() else units / 2
        )
        mean_resolution = float(np.mean(np.minimum(resolution[live] / scale, 1)))
        rounding = mean_resolution**2 / STEP_SQUARED_PER_VARIANCE * n_components
        self._allowed = max(allowed, rounding, _LEAST_MSE)

        nudges = np.diag(self.extents / _NUDGES_PER_EXTENT)
        with np.errstate(divide="ignore", over="ignore"):
            added_by_nudge = np.array([self._added_error(self._codes + nudge) for nudge in nudges])
            in_nudges = np.sqrt(STEP_SQUARED_PER_VARIANCE * self._allowed / n_components / added_by_nudge)
            self._first_guess = np.minimum(in_nudges * self.extents / _NUDGES_PER_EXTENT, self.extents)

    def _added_error(self, moved_codes: np.ndarray) -> float:
        """Measure the squared distance by which moving the codes moves the mean pixel's spectrum."""
        change = self._decoder.features(moved_codes) - self._features
        return max(float(np.einsum("pi,pi->", change @ self._gram, change)) / len(self._codes), 0)

    def steps(self, at_least: np.ndarray) -> np.ndarray | None:
        """Find steps that are no smaller than ``at_least``, or None if such steps add too much error."""
        wanted = self._first_guess
        for _ in range(_MOST_ROUNDS):
            steps = np.maximum(
                shortened(wanted, _STEP_DIGITS, np.floor), shortened(at_least, _STEP_DIGITS, np.ceil)
            )
            excess = self._added_error(np.rint(self._codes / steps) * steps) / self._allowed
            if excess <= _TOLERANCE:
                return steps
            wanted = wanted / excess**_SHRINKING_POWER
        return None


def plain_grid(decoder: Decoder, codes: np.ndarray, level: float) -> CodeGrid:
    """Choose a grid for codes (pixel, code) on which a step of any code moves a spectrum by about ``level``.

    A code stage takes the proportions of its steps from this grid.
    """
    effects = decoder.effects(codes[:: len(codes) // _EFFECT_PIXELS + 1])
    effects = np.maximum(effects, _LEAST_EFFECT * effects.max()) if effects.any() else np.ones(len(effects))
    finest = np.abs(codes).max(axis=0, initial=_LEAST_EXTENT) * _HEADROOM / np.iinfo(np.int16).max
    steps = shortened(max(level, (finest * effects).max()) / effects, _PLAIN_STEP_DIGITS, np.rint)
    return CodeGrid(steps, np.zeros(len(steps), np.int64), np.dtype("int16"))
