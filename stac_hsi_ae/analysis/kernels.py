"""A weighted sum of kernels, and the quasiconformal factor that reshapes it."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import nnls

from stac_hsi_ae.analysis.arrays import in_blocks, median_squared_distance, nonzero, squared_distances

_EXPANSION_VECTORS = 40
# Each step changes q by this much, as a root mean square. Far from 1, q overfits the training pixels.
_STEPS, _STEP_LENGTH = 20, 0.003


class KernelSum:
    """Kernels of which each is the square of the one before, so that all cost one exponential.

    RBF kernels start at exp(-d² / (8 median d²)); polynomial ones, normalised to a unit diagonal, at degree
    1.
    """

    def __init__(self, kind: str, count: int, X: np.ndarray) -> None:
        self.kind, self.scale = kind, median_squared_distance(X)
        self.weights = np.full(count, 1 / count)

    def __call__(self, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
        def block(rows: np.ndarray) -> np.ndarray:
            total = np.zeros((len(rows), len(Y)))
            for weight, kernel in zip(self.weights, self._each(rows, Y), strict=True):
                total += weight * kernel
            return total

        return in_blocks(block, X, len(Y))

    def align(self, X: np.ndarray, classes: np.ndarray) -> None:
        """Take the non-negative weights whose centred sum is nearest to the ideal kernel of ``classes``."""
        centred = np.array([_centred(kernel).ravel() for kernel in self._each(X, X)])
        gram = centred @ centred.T
        root = np.linalg.cholesky(gram + 1e-9 * nonzero(gram.trace()) * np.eye(len(gram)))
        weights, _ = nnls(root.T, np.linalg.solve(root, centred @ (classes[:, None] == classes).ravel()))
        if weights.any():
            self.weights = weights / weights.sum()

    def _each(self, X: np.ndarray, Y: np.ndarray) -> Iterator[np.ndarray]:
        """The kernels in turn, in one array that each overwrites."""
        if self.kind == "rbf":
            kernel = np.exp(squared_distances(X, Y) / (-8 * self.scale))
        else:
            offset = 2 * self.scale
            lengths = [np.sqrt(offset + np.einsum("ij,ij->i", side, side)) for side in (X, Y)]
            kernel = (offset + X @ Y.T) / np.outer(*lengths)
        yield kernel
        for _ in self.weights[1:]:
            yield np.square(kernel, out=kernel)


class ConformalFactor:
    """q(x) = a0 + sum of a_i exp(-g |x - e_i|²), by which k(x, y) becomes q(x) q(y) k(x, y).

    The expansion vectors e_i are training pixels. Gradient steps on the a_i raise the ratio of between- to
    within-class scatter in the kernel's space; ``ratios`` holds that ratio before and after.
    """

    def __init__(self, X: np.ndarray, classes: np.ndarray, kernel: np.ndarray) -> None:
        self.vectors = X[np.argsort(classes, kind="stable")[:: -(-len(X) // _EXPANSION_VECTORS)]]
        self.gamma = 2 / median_squared_distance(X)
        basis = self._basis(X)
        own_class = kernel * (classes[:, None] == classes) / np.bincount(classes)[classes]
        between = basis.T @ (own_class - kernel / len(X)) @ basis
        within = basis.T @ (np.diag(kernel.diagonal()) - own_class) @ basis

        def ratio(a: np.ndarray) -> float:
            return float(a @ between @ a / nonzero(a @ within @ a))

        a = start = np.eye(basis.shape[1])[0]
        for _ in range(_STEPS):
            gradient = (between - ratio(a) * within) @ a
            moved = a + _STEP_LENGTH * gradient / nonzero(np.sqrt(np.mean((basis @ gradient) ** 2)))
            if ratio(moved) <= ratio(a):
                break
            a = moved
        self.ratios = ratio(start), ratio(a)
        # A mean square of 1 leaves the SVM's penalty with the meaning it had.
        self.coefficients = a / np.sqrt(np.mean((basis @ a) ** 2))

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return self._basis(X) @ self.coefficients

    def _basis(self, X: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(X)), np.exp(-self.gamma * squared_distances(X, self.vectors))])


def _centred(kernel: np.ndarray) -> np.ndarray:
    means = kernel.mean(axis=0)
    return kernel - means - means[:, None] + means.mean()
