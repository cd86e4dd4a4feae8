"""Clustering by a Gaussian mixture on reduced spectra."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.mixture import GaussianMixture
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import validate_data

from stac_hsi_ae.analysis.arrays import COUNT, COUNT_OR_SHARE, checked_pixels, nonzero, spread, unit_rows
from stac_hsi_ae.analysis.reductions import REDUCTIONS, Reduction

_GAUSSIANS_A_CLUSTER = 2


class MixtureClusterer(ClusterMixin, BaseEstimator):
    """A ``Reduction`` followed by a Gaussian mixture. Clusters are numbered from 0, the largest first.

    ``normalise`` gives every band the same variance and then every pixel the same length, so that clusters
    follow the shape of spectra and not their brightness.

    Told which pixels are adjacent, ``fit`` takes twice as many Gaussians as clusters and joins those that lie
    among each other on the ground, as the parts of one uneven field do. Of ``n_init`` restarts it keeps the
    one under which adjacent pixels agree most. Otherwise a cluster is one Gaussian, and the likeliest restart
    is kept. Either way ``predict`` looks at a pixel's own spectrum only.
    """

    _parameter_constraints: ClassVar[dict] = {
        "n_clusters": [COUNT],
        "reduction": [StrOptions(set(REDUCTIONS))],
        "n_components": COUNT_OR_SHARE,
        "normalise": ["boolean"],
        "covariance_type": [StrOptions({"tied", "full", "diag", "spherical"})],
        "n_init": [COUNT],
        "random_state": ["random_state"],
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
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.reduction = reduction
        self.n_components = n_components
        self.normalise = normalise
        self.covariance_type = covariance_type
        self.n_init = n_init
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, adjacent: np.ndarray | None = None) -> Self:
        """Cluster ``X`` (n_pixels, n_bands). ``adjacent`` (n_pairs, 2) holds rows whose pixels touch."""
        self._validate_params()
        X = validate_data(self, X, dtype=np.float64, ensure_min_samples=max(self.n_clusters, 2))
        rng = check_random_state(self.random_state)
        self.scale_ = spread(X)
        self.reduction_ = Reduction(self.reduction, self.n_components, random_state=self.random_state)
        reduced = self.reduction_.fit_transform(self._normalised(X))
        # The mixture's floor under variances is absolute, so the widest axis is brought to 1.
        self.width_ = nonzero(reduced.std(axis=0).max())
        reduced = reduced / self.width_
        if adjacent is None or len(adjacent) == 0:
            self.mixture_ = self._mixture(self.n_clusters, self.n_init, rng).fit(reduced)
            membership = np.eye(self.n_clusters)
        else:
            restarts = [self._joined(reduced, np.asarray(adjacent), rng) for _ in range(self.n_init)]
            self.coherence_, self.mixture_, membership = max(restarts, key=lambda restart: restart[0])
        self.membership_ = membership[:, np.argsort(-self.mixture_.weights_ @ membership, kind="stable")]
        self.labels_ = (self.mixture_.predict_proba(reduced) @ self.membership_).argmax(axis=1)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each cluster's probability, (n_pixels, n_clusters)."""
        X = checked_pixels(self, X)
        reduced = self.reduction_.transform(self._normalised(X)) / self.width_
        return self.mixture_.predict_proba(reduced) @ self.membership_

    def predict(self, X: Any) -> np.ndarray:
        return self.predict_proba(X).argmax(axis=1)

    def _normalised(self, X: np.ndarray) -> np.ndarray:
        # With one or two bands, brightness is too much of what there is to give up.
        return unit_rows(X / self.scale_) if self.normalise and X.shape[1] > 2 else X

    def _mixture(self, gaussians: int, restarts: int, rng: np.random.RandomState) -> GaussianMixture:
        return GaussianMixture(
            gaussians, covariance_type=self.covariance_type, reg_covar=1e-5, n_init=restarts, random_state=rng
        )

    def _joined(
        self, reduced: np.ndarray, adjacent: np.ndarray, rng: np.random.RandomState
    ) -> tuple[float, GaussianMixture, np.ndarray]:
        """One restart: its coherence, its mixture, and which Gaussian (row) is in which cluster (column)."""
        mixture = self._mixture(min(_GAUSSIANS_A_CLUSTER * self.n_clusters, len(reduced)), 1, rng)
        posterior = mixture.fit(reduced).predict_proba(reduced)
        contacts = posterior[adjacent[:, 0]].T @ posterior[adjacent[:, 1]]
        membership = join_adjacent(contacts + contacts.T, self.n_clusters)
        return coherence((posterior @ membership).argmax(axis=1)[adjacent]), mixture, membership


def join_adjacent(contacts: np.ndarray, n_clusters: int) -> np.ndarray:
    """Join, two at a time, the groups that have the largest shares of their contacts with each other."""
    membership = np.eye(len(contacts))
    while membership.shape[1] > n_clusters:
        between = membership.T @ contacts @ membership
        totals = between.sum(axis=1, keepdims=True)
        # A Gaussian that holds no pixel must not keep a cluster to itself.
        shares = np.where(totals > 1e-6, between / nonzero(totals), 1)
        affinity = shares + shares.T
        np.fill_diagonal(affinity, -1)
        kept, dropped = np.unravel_index(affinity.argmax(), affinity.shape)
        membership[:, kept] += membership[:, dropped]
        membership = np.delete(membership, dropped, axis=1)
    return membership


def coherence(pairs: np.ndarray) -> float:
    """How far the clusters (n_pairs, 2) of adjacent pixels agree beyond chance: 0 by chance, 1 always."""
    chance = ((np.bincount(pairs.ravel()) / pairs.size) ** 2).sum()
    return float(((pairs[:, 0] == pairs[:, 1]).mean() - chance) / nonzero(1 - chance))
