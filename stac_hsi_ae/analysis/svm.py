"""The quasiconformal Mahalanobis multiple-kernel support vector machine."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from stac_hsi_ae.analysis.batches import map_batches
from stac_hsi_ae.analysis.kernels import ConformalFactor, KernelSum
from stac_hsi_ae.analysis.metric import MahalanobisMetric
from stac_hsi_ae.analysis.validation import (
    BOOLEAN,
    COUNT,
    POSITIVE,
    RANDOM_STATE,
    RandomStateLike,
    Rules,
    check_parameters,
    check_pixels,
    one_of,
)
from stac_hsi_ae.pixels.sampling import subsample

# The kernel's weights and factor are learned from at most this many pixels. They have few parameters, and
# their cost is quadratic in the pixels.
_KERNEL_LEARNING_PIXELS = 1000
# Probabilities are calibrated on this many folds, each of which costs one more fit.
_CALIBRATION_FOLDS = 3
# The range of the factor on the scores. At a margin of 1 it reaches from nearly even odds to certainty.
_SHARPNESS_RANGE = (0.05, 50)


class MultipleKernelSVC(ClassifierMixin, BaseEstimator):
    """A support vector classifier on a sum of kernels, whose widths follow from the data and need no search.

    One machine is trained for each pair of classes, and a class's score is its least margin against any
    other class. The memory that ``fit`` needs is quadratic in the number of pixels.

    Parameters
    ----------
    metric : {"mahalanobis", "euclidean"}, default="mahalanobis"
        The distance that the kernels use: a `MahalanobisMetric`, or Euclidean on standardised bands.
    kernel : {"rbf", "polynomial"}, default="rbf"
        The family of the kernels. Each kernel is the square of the one before.
    weights : {"average", "alignment"}, default="average"
        Give the kernels equal weights, or weight them by centred kernel alignment.
    quasiconformal : bool, default=False
        Multiply the kernel k(x, y) by q(x) q(y), with a function q that is learned to separate the classes.
    n_kernels : int, default=8
        The number of kernels.
    C : float, default=100.0
        The penalty on violations of the margin, as for ``sklearn.svm.SVC``.
    probability : bool, default=True
        Offer ``predict_proba``, a softmax of the scores that is calibrated by cross-validation. This about
        triples the time of ``fit``.
    random_state : int, RandomState or None, default=0
        Seeds the pixels from which the weights and q are learned, and the folds of the calibration.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes in sorted order.
    metric_ : MahalanobisMetric or StandardScaler
        The fitted map to the space in which the kernels measure distance.
    kernel_ : KernelSum
        The sum of kernels. Its ``weights`` have the shape (n_kernels,).
    factor_ : ConformalFactor or None
        The function q, if ``quasiconformal`` is set.
    support_vectors_ : ndarray of shape (n_support, n_bands)
        The support vectors, in the space of ``metric_``.
    dual_coef_ : ndarray of shape (n_support, n_pairs)
        Their coefficients in the margin of each pair of classes, in the order (0, 1), (0, 2), ..., (1, 2),
        ... A positive margin favours the first class of the pair.
    intercept_ : ndarray of shape (n_pairs,)
        The constant term of each margin.
    sharpness_ : float
        The factor on the scores in the softmax. Only set with ``probability``.
    n_features_in_ : int
        The number of bands.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae.analysis import MultipleKernelSVC
    >>> spectra = np.array([[0.1, 0.1, 0.5, 0.4], [0.2, 0.3, 0.3, 0.4]])
    >>> pixels = spectra.repeat(20, axis=0) + np.random.default_rng(0).normal(0, 0.01, (40, 4))
    >>> classifier = MultipleKernelSVC().fit(pixels, ["grass"] * 20 + ["soil"] * 20)
    >>> classifier.predict(spectra).tolist()
    ['grass', 'soil']
    """

    _parameter_rules: ClassVar[Rules] = {
        "metric": one_of("mahalanobis", "euclidean"),
        "kernel": one_of("rbf", "polynomial"),
        "weights": one_of("average", "alignment"),
        "quasiconformal": BOOLEAN,
        "n_kernels": COUNT,
        "C": POSITIVE,
        "probability": BOOLEAN,
        "random_state": RANDOM_STATE,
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
        random_state: RandomStateLike = 0,
    ) -> None:
        self.metric = metric
        self.kernel = kernel
        self.weights = weights
        self.quasiconformal = quasiconformal
        self.n_kernels = n_kernels
        self.C = C
        self.probability = probability
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the metric, the kernel and the machines from labelled pixels.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_bands)
            The pixels.
        y : array-like of shape (n_pixels,)
            Their classes, of which there must be two or more.

        Returns
        -------
        self : MultipleKernelSVC
            The fitted estimator.
        """
        check_parameters(self, self._parameter_rules)
        pixels, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        self.classes_, class_index = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("a classifier needs two classes or more, but the pixels are of one class")
        rng = check_random_state(self.random_state)
        self.metric_ = MahalanobisMetric() if self.metric == "mahalanobis" else StandardScaler()
        mapped = np.asarray(self.metric_.fit_transform(pixels, class_index))

        sample = subsample(len(pixels), _KERNEL_LEARNING_PIXELS, rng)
        self.kernel_ = KernelSum(self.kernel, self.n_kernels, mapped)
        if self.weights == "alignment":
            self.kernel_.align(mapped[sample], class_index[sample])
        gram = self.kernel_(mapped, mapped)
        self.factor_ = None
        if self.quasiconformal:
            self.factor_ = ConformalFactor(
                mapped[sample], class_index[sample], gram[np.ix_(sample, sample)], rng
            )
        factors = self._factors(mapped)
        gram *= factors
        gram *= factors[:, None]

        machine = SVC(C=self.C, kernel="precomputed").fit(gram, class_index)
        self.support_vectors_ = mapped[machine.support_]
        coefficients, self.intercept_ = _pairwise_coefficients(machine)
        self.dual_coef_ = coefficients * factors[machine.support_, None]
        if self.probability:
            self.sharpness_ = self._calibrate(pixels, class_index, rng)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Give each pixel the class with the highest score.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_bands)
            The pixels.

        Returns
        -------
        ndarray of shape (n_pixels,)
            Their classes.
        """
        best = self._scores(check_pixels(self, X)).argmax(axis=1)
        return self.classes_[best]

    @available_if(lambda self: self.probability)
    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Compute the probability of each class. The likeliest is the one that ``predict`` gives.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_bands)
            The pixels.

        Returns
        -------
        ndarray of shape (n_pixels, n_classes)
            Probabilities in the order of ``classes_``.
        """
        return softmax(self._scores(check_pixels(self, X)) * self.sharpness_, axis=1)

    def _factors(self, mapped: np.ndarray) -> np.ndarray:
        return np.ones(len(mapped)) if self.factor_ is None else self.factor_(mapped)

    def _scores(self, pixels: np.ndarray) -> np.ndarray:
        """Compute each class's least margin against any other class, as (n_pixels, n_classes)."""
        n_classes = len(self.classes_)
        first, second = np.triu_indices(n_classes, 1)

        def score(mapped: np.ndarray) -> np.ndarray:
            margins = self.kernel_(mapped, self.support_vectors_) @ self.dual_coef_
            margins = margins * self._factors(mapped)[:, None] + self.intercept_
            against_each = np.full((len(mapped), n_classes, n_classes), np.inf)
            against_each[:, first, second] = margins
            against_each[:, second, first] = -margins
            return against_each.min(axis=2)

        return map_batches(score, np.asarray(self.metric_.transform(pixels)), len(self.support_vectors_))

    def _calibrate(self, pixels: np.ndarray, class_index: np.ndarray, rng: np.random.RandomState) -> float:
        """Find the factor on the scores that makes the classes of held-out pixels likeliest."""
        n_pixels, n_classes = len(pixels), len(self.classes_)
        shuffled_by_class = np.lexsort((rng.permutation(n_pixels), class_index))
        fold_of_pixel = np.empty(n_pixels, int)
        fold_of_pixel[shuffled_by_class] = np.arange(n_pixels) % _CALIBRATION_FOLDS
        # A class's only pixel is never held out, so that every fold knows every class.
        tested = np.bincount(class_index)[class_index] > 1
        if not tested.any():
            return 1.0
        scores = np.empty((n_pixels, n_classes))
        for fold in np.unique(fold_of_pixel[tested]):
            test = tested & (fold_of_pixel == fold)
            classifier = clone(self).set_params(probability=False).fit(pixels[~test], class_index[~test])
            scores[test] = classifier._scores(pixels[test])
        # As in Platt's method, soft targets keep a few pixels without a mistake from implying certainty.
        smoothing = 1 / (tested.sum() + 2)
        targets = np.eye(n_classes)[class_index[tested]] * (1 - smoothing) + smoothing / n_classes

        def cross_entropy(sharpness: float) -> float:
            return -(targets * log_softmax(sharpness * scores[tested], axis=1)).sum()

        return float(minimize_scalar(cross_entropy, bounds=_SHARPNESS_RANGE).x)


def _pairwise_coefficients(machine: SVC) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients (n_support, n_pairs) and intercepts of margins that favour a pair's first class.

    As one matrix they make prediction a product, which is several times faster than libsvm's loop.
    """
    n_classes = len(machine.classes_)
    class_of_vector = np.repeat(np.arange(n_classes), machine.n_support_)
    coefficients = np.zeros((len(class_of_vector), len(machine.intercept_)))
    # libsvm gives each support vector one coefficient for every class but its own.
    for pair, (first, second) in enumerate(zip(*np.triu_indices(n_classes, 1), strict=True)):
        of_first, of_second = class_of_vector == first, class_of_vector == second
        coefficients[of_first, pair] = machine.dual_coef_[second - 1, of_first]
        coefficients[of_second, pair] = machine.dual_coef_[first, of_second]
    if n_classes == 2:  # scikit-learn reverses the signs of a machine of two classes
        return -coefficients, -machine.intercept_
    return coefficients, machine.intercept_
