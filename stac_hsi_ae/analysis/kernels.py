"""A weighted sum of kernels, and the quasiconformal factor that reshapes it."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import nnls

from stac_hsi_ae.analysis.batches import map_batches
from stac_hsi_ae.analysis.distances import median_squared_distance, squared_distances
from stac_hsi_ae.analysis.scaling import safe_divisor, squared_lengths
from stac_hsi_ae.pixels.sampling import stratified_subsample

# The widest RBF kernel falls to 1/e at this many median squared distances. Each further kernel halves that,
# so that eight kernels reach from 8 to 1/16.
_WIDEST_RBF = 8
# The constant term of the polynomial kernels, in median squared distances.
_POLYNOMIAL_OFFSET = 2
# Kernels of neighbouring widths are nearly alike. This share of the trace, added to the diagonal of their
# Gram matrix, keeps it positive definite.
_ALIGNMENT_RIDGE = 1e-9

# About this many training pixels are expansion vectors; each costs one exponential for every pixel.
_EXPANSION_VECTORS = 40
# The factor's g, in units of one over the median squared distance.
_EXPANSION_GAMMA = 2
# Each gradient step changes q by this much, as a root mean square.
_STEP_LENGTH = 0.003
# This many steps change q by at most 0.06. Far from 1, q overfits the training pixels.
_MAX_STEPS = 20


class KernelSum:
    """A weighted sum of kernels, each the square of the one before, so that all cost one exponential.

    RBF kernels start at exp(-d² / (8 median d²)). Polynomial kernels are normalised to a unit diagonal, and
    start at degree 1.

    Parameters
    ----------
    kind : {"rbf", "polynomial"}
        The family of the kernels.
    count : int
        The number of kernels.
    X : ndarray of shape (n_pixels, n_features)
        The pixels whose median distance sets the widths.

    Attributes
    ----------
    scale : float
        The median squared distance.
    weights : ndarray of shape (count,)
        The weight of each kernel, the widest first. They sum to 1, and are equal until ``align`` is called.
    """

    def __init__(self, kind: str, count: int, X: np.ndarray) -> None:
        self.kind = kind
        self.scale = median_squared_distance(X)
        self.weights = np.full(count, 1 / count)

    def __call__(self, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
        """Compute the sum between each row of ``X`` and each row of ``Y``."""

        def sum_kernels(batch: np.ndarray) -> np.ndarray:
            total = np.zeros((len(batch), len(Y)))
            for weight, kernel in zip(self.weights, self._kernels(batch, Y), strict=True):
                total += weight * kernel
            return total

        return map_batches(sum_kernels, X, len(Y))

    def align(self, X: np.ndarray, classes: np.ndarray) -> None:
        """Set the weights by centred kernel alignment.

        They are the non-negative weights whose centred sum is nearest to the ideal kernel, which is 1 for
        two pixels of one class and 0 otherwise.
        """
        centred = np.array([_centre(kernel).ravel() for kernel in self._kernels(X, X)])
        ideal = (classes[:, None] == classes).ravel()
        # The Cholesky factor of the normal equations poses the same problem with one row for each kernel.
        gram = centred @ centred.T
        root = np.linalg.cholesky(gram + _ALIGNMENT_RIDGE * safe_divisor(gram.trace()) * np.eye(len(gram)))
        weights, _ = nnls(root.T, np.linalg.solve(root, centred @ ideal))
        if weights.any():
            self.weights = weights / weights.sum()

    def _kernels(self, X: np.ndarray, Y: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the kernels in turn, in one array that each overwrites."""
        if self.kind == "rbf":
            kernel = np.exp(squared_distances(X, Y) / (-_WIDEST_RBF * self.scale))
        else:
            offset = _POLYNOMIAL_OFFSET * self.scale
            norms = np.outer(np.sqrt(offset + squared_lengths(X)), np.sqrt(offset + squared_lengths(Y)))
            kernel = (offset + X @ Y.T) / norms
        yield kernel
        for _ in range(len(self.weights) - 1):
            yield np.square(kernel, out=kernel)


class ConformalFactor:
    """The function q(x) = a0 + sum of a_i exp(-g |x - e_i|²), by which k(x, y) becomes q(x) q(y) k(x, y).

    Gradient steps on the a_i raise the Fisher ratio, that of between-class to within-class scatter in the
    kernel's feature space.

    Parameters
    ----------
    X : ndarray of shape (n_pixels, n_features)
        The training pixels.
    classes : ndarray of int of shape (n_pixels,)
        Their classes, numbered from 0.
    kernel : ndarray of shape (n_pixels, n_pixels)
        The kernel k between them.
    rng : RandomState
        Chooses the expansion vectors among them.

    Attributes
    ----------
    vectors : ndarray of shape (n_vectors, n_features)
        The expansion vectors e_i.
    gamma : float
        The width g.
    coefficients : ndarray of shape (n_vectors + 1,)
        a0 and the a_i.
    ratios : tuple of float
        The Fisher ratio without the factor and with it.
    """

    def __init__(
        self, X: np.ndarray, classes: np.ndarray, kernel: np.ndarray, rng: np.random.RandomState
    ) -> None:
        self.vectors = X[stratified_subsample(classes, _EXPANSION_VECTORS, rng)]
        self.gamma = _EXPANSION_GAMMA / median_squared_distance(X)
        basis = self._basis(X)
        # Both scatters are quadratic forms in the coefficients, with these matrices.
        own_class = kernel * (classes[:, None] == classes) / np.bincount(classes)[classes]
        between = basis.T @ (own_class - kernel / len(X)) @ basis
        within = basis.T @ (np.diag(kernel.diagonal()) - own_class) @ basis

        def fisher_ratio(a: np.ndarray) -> float:
            return float(a @ between @ a / safe_divisor(a @ within @ a))

        def size_of_q(a: np.ndarray) -> float:
            return np.sqrt(np.mean((basis @ a) ** 2))

        start = np.zeros(basis.shape[1])
        start[0] = 1  # q(x) = 1
        coefficients = start
        for _ in range(_MAX_STEPS):
            ratio = fisher_ratio(coefficients)
            gradient = (between - ratio * within) @ coefficients
            moved = coefficients + _STEP_LENGTH * gradient / safe_divisor(size_of_q(gradient))
            if fisher_ratio(moved) <= ratio:
                break
            coefficients = moved
        self.ratios = fisher_ratio(start), fisher_ratio(coefficients)
        # With a root mean square of 1, the factor does not change the meaning of the SVM's C.
        self.coefficients = coefficients / size_of_q(coefficients)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Compute q for each row of ``X``."""
        return self._basis(X) @ self.coefficients

    def _basis(self, X: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(X)), np.exp(-self.gamma * squared_distances(X, self.vectors))])


def _centre(kernel: np.ndarray) -> np.ndarray:
    """Subtract the means of the rows and of the columns from a symmetric kernel."""
    means = kernel.mean(axis=0)
    return kernel - means - means[:, None] + means.mean()
