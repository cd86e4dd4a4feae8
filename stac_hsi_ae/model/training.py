"""Trains a model, from an array or from blocks that an engine holds."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stac_hsi_ae.engine import Blocks, Engine, ThreadEngine
from stac_hsi_ae.engine.cores import single_threaded_blas
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model import recipes
from stac_hsi_ae.model.blocks import distribute_array
from stac_hsi_ae.model.checkpoint import Checkpoint
from stac_hsi_ae.model.descent import OptimizerState, descend
from stac_hsi_ae.model.moments import Principal, principal_axes
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.model.sampling import TEST_SAMPLE, Split, checked, draw_sample
from stac_hsi_ae.model.settings import Options, Settings
from stac_hsi_ae.model.warmup import planned_steps, warm_up
from stac_hsi_ae.pixels.bands import BandStatistics
from stac_hsi_ae.pixels.blocks import Pixels
from stac_hsi_ae.progress import bar

_WARMUP_CHECKS = 4


@dataclass(frozen=True, eq=False)
class TrainResult:
    """A trained model and the record of its training.

    The three MSEs are means over the valid samples of the live bands, in stored units squared, on up to
    about 16,000 training or held-out pixels. ``pca_mse`` is that of PCA with as many components, on the
    held-out ones. ``loss_curve`` and ``test_curve`` give the MSE of all training pixels and of those held-out
    ones before the first L-BFGS iteration and after each; for the paper's recipe, in its scaled units.
    ``timings`` gives the seconds of each phase, and of them all as ``fit``.
    """

    model: Model
    train_mse: float
    test_mse: float
    pca_mse: float
    loss_curve: list[float]
    test_curve: list[float]
    timings: dict[str, float]
    iteration_seconds: list[float]
    n_evaluations: int
    n_pixels: int
    n_train: int
    parameters: dict[str, Any]
    state: tuple[recipes.Design, np.ndarray] = field(repr=False)

    @property
    def n_iter(self) -> int:
        return len(self.iteration_seconds)


def fit_pixels(
    pixels: np.ndarray,
    valid: np.ndarray | None = None,
    *,
    nodata: float | None = None,
    engine: Engine | None = None,
    progress: bool | None = False,
    start: TrainResult | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    **options: Any,
) -> TrainResult:
    """Train on ``pixels`` (pixel, band), leaving out NaN, infinity, ``nodata`` and where ``valid`` is false.

    The ``options`` are those of ``Options``: ``n_components``, ``hidden`` (0 gives PCA),
    ``max_iter``, ``random_state`` and so on. The time taken is about proportional to ``max_iter``.
    There are never more components than bands with a valid sample.
    """
    checked_options = Options(**options)
    with ExitStack() as stack:
        engine = engine or stack.enter_context(ThreadEngine())
        blocks = stack.enter_context(distribute_array(engine, pixels, valid, nodata))
        return fit_blocks(
            engine,
            blocks,
            checked_options,
            nodata=nodata,
            progress=progress,
            start=start,
            checkpoint=checkpoint,
        )


@contextmanager
def timed(timings: dict[str, float], phase: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    timings[phase] = time.perf_counter() - started


@single_threaded_blas()
def fit_blocks(
    engine: Engine,
    blocks: Blocks,
    options: Options,
    *,
    survey: BandStatistics | None = None,
    nodata: float | None = None,
    progress: bool | None = False,
    start: TrainResult | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> TrainResult:
    """Train on ``Pixels``s, going on from the fit ``start`` or from ``checkpoint`` where there is one."""
    began, timings = time.perf_counter(), dict[str, float]()
    rng = np.random.default_rng(options.random_state)
    with timed(timings, "survey"):
        survey = checked(survey or blocks.sum(BandStatistics.of))
    if start and start.model.n_bands != len(survey.counts):
        raise HsiAeError(f"a warm start needs {start.model.n_bands} bands, not {len(survey.counts)}")
    with timed(timings, "sample"), bar(1, "Drawing a sample", "pass", progress):
        part = Split.of(survey.n_pixels, options.share, options.random_state)
        sample = draw_sample(blocks, survey.n_pixels, part)
    saved = Checkpoint(Path(checkpoint), options, survey, sample) if checkpoint else None
    course = saved.load() if saved else None
    with timed(timings, "moments"), bar(1, "Finding the principal axes", "pass", progress):
        fewest = options.n_components if isinstance(options.n_components, int) else 1
        live = np.flatnonzero(survey.live(at_least=fewest))
        principal = principal_axes(blocks, survey, live, sample, part)
    settings = _settle(options, principal, start)

    with timed(timings, "warmup"):
        design, first = start.state if start else _design(principal, survey, settings, rng)
        design = course.design if course else design
        learns = design.network.decoder_hidden > 0
        inputs, test = design.inputs(sample.train if learns else sample.train[:0]), design.inputs(sample.test)
        if course is None:
            course = OptimizerState.starting(design, first, test)
            if learns and start is None:
                _warm_up(course, inputs, test, settings, rng, progress)

    with timed(timings, "iterations"):
        if learns and settings.max_iter:
            with (
                blocks.cached(partial(_training_inputs, design, part)) as cached,
                bar(settings.max_iter, "Training", "iteration", progress) as shown,
            ):
                shown.update(len(course.iteration_seconds))
                for _ in descend(course, cached, principal.count, inputs, test, settings):
                    if saved:
                        saved.save(course)
                    shown.update()

    with timed(timings, "measure"):
        model = _model(design, course.best, survey, nodata)
        pca = _model(*recipes.from_pca(principal, model.n_components, 0, rng), survey, nodata)
        errors = [_mse(model, sample.train[:TEST_SAMPLE]), _mse(model, sample.test), _mse(pca, sample.test)]
    if saved:
        saved.path.unlink(missing_ok=True)
    timings["fit"] = time.perf_counter() - began
    loss_curve, test_curve = (
        [(loss + design.unseen) * design.loss_unit for loss in curve]
        for curve in (course.loss_curve, course.test_curve)
    )
    chosen = {"engine": engine.name, "parallelism": engine.parallelism}
    return TrainResult(
        model,
        train_mse=errors[0],
        test_mse=errors[1],
        pca_mse=errors[2],
        loss_curve=loss_curve or errors[:1],
        test_curve=test_curve or errors[1:2],
        timings=timings,
        iteration_seconds=course.iteration_seconds,
        n_evaluations=course.n_evaluations,
        n_pixels=survey.n_pixels,
        n_train=principal.count,
        parameters=asdict(settings) | chosen,
        state=(design, course.best),
    )


def _settle(options: Options, principal: Principal, start: TrainResult | None) -> Settings:
    if start is None:
        return options.settle(principal.n_components(options.n_components), principal.count)
    kept = start.model.n_components
    settings = options.settle(
        options.n_components if isinstance(options.n_components, int) else kept, principal.count
    )
    if any(
        getattr(settings, name) != start.parameters[name] for name in ("n_components", "hidden", "recipe")
    ):
        raise HsiAeError("a warm start cannot change n_components, hidden or the recipe")
    return settings


def _design(
    principal: Principal, survey: BandStatistics, settings: Settings, rng: np.random.Generator
) -> tuple[recipes.Design, np.ndarray]:
    if settings.recipe == "paper":
        return recipes.from_paper(principal, survey, settings.n_components, settings.hidden, rng)
    return recipes.from_pca(principal, settings.n_components, settings.hidden, rng)


def _warm_up(
    course: OptimizerState,
    inputs: np.ndarray,
    test: np.ndarray,
    settings: Settings,
    rng: np.random.Generator,
    progress: bool | None,
) -> None:
    steps = planned_steps(settings.warmup_steps, inputs.shape[1])
    checks = {steps * (check + 1) // _WARMUP_CHECKS for check in range(_WARMUP_CHECKS)}
    path = warm_up(course.design, course.best.astype(np.float32), inputs, settings.weight_decay, steps, rng)
    with bar(steps, "Warming up", "step", progress) as shown:
        for step, parameters in enumerate(path, 1):
            if step in checks:
                course.visit(parameters, test)
            shown.update()
    course.position = course.best


def _training_inputs(design: recipes.Design, part: Split, block: Pixels) -> np.ndarray:
    return design.inputs(part.training(block))


def _model(
    design: recipes.Design, parameters: np.ndarray, survey: BandStatistics, nodata: float | None
) -> Model:
    return recipes.assemble(*design.mappings(parameters), design.centring, survey, nodata)


def _mse(model: Model, pixels: Pixels) -> float:
    total, count = model.squared_error(pixels.values, pixels.valid)
    return float(total / max(count, 1))
