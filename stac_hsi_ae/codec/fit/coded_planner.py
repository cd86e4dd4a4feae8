"""Plans whose codes go through the code stage: finding the step of that stage, on which the other stages build."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stac_hsi_ae.codec.decoder import Decoder
from stac_hsi_ae.codec.entropy.trellis import N_QUANTISERS
from stac_hsi_ae.codec.fit.aim import next_setting
from stac_hsi_ae.codec.fit.code_context import Quantised, first_stage, refit_gains, refit_linear, refit_tables
from stac_hsi_ae.codec.fit.entropy import bits_in
from stac_hsi_ae.codec.fit.operating_point import OperatingPoint
from stac_hsi_ae.codec.fit.planner import Planner
from stac_hsi_ae.codec.fit.sample import SceneSample
from stac_hsi_ae.codec.grid import CodeGrid
from stac_hsi_ae.codec.plan import Plan
from stac_hsi_ae.codec.prepared import skipped_pixels
from stac_hsi_ae.codec.stages.codes.context import VALUE_LIMIT
from stac_hsi_ae.codec.stages.codes.stage import CODE_PARTS, CodeStage

# These are tuned.
_STEP_PER_ERROR = 4.2  # the trellis's step over the root of the water level
_TRANSFORM_STEP = 1.2  # the transform stage's step over that of the codes
# What is fitted after each of the first trials. The stage then stays, so that the RMSE follows the step alone.
_REFITS = (refit_linear, refit_gains, refit_gains, refit_tables)

_MOST_TRIALS = 12  # Each quantises the whole sample.
# The search ends when the RMSE is between this share of the target and the target.
_CLOSE_ENOUGH = 0.994
# Or between this share and its inverse, if the transform stage has axes to code and so can make up the difference.
_CLOSE_ENOUGH_WITH_AXES = 0.98
_EFFECT_PIXELS = 2048  # at most, on which the effect of the first code on the spectrum is measured
_HEADROOM = 4  # Pixels outside the sample may have codes this many times as large before they are clipped.
_TINY = 1e-290  # keeps a step above zero


class _Trial(NamedTuple):
    """A planner on the codes as one stage and step leave them, and the RMSE that it is expected to reach."""

    stage: CodeStage
    planner: Planner
    rmse: float


class CodedPlanner:
    """Makes plans as ``Planner`` does, each with a code stage.

    Parameters
    ----------
    sample : SceneSample
    decoder : Decoder
    codes : ndarray of shape (n_pixels, n_components)
        The float codes of the sample's coded pixels.
    """

    def __init__(self, sample: SceneSample, decoder: Decoder, codes: np.ndarray) -> None:
        self._sample, self._decoder = sample, decoder
        self._skip, self._repeats = skipped_pixels(sample.tile.skip), sample.tile.repeats
        self._codes = sample.as_planes(codes.T, 0)
        # The model's grid has the proportions. Its first code is the strongest, and so the surest to measure.
        assert decoder.grid is not None
        first_effect = decoder.effects(codes[:: len(codes) // _EFFECT_PIXELS + 1])[0] or 1.0
        self._effects = first_effect * decoder.grid.steps[0] / decoder.grid.steps
        self._finest = np.abs(codes).max(axis=0, initial=_TINY) * _HEADROOM / VALUE_LIMIT

    def for_rmse(self, target: float) -> tuple[Plan, float]:
        """Plan for a target RMSE, and give the plan's RMSE on the sample too."""
        trial = self._search(OperatingPoint.of(self._sample, target))
        plan, rmse = trial.planner.for_rmse(target)
        return replace(plan, code_stage=trial.stage), rmse

    def bounded(self, parallel_map: Callable[..., Iterable[Any]] = map) -> Plan:
        """Plan for the sample's bound, which must be the same in all live bands."""
        grid = self._grid(_STEP_PER_ERROR * OperatingPoint.of(self._sample).level)
        quantised = self._quantise(None, grid)
        for refit in _REFITS:
            quantised = self._quantise(refit(quantised), grid)
        return replace(self._planner(quantised, grid).bounded(parallel_map), code_stage=quantised.stage)

    def quantised_codes(self, level: float) -> tuple[np.ndarray, float]:
        """Give the codes (pixel, code) about as they will be decoded, and their bits, at the root of a water level."""
        grid = self._grid(_STEP_PER_ERROR * level)
        quantised = self._quantise(None, grid)
        quantised = self._quantise(refit_linear(quantised), grid)
        stage, indices = refit_tables(quantised), quantised.indices
        stored = stage.stored_codes(quantised.values, indices, self._skip, self._repeats)
        return grid.integers(stored)[:, self._sample.coded].T * grid.steps, bits_in(
            quantised.tables, indices, N_QUANTISERS
        )

    def _search(self, point: OperatingPoint) -> _Trial:
        """Fit the stage, and find the step at which it and an equally coarse transform stage meet a target."""
        target, step = point.rmse, _STEP_PER_ERROR * point.level
        stage = None
        trials: list[_Trial] = []
        tried: list[tuple[float, float]] = []
        for number in range(_MOST_TRIALS):
            grid = self._grid(step)
            quantised = self._quantise(stage, grid)
            planner = self._planner(quantised, grid)
            rmse, has_axes = planner.expected_rmse(_TRANSFORM_STEP * step)
            if number < len(_REFITS):
                stage = _REFITS[number](quantised)
                step = next_setting([(step, rmse)], target)
                continue
            trials.append(_Trial(quantised.stage, planner, rmse))
            lowest = _CLOSE_ENOUGH_WITH_AXES if has_axes else _CLOSE_ENOUGH
            if lowest * target <= rmse <= (target / lowest if has_axes else target):
                return trials[-1]
            # Only the best so far can be wanted, and a planner holds large arrays.
            trials = [min(trials, key=lambda trial: (trial.rmse > target, abs(trial.rmse - target)))]
            tried.append((step, rmse))
            step = next_setting(tried, target * (1 + _CLOSE_ENOUGH) / 2)
        return trials[0]

    def _planner(self, quantised: Quantised, grid: CodeGrid) -> Planner:
        stored = quantised.stage.stored_codes(quantised.values, quantised.indices, self._skip, self._repeats)
        return Planner(self._sample, self._decoder, grid, stored)

    def _grid(self, step: float) -> CodeGrid:
        """Make the grid on which a ``step`` of any code moves a spectrum by that length, in stored units."""
        with np.errstate(over="ignore"):
            half_steps = np.clip(
                step / 2 / self._effects, self._finest, self._finest * VALUE_LIMIT * _HEADROOM
            )
        return CodeGrid(half_steps / CODE_PARTS, np.zeros(len(half_steps), np.int64), np.dtype("int32"))

    def _quantise(self, stage: CodeStage | None, grid: CodeGrid) -> Quantised:
        """Quantise the codes as a tile's are, after rounding them to the grid. Without a stage, fit a first one."""
        targets = np.rint(self._codes / grid.steps[:, None, None]) / CODE_PARTS
        return Quantised.of(stage or first_stage(targets, self._skip), targets, self._skip, self._repeats)
