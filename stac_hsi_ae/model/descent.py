"""The paper's training loop: send out the weights, sum loss and gradient over all blocks, and step by L-BFGS."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np

from stac_hsi_ae.engine import Blocks
from stac_hsi_ae.model.curvature import Preconditioner
from stac_hsi_ae.model.lbfgs import Iterate, advance
from stac_hsi_ae.model.network import loss_and_gradient, losses
from stac_hsi_ae.model.options import Hyperparameters
from stac_hsi_ae.model.recipes import Architecture

_PATIENCE = 5  # iterations over which the held-out error must fall by the share `tol`
_CURVATURE_EVERY = 10  # iterations between two measurements of the curvature


@dataclass(eq=False)
class OptimizerState:
    """All that a run needs to go on from where it is.

    Attributes
    ----------
    architecture : Architecture
        The network that is being trained.
    best : ndarray of shape (n_parameters,)
        The parameters to keep, which are those with the lowest held-out loss so far.
    best_loss : float
        That loss, as the squared error of a pixel in the network's units, plus twice any rate in nats.
    position : ndarray of shape (n_parameters,)
        The present parameters.
    curvature_position : ndarray of shape (n_parameters,)
        The parameters at which the curvature was last measured.
    iterate : Iterate or None
        The state of L-BFGS, once it has started.
    loss_curve, test_curve : list of float
        The training and the held-out loss before the first iteration and after each.
    rate_curve : list of float
        The rate in the held-out loss, in nats a pixel.
    iteration_seconds : list of float
        The time that each iteration took.
    n_evaluations : int
        The number of passes over all training pixels.
    """

    architecture: Architecture
    best: np.ndarray
    best_loss: float
    position: np.ndarray
    curvature_position: np.ndarray
    iterate: Iterate | None = None
    loss_curve: list[float] = field(default_factory=list)
    test_curve: list[float] = field(default_factory=list)
    rate_curve: list[float] = field(default_factory=list)
    iteration_seconds: list[float] = field(default_factory=list)
    n_evaluations: int = 0

    @classmethod
    def initial(cls, architecture: Architecture, parameters: np.ndarray, test_inputs: np.ndarray) -> Self:
        """Start at ``parameters``, which so become the first candidate for the best."""
        state = cls(architecture, parameters, np.inf, parameters, parameters)
        state.move_to(parameters, test_inputs)
        return state

    @property
    def n_iter(self) -> int:
        """The number of iterations done."""
        return len(self.iteration_seconds)

    def move_to(self, parameters: np.ndarray, test_inputs: np.ndarray) -> tuple[float, float]:
        """Move to ``parameters``, keep them if they are the best so far, and give their held-out loss and rate."""
        network = self.architecture.network
        self.position = parameters.astype(np.float64)
        weights = self.position * self.architecture.scale
        half_error, rate = losses(network, weights, test_inputs) / max(network.count_pixels(test_inputs), 1)
        loss = float(2 * (half_error + rate))
        # The paper's recipe, whose network is not residual, keeps its last weights.
        if loss < self.best_loss or not network.residual:
            self.best, self.best_loss = self.position, loss
        return loss, float(rate)


def descend(
    state: OptimizerState,
    blocks: Blocks,
    n_train: int,
    train_inputs: np.ndarray,
    test_inputs: np.ndarray,
    hyperparameters: Hyperparameters,
) -> Iterator[None]:
    """Run L-BFGS, updating ``state`` in place and yielding after each iteration.

    Parameters
    ----------
    state : OptimizerState
        Where to start.
    blocks : Blocks
        The network's inputs for all training pixels, each block of shape (n_inputs, n_pixels).
    n_train : int
        The number of those pixels.
    train_inputs, test_inputs : ndarray of shape (n_inputs, n_pixels)
        The inputs for the driver's sample of training and held-out pixels.
    hyperparameters : Hyperparameters
        Gives ``max_iter``, ``tol`` and ``weight_decay``.
    """
    architecture = state.architecture
    decay = hyperparameters.weight_decay / n_train
    decays = architecture.decay_mask() * decay

    def objective(position: np.ndarray) -> tuple[float, np.ndarray]:
        weights = (position * architecture.scale).astype(np.float32)
        means = blocks.sum(partial(loss_and_gradient, architecture.network, weights)) / n_train
        state.n_evaluations += 1
        loss, gradient = means[0], means[1:]
        shrinkage = decays * position
        return loss + shrinkage @ position / 2, gradient * architecture.scale + shrinkage

    def record(iterate: Iterate) -> Iterate:
        state.iterate = iterate
        # The objective is half of the loss that the curves show, plus the penalty.
        state.loss_curve.append(float(2 * iterate.value - decays @ iterate.position**2))
        test_loss, rate = state.move_to(iterate.position, test_inputs)
        state.test_curve.append(test_loss)
        state.rate_curve.append(rate)
        return iterate

    iterate = state.iterate or record(Iterate(state.position, *objective(state.position)))
    # The curvature is that of the squared error, which says too little about a loss with a rate term.
    measures_curvature = architecture.network.residual and not architecture.network.has_rate
    precondition = None
    while state.n_iter < hyperparameters.max_iter:
        if _has_stalled(state.test_curve, architecture.omitted_error, hyperparameters.tol):
            return
        started = time.perf_counter()
        if state.n_iter % _CURVATURE_EVERY == 0:
            state.curvature_position = state.position
            precondition = None
        # A resumed run measures the curvature where the first run did, and so takes the same steps.
        if measures_curvature and precondition is None:
            precondition = Preconditioner(architecture, state.curvature_position, train_inputs, decay)
        following = advance(objective, iterate, precondition)
        if following is None:
            return
        iterate = record(following)
        state.iteration_seconds.append(time.perf_counter() - started)
        yield


def _has_stalled(test_curve: list[float], omitted_error: float, tol: float) -> bool:
    """Tell whether the last ``_PATIENCE`` iterations lowered the held-out error by less than the share ``tol``."""
    if not tol or len(test_curve) <= _PATIENCE:
        return False
    recent = min(test_curve[-_PATIENCE:]) + omitted_error
    earlier = min(test_curve[:-_PATIENCE]) + omitted_error
    return recent > (1 - tol) * earlier
