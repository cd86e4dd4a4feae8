"""One iteration of L-BFGS. SciPy's takes no initial inverse Hessian and cannot be saved and resumed."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

CORRECTIONS = 10
_TRIES = 8
_SUFFICIENT_DECREASE = 1e-4

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
Operator = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Iterate:
    """A position, the objective there, and the latest ``moves`` with their ``changes`` of gradient."""

    position: np.ndarray
    value: float
    gradient: np.ndarray
    moves: tuple[np.ndarray, ...] = ()
    changes: tuple[np.ndarray, ...] = ()


def advance(objective: Objective, now: Iterate, precondition: Operator | None = None) -> Iterate | None:
    """The next iterate, or None when no step lowers the objective. It usually costs one evaluation."""
    following = _search(objective, now, precondition)
    if following is None and now.moves:
        return _search(objective, replace(now, moves=(), changes=()), precondition)
    return following


def _search(objective: Objective, now: Iterate, precondition: Operator | None) -> Iterate | None:
    direction = -_inverse_hessian_times_gradient(now, precondition)
    slope = float(direction @ now.gradient)
    if not slope < 0:
        return None
    length = 1.0
    for _ in range(_TRIES):
        move = length * direction
        value, gradient = objective(now.position + move)
        if value < now.value + _SUFFICIENT_DECREASE * length * slope:
            moves, changes, change = now.moves, now.changes, gradient - now.gradient
            # A pair without positive curvature would make the next direction point uphill.
            if move @ change > 1e-10 * (change @ change):
                moves, changes = (*moves, move)[-CORRECTIONS:], (*changes, change)[-CORRECTIONS:]
            return Iterate(now.position + move, value, gradient, moves, changes)
        excess = value - now.value - length * slope
        parabola_minimum = -slope * length / (2 * excess) if np.isfinite(excess) else 0
        length *= min(max(parabola_minimum, 0.1), 0.5)
    return None


def _inverse_hessian_times_gradient(now: Iterate, precondition: Operator | None) -> np.ndarray:
    vector = now.gradient.copy()
    if not now.moves:
        return 0.25 * precondition(vector) if precondition else vector / max(np.linalg.norm(vector), 1)
    precondition = precondition or np.asarray
    pairs = [(move, change, move @ change) for move, change in zip(now.moves, now.changes, strict=True)]
    shares = []
    for move, change, curvature in reversed(pairs):
        shares.append(move @ vector / curvature)
        vector -= shares[-1] * change
    _, change, curvature = pairs[-1]
    vector = precondition(vector) * (curvature / (change @ precondition(change)))
    for (move, change, curvature), share in zip(pairs, reversed(shares), strict=True):
        vector += (share - change @ vector / curvature) * move
    return vector
