"""An estimator that remembers how its features are made from a scene."""

from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.utils import Tags, get_tags

from stac_hsi_ae.maps.features import FeatureExtractor
from stac_hsi_ae.maps.layers import ClassColors, ClassNames


class SceneEstimator(MetaEstimatorMixin, BaseEstimator):
    """An estimator together with the bands, units and legend that ``apply`` needs to map a scene with it.

    ``cluster``, ``classify`` and ``unmix`` return one as their result's ``estimator``. It has the methods and
    attributes of the estimator inside it, such as ``predict``, ``transform`` and ``classes_``. These take
    features of shape (n_pixels, n_features), which are the bands ``extractor.bands`` in physical units. It
    can be pickled, and a clone keeps the extractor and the legend.

    Parameters
    ----------
    estimator : estimator
        The classifier, clusterer or unmixer. ``fit`` works on a clone of it.
    extractor : FeatureExtractor
        How the features are made from a scene's pixels.
    class_names : dict, optional
        The name of each class in a map's legend.
    class_colors : dict, optional
        The red, green and blue of each class, from 0 to 255.

    Attributes
    ----------
    estimator_ : estimator
        The fitted clone.
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        extractor: FeatureExtractor,
        class_names: ClassNames | None = None,
        class_colors: ClassColors | None = None,
    ) -> None:
        self.estimator = estimator
        self.extractor = extractor
        self.class_names = class_names
        self.class_colors = class_colors

    def fit(self, X: ArrayLike, y: ArrayLike | None = None, **params: object) -> Self:
        """Fit a clone of the estimator.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_features)
            The features or, for an unmixer, the library's spectra on the same bands.
        y : array-like of shape (n_pixels,), optional
            The class of each row.
        **params
            Further arguments of the estimator's ``fit``.

        Returns
        -------
        self : SceneEstimator
            This estimator, fitted.
        """
        estimator = clone(self.estimator)
        estimator.fit(X, y, **params)
        self.estimator_ = estimator
        return self

    def __getattr__(self, name: str) -> Any:
        # Methods such as fit_predict and partial_fit are withheld, since they would go around ``fit``.
        if name.startswith("_") or name in ("estimator", "estimator_") or "fit" in name.split("_"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(unwrap(self), name)

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)


def unwrap(estimator: BaseEstimator) -> BaseEstimator:
    """Give the estimator inside a ``SceneEstimator``, fitted if that is. Any other is returned as it is."""
    if isinstance(estimator, SceneEstimator):
        return getattr(estimator, "estimator_", estimator.estimator)
    return estimator
