"""How finely a scene's codes are quantised: as coarsely as leaves them useful alone."""

from collections.abc import Callable

import numpy as np

from stac_hsi_ae.codec.decoder import Decoder
from stac_hsi_ae.codec.fit.sample import SceneSample
from stac_hsi_ae.codec.grid import CODE_LIMIT, CodeGrid

Array = np.ndarray

# Quantising may add 10% to the codes' MSE. The rest is a margin for rounded weights and any unsampled pixels.
_ADDED_MSE, _ADDED_MSE_SAMPLED = 0.09, 0.07
_MOST_PIXELS = 8192
_BITS_A_BYTE_SAVES = 0.6  # for each code: deflate is that much worse on 16-bit samples


def decoder_errors(study: SceneSample, decoder: Decoder, codes: Array, stride: int) -> Array:
    """What the decoder misses of every ``stride``-th coded pixel, as (pixel, band); zero where nothing counts."""
    values, usable = study.pixels
    with np.errstate(invalid="ignore"):
        errors = values[::stride] - decoder.features(codes[::stride]) @ decoder.output.values
    return errors if usable is None else np.where(usable[::stride], errors, 0)


def _short(steps: Array, rounding: Callable[[Array], Array]) -> Array:
    """Seven significant bits, which are short in the COG's tags and in the plan."""
    mantissas, exponents = np.frexp(steps)
    return np.ldexp(rounding(mantissas * 128), exponents - 7)


def choose_grid(study: SceneSample, decoder: Decoder, codes: Array) -> CodeGrid:
    """``codes`` (pixel, code) are those of the sample's coded pixels."""
    count = decoder.n_components
    if not len(codes):
        return CodeGrid(np.ones(count), np.zeros(count, np.int64), np.dtype("int8"))
    stride = len(codes) // _MOST_PIXELS + 1
    some, output = codes[::stride], decoder.output.values
    extents = np.maximum(np.abs(codes).max(axis=0), 1e-290)
    # Errors are measured against the largest that a weight can cause, so that their squares stay finite.
    scale = max(np.abs(output[1:]).max() * max(extents.max(), 1.0), float(study.lattice.units.max()))
    exact, metric = decoder.features(some), (output / scale) @ (output / scale).T

    def added(moved: Array) -> float:
        change = decoder.features(moved) - exact
        return max(float(np.einsum("pi,pi->", change @ metric, change)) / len(some), 0)

    missed = float(((decoder_errors(study, decoder, codes, stride) / scale) ** 2).sum()) / len(some)
    # Codes that miss nothing, as of a scene with few bands, need be no finer than the samples themselves.
    live, units = study.live, study.lattice.units
    grain = np.maximum(study.resolution, units) if count >= live.sum() else units / 2
    allowed = missed * (_ADDED_MSE if study.is_whole_scene else _ADDED_MSE_SAMPLED)
    allowed = max(allowed, float(np.mean(np.minimum(grain[live] / scale, 1))) ** 2 / 12 * count, 1e-300)
    nudges = np.diag(extents / 256)
    with np.errstate(divide="ignore", over="ignore"):
        even = (
            np.sqrt(12 * allowed / count / np.array([added(some + nudge) for nudge in nudges]))
            * extents
            / 256
        )

    def fit(least: Array) -> Array | None:
        """Steps that each add the same error, but are no smaller than ``least``."""
        wanted = np.minimum(even, extents)
        for _ in range(8):
            steps = np.maximum(_short(wanted, np.floor), _short(least, np.ceil))
            excess = added(np.rint(some / steps) * steps) / allowed
            if excess <= 1.02:
                return steps
            wanted = wanted / excess**0.7
        return None

    finest = extents * 4 / CODE_LIMIT
    steps = fit(finest)
    steps = finest if steps is None else steps
    low, high = codes.min(axis=0), codes.max(axis=0)
    narrow = fit(np.maximum((high - low) / 252, finest)) if study.is_whole_scene else None
    if narrow is not None and np.log2(steps / narrow).mean() < _BITS_A_BYTE_SAVES:
        origins = np.where(extents / narrow < 127, 0, np.rint((low + high) / 2 / narrow))
        return CodeGrid(narrow, origins.astype(np.int64), np.dtype("int8"))
    dtype = "int16" if 4 * (extents / steps).max() < 32767 else "int32"
    return CodeGrid(steps, np.zeros(count, np.int64), np.dtype(dtype))
