"""Clustering by a Gaussian mixture on reduced spectra."""

from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.mixture import GaussianMixture
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from stac_hsi_ae.analysis.reductions import REDUCTIONS, Reduction
from stac_hsi_ae.analysis.scaling import band_scales, safe_divisor, unit_rows
from stac_hsi_ae.analysis.validation import (
    BOOLEAN,
    COUNT,
    COUNT_OR_SHARE,
    RANDOM_STATE,
    RandomStateLike,
    Rules,
    check_parameters,
    check_pixels,
    one_of,
)

# With adjacency, the mixture has this many Gaussians for each cluster, so that an uneven field can take two.
_GAUSSIANS_PER_CLUSTER = 2
# Added to every variance to keep the Gaussians from collapsing, as a share of the widest axis's variance.
_VARIANCE_FLOOR = 1e-5
# With fewer bands than this, brightness is too large a part of the information to be given up.
_MIN_BANDS_TO_NORMALISE = 3
# A Gaussian with fewer expected contacts than this holds no pixel.
_MIN_CONTACTS = 1e-6


class _Restart(NamedTuple):
    coherence: float
    mixture: GaussianMixture
    membership: np.ndarray  # (n_gaussians, n_clusters)


class MixtureClusterer(ClusterMixin, BaseEstimator):
    """Clustering by a reduction followed by a Gaussian mixture.

    If ``fit`` is told which pixels are adjacent, it takes twice as many Gaussians as clusters and joins those
    that are interspersed on the ground, as the parts of one uneven field are. It keeps the restart under
    which adjacent pixels agree most. Otherwise a cluster is one Gaussian, and the likeliest restart is kept.
    Either way ``predict`` looks at a pixel's own spectrum only.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters. They are numbered from 0, the largest first.
    reduction : {"none", "pca", "isomap", "lle", "autoencoder", "rbm", "sparse"}, default="pca"
        The method of the `Reduction`.
    n_components : int or float, default=10
        The dimensions to reduce to or, below 1, the share of the eigenvalue sum to keep.
    normalise : bool, default=True
        Give every band the same variance and then every pixel the same length, so that clusters follow the
        shape of spectra and not their brightness. It has no effect on one or two bands.
    covariance_type : {"tied", "full", "diag", "spherical"}, default="tied"
        As for ``sklearn.mixture.GaussianMixture``.
    n_init : int, default=5
        The number of restarts.
    random_state : int, RandomState or None, default=0
        Seeds the reduction and the restarts.

    Attributes
    ----------
    labels_ : ndarray of int of shape (n_pixels,)
        The cluster of each training pixel.
    scale_ : ndarray of shape (n_bands,)
        The standard deviation of each band.
    reduction_ : Reduction
        The fitted reduction.
    width_ : float
        The standard deviation of the widest reduced axis, by which the mixture's input is divided.
    mixture_ : GaussianMixture
        The fitted mixture.
    membership_ : ndarray of shape (n_gaussians, n_clusters)
        1 where a Gaussian belongs to a cluster, and 0 elsewhere.
    coherence_ : float
        How far the clusters of adjacent pixels agree: 0 by chance, 1 always. Only set with adjacency.
    n_features_in_ : int
        The number of bands.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae.analysis import MixtureClusterer
    >>> spectra = np.array([[0.1, 0.1, 0.5, 0.4], [0.2, 0.3, 0.3, 0.4]])
    >>> pixels = spectra.repeat([60, 40], axis=0) + np.random.default_rng(0).normal(0, 0.002, (100, 4))
    >>> MixtureClusterer(2, normalise=False).fit(pixels).predict(spectra).tolist()
    [0, 1]
    """

    _parameter_rules: ClassVar[Rules] = {
        "n_clusters": COUNT,
        "reduction": one_of(*REDUCTIONS),
        "n_components": COUNT_OR_SHARE,
        "normalise": BOOLEAN,
        "covariance_type": one_of("tied", "full", "diag", "spherical"),
        "n_init": COUNT,
        "random_state": RANDOM_STATE,
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        reduction: str = "pca",
        n_components: float = 10,
        normalise: bool = True,
        covariance_type: str = "tied",
        n_init: int = 5,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.reduction = reduction
        self.n_components = n_components
        self.normalise = normalise
        self.covariance_type = covariance_type
        self.n_init = n_init
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike | None = None, adjacent: ArrayLike | None = None) -> Self:
        """Find the clusters of the pixels.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_bands)
            The pixels.
        y : None
            Ignored.
        adjacent : array-like of int of shape (n_pairs, 2), optional
            Pairs of rows of ``X`` whose pixels touch on the ground.

        Returns
        -------
        self : MixtureClusterer
            The fitted estimator.
        """
        check_parameters(self, self._parameter_rules)
        pixels = validate_data(self, X, dtype=np.float64, ensure_min_samples=max(self.n_clusters, 2))
        rng = check_random_state(self.random_state)
        self.scale_ = band_scales(pixels)
        self.reduction_ = Reduction(self.reduction, self.n_components, random_state=self.random_state)
        reduced = self.reduction_.fit_transform(self._normalise(pixels))
        # The mixture's floor under variances is absolute, so the widest axis is brought to 1.
        self.width_ = float(safe_divisor(reduced.std(axis=0).max()))
        reduced = reduced / self.width_

        pairs = np.asarray([] if adjacent is None else adjacent)
        if len(pairs):
            restarts = [self._fit_and_join(reduced, pairs, rng) for _ in range(self.n_init)]
            self.coherence_, self.mixture_, membership = max(restarts, key=lambda restart: restart.coherence)
        else:
            self.mixture_ = self._make_mixture(self.n_clusters, self.n_init, rng).fit(reduced)
            membership = np.eye(self.n_clusters)
        largest_first = np.argsort(-self.mixture_.weights_ @ membership, kind="stable")
        self.membership_ = membership[:, largest_first]
        self.labels_ = (self.mixture_.predict_proba(reduced) @ self.membership_).argmax(axis=1)
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Compute the probability of each cluster.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_bands)
            The pixels.

        Returns
        -------
        ndarray of shape (n_pixels, n_clusters)
            Probabilities that sum to 1 for each pixel.
        """
        pixels = check_pixels(self, X)
        reduced = self.reduction_.transform(self._normalise(pixels)) / self.width_
        return self.mixture_.predict_proba(reduced) @ self.membership_

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Assign each pixel to its likeliest cluster.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_bands)
            The pixels.

        Returns
        -------
        ndarray of int of shape (n_pixels,)
            The clusters, numbered from 0.
        """
        return self.predict_proba(X).argmax(axis=1)

    def _normalise(self, pixels: np.ndarray) -> np.ndarray:
        if self.normalise and pixels.shape[1] >= _MIN_BANDS_TO_NORMALISE:
            return unit_rows(pixels / self.scale_)
        return pixels

    def _make_mixture(self, n_gaussians: int, n_init: int, rng: np.random.RandomState) -> GaussianMixture:
        return GaussianMixture(
            n_gaussians,
            covariance_type=self.covariance_type,
            reg_covar=_VARIANCE_FLOOR,
            n_init=n_init,
            random_state=rng,
        )

    def _fit_and_join(self, reduced: np.ndarray, pairs: np.ndarray, rng: np.random.RandomState) -> _Restart:
        """Fit one mixture with spare Gaussians, and join them into clusters by their adjacency."""
        n_gaussians = min(_GAUSSIANS_PER_CLUSTER * self.n_clusters, len(reduced))
        mixture = self._make_mixture(n_gaussians, 1, rng).fit(reduced)
        posterior = mixture.predict_proba(reduced)
        contacts = posterior[pairs[:, 0]].T @ posterior[pairs[:, 1]]
        membership = _join_adjacent(contacts + contacts.T, self.n_clusters)
        clusters = (posterior @ membership).argmax(axis=1)
        return _Restart(_coherence(clusters[pairs]), mixture, membership)


