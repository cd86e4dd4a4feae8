"""The base of all unmixers, and the simple ones: least squares, sparse coding and class probabilities."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from stac_hsi_ae.analysis.batches import map_batches
from stac_hsi_ae.analysis.scaling import safe_divisor, squared_lengths, unit_rows
from stac_hsi_ae.analysis.validation import (
    BELOW_ONE,
    BOOLEAN,
    RANDOM_STATE,
    RandomStateLike,
    Rules,
    check_parameters,
    check_pixels,
    estimator_with,
    optional,
)

# That fractions sum to 1 is one more band, of this value in every spectrum and pixel. Spectra have a mean
# length of 1, so it outweighs all other bands.
_SUM_WEIGHT = 100.0
# A spectrum shorter than this share of the library's mean length, such as that of deep water, can pass for shade.
_DARK_LENGTH = 0.2
# Dark spectra are used only where they bring the squared error below this share. Standing in for shade gains a
# few percent, and real water nearly all.
_DARK_ERROR_SHARE = 0.8
# A smaller squared error than this, for spectra of length 1, is the rounding of an exact fit.
_ROUNDING_ERROR = 1e-12


class Unmixer(TransformerMixin, BaseEstimator):
    """The base of all unmixers: they are fitted on a spectral library, and transform pixels to fractions.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, in the order of the fractions.
    class_index_ : ndarray of int of shape (n_spectra,)
        The position in ``classes_`` of each spectrum's class.
    n_features_in_ : int
        The number of bands.
    """

    _parameter_rules: ClassVar[Rules] = {}

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from a spectral library.

        Parameters
        ----------
        X : array-like of shape (n_spectra, n_bands)
            The library's spectra.
        y : array-like of shape (n_spectra,)
            Their classes.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._fit_library(self._check_library(X, y))
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Estimate the fraction of each class in each pixel.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_bands)
            The pixels, in the library's units.

        Returns
        -------
        ndarray of shape (n_pixels, n_classes)
            Non-negative fractions that sum to 1, in the order of ``classes_``. Shade is no class: they are
            shares of what is not shade. A pixel that cannot be unmixed gets NaN.
        """
        return self._fractions(check_pixels(self, X))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Name the columns of the fractions after their classes.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        ndarray of str objects of shape (n_classes,)
            The names.
        """
        check_is_fitted(self)
        return np.array([str(name) for name in self.classes_], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _check_library(self, X: ArrayLike, y: ArrayLike) -> np.ndarray:
        """Check the parameters and the library, set ``classes_`` and ``class_index_``, and return the spectra."""
        check_parameters(self, self._parameter_rules)
        spectra, classes = validate_data(self, X, y, dtype=np.float64)
        self.classes_, self.class_index_ = np.unique(classes, return_inverse=True)
        return spectra

    def _class_matrix(self) -> np.ndarray:
        """Return the matrix (n_spectra, n_classes) that is 1 where a spectrum is of a class, and else 0."""
        return np.eye(len(self.classes_))[self.class_index_]

    def _fit_library(self, spectra: np.ndarray) -> None:
        """Learn from the checked spectra, whose classes are in ``class_index_``."""
        raise NotImplementedError

    def _fractions(self, pixels: np.ndarray) -> np.ndarray:
        """Compute what ``transform`` returns, for checked pixels."""
        raise NotImplementedError


def without_shade(fractions: np.ndarray) -> np.ndarray:
    """Clip fractions (n_pixels, n_classes) at 0 and scale them to sum to 1. A pixel of all shade gets NaN."""
    fractions = np.maximum(fractions, 0)
    total = fractions.sum(axis=1, keepdims=True)
    return fractions / np.where(total > 0, total, np.nan)


class LeastSquaresUnmixer(Unmixer):
    """Unmixing by fully constrained least squares over the whole library.

    Abundances are non-negative and sum to 1. Those of the spectra of one class are added up.

    Parameters
    ----------
    shade : bool, default=True
        Add a black spectrum to the library, so that a pixel's brightness does not change its fractions.
        Real shade is not quite black, so a nearly black spectrum, such as that of water, would take its place.
        Such spectra are used only in the pixels whose squared error they lower by a fifth.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, in the order of the fractions.
    class_index_ : ndarray of int of shape (n_spectra,)
        The position in ``classes_`` of each spectrum's class.
    scale_ : float
        The mean length of the library's spectra.
    endmembers_ : ndarray of shape (n_endmembers, n_bands)
        The spectra divided by ``scale_``, followed by shade if it is used.
    gram_ : ndarray of shape (n_endmembers, n_endmembers)
        The matrix of the normal equations, including the constraint on the sum.
    n_features_in_ : int
        The number of bands.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae.analysis import LeastSquaresUnmixer
    >>> library = np.array([[0.05, 0.1, 0.6, 0.3], [0.2, 0.3, 0.3, 0.4]])
    >>> unmixer = LeastSquaresUnmixer().fit(library, ["grass", "soil"])
    >>> unmixer.transform([0.6 * library[0] + 0.2 * library[1]]).round(2).tolist()
    [[0.75, 0.25]]
    """

    _parameter_rules: ClassVar[Rules] = {"shade": BOOLEAN}

    def __init__(self, *, shade: bool = True) -> None:
        self.shade = shade

    def _fit_library(self, spectra: np.ndarray) -> None:
        self.scale_ = float(safe_divisor(np.linalg.norm(spectra, axis=1).mean()))
        self.endmembers_ = spectra / self.scale_
        if self.shade:
            self.endmembers_ = np.vstack([self.endmembers_, np.zeros(spectra.shape[1])])
        self.gram_ = self.endmembers_ @ self.endmembers_.T + _SUM_WEIGHT**2

    def _fractions(self, pixels: np.ndarray) -> np.ndarray:
        class_matrix = self._class_matrix()
        n_spectra = len(class_matrix)
        dark = np.flatnonzero(np.linalg.norm(self.endmembers_[:n_spectra], axis=1) < _DARK_LENGTH)

        def unmix(batch: np.ndarray) -> np.ndarray:
            batch = batch / self.scale_
            abundances = self._solve(batch)
            if self.shade and len(dark):
                rows = np.flatnonzero(abundances[:, dark].any(axis=1))
                abundances[rows] = self._prefer_shade(batch[rows], abundances[rows], dark)
            return abundances[:, :n_spectra] @ class_matrix

        return without_shade(map_batches(unmix, pixels, len(self.gram_)))

    def _solve(self, pixels: np.ndarray, without: ArrayLike = ()) -> np.ndarray:
        """Find the abundances (n_pixels, n_endmembers) of scaled pixels, with those of ``without`` held at 0."""
        from stac_hsi_ae.analysis.active_set import solve_nonnegative  # Numba is slow to import

        used = np.setdiff1d(np.arange(len(self.gram_)), without)
        products = pixels @ self.endmembers_[used].T + _SUM_WEIGHT**2
        abundances = np.zeros((len(pixels), len(self.gram_)))
        abundances[:, used] = solve_nonnegative(self.gram_[np.ix_(used, used)], products)
        return abundances

    def _prefer_shade(self, pixels: np.ndarray, abundances: np.ndarray, dark: np.ndarray) -> np.ndarray:
        """Replace the abundances of the pixels that fit nearly as well without the endmembers ``dark``."""
        shaded = self._solve(pixels, without=dark)
        errors = squared_lengths(abundances @ self.endmembers_ - pixels)
        shaded_errors = squared_lengths(shaded @ self.endmembers_ - pixels)
        needs_dark = errors + _ROUNDING_ERROR < _DARK_ERROR_SHARE * shaded_errors
        return np.where(needs_dark[:, None], abundances, shaded)


class SparseUnmixer(Unmixer):
    """Unmixing by sparse coding, with the library as the dictionary.

    This is a non-negative lasso on spectra and pixels that are scaled to length 1.

    Parameters
    ----------
    alpha : float, default=0.001
        The weight of the L1 penalty, from 0 to below 1. A higher one leaves fewer spectra in a pixel.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, in the order of the fractions.
    class_index_ : ndarray of int of shape (n_spectra,)
        The position in ``classes_`` of each spectrum's class.
    atoms_ : ndarray of shape (n_spectra, n_bands)
        The spectra scaled to length 1.
    lengths_ : ndarray of shape (n_spectra,)
        Their original lengths.
    gram_ : ndarray of shape (n_spectra, n_spectra)
        The dot products of the atoms.
    n_features_in_ : int
        The number of bands.
    """

    _parameter_rules: ClassVar[Rules] = {"alpha": BELOW_ONE}

    def __init__(self, *, alpha: float = 0.001) -> None:
        self.alpha = alpha

    def _fit_library(self, spectra: np.ndarray) -> None:
        self.lengths_ = safe_divisor(np.linalg.norm(spectra, axis=1))
        self.atoms_ = unit_rows(spectra)
        self.gram_ = self.atoms_ @ self.atoms_.T

    def _fractions(self, pixels: np.ndarray) -> np.ndarray:
        from stac_hsi_ae.analysis.active_set import solve_nonnegative  # Numba is slow to import

        class_matrix = self._class_matrix()

        def unmix(batch: np.ndarray) -> np.ndarray:
            # On non-negative coefficients the L1 penalty is linear, so it only lowers the products.
            coefficients = solve_nonnegative(self.gram_, unit_rows(batch) @ self.atoms_.T - self.alpha)
            return coefficients / self.lengths_ @ class_matrix

        return without_shade(map_batches(unmix, pixels, len(self.gram_)))


class ProbabilityUnmixer(Unmixer):
    """Unmixing that reads the class probabilities of a classifier of pure spectra as fractions.

    A probability is a poor fraction, so this is mainly a baseline for `RegressionUnmixer`.

    Parameters
    ----------
    classifier : estimator, optional
        A scikit-learn classifier with ``predict_proba``. By default it is a random forest.
    random_state : int, RandomState or None, default=0
        Seeds the default forest.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, in the order of the fractions.
    class_index_ : ndarray of int of shape (n_spectra,)
        The position in ``classes_`` of each spectrum's class.
    classifier_ : classifier
        The classifier, fitted on ``class_index_``.
    n_features_in_ : int
        The number of bands.
    """

    _parameter_rules: ClassVar[Rules] = {
        "classifier": optional(estimator_with("predict_proba")),
        "random_state": RANDOM_STATE,
    }

    def __init__(self, classifier: BaseEstimator | None = None, *, random_state: RandomStateLike = 0) -> None:
        self.classifier = classifier
        self.random_state = random_state

    def _fit_library(self, spectra: np.ndarray) -> None:
        if self.classifier is None:
            classifier = RandomForestClassifier(random_state=self.random_state)
        else:
            classifier = clone(self.classifier)
        self.classifier_ = classifier.fit(spectra, self.class_index_)

    def _fractions(self, pixels: np.ndarray) -> np.ndarray:
        return self.classifier_.predict_proba(pixels)
