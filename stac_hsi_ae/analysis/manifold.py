"""Isomap and locally linear embedding that are fitted on landmarks and so reach whole scenes."""

from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.sparse.linalg import eigsh
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from stac_hsi_ae.analysis.arrays import (
    COUNT,
    COUNT_OR_SHARE,
    checked_pixels,
    dimension,
    draw,
    in_blocks,
    nonzero,
    principal_axes,
)

# Distances between spectra hardly change beyond this many principal axes, and the search is faster.
_SEARCHED_AXES = 32


class _NeighbourEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Embeds a sample of pixels, and places any other pixel from its neighbours in that sample."""

    _parameter_constraints: ClassVar[dict] = {
        "n_components": COUNT_OR_SHARE,
        "n_neighbors": [COUNT],
        "max_samples": [COUNT],
        "random_state": ["random_state"],
    }
    n_neighbors: int
    max_samples: int
    random_state: Any

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the embedding from ``X`` (n_pixels, n_bands)."""
        self._validate_params()
        X = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        rng = check_random_state(self.random_state)
        # Repeated pixels would fill a neighbourhood and cut it off from the rest.
        sample = np.unique(X[draw(len(X), self.max_samples, rng)], axis=0)
        sample = sample if len(sample) > 1 else X[:2]
        variances, axes = principal_axes(sample)
        self.mean_, self.axes_ = sample.mean(axis=0), axes[:, :_SEARCHED_AXES]
        self.sample_ = (sample - self.mean_) @ self.axes_
        self.search_ = NearestNeighbors(n_neighbors=min(self.n_neighbors, len(sample) - 1), algorithm="brute")
        self.search_.fit(self.sample_)
        self.n_components_ = self._n_features_out = self._embed(variances, rng)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Coordinates (n_pixels, n_components_)."""
        scores = (checked_pixels(self, X) - self.mean_) @ self.axes_
        neighbours = self.search_.kneighbors(scores, return_distance=False)

        def place(rows: np.ndarray) -> np.ndarray:
            return self._place(self.sample_[neighbours[rows]] - scores[rows, None], neighbours[rows])

        return in_blocks(place, np.arange(len(scores)), neighbours.shape[1] * _SEARCHED_AXES)

    def _embed(self, variances: np.ndarray, rng: np.random.RandomState) -> int:
        """Embed ``sample_`` and return the dimension."""
        raise NotImplementedError

    def _place(self, offsets: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
        """Coordinates from each pixel's offsets (n, k, axes) to its neighbours (n, k) in ``sample_``."""
        raise NotImplementedError


