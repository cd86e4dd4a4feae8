"""Chooses and fits the stages that make a sample smallest under the request."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stac_hsi_ae.codec.decoder import Decoder, Rows
from stac_hsi_ae.codec.fit.aim import next_setting
from stac_hsi_ae.codec.fit.entropy import estimate_bits, fit_entropy_model
from stac_hsi_ae.codec.fit.prediction import fit_predictor
from stac_hsi_ae.codec.fit.sample import SceneSample
from stac_hsi_ae.codec.gaps import Gaps, find_gaps
from stac_hsi_ae.codec.grid import CodeGrid
from stac_hsi_ae.codec.plan import Correction, Plan
from stac_hsi_ae.codec.prediction import LEVEL_LIMIT, Predictor
from stac_hsi_ae.codec.tile import empty_pixels, measure, round_base
from stac_hsi_ae.codec.transform import Axes, every_axis, fit_transform

Array = np.ndarray

# Before the correction stage, the transform stage does best with a step twice as large as that stage's, on the axes
# whose variance is above this share of its squared step. It cannot win where most axes are as wide as the last figure.
_STEP, _LEAST_VARIANCE, _NOISY = 2.0, 0.15, 0.2
_LEAST_VARIANCE_ALONE = 0.09
_ERROR_OF_STEP = 1 / 20  # the trellis's squared error, as a share of its squared step
_WORTH_THE_TIME = 0.985


@dataclass(frozen=True)
class _Draft:
    """A plan whose entropy models are still to be fitted, with the indices that they will code."""

    plan: Plan
    scores: Array | None = None
    transformed: Array | None = None
    predictor: Predictor | None = None
    corrected: Array | None = None


class Planner:
    def __init__(self, study: SceneSample, decoder: Decoder, grid: CodeGrid, codes: Array) -> None:
        """``codes`` (code, row, column) are the stored ones of the sample."""
        self._study, self._tile = study, study.tile
        tile, bands = study.tile, decoder.n_bands
        plan = Plan(decoder, grid, study.lattice, np.zeros(bands, np.int64))
        self._features = plan.features(codes)
        self._remainders = plan.remainders(tile.levels, self._features, tile.skip)
        flat, coded = self._remainders.reshape(bands, -1), ~tile.skip.reshape(bands, -1)
        counts = np.maximum(np.count_nonzero(coded, axis=1), 1)
        means = flat.sum(axis=1) / counts
        significant = means**2 * counts > 30 * np.einsum("bp,bp->b", flat, flat) / counts
        offsets = np.clip(np.rint(means * significant), -LEVEL_LIMIT, LEVEL_LIMIT)
        if offsets.any():
            flat -= offsets.astype(np.float32)[:, None] * coded
        self.codes_only = replace(plan, offsets=offsets.astype(np.int64))
        self._pixel_skip = empty_pixels(tile.skip)
        self._count = max(len(study.coded), 1)
        self._sizes = np.ones(bands, np.int64) if study.steps is None else study.steps

    def bounded(self, parallel_map: Callable[..., Iterable[_Draft]] = map) -> Plan:
        """The correction stage, alone or after the transform stage."""
        count = self._count_above(_LEAST_VARIANCE * _STEP**2)
        if not count or np.median(self._principal[0]) > _NOISY or np.median(self._sizes) == 1:
            return self._finish(self._with_correction(0))
        alone, both = parallel_map(self._with_correction, (0, count))
        return self._finish(both if self._bits(both) < _WORTH_THE_TIME * self._bits(alone) else alone)

    def for_rmse(self, target: float) -> tuple[Plan, float]:
        """The transform stage alone, with its step searched, and the RMSE that it gives on the sample."""
        best, best_rmse = _Draft(self.codes_only), self._rmse(_Draft(self.codes_only))
        if best_rmse <= target:
            return self.codes_only, best_rmse
        # Reverse water-filling gives the first guess, and secants the rest.
        level = target / self._study.lattice.units[0]
        steps = level * np.geomspace(1, 300, 200)
        errors = np.minimum(self._principal[0][:, None], _ERROR_OF_STEP * steps**2).mean(axis=0)
        step, count = float(steps[np.abs(errors - level**2).argmin()]), 0
        tried: list[tuple[float, float]] = []
        for _ in range(10):
            step = float(np.clip(step, 2.0**-8, 2.0**30))
            # Near the target the axes stay as they are, so that the error is a smooth function of the step.
            if len(tried) < 2 or abs(tried[-1][1] / target - 1) > 0.03:
                count = max(1, self._count_above(_LEAST_VARIANCE_ALONE * step**2))
            draft = self._with_transform(step, count)
            rmse = self._rmse(draft)
            if best_rmse < rmse <= target or (best_rmse > target and rmse < best_rmse):
                best, best_rmse = draft, rmse
            if 0.997 * target <= rmse <= target:
                break
            tried.append((step, rmse))
            step = next_setting(tried, 0.9985 * target)
        return self._finish(best), best_rmse

    @cached_property
    def _principal(self) -> tuple[Array, Array]:
        """Variances and axes (axis, band) of the remainders in units of the bands' steps, largest first."""
        flat = self._remainders.reshape(len(self._sizes), -1)
        variances, axes = np.linalg.eigh(
            (flat @ flat.T).astype(np.float64) / np.outer(self._sizes, self._sizes)
        )
        return np.maximum(variances[::-1] / self._count, 0), axes.T[::-1]

    def _count_above(self, variance: float) -> int:
        return int(np.count_nonzero(self._principal[0] > variance))

    def _with_transform(self, step: float, count: int) -> _Draft:
        if not count:
            return _Draft(self.codes_only)
        variances, axes = (values[:count] for values in self._principal)
        # An axis is stored so finely that its last bit saves about one bit of the scores.
        error = _ERROR_OF_STEP * step**2
        coarseness = np.sqrt(12 * error * self._study.share / (self._count * np.maximum(variances, error)))
        basis = Rows.rounded(axes, np.minimum(coarseness, 0.5 / np.sqrt(axes.shape[1])))
        transform, indices, scores = fit_transform(
            Axes(basis, self._sizes, step), self._remainders, self._pixel_skip, self._tile.repeats
        )
        return _Draft(replace(self.codes_only, transform=transform), scores, indices)

    def _with_correction(self, axes: int) -> _Draft:
        tile, draft = self._tile, self._with_transform(_STEP, axes)
        fitted = fit_predictor(
            tile.levels, self._base(draft), tile.skip, tile.repeats, self._sizes, self._gaps()
        )
        return replace(draft, predictor=fitted[0], corrected=fitted[1])

    def _base(self, draft: _Draft) -> Array:
        return draft.plan.base(self._features, draft.scores, self._tile.levels.shape)

    def _gaps(self) -> Gaps:
        tile, gaps = self._tile, Gaps.none(len(self._sizes))
        for band in np.flatnonzero((self._sizes == 1) & (self._study.lattice.depths == 0)):
            coded = tile.levels[band][~tile.skip[band]]
            gaps.firsts[band], gaps.present[band] = find_gaps(coded, self._study.is_whole_scene)
        return gaps

    def _rmse(self, draft: _Draft) -> float:
        restored = self._study.lattice.samples(round_base(self._base(draft)), b"", self._tile.skip)
        return measure(self._tile, restored, self._study.error_bounds.bounds, self._study.lattice.nodata)[
            0
        ].rmse

    def _bits(self, draft: _Draft) -> float:
        """An estimate for the whole scene."""
        coded = stored = 0.0
        if draft.plan.transform and draft.transformed is not None:
            coded += estimate_bits(draft.transformed, every_axis(self._pixel_skip, len(draft.transformed)), 2)
            stored += len(draft.plan.transform.axes.basis.to_bytes()) + 12 * len(draft.transformed)
        if draft.predictor and draft.corrected is not None:
            coded += estimate_bits(draft.corrected, self._tile.skip, 1)
            stored += np.count_nonzero(draft.predictor.weights)
        return coded / self._study.share + 8 * stored

    def _finish(self, draft: _Draft) -> Plan:
        plan = draft.plan
        if plan.transform and draft.transformed is not None:
            entropy = fit_entropy_model(
                draft.transformed, every_axis(self._pixel_skip, len(draft.transformed)), 2
            )
            plan = replace(plan, transform=replace(plan.transform, entropy=entropy))
        if draft.predictor and draft.corrected is not None:
            entropy = fit_entropy_model(draft.corrected, self._tile.skip, 1)
            plan = replace(plan, correction=Correction(draft.predictor, entropy))
        return plan
