"""Training a model, on an array or on blocks that an engine holds."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from stac_hsi_ae.engine import Blocks, Engine, ThreadEngine
from stac_hsi_ae.engine.blas import single_threaded_blas
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.blocks import distribute_array
from stac_hsi_ae.model.checkpoint import Checkpoint
from stac_hsi_ae.model.descent import OptimizerState, descend
from stac_hsi_ae.model.inputs import driver_inputs, training_inputs
from stac_hsi_ae.model.moments import PrincipalAxes, find_principal_axes
from stac_hsi_ae.model.options import Hyperparameters, TrainingOptions
from stac_hsi_ae.model.portable import MAX_BANDS, Model
from stac_hsi_ae.model.rate_recipe import count_codes, rate_recipe, start_rate_term
from stac_hsi_ae.model.recipes import Architecture, default_recipe, paper_recipe
from stac_hsi_ae.model.sampling import TEST_SAMPLE, TrainTestSplit, draw_driver_sample
from stac_hsi_ae.model.warmup import count_steps, warm_up
from stac_hsi_ae.pixels.bands import BandStatistics
from stac_hsi_ae.pixels.blocks import Pixels
from stac_hsi_ae.progress import bar

_WARMUP_CHECKS = 4  # times that the warm-up's weights are scored on the held-out pixels, evenly spaced


@dataclass(frozen=True, eq=False)
class TrainResult:
    """A trained model and the record of its training.

    Attributes
    ----------
    model : Model
        The weights as plain arrays, with ``transform``, ``inverse_transform`` and ``save``.
    train_mse, test_mse : float
        The mean squared error over the valid samples of the live bands, in stored units squared, on up to
        about 16,000 training or held-out pixels. Where no pixel is held out, both are of training pixels.
    pca_mse : float
        The error of PCA with as many components and the same scaling, on the pixels of ``test_mse``.
    scale : ndarray of shape (n_bands,)
        What each band was divided by: its noise under ``scaling``, and otherwise 1.
    loss_curve, test_curve : list of float
        The MSE of all training pixels and that of the held-out ones, before the first L-BFGS iteration and
        after each. With ``scaling`` or the paper's recipe they are in the units of the scaled bands.
    mse_curve, bits_curve : list of float, or None
        With ``rmse``, those two curves hold the MSE plus the price of the bits, and these are the parts of
        ``test_curve``: the MSE under the noise that stands in for the quantiser, and the codes' bits a pixel.
    timings : dict of str to float
        The seconds of the phases ``statistics``, ``sample``, ``moments``, ``warmup``, ``iterations`` and
        ``measure``, and of them all as ``fit``. ``train`` adds ``start``, the time to start the engine.
    iteration_seconds : list of float
        The seconds of each iteration.
    n_evaluations : int
        The number of passes that computed the loss and the gradient over all training pixels.
    n_pixels, n_train : int
        The number of pixels with a valid sample, and of those that were trained on.
    parameters : dict
        Every option of training with its default filled in, and ``engine`` and ``parallelism``. ``train``
        adds the numbers of ``scenes`` and ``partitions``.
    state : tuple
        The network and its parameters, from which a warm start goes on.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae import train
    >>> cube = np.random.default_rng(0).integers(1000, size=(12, 20, 30), dtype=np.int16)
    >>> result = train(cube, components=3, max_iter=2)
    >>> result.n_pixels, result.model.n_components, result.parameters["max_iter"]
    (600, 3, 2)
    """

    model: Model
    train_mse: float
    test_mse: float
    pca_mse: float
    scale: np.ndarray = field(repr=False)
    loss_curve: list[float]
    test_curve: list[float]
    mse_curve: list[float] | None
    bits_curve: list[float] | None
    timings: dict[str, float]
    iteration_seconds: list[float]
    n_evaluations: int
    n_pixels: int
    n_train: int
    parameters: dict[str, Any]
    state: tuple[Architecture, np.ndarray] = field(repr=False)

    @property
    def n_iter(self) -> int:
        """The number of L-BFGS iterations."""
        return len(self.iteration_seconds)

    @property
    def summary(self) -> str:
        """What the training reached, in a few words."""
        if self.bits_curve and self.mse_curve:
            return (
                f"about {self.bits_curve[-1]:.3g} bits a pixel in the codes, at MSE {self.mse_curve[-1]:.6g}"
            )
        measured = "held-out" if self.n_train < self.n_pixels else "training"
        return f"{measured} MSE {self.test_mse:.6g}; PCA with as many components has {self.pca_mse:.6g}"


def fit_pixels(
    pixels: np.ndarray,
    valid: np.ndarray | None = None,
    *,
    nodata: float | None = None,
    width: int | None = None,
    engine: Engine | None = None,
    **options: Any,
) -> TrainResult:
    """Train on an array, without progress bars. There are never more codes than bands with a valid sample.

    Parameters
    ----------
    pixels : ndarray of shape (n_pixels, n_bands)
        Values as stored. NaN and infinity are missing samples.
    valid : ndarray of bool in the same shape, optional
        False for further missing samples.
    nodata : float, optional
        A value that marks further missing samples.
    width : int, optional
        With the option ``rmse``, the number of columns of the image whose pixels these are, row by row.
    engine : Engine, optional
        Where to train, by default on this machine's threads.
    **options
        The fields of ``TrainingOptions``, such as ``n_components``, ``scaling``, ``hidden`` and ``max_iter``.
    """
    training_options = TrainingOptions(**options)
    with ExitStack() as stack:
        engine = engine or stack.enter_context(ThreadEngine())
        blocks = stack.enter_context(distribute_array(engine, pixels, valid, nodata, width))
        return fit_blocks(engine, blocks, training_options, nodata=nodata)


@single_threaded_blas()
def fit_blocks(
    engine: Engine,
    blocks: Blocks,
    options: TrainingOptions,
    *,
    statistics: BandStatistics | None = None,
    nodata: float | None = None,
    progress: bool | None = False,
    warm_start: TrainResult | None = None,
    checkpoint: Checkpoint | None = None,
) -> TrainResult:
    """Train on the pixels that an engine holds.

    Parameters
    ----------
    engine : Engine
        The engine that holds the blocks.
    blocks : Blocks
        Blocks of ``Pixels``, each pixel with a valid sample. With ``options.rmse`` each must be an ``Image``.
    options : TrainingOptions
        What the user asked for.
    statistics : BandStatistics, optional
        Those of all the blocks, if they are known already.
    nodata : float, optional
        The value that the model is to take as missing, and to give for dead bands.
    progress : bool or None, default=False
        Whether to show progress bars. None shows them on a terminal.
    warm_start : TrainResult, optional
        An earlier result, whose weights to go on from.
    checkpoint : Checkpoint, optional
        Where to save the state between iterations. A state that is saved there already is resumed.
    """
    began = time.perf_counter()
    timings: dict[str, float] = {}
    rng = np.random.default_rng(options.random_state)
    with timed(timings, "statistics"):
        statistics = check_trainable(statistics or blocks.sum(BandStatistics.of))
    if warm_start and warm_start.model.n_bands != len(statistics.counts):
        raise HsiAeError(f"a warm start needs {warm_start.model.n_bands} bands, not {len(statistics.counts)}")

    with timed(timings, "sample"), bar(1, "Drawing a sample", "pass", progress):
        split = TrainTestSplit.of(statistics.n_pixels, options.resolved_train_share, options.random_state)
        sample = draw_driver_sample(blocks, statistics.n_pixels, split)
    state = checkpoint.resume(options, statistics, sample) if checkpoint else None

    # A warm start keeps the units in which its weights were learned.
    scaling = tuple(warm_start.scale) if warm_start and options.scaling == "noise" else options.scaling
    with timed(timings, "moments"), bar(1, "Finding the principal axes", "pass", progress):
        fewest_bands = options.n_components if isinstance(options.n_components, int) else 1
        live = np.flatnonzero(statistics.live(at_least=fewest_bands))
        principal = find_principal_axes(blocks, statistics, live, sample, split, scaling)
    hyperparameters = _resolve_options(options, principal, warm_start)

    with timed(timings, "warmup"):
        if state is not None:
            architecture, first_parameters = state.architecture, state.position
        elif warm_start is not None:
            architecture, first_parameters = warm_start.state
        else:
            architecture, first_parameters = _set_up_network(principal, statistics, hyperparameters, rng)
        train_inputs, test_inputs = driver_inputs(architecture, blocks, sample, split, statistics.n_pixels)
        is_pca = not train_inputs.size  # which leaves nothing to learn
        if state is None:
            if options.rmse and warm_start is None and not is_pca:
                architecture, first_parameters = start_rate_term(architecture, first_parameters, test_inputs)
            state = OptimizerState.initial(architecture, first_parameters, test_inputs)
            if not is_pca and warm_start is None:
                _run_warmup(state, train_inputs, test_inputs, hyperparameters, rng, progress)

    with timed(timings, "iterations"):
        if not is_pca and hyperparameters.max_iter > 0:
            with (
                blocks.cached(partial(training_inputs, architecture, split)) as inputs,
                bar(hyperparameters.max_iter, "Training", "iteration", progress) as progress_bar,
            ):
                progress_bar.update(state.n_iter)
                n_train = (
                    inputs.sum(architecture.network.count_pixels) if options.rmse else principal.n_pixels
                )
                for _ in descend(state, inputs, n_train, train_inputs, test_inputs, hyperparameters):
                    if checkpoint:
                        checkpoint.save(state)
                    progress_bar.update()

    with timed(timings, "measure"):
        stored_rmse = options.rmse if options.scaling is None else None
        model = replace(architecture.to_model(state.best, statistics, nodata), rmse=stored_rmse)
        pca, pca_parameters = default_recipe(principal, model.n_components, hidden=0, rng=rng)
        train_mse = _mse(model, sample.train[:TEST_SAMPLE])
        test_mse = _mse(model, sample.test)
        pca_mse = _mse(pca.to_model(pca_parameters, statistics, nodata), sample.test)
    timings["fit"] = time.perf_counter() - began
    errors = [loss - 2 * nats for loss, nats in zip(state.test_curve, state.rate_curve, strict=True)]
    return TrainResult(
        model,
        train_mse=train_mse,
        test_mse=test_mse,
        pca_mse=pca_mse,
        scale=principal.scale_of_all(model.n_bands),
        loss_curve=architecture.reported_losses(state.loss_curve) or [train_mse],
        test_curve=architecture.reported_losses(state.test_curve) or [test_mse],
        mse_curve=architecture.reported_losses(errors) if options.rmse else None,
        bits_curve=[nats / math.log(2) for nats in state.rate_curve] if options.rmse else None,
        timings=timings,
        iteration_seconds=state.iteration_seconds,
        n_evaluations=state.n_evaluations,
        n_pixels=statistics.n_pixels,
        n_train=principal.n_pixels,
        parameters=asdict(hyperparameters) | {"engine": engine.name, "parallelism": engine.parallelism},
        state=(architecture, state.best),
    )


def check_trainable(statistics: BandStatistics | None) -> BandStatistics:
    """Refuse pixels that have too many bands, or no valid sample and so no statistics."""
    if statistics is None:
        raise HsiAeError("there is no valid sample to train on: every value is nodata, masked or not finite")
    if len(statistics.counts) > MAX_BANDS:
        raise HsiAeError(f"{len(statistics.counts):,} bands are more than the limit of {MAX_BANDS:,}")
    return statistics


@contextmanager
def timed(timings: dict[str, float], phase: str) -> Iterator[None]:
    """Record the seconds that the block takes as ``timings[phase]``."""
    started = time.perf_counter()
    yield
    timings[phase] = time.perf_counter() - started


def _resolve_options(
    options: TrainingOptions, principal: PrincipalAxes, warm_start: TrainResult | None
) -> Hyperparameters:
    if warm_start is None and options.rmse and options.n_components is None:
        return options.resolve(count_codes(principal, options.rmse), principal.n_pixels)
    if warm_start is None:
        return options.resolve(principal.count_components(options.n_components), principal.n_pixels)
    # A share of variance could lead to another count on other pixels, so only a stated count is compared.
    stated = options.n_components
    n_components = stated if isinstance(stated, int) else warm_start.model.n_components
    hyperparameters = options.resolve(n_components, principal.n_pixels)
    fixed = ("n_components", "hidden", "recipe", "rmse")
    has_same_scale = np.array_equal(principal.scale, warm_start.scale[principal.centring.live])
    if not has_same_scale or any(
        getattr(hyperparameters, name) != warm_start.parameters[name] for name in fixed
    ):
        raise HsiAeError("a warm start cannot change n_components, hidden, rmse, the scaling or the recipe")
    return hyperparameters


def _set_up_network(
    principal: PrincipalAxes,
    statistics: BandStatistics,
    hyperparameters: Hyperparameters,
    rng: np.random.Generator,
) -> tuple[Architecture, np.ndarray]:
    n_components, hidden = hyperparameters.n_components, hyperparameters.hidden
    if hyperparameters.recipe == "paper":
        return paper_recipe(principal, statistics, n_components, hidden, rng)
    if hyperparameters.rmse:
        return rate_recipe(principal, hyperparameters.rmse, n_components, hidden, rng)
    return default_recipe(principal, n_components, hidden, rng)


def _run_warmup(
    state: OptimizerState,
    train_inputs: np.ndarray,
    test_inputs: np.ndarray,
    hyperparameters: Hyperparameters,
    rng: np.random.Generator,
    progress: bool | None,
) -> None:
    """Warm up, and leave ``state`` at the best parameters that were scored on the way."""
    n_steps = count_steps(hyperparameters.warmup_steps, train_inputs.shape[1])
    checked_steps = {n_steps * check // _WARMUP_CHECKS for check in range(1, _WARMUP_CHECKS + 1)}
    start = state.best.astype(np.float32)
    steps = warm_up(state.architecture, start, train_inputs, hyperparameters.weight_decay, n_steps, rng)
    with bar(n_steps, "Warming up", "step", progress) as progress_bar:
        for step, parameters in enumerate(steps, start=1):
            if step in checked_steps:
                state.move_to(parameters, test_inputs)
            progress_bar.update()
    state.position = state.best


def _mse(model: Model, pixels: Pixels) -> float:
    total, count = model.squared_error(pixels.values, pixels.valid)
    return float(total / max(count, 1))
