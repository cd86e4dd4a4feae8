"""Models for the code stage: when a product has that stage, and training a model with a rate term for it."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stac_hsi_ae.codec.decoder import Decoder
from stac_hsi_ae.codec.fit.coded_planner import CodedPlanner
from stac_hsi_ae.codec.fit.grid import decoder_errors, plain_grid
from stac_hsi_ae.codec.fit.operating_point import OperatingPoint
from stac_hsi_ae.codec.fit.planner import plan_bytes
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.codec.fit.rounding import STEP_SQUARED_PER_VARIANCE
from stac_hsi_ae.codec.fit.sample import SceneSample
from stac_hsi_ae.codec.fit.sizing import estimate_bits, hidden_width
from stac_hsi_ae.codec.fit.water_filling import cost_in_bits
from stac_hsi_ae.codec.stages.codes.stage import MAX_CODES
from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.model.training import fit_pixels
from stac_hsi_ae.product.codes_asset import deflated_bytes
from stac_hsi_ae.product.format import as_perceptron
from stac_hsi_ae.product.model_rounding import round_model
from stac_hsi_ae.product.sampling import EncodedSample
from stac_hsi_ae.product.shared_model import SharedModel
from stac_hsi_ae.product.units import band_scales
from stac_hsi_ae.scene.bands import wavelengths_of
from stac_hsi_ae.scene.base import Scene

# A model with a rate term serves targets up to this factor away from its own.
_TARGET_FACTOR = 1.5
# Fewer pixels than this repay no hidden unit, and so are not worth the time to train one.
_FEWEST_PIXELS = 3000
# Under a bound, the code stage is tried where the codes asset would be at least this share of the product, and the
# product has at most so many bits a sample. Elsewhere it saves too little for the time, and for the full-size COG.
_LEAST_CODES_SHARE = 0.1
_MOST_BITS = 1.0
_MOST_OVERESTIMATE = 1.5  # of the quick estimate, which spares most scenes the planning
_WARMUP_STEPS = 1500  # A third as many lose about 1% of the bytes.
_LINEAR_WARMUP_STEPS = 200  # for a model without hidden units, which has little to learn
_ITERATIONS = 5  # of L-BFGS after them
# The decoder is refitted with one pixel in this many unquantised, so that a code which is all zeros keeps its weights.
_CLEAN_EVERY = 8


class _Candidate(NamedTuple):
    """A trained model, and the bits of the scene under it plus those that its error is worth."""

    shared: SharedModel
    encoded: EncodedSample
    cost: float


def has_code_stage(model: Model, sample: SceneSample) -> bool:
    """Tell whether a scene's codes go through the code stage, and not into the codes asset."""
    request = sample.request
    is_wanted = request.mode == "rmse" or (model.rmse and request.nominal_rmse)
    return bool(is_wanted) and model.n_components <= MAX_CODES


def serves(model: Model, request: Request, scene: Scene) -> bool:
    """Tell whether a Collection's model was trained for what a request needs."""
    target = request.in_stored_units(band_scales(scene)).nominal_rmse
    if model.rmse is None:
        return request.mode != "rmse"
    return target is not None and 1 / _TARGET_FACTOR <= target / model.rmse <= _TARGET_FACTOR


def train_for_rate(
    scene: Scene, sample: SceneSample, components: int | None
) -> tuple[SharedModel, EncodedSample]:
    """Train a network with a rate term and a linear model, and take the one that makes the product smaller."""
    widths = (hidden_width(sample), 0) if len(sample.coded) >= _FEWEST_PIXELS else (0,)
    point = OperatingPoint.of(sample)
    candidates = map_threads(lambda hidden: _train(scene, sample, point, components, hidden), widths)
    best = min(candidates, key=lambda candidate: candidate.cost)
    return best.shared, best.encoded


def prepare_given(model: Model, sample: SceneSample) -> tuple[SharedModel, EncodedSample]:
    """Round the user's model as coarsely as suits the RMSE that it was trained for, whatever the request."""
    encoded, level = EncodedSample.of(sample, model), OperatingPoint.of(sample, model.rmse).level
    decoder = round_model(model, encoded, refit=False, step=_weight_step(sample, level))
    return SharedModel.of(model, replace(decoder, grid=plain_grid(decoder, encoded.codes, level))), encoded


