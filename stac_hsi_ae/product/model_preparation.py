"""Making the model for a scene: training the one that makes its product smallest, or rounding a given one."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from stac_hsi_ae.codec.decoder import Decoder
from stac_hsi_ae.codec.fit.grid import choose_grid
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.codec.fit.sample import SceneSample
from stac_hsi_ae.codec.fit.sizing import estimate_bits, hidden_width
from stac_hsi_ae.codec.grid import CodeGrid
from stac_hsi_ae.codec.lattice import MAX_FLOAT
from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.model.scaling import ScalingLike, fill_unknown
from stac_hsi_ae.model.training import TrainResult, fit_pixels
from stac_hsi_ae.product import rate_model
from stac_hsi_ae.product.format import as_perceptron
from stac_hsi_ae.product.model_rounding import round_model
from stac_hsi_ae.product.sampling import EncodedSample, sample_scene
from stac_hsi_ae.product.shared_model import SharedModel
from stac_hsi_ae.scene.bands import wavelengths_of
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.screening import spectral_bands

# The codes must be useful alone. Yet each further one makes a product with a residual larger, since a COG
# stores it less compactly than the residual would.
LEAST_COMPONENTS = 4
_ITERATIONS = 15  # of training, where the residual makes up for what the model misses
_ITERATIONS_CODES_ONLY = 60  # where nothing does
_MAX_LINEAR_SIZE = 0.99  # as a share of the size with a network, whose codes say more and so win a tie
# Codes of one byte span this multiple of the sample's range where they can, which leaves room for later scenes.
_BYTE_HEADROOM = 1.5
# Scenes of up to this many pixels share a correction stage. Larger ones repay one that is fitted to each.
_MOST_PIXELS_TO_SHARE = 4096
# The noise that a band outside the spectrum is said to have, in multiples of half its range.
_OTHER_BANDS_NOISE = 100


class _Rounded(NamedTuple):
    """A model with its rounded decoder, the grid of its codes, and the codes of the sample."""

    model: Model
    decoder: Decoder
    grid: CodeGrid
    encoded: EncodedSample


def prepare_model(
    scene: Scene,
    request: Request,
    *,
    model: Model | None = None,
    components: int | None = None,
    pooled_for: Scene | None = None,
    is_successor: bool = False,
) -> tuple[SharedModel, EncodedSample]:
    """Round a given model for storage, or else train the one that makes the scene's product smallest.

    Parameters
    ----------
    scene : Scene
        The scene on whose sample the model is trained and rounded, and its grid is chosen.
    request : Request
        The error that is asked for.
    model : Model, optional
        The user's model.
    components : int, optional
        The number of codes of a model that is trained here.
    pooled_for : Scene, optional
        If ``scene`` is a pool of several, the one of them that is to be encoded.
    is_successor : bool, default=False
        Whether the archive has a model of these bands already, which does not suit. The codes are then
        wider than bytes, so that no third model is needed for their range alone.

    Returns
    -------
    SharedModel
        The model.
    EncodedSample
        The scene's sample with that model's codes, for ``write_product``.
    """
    sample = sample_scene(scene, request, is_pool=pooled_for is not None)
    if model is None and sample.request.rmse:
        return rate_model.train_for_rate(scene, sample, components)
    if model is not None and model.rmse:
        return rate_model.prepare_given(model, sample)
    if model is None:
        byte_headrooms = () if is_successor else _byte_headrooms(sample, is_pool=pooled_for is not None)
        model, decoder, grid, encoded = _train_smallest(scene, sample, components, byte_headrooms)
        if not components and (smaller := rate_model.if_smaller(scene, encoded, replace(decoder, grid=grid))):
            return smaller
    else:
        encoded = EncodedSample.of(sample, model)
        decoder = round_model(model, encoded, refit=False)
        # No other model can take over from a given one, so its codes are never bytes.
        grid = choose_grid(sample, decoder, encoded.codes)
    correction = None
    if sample.is_bounded and pooled_for and math.prod(pooled_for.shape[1:]) <= _MOST_PIXELS_TO_SHARE:
        correction = encoded.planner(replace(decoder, grid=grid)).correction()
    decoder = replace(decoder, grid=grid, correction=correction)
    return SharedModel.of(model, decoder, sample.pooled_noise()), encoded


def _byte_headrooms(sample: SceneSample, is_pool: bool) -> tuple[float, ...]:
    """List the multiples of their range that the codes may span as bytes, for ``choose_grid``.

    Bytes are smaller than wider codes, but pixels outside the sample may leave their range.
    """
    if is_pool and not sample.is_bounded:  # The codes are then much of each product.
        return (_BYTE_HEADROOM,)
    return (_BYTE_HEADROOM, 1) if sample.is_whole_scene else ()


def _train_smallest(
    scene: Scene, sample: SceneSample, components: int | None, byte_headrooms: Sequence[float]
) -> _Rounded:
    """Train a network, and where there is a residual also a linear model, and take the one that is smaller."""
    train = partial(_train, scene, sample, byte_headrooms)
    if sample.request.mode == "codes-only":
        if components is None:
            # Without a number of codes, training chooses one from the data.
            chosen = _fit(scene, sample, components=None, hidden=0, iterations=0).model.n_components
            components = max(chosen, LEAST_COMPONENTS)
        return train(components, hidden_width(sample), _ITERATIONS_CODES_ONLY)

    n_codes = components or LEAST_COMPONENTS
    if not len(sample.coded):  # Every band is constant, so a network has nothing to learn.
        return train(n_codes, hidden=0, iterations=_ITERATIONS)

    def train_and_measure(hidden: int) -> tuple[_Rounded, float]:
        rounded = train(n_codes, hidden, _ITERATIONS)
        return rounded, estimate_bits(sample, rounded.decoder, rounded.grid, rounded.encoded.codes)

    (network, network_bits), (linear, linear_bits) = map_threads(train_and_measure, (hidden_width(sample), 0))
    return linear if linear_bits < _MAX_LINEAR_SIZE * network_bits else network


def _train(
    scene: Scene,
    sample: SceneSample,
    byte_headrooms: Sequence[float],
    components: int,
    hidden: int,
    iterations: int,
) -> _Rounded:
    """Train a model and round its decoder, which then serves in both of the model's assets."""
    result = _fit(scene, sample, components, hidden, iterations)
    model = replace(result.model, wavelengths=wavelengths_of(scene), nodata=scene.meta.nodata)
    encoded = EncodedSample.of(sample, model)
    decoder = round_model(model, encoded, refit=True)
    grid = choose_grid(sample, decoder, encoded.codes, result.scale, byte_headrooms)
    return _Rounded(replace(model, decoder=as_perceptron(decoder, model.live)), decoder, grid, encoded)


def _fit(
    scene: Scene, sample: SceneSample, components: int | None, hidden: int, iterations: int
) -> TrainResult:
    values, usable = sample.pixels
    if not len(values):  # Even a constant scene needs a model, so one pixel of zeros stands in.
        values, usable = np.zeros((1, values.shape[1])), None
    # Under a bound the residual settles the error, so the codes can be made for use as features.
    scaling: ScalingLike = "noise" if sample.is_bounded else None
    is_other = sample.live & ~spectral_bands(scene.meta)
    if sample.is_bounded and is_other.any():
        # An alpha band or an elevation counts as nothing but noise, and so has no say in the codes.
        ranges = np.minimum(sample.statistics.high / 2 - sample.statistics.low / 2, MAX_FLOAT)
        scaling = np.where(is_other, _OTHER_BANDS_NOISE * ranges, fill_unknown(sample.noise * ~is_other))
    return fit_pixels(
        values, usable, n_components=components, hidden=hidden, max_iter=iterations, scaling=scaling
    )