def _join_adjacent(contacts: np.ndarray, n_clusters: int) -> np.ndarray:
    """Join, two at a time, the groups that have the largest shares of their contacts with each other.

    ``contacts`` (n_gaussians, n_gaussians) counts the adjacent pairs of pixels by their Gaussians. The
    result is the membership (n_gaussians, n_clusters).
    """
    membership = np.eye(len(contacts))
    while membership.shape[1] > n_clusters:
        between = membership.T @ contacts @ membership
        totals = between.sum(axis=1, keepdims=True)
        # A Gaussian that holds no pixel is joined first, so that it does not keep a cluster to itself.
        shares = np.where(totals > _MIN_CONTACTS, between / safe_divisor(totals), 1)
        affinity = shares + shares.T
        np.fill_diagonal(affinity, -1)
        kept, dropped = np.unravel_index(affinity.argmax(), affinity.shape)
        membership[:, kept] += membership[:, dropped]
        membership = np.delete(membership, dropped, axis=1)
    return membership


def _coherence(clusters: np.ndarray) -> float:
    """Measure how far the clusters (n_pairs, 2) of adjacent pixels agree: 0 by chance, 1 always."""
    shares = np.bincount(clusters.ravel()) / clusters.size
    chance = (shares**2).sum()
    agreement = (clusters[:, 0] == clusters[:, 1]).mean()
    return float((agreement - chance) / safe_divisor(1 - chance))