class LandmarkIsomap(_NeighbourEmbedding):
    """Isomap that measures geodesic distances to ``n_landmarks`` pixels only, and triangulates the rest.

    ``n_components`` below 1 is the share of the eigenvalue sum to keep. The neighbour graph holds at most
    ``max_samples`` pixels; where it falls into pieces, they are joined at their closest pixels.
    """

    _parameter_constraints: ClassVar[dict] = {
        **_NeighbourEmbedding._parameter_constraints,
        "n_landmarks": [COUNT],
    }

    def __init__(
        self,
        n_components: float = 10,
        *,
        n_neighbors: int = 10,
        n_landmarks: int = 200,
        max_samples: int = 8000,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.n_landmarks = n_landmarks
        self.max_samples = max_samples
        self.random_state = random_state

    def _embed(self, variances: np.ndarray, rng: np.random.RandomState) -> int:
        landmarks = draw(len(self.sample_), self.n_landmarks, rng)
        self.geodesics_ = np.ascontiguousarray(dijkstra(self._graph(), directed=False, indices=landmarks).T)
        squares = self.geodesics_[landmarks] ** 2
        self.mean_squares_ = squares.mean(axis=0)
        centred = squares - self.mean_squares_ - self.mean_squares_[:, None] + squares.mean()
        values, vectors = np.linalg.eigh(centred / 2)
        # Geodesic distances are not Euclidean, so some eigenvalues have the wrong sign and no axis.
        self.eigenvalues_ = np.where(-values > -values[0] * 1e-10, -values, 0)
        count = dimension(self.n_components, self.eigenvalues_)
        kept = self.eigenvalues_[:count]
        self.triangulation_ = vectors[:, :count] * (kept > 0) / (-2 * np.sqrt(nonzero(kept)))
        return count

    def _graph(self) -> sparse.csr_matrix:
        graph = self.search_.kneighbors_graph(mode="distance").tocoo()
        edges = [(graph.row, graph.col, graph.data)]
        while True:
            rows, columns, lengths = map(np.concatenate, zip(*edges, strict=True))
            # A sparse graph has no edge where the length is zero.
            graph = sparse.csr_matrix((np.maximum(lengths, 1e-300), (rows, columns)), shape=graph.shape)
            count, pieces = connected_components(graph, directed=False)
            if count == 1:
                return graph
            for piece in np.argsort(np.bincount(pieces))[:-1]:
                inside, outside = np.flatnonzero(pieces == piece), np.flatnonzero(pieces != piece)
                nearest, gaps = pairwise_distances_argmin_min(self.sample_[inside], self.sample_[outside])
                best = gaps.argmin(keepdims=True)
                edges.append((inside[best], outside[nearest[best]], gaps[best]))

    def _place(self, offsets: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
        geodesics = self.geodesics_[neighbours] + np.linalg.norm(offsets, axis=2, keepdims=True)
        return (geodesics.min(axis=1) ** 2 - self.mean_squares_) @ self.triangulation_


class LandmarkLLE(_NeighbourEmbedding):
    """Locally linear embedding of at most ``max_samples`` pixels, with a sparse eigensolver.

    Other pixels are placed by the weights that rebuild them from their neighbours. LLE's own eigenvalues
    measure no variance, so ``n_components`` below 1 is a share of the principal components' variance.
    """

    def __init__(
        self,
        n_components: float = 10,
        *,
        n_neighbors: int = 15,
        max_samples: int = 2500,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.max_samples = max_samples
        self.random_state = random_state

    def _embed(self, variances: np.ndarray, rng: np.random.RandomState) -> int:
        size = len(self.sample_)
        count = min(dimension(self.n_components, variances), size - 1)
        neighbours = self.search_.kneighbors(return_distance=False)
        weights = _barycentres(self.sample_[neighbours] - self.sample_[:, None])
        starts = np.arange(0, weights.size + 1, weights.shape[1])
        rebuilt = sparse.csr_matrix((weights.ravel(), neighbours.ravel(), starts), shape=(size, size))
        error = sparse.identity(size) - rebuilt
        cost = (error.T @ error).tocsc()
        if size <= 10 * (count + 1):
            values, vectors = np.linalg.eigh(cost.toarray())
        else:
            # The matrix is singular; shifting just below zero makes it one that can be factorised.
            values, vectors = eigsh(cost, count + 1, sigma=-1e-10, v0=rng.uniform(-1, 1, size), tol=1e-8)
        # A graph in pieces has several null vectors, of which only the constant one says nothing.
        lowest = np.argsort(values)[: count + 1]
        lowest = np.delete(lowest, np.abs(vectors[:, lowest].sum(axis=0)).argmax())
        self.embedding_ = vectors[:, lowest] * np.sqrt(size)
        return count

    def _place(self, offsets: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
        return np.einsum("nk,nkc->nc", _barycentres(offsets), self.embedding_[neighbours])


def _barycentres(offsets: np.ndarray) -> np.ndarray:
    """The weights (n, k), summing to 1, under which each pixel's offsets (n, k, axes) cancel best."""
    gram = offsets @ offsets.transpose(0, 2, 1)
    gram += 1e-3 * nonzero(np.trace(gram, axis1=1, axis2=2))[:, None, None] * np.eye(gram.shape[1])
    weights = np.linalg.solve(gram, np.ones((*gram.shape[:2], 1)))[..., 0]
    return weights / weights.sum(axis=1, keepdims=True)
