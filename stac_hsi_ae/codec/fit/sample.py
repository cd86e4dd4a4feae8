"""What a sample of a scene says about how to meet a request, before there is a model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stac_hsi_ae.codec.fit.noise import estimate_noise, noise_bounds
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.codec.lattice import LARGEST, Lattice, fit_lattice, fit_uniform_lattice, is_whole
from stac_hsi_ae.codec.tile import ErrorBounds, Prepared
from stac_hsi_ae.codec.verbatim import find_repeats
from stac_hsi_ae.pixels.blocks import Block

Array = np.ndarray


@dataclass(frozen=True)
class SceneSample:
    """``steps`` are the correction stage's, in levels, or None without one. ``share`` of the scene is sampled."""

    request: Request
    tile: Prepared
    share: float
    lattice: Lattice
    error_bounds: ErrorBounds
    steps: Array | None
    noise: Array

    @property
    def is_whole_scene(self) -> bool:
        return self.share == 1

    @cached_property
    def coded(self) -> Array:
        """The flat indices of the pixels that have a sample to code."""
        return np.flatnonzero(~self.tile.skip.all(axis=0))

    @cached_property
    def live(self) -> Array:
        """Whether each band has a sample to code."""
        return np.asarray(~self.tile.skip.all(axis=(1, 2)))

    @cached_property
    def pixels(self) -> tuple[Array, Array | None]:
        """Those pixels as (pixel, band), and which of their samples count."""
        samples, usable = self.tile.block.samples, self.tile.usable
        values = samples.reshape(len(samples), -1).take(self.coded, axis=1).T
        return values, None if usable is None else usable.reshape(len(samples), -1).take(self.coded, axis=1).T

    @cached_property
    def resolution(self) -> Array:
        """For each band, the width in stored units of a uniform quantiser as coarse as the request."""
        if self.steps is not None:
            return self.steps * self.lattice.units
        return np.full(len(self.noise), np.sqrt(12) * (self.request.rmse or 0))


def _fills(samples: Array, valid: Array) -> dict[int, np.generic]:
    fills = {}
    for band, (plane, known) in enumerate(zip(samples, valid, strict=True)):
        first = plane[known.argmax()]
        if known.any() and np.all((plane == first) | ~known):
            fills[band] = first
    return fills


def study_sample(block: Block, share: float, nodata: np.generic | None, request: Request) -> SceneSample:
    bands = len(block.samples)
    samples = block.samples.reshape(bands, -1)
    valid = np.ones(samples.shape, bool) if block.valid is None else block.valid.reshape(bands, -1)
    fills = _fills(samples, valid)
    varying = valid & (np.abs(samples) < LARGEST) if samples.dtype.kind == "f" else valid.copy()
    varying[list(fills)] = False
    distinct = np.flatnonzero(find_repeats(block.samples, block.mask) == 0)
    noise = estimate_noise(samples.take(distinct, axis=1), varying.take(distinct, axis=1))

    if request.mode == "noise":
        whole = np.array([is_whole(plane[known]) for plane, known in zip(samples, valid, strict=True)])
        bounds = noise_bounds(noise, whole)
    elif request.mode in ("lossless", "max-error"):
        bounds = request.bounds(bands)
    else:
        bounds = np.full(bands, np.inf)
    if request.mode in ("rmse", "codes-only"):
        lattice, steps = fit_uniform_lattice(samples, varying, nodata, request.rmse), None
    else:
        lattice, whole = fit_lattice(samples, varying, nodata, bounds)
        steps = lattice.steps(bounds, whole)
    promise = ErrorBounds(bounds, fills)
    return SceneSample(request, Prepared.of(block, lattice, promise), share, lattice, promise, steps, noise)
