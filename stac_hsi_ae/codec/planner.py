"""Chooses and fits the stages that make a sample smallest under the request."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stac_hsi_ae.codec.decoder import Decoder, Rows
from stac_hsi_ae.codec.entropy import estimate_bits, fit_entropy_model
from stac_hsi_ae.codec.gaps import Gaps, find_gaps
from stac_hsi_ae.codec.plan import Correction, Plan
from stac_hsi_ae.codec.prediction import LEVEL_LIMIT, Predictor
from stac_hsi_ae.codec.prediction_fit import fit_predictor
from stac_hsi_ae.codec.study import Study
from stac_hsi_ae.codec.tile import measure, round_base
from stac_hsi_ae.codec.transform import Axes, Transform, fit_filters

Array = np.ndarray
T = lambda name, default: float(os.environ.get(name, default))


@dataclass(frozen=True)
class _Draft:
    """A plan whose entropy models are still to be fitted, with the indices that they will code."""

    plan: Plan
    scores: Array | None = None
    transformed: Array | None = None
    predictor: Predictor | None = None
    corrected: Array | None = None


class Planner:
    def __init__(self, study: Study, decoder: Decoder, code_steps: Array, codes: Array) -> None:
        """``codes`` (code, pixel) are the quantised ones of the whole sample."""
        self._study, self._tile = study, study.sample
        tile, bands = study.sample, decoder.n_bands
        plan = Plan(decoder, code_steps, study.lattice, np.zeros(bands, np.int64))
        self._features = plan.features(codes)
        self._remainders = plan.remainders(tile.levels, self._features, tile.skip)
        flat, coded = self._remainders.reshape(bands, -1), ~tile.skip.reshape(bands, -1)
        counts = np.maximum(np.count_nonzero(coded, axis=1), 1)
        means = flat.sum(axis=1) / counts
        matters = means**2 * counts > 30 * np.einsum("bp,bp->b", flat, flat) / counts
        offsets = np.clip(np.rint(means * matters), -LEVEL_LIMIT, LEVEL_LIMIT)
        if offsets.any():
            flat -= offsets.astype(np.float32)[:, None] * coded
        self.codes_only = replace(plan, offsets=offsets.astype(np.int64))
        self._pixel_skip = tile.skip.all(axis=0)
        self._count = max(len(study.coded), 1)
        self._sizes = np.ones(bands, np.int64) if study.steps is None else study.steps

    @cached_property
    def _principal(self) -> tuple[Array, Array]:
        """Variances and axes (axis, band) of the remainders in units of the bands' steps, largest first."""
        flat = self._remainders.reshape(len(self._sizes), -1)
        variances, axes = np.linalg.eigh(
            (flat @ flat.T).astype(np.float64) / np.outer(self._sizes, self._sizes)
        )
        return np.maximum(variances[::-1] / self._count, 0), axes.T[::-1]

    def _with_transform(self, step: float, count: int) -> _Draft:
        if not count:
            return _Draft(self.codes_only)
        variances, axes = (values[:count] for values in self._principal)
        # An axis is stored so finely that its last bit saves about one bit of the scores.
        coarseness = (
            T("BQ", 0.66)
            * step
            * np.sqrt(self._study.share / (self._count * np.maximum(variances, step**2 / 26)))
        )
        rounded = Axes(
            Rows.rounded(axes, np.minimum(coarseness, 0.5 / np.sqrt(axes.shape[1]))), self._sizes, step
        )
        predictor, smoothing, indices, scores = fit_filters(
            rounded.project(self._remainders), self._pixel_skip, self._tile.repeats
        )
        return _Draft(
            replace(self.codes_only, transform=Transform(rounded, predictor, smoothing, None)),
            scores,
            indices,
        )

    def _base(self, draft: _Draft) -> Array:
        return draft.plan.base(self._features, draft.scores, self._tile.levels.shape)

    @cached_property
    def _gaps(self) -> Gaps:
        tile, none = self._tile, (0, np.zeros(0, bool))
        found = [
            find_gaps(levels[~skip], self._study.is_whole_scene) if step == 1 and not depth else none
            for levels, skip, step, depth in zip(
                tile.levels, tile.skip, self._sizes, self._study.lattice.depths, strict=True
            )
        ]
        return Gaps(np.array([first for first, _ in found]), [present for _, present in found])

    def _with_correction(self, draft: _Draft) -> _Draft:
        tile = self._tile
        predictor, indices = fit_predictor(
            tile.levels, self._base(draft), tile.skip, tile.repeats, self._sizes, self._gaps
        )
        return replace(draft, predictor=predictor, corrected=indices)

    def _skip_of(self, indices: Array) -> Array:
        return np.broadcast_to(self._pixel_skip, indices.shape).copy()

    def _bits(self, draft: _Draft) -> float:
        """An estimate for the whole scene."""
        coded = stored = 0.0
        if draft.plan.transform and draft.transformed is not None:
            coded += estimate_bits(draft.transformed, self._skip_of(draft.transformed), 2)
            stored += len(draft.plan.transform.axes.basis.to_bytes()) + 12 * len(draft.transformed)
        if draft.predictor and draft.corrected is not None:
            coded += estimate_bits(draft.corrected, self._tile.skip, 1)
            stored += np.count_nonzero(draft.predictor.weights)
        return coded / self._study.share + 8 * stored

    def _finish(self, draft: _Draft) -> Plan:
        plan = draft.plan
        if plan.transform and draft.transformed is not None:
            entropy = fit_entropy_model(draft.transformed, self._skip_of(draft.transformed), 2)
            plan = replace(plan, transform=replace(plan.transform, entropy=entropy))
        if draft.predictor and draft.corrected is not None:
            plan = replace(
                plan,
                correction=Correction(draft.predictor, fit_entropy_model(draft.corrected, self._tile.skip, 1)),
            )
        return plan

    def _count_above(self, variance: float) -> int:
        return int(np.count_nonzero(self._principal[0] > variance))

    def bounded(self, map_drafts: Callable[..., Iterable[_Draft]] = map) -> Plan:
        """The correction stage, alone or after the transform stage."""
        step = T("TS", 2)
        candidates = [(0, 0), (step, self._count_above(T("TH", 0.17) * step**2))]
        drafts = list(
            map_drafts(lambda choice: self._with_correction(self._with_transform(*choice)), candidates)
        )
        return self._finish(min(drafts, key=self._bits))

    def _rmse(self, draft: _Draft) -> float:
        tile, study = self._tile, self._study
        restored = study.lattice.samples(round_base(self._base(draft)), b"", tile.skip)
        return measure(tile, restored, study.promise.bounds)[0].rmse

    def for_rmse(self, target: float) -> tuple[Plan, float]:
        """The transform stage alone, with its step searched, and the RMSE that it gives on the sample."""
        best = _Draft(self.codes_only), self._rmse(_Draft(self.codes_only))
        if best[1] <= target:
            return self.codes_only, best[1]
        variances, level = self._principal[0], target / self._study.lattice.units[0]
        # Reverse water-filling gives the first guess; a uniform quantiser's error is about step ** 2 / 11.
        steps = level * np.geomspace(1, 300, 200)
        errors = np.minimum(variances[:, None], steps**2 / 26).mean(axis=0)
        step, slope, last = float(steps[np.abs(errors - level**2).argmin()]), 0.7, None
        count = 0
        for attempt in range(10):
            step = float(np.clip(step, 2.0**-8, 2.0**30))
            if attempt < 2 or abs(np.log(last[1] / target)) > 0.03:
                count = max(1, self._count_above(T("TR", 0.09) * step**2))
            draft = self._with_transform(step, count)
            rmse = self._rmse(draft)
            if best[1] > target and rmse < best[1] or best[1] < rmse <= target:
                best = draft, rmse
            if 0.997 * target <= rmse <= target:
                break
            rmse = max(rmse, target / 4)
            if last and abs(np.log(step / last[0])) > 1e-2:
                slope = float(np.clip(np.log(rmse / last[1]) / np.log(step / last[0]), 0.15, 4))
            last = step, rmse
            step *= np.clip((0.9985 * target / rmse) ** (1 / slope), 0.4, 2.5)
        return self._finish(best[0]), best[1]
