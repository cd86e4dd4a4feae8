"""The reductions that clustering and classification choose by name."""

import math
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.decomposition import PCA, MiniBatchDictionaryLearning
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import validate_data

from stac_hsi_ae.analysis.manifold import LandmarkIsomap, LandmarkLLE
from stac_hsi_ae.analysis.principal_components import count_components, principal_axes
from stac_hsi_ae.analysis.rbm import RBMStack
from stac_hsi_ae.analysis.scaling import safe_divisor
from stac_hsi_ae.analysis.validation import (
    COUNT_OR_SHARE,
    RANDOM_STATE,
    RandomStateLike,
    Rules,
    check_parameters,
    check_pixels,
    one_of,
)

REDUCTIONS = ("none", "pca", "isomap", "lle", "autoencoder", "rbm", "sparse")

# The RBM always takes about this many steps. Fixed epochs would be too few steps on a small sample.
_RBM_STEPS = 3000
# The weight of the L1 penalty while the dictionary is learned, for pixels with a total variance of 1.
_DICTIONARY_PENALTY = 0.05
# The passes over the pixels that learn the dictionary.
_DICTIONARY_EPOCHS = 3
# A sparse code uses half as many atoms as there are dimensions, and at most this many.
_MAX_ATOMS_PER_PIXEL = 5


class Reduction(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Dimensionality reduction by a method that is chosen by name.

    Pixels are centred and scaled to a total variance of 1 before the method sees them.

    Parameters
    ----------
    method : {"none", "pca", "isomap", "lle", "autoencoder", "rbm", "sparse"}, default="pca"
        "none" keeps every band. "isomap", "lle", "autoencoder" and "rbm" are `LandmarkIsomap`,
        `LandmarkLLE`, `SparkAutoencoder` and an `RBMStack` of one layer. "sparse" codes each pixel with
        a few atoms of a learned dictionary.
    n_components : int or float, default=10
        The number of dimensions, as far as the bands and pixels allow; a dictionary may have more atoms than
        there are bands. Below 1 it is the share of the eigenvalue sum to keep, such as 0.95: of the geodesic
        eigenvalues for Isomap, and of the covariance's for the others.
    random_state : int, RandomState or None, default=0
        Seeds the method.

    Attributes
    ----------
    transformer_ : transformer
        The fitted method.
    n_components_ : int
        The number of dimensions that are kept.
    mean_ : ndarray of shape (n_bands,)
        The mean of the training pixels.
    scale_ : float
        The square root of their total variance.
    n_features_in_ : int
        The number of bands.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae.analysis import Reduction
    >>> pixels = np.random.default_rng(0).normal(0, [10, 10, 1, 1, 1], (200, 5))
    >>> Reduction("pca", 0.95).fit_transform(pixels).shape
    (200, 2)
    """

    _parameter_rules: ClassVar[Rules] = {
        "method": one_of(*REDUCTIONS),
        "n_components": COUNT_OR_SHARE,
        "random_state": RANDOM_STATE,
    }

    def __init__(
        self, method: str = "pca", n_components: float = 10, *, random_state: RandomStateLike = 0
    ) -> None:
        self.method = method
        self.n_components = n_components
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Learn the reduction.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_bands)
            The pixels.
        y : None
            Ignored.

        Returns
        -------
        self : Reduction
            The fitted estimator.
        """
        check_parameters(self, self._parameter_rules)
        pixels = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        variances, _ = principal_axes(pixels)
        self.mean_ = pixels.mean(axis=0)
        # A total variance of 1 gives the dictionary's penalty the same meaning in any unit.
        self.scale_ = float(safe_divisor(np.sqrt(variances.sum())))
        pixels = (pixels - self.mean_) / self.scale_
        count = count_components(self.n_components, variances[: len(pixels)])
        self.transformer_ = self._make_transformer(count, len(pixels)).fit(pixels)
        self.n_components_ = self._n_features_out = self.transformer_.transform(pixels[:1]).shape[1]
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Reduce pixels.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_bands)
            The pixels.

        Returns
        -------
        ndarray of shape (n_pixels, n_components_)
            Their coordinates.
        """
        pixels = (check_pixels(self, X) - self.mean_) / self.scale_
        return np.asarray(self.transformer_.transform(pixels), np.float64)

    def _make_transformer(self, count: int, n_pixels: int) -> BaseEstimator:
        match self.method:
            case "pca":
                return PCA(count, svd_solver="covariance_eigh")
            case "isomap":
                return LandmarkIsomap(self.n_components, random_state=self.random_state)
            case "lle":
                return LandmarkLLE(count, random_state=self.random_state)
            case "autoencoder":
                from stac_hsi_ae.model.autoencoder import SparkAutoencoder

                return SparkAutoencoder(n_components=count, random_state=self.random_state)
            case "rbm":
                # A second RBM would keep only the strongest directions of the first.
                rbm = RBMStack((count,), random_state=self.random_state)
                steps_per_epoch = math.ceil(n_pixels / rbm.batch_size)
                return rbm.set_params(epochs=math.ceil(_RBM_STEPS / steps_per_epoch))
            case "sparse":
                return MiniBatchDictionaryLearning(
                    n_components=max(count, int(self.n_components)),
                    alpha=_DICTIONARY_PENALTY,
                    max_iter=_DICTIONARY_EPOCHS,
                    transform_n_nonzero_coefs=min(math.ceil(count / 2), _MAX_ATOMS_PER_PIXEL),
                    random_state=self.random_state,
                )
            case _:
                return FunctionTransformer()
