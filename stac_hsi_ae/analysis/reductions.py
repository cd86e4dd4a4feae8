"""The reductions that clustering and classification choose by name."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.decomposition import PCA, MiniBatchDictionaryLearning
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import validate_data

from stac_hsi_ae.analysis.arrays import COUNT_OR_SHARE, checked_pixels, dimension, nonzero, principal_axes
from stac_hsi_ae.analysis.manifold import LandmarkIsomap, LandmarkLLE
from stac_hsi_ae.analysis.rbm import RBMStack

REDUCTIONS = ("none", "pca", "isomap", "lle", "autoencoder", "rbm", "sparse")


class Reduction(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """One of ``REDUCTIONS``, to ``n_components`` dimensions where the bands and pixels allow as many.

    ``n_components`` below 1 is the share of the eigenvalue sum to keep, such as 0.95: of the geodesic
    eigenvalues for Isomap, and of the covariance's for the others. ``sparse`` codes each pixel with a few of
    that many learned atoms, and the dictionary may be overcomplete. ``transformer_`` is the fitted method.
    """

    _parameter_constraints: ClassVar[dict] = {
        "method": [StrOptions(set(REDUCTIONS))],
        "n_components": COUNT_OR_SHARE,
        "random_state": ["random_state"],
    }

    def __init__(self, method: str = "pca", n_components: float = 10, *, random_state: Any = 0) -> None:
        self.method = method
        self.n_components = n_components
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the reduction from ``X`` (n_pixels, n_bands)."""
        self._validate_params()
        X = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        variances, _ = principal_axes(X)
        # A total variance of 1 gives the dictionary's penalty the same meaning in any unit.
        self.mean_, self.scale_ = X.mean(axis=0), nonzero(np.sqrt(variances.sum()))
        X = (X - self.mean_) / self.scale_
        self.transformer_ = self._make(dimension(self.n_components, variances[: len(X)])).fit(X)
        self.n_components_ = self._n_features_out = self.transformer_.transform(X[:1]).shape[1]
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Coordinates (n_pixels, n_components_)."""
        X = (checked_pixels(self, X) - self.mean_) / self.scale_
        return np.asarray(self.transformer_.transform(X), np.float64)

    def _make(self, count: int) -> Any:
        seed = self.random_state
        match self.method:
            case "pca":
                return PCA(count, svd_solver="covariance_eigh")
            case "isomap":
                return LandmarkIsomap(self.n_components, random_state=seed)
            case "lle":
                return LandmarkLLE(count, random_state=seed)
            case "autoencoder":
                from stac_hsi_ae.model.autoencoder import SparkAutoencoder

                return SparkAutoencoder(n_components=count, random_state=seed)
            case "rbm":
                return RBMStack((max(2 * count, 14), count), random_state=seed)
            case "sparse":
                atoms = max(count, int(self.n_components))
                return MiniBatchDictionaryLearning(
                    atoms,
                    alpha=0.05,
                    max_iter=3,
                    transform_n_nonzero_coefs=min(-(-count // 2), 5),
                    random_state=seed,
                )
        return FunctionTransformer()
