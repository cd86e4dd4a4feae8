"""How finely a scene's codes are quantised."""

from dataclasses import dataclass

import numpy as np

from stac_hsi_ae.codec.decoder import CODE_LIMIT, Decoder
from stac_hsi_ae.codec.study import Study

Array = np.ndarray

# Quantising may add 10% to the codes' MSE. The rest is a margin for rounded weights and, if any, unsampled pixels.
_ADDED_MSE, _ADDED_MSE_SAMPLED = 0.09, 0.07
_MOST_PIXELS = 4096


@dataclass(frozen=True)
class CodeGrid:
    """A code is a stored integer times its step. The type's lowest value marks a pixel without codes."""

    steps: Array
    dtype: np.dtype

    @property
    def nodata(self) -> int:
        return int(np.iinfo(self.dtype).min)

    def quantise(self, codes: Array) -> Array:
        """Float (pixel, code) to int32 (code, pixel)."""
        limit = min(int(np.iinfo(self.dtype).max), CODE_LIMIT)
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = np.nan_to_num(codes.T / self.steps[:, None])
        return np.ascontiguousarray(np.clip(np.rint(scaled), -limit, limit), np.int32)


def decoder_errors(study: Study, decoder: Decoder, codes: Array, stride: int = 1) -> Array:
    """What the decoder misses of every ``stride``-th coded pixel, as (pixel, band); zero where nothing counts."""
    values, usable = study.pixels
    with np.errstate(invalid="ignore"):
        errors = values[::stride] - decoder.features(codes[::stride]) @ decoder.output.values
    return errors if usable is None else np.where(usable[::stride], errors, 0)


def choose_grid(study: Study, decoder: Decoder, codes: Array) -> CodeGrid:
    """The coarsest grid that keeps the codes useful alone, given those (pixel, code) of the coded sample pixels."""
    if not len(codes):
        return CodeGrid(np.ones(decoder.n_components), np.dtype("int8"))
    stride = len(codes) // _MOST_PIXELS + 1
    some, output = codes[::stride].astype(np.float64), decoder.output.values
    # Everything is measured against the largest weight, so that squares of extreme samples stay finite.
    scale = max(np.abs(output[1:]).max(initial=0) * max(np.abs(some).max(), 1e-300), 1e-300)
    exact, metric = decoder.features(some), (output / scale) @ (output / scale).T

    def added(moved: Array) -> float:
        change = decoder.features(moved) - exact
        return float(np.einsum("pi,pi->", change @ metric, change)) / len(some)

    missed = float(((decoder_errors(study, decoder, codes, stride) / scale) ** 2).sum()) / len(some)
    allowed = missed * (_ADDED_MSE if study.is_whole_scene else _ADDED_MSE_SAMPLED)
    # Codes that miss nothing, as of a scene with few bands, need be no finer than the samples themselves.
    live = ~study.sample.skip.all(axis=(1, 2))
    grain = (
        np.maximum(study.resolution, study.lattice.units)
        if decoder.n_components >= live.sum()
        else study.lattice.units / 2
    )
    allowed = max(allowed, float(np.mean(grain[live] / scale)) ** 2 / 12 * decoder.n_components)

    extents = np.maximum(np.abs(codes).max(axis=0).astype(np.float64), 1e-290)
    nudges = extents / 256
    effects = np.sqrt([added(some + np.diag(nudges)[i]) for i in range(len(nudges))]) / nudges
    with np.errstate(divide="ignore", over="ignore"):
        steps = np.sqrt(12 * allowed / len(effects)) / effects
    for _ in range(4):
        # Four significant bits and more: short in the COG's tags and in the plan.
        mantissas, exponents = np.frexp(np.clip(steps, extents * 4 / CODE_LIMIT, extents))
        steps = np.ldexp(np.floor(mantissas * 128), exponents - 7)
        excess = added(np.rint(some / steps) * steps) / max(allowed, 1e-300)
        if excess <= 1.02:
            break
        steps = steps / np.sqrt(excess)
    reach = float((extents / steps).max()) * (1 if study.is_whole_scene else 4)
    return CodeGrid(steps, np.dtype("int8" if reach < 127 else "int16" if reach < 32767 else "int32"))