def if_smaller(
    scene: Scene, encoded: EncodedSample, decoder: Decoder
) -> tuple[SharedModel, EncodedSample] | None:
    """Train for rate under a wide bound, if that beats the product whose codes asset holds ``encoded``."""
    sample, grid = encoded.sample, decoder.grid
    if grid is None or not sample.request.nominal_rmse or len(sample.coded) < _FEWEST_PIXELS:
        return None
    most_bits = _MOST_BITS * len(sample.coded) * decoder.n_bands / sample.share
    if estimate_bits(sample, decoder, grid, encoded.codes) > _MOST_OVERESTIMATE * most_bits:
        return None
    stored = encoded.stored_codes(grid)
    cog_bits = 8 * deflated_bytes(stored) / sample.share
    plan = encoded.planner(decoder).bounded()
    plain_bits = cog_bits + 8 * (len(decoder.data) + plan_bytes(plan, sample, stored))
    if cog_bits < _LEAST_CODES_SHARE * plain_bits or plain_bits > most_bits:
        return None
    shared, coded = train_for_rate(scene, sample, None)
    plan = CodedPlanner(sample, shared.decoder, coded.codes).bounded()
    coded_bits = 8 * (len(shared.decoder.data) + plan_bytes(plan, sample, coded.stored_codes(plan.grid)))
    return (shared, coded) if coded_bits < plain_bits else None


def _weight_step(sample: SceneSample, level: float) -> float:
    """Choose the step at which rounding a weight adds, over the scene, as much error as a coded axis has in a pixel."""
    return level * float(np.sqrt(STEP_SQUARED_PER_VARIANCE * sample.share))


def _schedule(sample: SceneSample, hidden: int) -> dict[str, Any]:
    if len(sample.coded) < _FEWEST_PIXELS:
        return {"warmup_steps": 0, "max_iter": 0}
    return {"warmup_steps": _WARMUP_STEPS if hidden else _LINEAR_WARMUP_STEPS, "max_iter": _ITERATIONS}


def _train(
    scene: Scene, sample: SceneSample, point: OperatingPoint, components: int | None, hidden: int
) -> _Candidate:
    """Train a model, and refit and round its decoder to the codes as they will be decoded."""
    block, usable = sample.tile.block, sample.tile.usable
    pixels = replace(block, valid=usable if len(sample.coded) else None).pixels()
    values = pixels.values if len(sample.coded) else np.zeros(pixels.values.shape)
    model = fit_pixels(
        values,
        pixels.valid,
        width=block.samples.shape[2],
        rmse=point.rmse,
        n_components=components,
        hidden=hidden,
        **_schedule(sample, hidden),
    ).model
    model = replace(
        model, wavelengths=wavelengths_of(scene), nodata=scene.meta.nodata, rmse=sample.request.nominal_rmse
    )
    level = point.level
    encoded, step = EncodedSample.of(sample, model), _weight_step(sample, level)
    draft = round_model(model, encoded, refit=True, step=step)
    grid = plain_grid(draft, encoded.codes, level)
    codes, bits = CodedPlanner(sample, replace(draft, grid=grid), encoded.codes).quantised_codes(level)
    mixed = codes.copy()
    mixed[::_CLEAN_EVERY] = encoded.codes[::_CLEAN_EVERY]
    decoder = replace(round_model(model, EncodedSample(sample, mixed), refit=True, step=step), grid=grid)

    errors = decoder_errors(sample, decoder, codes, stride=1) / level
    variances = np.linalg.eigvalsh(errors.T @ errors / max(len(errors), 1))
    cost = (bits + len(errors) * cost_in_bits(variances)) / sample.share + 8 * len(decoder.data)
    shared = SharedModel.of(replace(model, decoder=as_perceptron(decoder, model.live)), decoder)
    return _Candidate(shared, encoded, cost)
