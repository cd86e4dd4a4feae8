"""Chooses and fits the stages that make a sample smallest under the request."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stac_hsi_ae.codec.caching import cached_property
from stac_hsi_ae.codec.decoder import Decoder
from stac_hsi_ae.codec.entropy import trellis
from stac_hsi_ae.codec.entropy.model import EntropyModel
from stac_hsi_ae.codec.fit.aim import next_setting
from stac_hsi_ae.codec.fit.entropy import coded_bits, expected_bits, fit_entropy_model
from stac_hsi_ae.codec.fit.gaps import find_gaps
from stac_hsi_ae.codec.fit.prediction import fit_predictor
from stac_hsi_ae.codec.fit.rounding import STEP_SQUARED_PER_VARIANCE
from stac_hsi_ae.codec.fit.sample import SceneSample
from stac_hsi_ae.codec.fit.transform import fit_transform
from stac_hsi_ae.codec.grid import CodeGrid
from stac_hsi_ae.codec.lattice import LEVEL_LIMIT
from stac_hsi_ae.codec.matrix import Matrix
from stac_hsi_ae.codec.measuring import measure
from stac_hsi_ae.codec.plan import Plan
from stac_hsi_ae.codec.prepared import skipped_pixels
from stac_hsi_ae.codec.stages.gaps import Gaps
from stac_hsi_ae.codec.stages.parameters import N_TAPS
from stac_hsi_ae.codec.stages.prediction import Correction, Predictor
from stac_hsi_ae.codec.stages.steps import StepTable
from stac_hsi_ae.codec.stages.transform import N_SMOOTHING, Axes, on_every_axis
from stac_hsi_ae.codec.tile import encode_tile, round_base

# A band gets an offset if the square of its mean is this many times the variance of that mean, which is about
# 5.5 standard errors. A smaller offset would not repay its bytes.
_OFFSET_SIGNIFICANCE = 30
# The mean squared error of the trellis, as a share of its squared step.
_TRELLIS_ERROR = 1 / 20
# However little an axis matters, the step of its entries is at most this share of their RMS.
_COARSEST_AXIS = 0.5

# Under a bound, where lengths count steps of the correction stage. These are tuned.
# The step of a transform stage that comes before the correction stage.
_STEP_BEFORE_CORRECTION = 2.0
# That transform stage codes an axis if its variance is above this share of the squared step.
_LEAST_VARIANCE_BEFORE_CORRECTION = 0.15
# It is not tried if the median axis has more variance than this. The correction stage would then have to code most
# samples again, so the two together could not win.
_MOST_MEDIAN_VARIANCE = 0.2
# It slows every decode, so it is kept only if it brings the size below this share.
_MUST_SHRINK_TO = 0.985
# A scene of up to this many pixels hardly ever repays a stage of its own, which takes ten times as long to fit as
# the model's takes to try.
_MOST_PIXELS_UNTRIED = 2048
# So none is fitted if the model's needs about as many bits a sample as it did in the pool: within this factor.
_USUAL_FACTOR = 1.3

# Groups of bands end at these shares of all. The first holds true colour for AVIRIS and EMIT, the second for EnMAP,
# and the third their near infrared.
_GROUP_ENDS = (1 / 7, 1 / 4, 1 / 2)
# Groups cost a tile about 130 bytes. These limits keep that below 0.2% of a product.
_FEWEST_GROUPED_BANDS = 64
_LEAST_GROUPED_BITS = 1  # a sample
_LEAST_GROUPED_BYTES = 250_000  # in the scene's streams

# For a target RMSE, where lengths count levels.
# An axis is coded if its variance is above this share of the squared step. It is tuned.
_LEAST_VARIANCE_ALONE = 0.09
# The steps from which the first is guessed, as multiples of the target. They are 3% apart.
_CANDIDATE_STEPS = np.geomspace(1, 300, 200)
# The search stays between a step far below one level and a step that spans all levels.
_FINEST_STEP = 2.0**-8
_COARSEST_STEP = 2.0**30
# Each trial fits and quantises the whole sample, so their number is limited.
_MOST_TRIALS = 10
# The search ends when the RMSE is between this share of the target and the target.
_CLOSE_ENOUGH = 0.997
# It aims at the middle of that range.
_AIM = 0.9985
# Within this share of the target the axes stay as they are, so that the RMSE is a smooth function of the step.
_KEEP_AXES_WITHIN = 0.03


class _PrincipalAxes(NamedTuple):
    """Variances (axis) and unit vectors (axis, band), with the largest variance first."""

    variances: np.ndarray
    vectors: np.ndarray


@dataclass(frozen=True)
class _Draft:
    """A plan that still lacks its entropy models and its correction stage, with what it makes of the sample."""

    plan: Plan
    scores: np.ndarray | None = None
    transform_indices: np.ndarray | None = None
    predictor: Predictor | None = None
    correction_indices: np.ndarray | None = None


class Planner:
    """Makes plans for a scene from its sample.

    Parameters
    ----------
    sample : SceneSample
    decoder : Decoder
    grid : CodeGrid
    codes : ndarray of shape (n_components, n_rows, n_columns)
        The stored codes of the sample.

    Attributes
    ----------
    codes_only : Plan
        The plan without either stage.
    """

    def __init__(self, sample: SceneSample, decoder: Decoder, grid: CodeGrid, codes: np.ndarray) -> None:
        self._sample = sample
        self._tile = sample.tile
        self._codes = codes
        self._skipped_pixels = skipped_pixels(self._tile.skip)
        self._n_pixels = max(len(sample.coded), 1)
        self._steps = np.ones(decoder.n_bands, np.int64) if sample.steps is None else sample.steps
        plan = Plan(decoder, grid, sample.lattice, np.zeros(decoder.n_bands, np.int64))
        self._features = plan.features(codes)
        self._remainders = plan.remainders(self._tile.levels, self._features, self._tile.skip)
        self.codes_only = replace(plan, offsets=_take_out_offsets(self._remainders, self._tile.skip))

    def bounded(
        self,
        parallel_map: Callable[..., Iterable[_Draft]] = map,
        write: Callable[[Plan], float] | None = None,
    ) -> Plan:
        """Plan for the sample's bounds: the correction stage, alone or after the transform stage.

        ``parallel_map`` works like ``map``, and fits the two candidates. Where the model has a correction stage
        that makes the scene smaller than its own would, the plan uses that one. A tiny scene nearly always keeps
        it, and so tries it through ``write``, which codes the scene for good and gives its ``plan_bytes``.
        """
        stage = self.codes_only.decoder.correction
        if stage is None:
            return self._own_plan(parallel_map)
        shared, is_tiny = self._shared_plan(stage), self._n_pixels <= _MOST_PIXELS_UNTRIED
        if write and is_tiny and self._sample.is_whole_scene:
            shared_bytes = write(shared)
        else:
            shared_bytes = plan_bytes(shared, self._sample, self._codes)
        usual_bytes = expected_bits(stage.entropy) / 8 * np.count_nonzero(~self._tile.skip)
        if is_tiny and usual_bytes / _USUAL_FACTOR <= shared_bytes <= usual_bytes * _USUAL_FACTOR:
            return shared
        own = self._own_plan(parallel_map)
        return shared if shared_bytes < plan_bytes(own, self._sample, self._codes) else own

    def correction(self) -> Correction | None:
        """Fit a correction stage that follows the codes directly, for other scenes to share."""
        return self._finish(self._with_correction(0)).correction

    def _own_plan(self, parallel_map: Callable[..., Iterable[_Draft]]) -> Plan:
        n_axes = self._count_axes_above(_LEAST_VARIANCE_BEFORE_CORRECTION * _STEP_BEFORE_CORRECTION**2)
        is_noisy = np.median(self._principal.variances) > _MOST_MEDIAN_VARIANCE
        is_mostly_lossless = np.median(self._steps) == 1
        if not n_axes or is_noisy or is_mostly_lossless:
            return self._finish(self._with_correction(0))
        alone, both = parallel_map(self._with_correction, (0, n_axes))
        return self._finish(both if self._bits(both) < _MUST_SHRINK_TO * self._bits(alone) else alone)

    def _shared_plan(self, shared: Correction) -> Plan:
        """Plan with the model's correction stage, under the steps that this scene needs."""
        plan = self.codes_only
        lowest_steps, table = self._sample.rising_steps or (self._steps, StepTable.none(len(self._steps)))
        table = replace(table, margins=shared.predictor.step_table.margins)
        correction = replace(shared, predictor=shared.predictor.with_steps(lowest_steps, table))
        # The predictor was fitted on scenes without offsets.
        return replace(plan, offsets=np.zeros_like(plan.offsets), correction=correction, is_shared=True)

    def for_rmse(self, target: float) -> tuple[Plan, float]:
        """Plan for a target RMSE: the transform stage alone, at the coarsest step that is found to meet it.

        Returns the plan and its RMSE on the sample, which is above the target if no step met it.
        """
        best = _Draft(self.codes_only)
        best_rmse = self._rmse(best)
        if best_rmse <= target:
            return self.codes_only, best_rmse
        step, n_axes = self._guess_step(target), 0
        tried: list[tuple[float, float]] = []
        is_near = False
        for _ in range(_MOST_TRIALS):
            step = float(np.clip(step, _FINEST_STEP, _COARSEST_STEP))
            if len(tried) < 2 or not is_near:
                n_axes = max(1, self._count_axes_above(_LEAST_VARIANCE_ALONE * step**2))
            draft = self._with_transform(step, n_axes)
            rmse = self._rmse(draft)
            # Until the target is met a lower RMSE is better, and from then on a higher one that still meets it.
            is_better = rmse < best_rmse if best_rmse > target else best_rmse < rmse <= target
            if is_better:
                best, best_rmse = draft, rmse
            if _CLOSE_ENOUGH * target <= rmse <= target:
                break
            is_near = abs(rmse / target - 1) <= _KEEP_AXES_WITHIN
            tried.append((step, rmse))
            step = next_setting(tried, _AIM * target)
        return self._finish(best), best_rmse

    def expected_rmse(self, step: float) -> tuple[float, bool]:
        """Estimate the RMSE after a transform stage whose step is in stored units, and say if it would have axes."""
        rmse, variances = self._rmse(_Draft(self.codes_only)), self._principal.variances
        units = (self._steps * self._sample.lattice.units)[self._sample.live]
        squared_step = (step / np.median(units)) ** 2 if len(units) else np.inf
        is_coded = variances > _LEAST_VARIANCE_ALONE * squared_step
        if not is_coded.any():
            return rmse, False
        share_left = np.where(is_coded, _TRELLIS_ERROR * squared_step, variances).sum() / variances.sum()
        return rmse * float(np.sqrt(share_left)), True

    def _guess_step(self, target: float) -> float:
        """Guess by reverse water-filling: each axis keeps the trellis's error, or its own variance if less."""
        in_levels = target / self._sample.lattice.units[0]
        steps = in_levels * _CANDIDATE_STEPS
        errors = np.minimum(self._principal.variances[:, None], _TRELLIS_ERROR * steps**2).mean(axis=0)
        return float(steps[np.abs(errors - in_levels**2).argmin()])

    @cached_property
    def _principal(self) -> _PrincipalAxes:
        """The principal axes of what the codes miss, with each band in units of its step."""
        flat = self._remainders.reshape(len(self._steps), -1)
        gram = (flat @ flat.T).astype(np.float64) / np.outer(self._steps, self._steps)
        energies, vectors = np.linalg.eigh(gram)
        return _PrincipalAxes(np.maximum(energies[::-1] / self._n_pixels, 0), vectors.T[::-1])

    def _count_axes_above(self, variance: float) -> int:
        return int(np.count_nonzero(self._principal.variances > variance))

    def _with_transform(self, step: float, n_axes: int) -> _Draft:
        """Draft a transform stage on the leading axes, or none for no axes."""
        if not n_axes:
            return _Draft(self.codes_only)
        variances, vectors = self._principal.variances[:n_axes], self._principal.vectors[:n_axes]
        # Rounding an entry of an axis adds, over the whole scene, as much error as quantising one score does.
        # Its last bit then saves about one bit of the scores.
        error = _TRELLIS_ERROR * step**2
        energies = self._n_pixels * np.maximum(variances, error)
        entry_steps = np.sqrt(STEP_SQUARED_PER_VARIANCE * error * self._sample.share / energies)
        basis = Matrix.rounded(vectors, np.minimum(entry_steps, _COARSEST_AXIS / np.sqrt(len(self._steps))))
        transform, indices, scores = fit_transform(
            Axes(basis, self._steps, step), self._remainders, self._skipped_pixels, self._tile.repeats
        )
        return _Draft(replace(self.codes_only, transform=transform), scores, indices)

    def _with_correction(self, n_axes: int) -> _Draft:
        """Draft a correction stage, after a transform stage on so many axes."""
        tile, draft = self._tile, self._with_transform(_STEP_BEFORE_CORRECTION, n_axes)
        predictor, indices = fit_predictor(
            tile.levels,
            self._base(draft),
            tile.skip,
            tile.repeats,
            self._steps,
            self._gaps(),
            self._sample.rising_steps,
        )
        return replace(draft, predictor=predictor, correction_indices=indices)

    def _base(self, draft: _Draft) -> np.ndarray:
        return draft.plan.base(self._features, draft.scores, self._tile.levels.shape)

    def _gaps(self) -> Gaps:
        """Find the gaps of the bands whose levels are coded exactly and have no fractions."""
        tile, gaps = self._tile, Gaps.none(len(self._steps))
        is_exact = (self._steps == 1) & (self._sample.lattice.depths == 0)
        if self._sample.rising_steps:
            lowest_steps, table = self._sample.rising_steps
            is_exact &= (lowest_steps == 1) & ~table.rises.any(axis=1)
        for band in np.flatnonzero(is_exact):
            coded = tile.levels[band][~tile.skip[band]]
            gaps.firsts[band], gaps.present[band] = find_gaps(coded, self._sample.is_whole_scene)
        return gaps

    def _rmse(self, draft: _Draft) -> float:
        """Measure the RMSE on the sample of a draft that has no correction stage."""
        lattice = self._sample.lattice
        restored = lattice.samples(round_base(self._base(draft)), b"", self._tile.skip)
        errors, _ = measure(self._tile, restored, np.full(len(restored), np.inf), lattice.nodata)
        return errors.rmse

    def _bits(self, draft: _Draft) -> float:
        """Estimate the bits that a draft's stages take for the whole scene."""
        sample_bits = 0.0
        side_bytes = 0  # a tap or a weight takes about one byte
        if draft.plan.transform and draft.transform_indices is not None:
            n_axes = len(draft.transform_indices)
            skip = on_every_axis(self._skipped_pixels, n_axes)
            sample_bits += coded_bits(draft.transform_indices, skip, trellis.N_QUANTISERS)
            side_bytes += len(draft.plan.transform.axes.basis.to_bytes()) + (N_TAPS + N_SMOOTHING) * n_axes
        if draft.predictor and draft.correction_indices is not None:
            sample_bits += coded_bits(draft.correction_indices, self._tile.skip, Correction.N_QUANTISERS)
            side_bytes += int(np.count_nonzero(draft.predictor.weights))
        return sample_bits / self._sample.share + 8 * side_bytes

    def _finish(self, draft: _Draft) -> Plan:
        """Fit a draft's entropy models."""
        plan = draft.plan
        if plan.transform and draft.transform_indices is not None:
            skip = on_every_axis(self._skipped_pixels, len(draft.transform_indices))
            entropy = fit_entropy_model(draft.transform_indices, skip, trellis.N_QUANTISERS)
            plan = replace(plan, transform=replace(plan.transform, entropy=entropy))
        if draft.predictor and draft.correction_indices is not None:
            entropy = fit_entropy_model(draft.correction_indices, self._tile.skip, Correction.N_QUANTISERS)
            plan = replace(plan, correction=Correction(draft.predictor, entropy), stops=self._stops(entropy))
        return plan

    def _stops(self, entropy: EntropyModel) -> tuple[int, ...]:
        """Choose the bands before which a reader may stop, if the stream is long enough to repay their sections."""
        n_bands, bits_each = len(self._steps), expected_bits(entropy)
        scene_bytes = bits_each / 8 * np.count_nonzero(~self._tile.skip) / self._sample.share
        if (
            n_bands < _FEWEST_GROUPED_BANDS
            or bits_each < _LEAST_GROUPED_BITS
            or scene_bytes < _LEAST_GROUPED_BYTES
        ):
            return ()
        return tuple(math.ceil(n_bands * share) for share in _GROUP_ENDS)


def plan_bytes(plan: Plan, sample: SceneSample, codes: np.ndarray) -> float:
    """Measure the bytes of a plan and, from the sample and its stored codes, those of the scene's tiles under it."""
    sections, *_ = encode_tile(plan, sample.error_bounds, sample.tile, codes)
    return len(plan.to_bytes()) + sum(map(len, sections)) / sample.share


def _take_out_offsets(remainders: np.ndarray, skip: np.ndarray) -> np.ndarray:
    """Subtract from each band of ``remainders`` its mean in whole levels, if significant, and return those."""
    flat = remainders.reshape(len(remainders), -1)
    coded = ~skip.reshape(flat.shape)
    counts = np.maximum(np.count_nonzero(coded, axis=1), 1)
    means = flat.sum(axis=1) / counts
    energies = np.einsum("bp,bp->b", flat, flat)
    significant = means**2 * counts > _OFFSET_SIGNIFICANCE * energies / counts
    offsets = np.clip(np.rint(np.where(significant, means, 0)), -LEVEL_LIMIT, LEVEL_LIMIT)
    if offsets.any():
        flat -= np.where(coded, offsets.astype(np.float32)[:, None], 0)
    return offsets.astype(np.int64)
