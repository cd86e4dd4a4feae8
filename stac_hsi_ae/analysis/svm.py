"""The quasiconformal Mahalanobis multiple-kernel support vector machine."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from stac_hsi_ae.analysis.arrays import COUNT, checked_pixels, draw, in_blocks
from stac_hsi_ae.analysis.kernels import ConformalFactor, KernelSum
from stac_hsi_ae.analysis.metric import MahalanobisMetric

_CALIBRATION_FOLDS = 3
# The weights and the factor have few parameters, and their cost is quadratic in the pixels.
_SHAPING_PIXELS = 1000


class MultipleKernelSVC(ClassifierMixin, BaseEstimator):
    """An SVM on a sum of ``n_kernels`` kernels, whose widths follow from the data and need no search.

    ``metric`` is a ``MahalanobisMetric``, or Euclidean on standardised bands. ``weights`` averages the
    kernels or weights them by centred alignment. ``quasiconformal`` multiplies the sum by a learned q(x)
    q(y).

    A class's score is its least margin against any other class. With ``probability``, a softmax of the scores
    is calibrated by cross-validation, which triples the time of ``fit``. Memory is quadratic in the pixels.
    """

    _parameter_constraints: ClassVar[dict] = {
        "metric": [StrOptions({"mahalanobis", "euclidean"})],
        "kernel": [StrOptions({"rbf", "polynomial"})],
        "weights": [StrOptions({"average", "alignment"})],
        "quasiconformal": ["boolean"],
        "n_kernels": [COUNT],
        "C": [Interval(Real, 0, None, closed="neither")],
        "probability": ["boolean"],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        *,
        metric: str = "mahalanobis",
        kernel: str = "rbf",
        weights: str = "average",
        quasiconformal: bool = False,
        n_kernels: int = 8,
        C: float = 100.0,
        probability: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.metric = metric
        self.kernel = kernel
        self.weights = weights
        self.quasiconformal = quasiconformal
        self.n_kernels = n_kernels
        self.C = C
        self.probability = probability
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from pixels (n_pixels, n_bands) and their classes (n_pixels,)."""
        self._validate_params()
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        self.classes_, index = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("a classifier needs two classes or more, but the pixels are of one class")
        rng = check_random_state(self.random_state)
        self.metric_ = MahalanobisMetric() if self.metric == "mahalanobis" else StandardScaler()
        mapped = np.asarray(self.metric_.fit_transform(X, index))

        some = draw(len(X), _SHAPING_PIXELS, rng)
        self.kernel_ = KernelSum(self.kernel, self.n_kernels, mapped)
        if self.weights == "alignment":
            self.kernel_.align(mapped[some], index[some])
        gram = self.kernel_(mapped, mapped)
        self.factor_ = None
        if self.quasiconformal:
            self.factor_ = ConformalFactor(mapped[some], index[some], gram[np.ix_(some, some)])
        factor = self._factor(mapped)
        gram *= factor
        gram *= factor[:, None]

        machine = SVC(C=self.C, kernel="precomputed").fit(gram, index)
        self.support_vectors_ = mapped[machine.support_]
        coefficients, self.intercept_ = _pairwise(machine)
        self.dual_coef_ = coefficients * factor[machine.support_, None]
        if self.probability:
            self.sharpness_ = self._calibrate(X, index, rng)
        return self

    def predict(self, X: Any) -> np.ndarray:
        best = self._scores(checked_pixels(self, X)).argmax(axis=1)
        return self.classes_[best]

    @available_if(lambda self: self.probability)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability, (n_pixels, n_classes). ``predict`` gives the likeliest."""
        return softmax(self._scores(checked_pixels(self, X)) * self.sharpness_, axis=1)

    def _factor(self, mapped: np.ndarray) -> np.ndarray:
        return np.ones(len(mapped)) if self.factor_ is None else self.factor_(mapped)

    def _scores(self, X: np.ndarray) -> np.ndarray:
        count = len(self.classes_)
        first, second = np.triu_indices(count, 1)

        def block(mapped: np.ndarray) -> np.ndarray:
            margins = self.kernel_(mapped, self.support_vectors_) @ self.dual_coef_
            margins = margins * self._factor(mapped)[:, None] + self.intercept_
            table = np.full((len(mapped), count, count), np.inf)
            table[:, first, second], table[:, second, first] = margins, -margins
            return table.min(axis=2)

        return in_blocks(block, np.asarray(self.metric_.transform(X)), len(self.support_vectors_))

    def _calibrate(self, X: np.ndarray, index: np.ndarray, rng: np.random.RandomState) -> float:
        """The factor on the scores that makes the classes of held-out pixels likeliest."""
        folds = np.empty(len(X), int)
        folds[np.lexsort((rng.permutation(len(X)), index))] = np.arange(len(X)) % _CALIBRATION_FOLDS
        # A class's only pixel is never held out, so that every fold knows every class.
        folds[np.bincount(index)[index] == 1] = -1
        held = folds >= 0
        if not held.any():
            return 1.0
        scores = np.empty((len(X), len(self.classes_)))
        for fold in np.unique(folds[held]):
            out = folds == fold
            scores[out] = clone(self).set_params(probability=False).fit(X[~out], index[~out])._scores(X[out])
        # As in Platt's method, soft targets keep a few pixels without a mistake from implying certainty.
        doubt = 1 / (held.sum() + 2)
        targets = np.eye(scores.shape[1])[index[held]] * (1 - doubt) + doubt / scores.shape[1]

        def loss(sharpness: float) -> float:
            return -(targets * log_softmax(sharpness * scores[held], axis=1)).sum()

        return float(minimize_scalar(loss, bounds=(0.05, 50)).x)


def _pairwise(machine: SVC) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients (n_support, n_pairs) and intercepts of margins that favour each pair's first class.

    As one matrix they make prediction a product, which is several times faster than libsvm's loop.
    """
    count = len(machine.classes_)
    owner = np.repeat(np.arange(count), machine.n_support_)
    columns = [
        (owner == first) * machine.dual_coef_[second - 1] + (owner == second) * machine.dual_coef_[first]
        for first, second in zip(*np.triu_indices(count, 1), strict=True)
    ]
    sign = -1 if count == 2 else 1  # scikit-learn turns the signs of a two-class machine round
    return sign * np.column_stack(columns), sign * machine.intercept_
