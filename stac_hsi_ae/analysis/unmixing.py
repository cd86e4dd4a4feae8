"""What all unmixers share, and those that need no training: least squares, sparse coding, probabilities."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.utils._param_validation import HasMethods, Interval
from sklearn.utils.validation import check_is_fitted, validate_data

from stac_hsi_ae.analysis.arrays import checked_pixels, in_blocks, nonzero, unit_rows

# The weight of the equation that fractions sum to 1, against spectra of a mean length of 1.
_SUM_WEIGHT = 100.0


class Unmixer(TransformerMixin, BaseEstimator):
    """Fitted on a library, it transforms pixels to the fractions of ``classes_``, which sum to 1.

    Shade is no class: fractions are shares of what is not shade. A pixel that cannot be unmixed gets NaN.
    """

    _parameter_constraints: ClassVar[dict] = {}

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from a library's spectra (n_spectra, n_bands) and their classes (n_spectra,)."""
        self._fit(*self._library(X, y))
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Fractions (n_pixels, n_classes) of pixels in the library's units."""
        return self._fractions(checked_pixels(self, X))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array([str(name) for name in self.classes_], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _library(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """The checked spectra, and the index of each one's class."""
        self._validate_params()
        X, y = validate_data(self, X, y, dtype=np.float64)
        self.classes_, self.class_index_ = np.unique(y, return_inverse=True)
        return X, self.class_index_

    def _by_class(self, abundances: np.ndarray) -> np.ndarray:
        return abundances @ np.eye(len(self.classes_))[self.class_index_]

    def _fit(self, spectra: np.ndarray, index: np.ndarray) -> None:
        raise NotImplementedError

    def _fractions(self, pixels: np.ndarray) -> np.ndarray:
        raise NotImplementedError


def without_shade(fractions: np.ndarray) -> np.ndarray:
    """Non-negative shares that sum to 1, or NaN for a pixel that is all shade."""
    fractions = np.maximum(fractions, 0)
    total = fractions.sum(axis=1, keepdims=True)
    return fractions / np.where(total > 0, total, np.nan)


class LeastSquaresUnmixer(Unmixer):
    """Fully constrained least squares over the whole library; ``shade`` adds a black spectrum to it."""

    _parameter_constraints: ClassVar[dict] = {"shade": ["boolean"]}

    def __init__(self, *, shade: bool = True) -> None:
        self.shade = shade

    def _fit(self, spectra: np.ndarray, index: np.ndarray) -> None:
        self.scale_ = nonzero(np.linalg.norm(spectra, axis=1).mean())
        self.endmembers_ = np.pad(spectra / self.scale_, ((0, int(self.shade)), (0, 0)))
        self.gram_ = self.endmembers_ @ self.endmembers_.T + _SUM_WEIGHT**2

    def _fractions(self, pixels: np.ndarray) -> np.ndarray:
        from stac_hsi_ae.analysis.active_set import solve_nonnegative

        def block(rows: np.ndarray) -> np.ndarray:
            products = rows / self.scale_ @ self.endmembers_.T + _SUM_WEIGHT**2
            return self._by_class(solve_nonnegative(self.gram_, products)[:, : len(self.class_index_)])

        return without_shade(in_blocks(block, pixels, len(self.gram_)))


class SparseUnmixer(Unmixer):
    """Sparse coding with the library as the dictionary: a non-negative lasso on spectra of length 1."""

    _parameter_constraints: ClassVar[dict] = {"alpha": [Interval(Real, 0, 1, closed="left")]}

    def __init__(self, *, alpha: float = 0.001) -> None:
        self.alpha = alpha

    def _fit(self, spectra: np.ndarray, index: np.ndarray) -> None:
        self.lengths_, self.atoms_ = nonzero(np.linalg.norm(spectra, axis=1)), unit_rows(spectra)
        self.gram_ = self.atoms_ @ self.atoms_.T

    def _fractions(self, pixels: np.ndarray) -> np.ndarray:
        from stac_hsi_ae.analysis.active_set import solve_nonnegative

        def block(rows: np.ndarray) -> np.ndarray:
            codes = solve_nonnegative(self.gram_, unit_rows(rows) @ self.atoms_.T - self.alpha)
            return self._by_class(codes / self.lengths_)

        return without_shade(in_blocks(block, pixels, len(self.gram_)))


class ProbabilityUnmixer(Unmixer):
    """Reads the class probabilities of a classifier of pure spectra, by default a forest, as fractions."""

    _parameter_constraints: ClassVar[dict] = {
        "classifier": [HasMethods(["fit", "predict_proba"]), None],
        "random_state": ["random_state"],
    }

    def __init__(self, classifier: Any = None, *, random_state: Any = 0) -> None:
        self.classifier = classifier
        self.random_state = random_state

    def _fit(self, spectra: np.ndarray, index: np.ndarray) -> None:
        forest = RandomForestClassifier(random_state=self.random_state)
        self.classifier_ = (forest if self.classifier is None else clone(self.classifier)).fit(spectra, index)

    def _fractions(self, pixels: np.ndarray) -> np.ndarray:
        return self.classifier_.predict_proba(pixels)
