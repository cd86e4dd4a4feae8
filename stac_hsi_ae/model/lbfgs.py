"""One iteration of L-BFGS. SciPy's takes no initial inverse Hessian and cannot be saved and resumed."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

_CORRECTIONS = 10  # the pairs of step and gradient change that are kept, as in the paper
_LINE_SEARCH_TRIES = 8  # each costs a pass over all pixels
_SUFFICIENT_DECREASE = 1e-4  # the constant of the Armijo condition, at its usual value
_BACKTRACKING_RANGE = (0.1, 0.5)  # the least and the most of a failed step's length that the next try keeps
_LEAST_CURVATURE = 1e-10  # relative to the squared change of gradient; less counts as none
_FIRST_STEP = 0.25  # the share of the preconditioned gradient to try before any pair can scale it

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
Operator = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Iterate:
    """The state of L-BFGS between two iterations.

    Attributes
    ----------
    position, value, gradient
        The parameters, and the objective and its gradient there.
    steps, gradient_changes : tuple of ndarray
        The latest steps, oldest first, and the change of the gradient over each.
    """

    position: np.ndarray
    value: float
    gradient: np.ndarray
    steps: tuple[np.ndarray, ...] = ()
    gradient_changes: tuple[np.ndarray, ...] = ()


def advance(objective: Objective, current: Iterate, precondition: Operator | None = None) -> Iterate | None:
    """Take one step, which usually costs one evaluation of the objective.

    Parameters
    ----------
    objective : callable
        Gives the value and the gradient at a position.
    current : Iterate
        Where to step from.
    precondition : callable, optional
        Multiplies a vector by an estimate of the inverse Hessian. By default that is the identity.

    Returns
    -------
    Iterate or None
        None if no step lowers the objective, even with the history forgotten.
    """
    following = _line_search(objective, current, precondition)
    if following is None and current.steps:
        return _line_search(objective, replace(current, steps=(), gradient_changes=()), precondition)
    return following


def _line_search(objective: Objective, current: Iterate, precondition: Operator | None) -> Iterate | None:
    """Backtrack along the L-BFGS direction until the objective falls enough."""
    direction = -_inverse_hessian_times_gradient(current, precondition)
    slope = float(direction @ current.gradient)
    if not slope < 0:  # also true for NaN
        return None
    least, most = _BACKTRACKING_RANGE
    length = 1.0
    for _ in range(_LINE_SEARCH_TRIES):
        step = length * direction
        value, gradient = objective(current.position + step)
        if value < current.value + _SUFFICIENT_DECREASE * length * slope:
            return _after_step(current, step, value, gradient)
        # The next try is at the minimum of the parabola through the two values and the first slope.
        excess = value - current.value - length * slope
        parabola_minimum = -slope * length / (2 * excess) if np.isfinite(excess) else 0
        length *= min(max(parabola_minimum, least), most)
    return None


def _after_step(current: Iterate, step: np.ndarray, value: float, gradient: np.ndarray) -> Iterate:
    steps, changes = current.steps, current.gradient_changes
    change = gradient - current.gradient
    # A pair without positive curvature would make the next direction point uphill.
    if step @ change > _LEAST_CURVATURE * (change @ change):
        steps = (*steps, step)[-_CORRECTIONS:]
        changes = (*changes, change)[-_CORRECTIONS:]
    return Iterate(current.position + step, value, gradient, steps, changes)


def _inverse_hessian_times_gradient(current: Iterate, precondition: Operator | None) -> np.ndarray:
    """Run the two-loop recursion."""
    vector = current.gradient.copy()
    if not current.steps:
        if precondition is None:
            return vector / max(np.linalg.norm(vector), 1)
        return _FIRST_STEP * precondition(vector)

    history = zip(current.steps, current.gradient_changes, strict=True)
    pairs = [(step, change, step @ change) for step, change in history]
    alphas = []
    for step, change, curvature in reversed(pairs):
        alphas.append(step @ vector / curvature)
        vector -= alphas[-1] * change

    # The initial inverse Hessian is scaled to agree with the latest pair.
    _, change, curvature = pairs[-1]
    if precondition is None:
        vector *= curvature / (change @ change)
    else:
        vector = precondition(vector) * (curvature / (change @ precondition(change)))

    for (step, change, curvature), alpha in zip(pairs, reversed(alphas), strict=True):
        vector += (alpha - change @ vector / curvature) * step
    return vector
