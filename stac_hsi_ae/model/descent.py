"""The paper's loop: weights out, loss and gradient summed over every block, L-BFGS on the driver."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from stac_hsi_ae.engine import Blocks
from stac_hsi_ae.model.curvature import Preconditioner
from stac_hsi_ae.model.lbfgs import Iterate, advance
from stac_hsi_ae.model.network import loss_and_gradient, squared_error
from stac_hsi_ae.model.recipes import Design
from stac_hsi_ae.model.settings import Settings

PATIENCE = 5
_CURVATURE_EVERY = 10


@dataclass(eq=False)
class OptimizerState:
    """All that a run needs to go on from where it is.

    ``best`` has had the lowest held-out loss so far, and ``anchor`` is where the curvature was last measured.
    The curves hold the loss before the first iteration and after each.
    """

    design: Design
    best: np.ndarray
    best_loss: float
    position: np.ndarray
    anchor: np.ndarray
    iterate: Iterate | None = None
    loss_curve: list[float] = field(default_factory=list)
    test_curve: list[float] = field(default_factory=list)
    iteration_seconds: list[float] = field(default_factory=list)
    n_evaluations: int = 0

    @classmethod
    def starting(cls, design: Design, parameters: np.ndarray, test: np.ndarray) -> "OptimizerState":
        course = cls(design, parameters, np.inf, parameters, parameters)
        course.visit(parameters, test)
        return course

    def visit(self, parameters: np.ndarray, test: np.ndarray) -> float:
        """Move to ``parameters`` and return their squared error a pixel on the held-out inputs ``test``."""
        design = self.design
        self.position = parameters.astype(np.float64)
        loss = squared_error(design.network, self.position * design.scale, test) / test.shape[1]
        # The paper keeps its last weights.
        if loss < self.best_loss or not design.network.residual:
            self.best, self.best_loss = self.position, loss
        return loss


def descend(
    course: OptimizerState,
    blocks: Blocks,
    count: int,
    sample: np.ndarray,
    test: np.ndarray,
    settings: Settings,
) -> Iterator[None]:
    """Advance ``course`` on the ``count`` inputs in ``blocks``, yielding after each iteration.

    ``sample`` and ``test`` are training and held-out inputs that the driver has.
    """
    design = course.design
    decays = design.decayed() * (settings.weight_decay / count)

    def objective(position: np.ndarray) -> tuple[float, np.ndarray]:
        weights = (position * design.scale).astype(np.float32)
        total = blocks.sum(partial(loss_and_gradient, design.network, weights)) / count
        course.n_evaluations += 1
        shrinkage = decays * position
        return total[0] + shrinkage @ position / 2, total[1:] * design.scale + shrinkage

    def record(iterate: Iterate) -> None:
        course.iterate = iterate
        course.loss_curve.append(float(2 * iterate.value - decays @ iterate.position**2))
        course.test_curve.append(course.visit(iterate.position, test))

    if course.iterate is None:
        record(Iterate(course.position, *objective(course.position)))
    precondition = None
    while course.iterate and (done := len(course.iteration_seconds)) < settings.max_iter:
        if settings.tol and _stalled(course.test_curve, design.unseen, settings.tol):
            return
        started = time.perf_counter()
        if done % _CURVATURE_EVERY == 0:
            course.anchor, precondition = course.position, None
        if design.network.residual and precondition is None:
            precondition = Preconditioner(design, course.anchor, sample, settings.weight_decay / count)
        following = advance(objective, course.iterate, precondition)
        if following is None:
            return
        record(following)
        course.iteration_seconds.append(time.perf_counter() - started)
        yield


def _stalled(curve: list[float], unseen: float, tol: float) -> bool:
    """Whether the last ``PATIENCE`` iterations lowered the held-out error by less than the share ``tol``."""
    if len(curve) <= PATIENCE:
        return False
    return min(curve[-PATIENCE:]) + unseen > (1 - tol) * (min(curve[:-PATIENCE]) + unseen)
