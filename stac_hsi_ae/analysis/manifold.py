"""Isomap and locally linear embedding that are fitted on landmarks, and so reach whole scenes."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.sparse.linalg import eigsh
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from stac_hsi_ae.analysis.batches import map_batches
from stac_hsi_ae.analysis.principal_components import count_components, principal_axes
from stac_hsi_ae.analysis.scaling import safe_divisor
from stac_hsi_ae.analysis.validation import (
    COUNT,
    COUNT_OR_SHARE,
    RANDOM_STATE,
    RandomStateLike,
    Rules,
    check_parameters,
    check_pixels,
)
from stac_hsi_ae.pixels.sampling import subsample

# Distances between spectra hardly change beyond this many principal axes, and the search is faster.
_SEARCHED_AXES = 32
# An eigenvalue below this share of the largest is rounding error.
_EIGENVALUE_TOLERANCE = 1e-10
# A sparse graph has no edge where the length is zero, so edges are at least this long.
_MIN_EDGE_LENGTH = 1e-300
# The sparse eigensolver needs a matrix that is much larger than the number of vectors that it is to find.
_MIN_ROWS_PER_EIGENVECTOR = 10
# LLE's matrix is singular. Shifted by this much, just below zero, it can be factorised.
_EIGENSOLVER_SHIFT = -1e-10
# The relative accuracy at which the sparse eigensolver stops.
_EIGENSOLVER_TOLERANCE = 1e-8
# This share of a neighbourhood's trace is added to its diagonal, as by scikit-learn's LLE.
_BARYCENTRE_RIDGE = 1e-3


class _NeighbourEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Embeds a sample of pixels, and places any other pixel from its neighbours in that sample."""

    _parameter_rules: ClassVar[Rules]
    n_neighbors: int
    max_samples: int
    random_state: RandomStateLike

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Learn the embedding from a sample of the pixels.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_bands)
            The pixels.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        check_parameters(self, self._parameter_rules)
        pixels = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        rng = check_random_state(self.random_state)
        # Repeated pixels would fill a neighbourhood and cut it off from the rest.
        sample = np.unique(pixels[subsample(len(pixels), self.max_samples, rng)], axis=0)
        if len(sample) == 1:  # a pixel needs a neighbour
            sample = pixels[:2]
        variances, axes = principal_axes(sample)
        self.mean_ = sample.mean(axis=0)
        self.axes_ = axes[:, :_SEARCHED_AXES]
        self.sample_ = (sample - self.mean_) @ self.axes_
        self.search_ = NearestNeighbors(n_neighbors=min(self.n_neighbors, len(sample) - 1), algorithm="brute")
        self.search_.fit(self.sample_)
        self.n_components_ = self._n_features_out = self._embed_sample(variances, rng)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Place pixels in the embedding.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_bands)
            The pixels.

        Returns
        -------
        ndarray of shape (n_pixels, n_components_)
            Their coordinates.
        """
        scores = (check_pixels(self, X) - self.mean_) @ self.axes_
        neighbours = self.search_.kneighbors(scores, return_distance=False)

        def place(rows: np.ndarray) -> np.ndarray:
            offsets = self.sample_[neighbours[rows]] - scores[rows, None]
            return self._place(offsets, neighbours[rows])

        return map_batches(place, np.arange(len(scores)), neighbours.shape[1] * _SEARCHED_AXES)

    def _embed_sample(self, variances: np.ndarray, rng: np.random.RandomState) -> int:
        """Embed ``sample_``, whose principal components have these variances, and return the dimension."""
        raise NotImplementedError

    def _place(self, offsets: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
        """Compute the coordinates of pixels from their neighbours.

        ``neighbours`` (n_pixels, n_neighbors) are rows of ``sample_``, and ``offsets`` (n_pixels,
        n_neighbors, n_axes) lead from each pixel to them.
        """
        raise NotImplementedError


class LandmarkIsomap(_NeighbourEmbedding):
    """Isomap that measures geodesic distances to a few landmarks only, and triangulates every pixel.

    Where the neighbour graph falls into pieces, they are joined at their closest pixels.

    Parameters
    ----------
    n_components : int or float, default=10
        The number of dimensions or, below 1, the share of the geodesic eigenvalue sum to keep.
    n_neighbors : int, default=10
        The neighbours of each pixel in the graph.
    n_landmarks : int, default=200
        The number of landmarks, drawn at random from the graph.
    max_samples : int, default=8000
        The most pixels in the graph.
    random_state : int, RandomState or None, default=0
        Seeds the choice of the sample and of the landmarks.

    Attributes
    ----------
    n_components_ : int
        The number of dimensions that are kept.
    eigenvalues_ : ndarray of shape (n_landmarks,)
        The eigenvalues of the landmarks' classical scaling in falling order, with 0 for negative ones.
    geodesics_ : ndarray of shape (n_samples, n_landmarks)
        The distance through the graph from each of its pixels to each landmark.
    mean_squares_ : ndarray of shape (n_landmarks,)
        Each landmark's mean squared distance to the landmarks.
    triangulation_ : ndarray of shape (n_landmarks, n_components_)
        Turns squared distances, less ``mean_squares_``, into coordinates.
    mean_ : ndarray of shape (n_bands,)
        The mean of the sample.
    axes_ : ndarray of shape (n_bands, n_axes)
        The leading principal axes, at most 32, along which distances are measured.
    sample_ : ndarray of shape (n_samples, n_axes)
        The pixels of the graph on those axes.
    search_ : NearestNeighbors
        Finds neighbours in ``sample_``.
    n_features_in_ : int
        The number of bands.

    Examples
    --------
    >>> from sklearn.datasets import make_s_curve
    >>> from stac_hsi_ae.analysis import LandmarkIsomap
    >>> points, _ = make_s_curve(500, random_state=0)
    >>> LandmarkIsomap(2, n_landmarks=50).fit_transform(points).shape
    (500, 2)
    """

    _parameter_rules: ClassVar[Rules] = {
        "n_components": COUNT_OR_SHARE,
        "n_neighbors": COUNT,
        "n_landmarks": COUNT,
        "max_samples": COUNT,
        "random_state": RANDOM_STATE,
    }

    def __init__(
        self,
        n_components: float = 10,
        *,
        n_neighbors: int = 10,
        n_landmarks: int = 200,
        max_samples: int = 8000,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.n_landmarks = n_landmarks
        self.max_samples = max_samples
        self.random_state = random_state

    def _embed_sample(self, variances: np.ndarray, rng: np.random.RandomState) -> int:
        landmarks = subsample(len(self.sample_), self.n_landmarks, rng)
        from_landmarks = dijkstra(self._connected_graph(), directed=False, indices=landmarks)
        self.geodesics_ = np.ascontiguousarray(from_landmarks.T)

        # Classical scaling takes the eigenvectors of -1/2 times the doubly centred squared distances. The
        # sign is turned afterwards, which puts the eigenvalues in falling order.
        squares = self.geodesics_[landmarks] ** 2
        self.mean_squares_ = squares.mean(axis=0)
        centred = squares - self.mean_squares_ - self.mean_squares_[:, None] + squares.mean()
        negated, vectors = np.linalg.eigh(centred / 2)
        eigenvalues = -negated
        # Geodesic distances are not Euclidean, so some eigenvalues are negative and have no axis.
        self.eigenvalues_ = np.where(eigenvalues > eigenvalues[0] * _EIGENVALUE_TOLERANCE, eigenvalues, 0)

        count = count_components(self.n_components, self.eigenvalues_)
        kept = self.eigenvalues_[:count]
        self.triangulation_ = np.where(kept > 0, vectors[:, :count], 0) / (-2 * np.sqrt(safe_divisor(kept)))
        return count

    def _connected_graph(self) -> sparse.csr_matrix:
        """Build the neighbour graph, and add the shortest edges that bring it into one piece."""
        graph = self.search_.kneighbors_graph(mode="distance").tocoo()
        edges = [(graph.row, graph.col, graph.data)]
        while True:
            rows, columns, lengths = map(np.concatenate, zip(*edges, strict=True))
            lengths = np.maximum(lengths, _MIN_EDGE_LENGTH)
            graph = sparse.csr_matrix((lengths, (rows, columns)), shape=graph.shape)
            n_pieces, piece_of_pixel = connected_components(graph, directed=False)
            if n_pieces == 1:
                return graph
            all_but_largest = np.argsort(np.bincount(piece_of_pixel))[:-1]
            for piece in all_but_largest:
                inside = np.flatnonzero(piece_of_pixel == piece)
                outside = np.flatnonzero(piece_of_pixel != piece)
                nearest, gaps = pairwise_distances_argmin_min(self.sample_[inside], self.sample_[outside])
                closest = gaps.argmin(keepdims=True)
                edges.append((inside[closest], outside[nearest[closest]], gaps[closest]))

    def _place(self, offsets: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
        via_neighbours = self.geodesics_[neighbours] + np.linalg.norm(offsets, axis=2, keepdims=True)
        return (via_neighbours.min(axis=1) ** 2 - self.mean_squares_) @ self.triangulation_


class LandmarkLLE(_NeighbourEmbedding):
    """Locally linear embedding of a sample of the pixels, with a sparse eigensolver.

    Other pixels are placed by the weights that rebuild them from their neighbours in the sample.

    Parameters
    ----------
    n_components : int or float, default=10
        The number of dimensions. LLE's own eigenvalues measure no variance, so a value below 1 asks for as
        many dimensions as principal components need to hold that share of the variance.
    n_neighbors : int, default=15
        The neighbours from which each pixel is rebuilt.
    max_samples : int, default=2500
        The most pixels in the sample.
    random_state : int, RandomState or None, default=0
        Seeds the choice of the sample and the eigensolver.

    Attributes
    ----------
    n_components_ : int
        The number of dimensions that are kept.
    embedding_ : ndarray of shape (n_samples, n_components_)
        The coordinates of the sample, with a mean square of 1 in each dimension.
    mean_ : ndarray of shape (n_bands,)
        The mean of the sample.
    axes_ : ndarray of shape (n_bands, n_axes)
        The leading principal axes, at most 32, along which distances are measured.
    sample_ : ndarray of shape (n_samples, n_axes)
        The sample on those axes.
    search_ : NearestNeighbors
        Finds neighbours in ``sample_``.
    n_features_in_ : int
        The number of bands.
    """

    _parameter_rules: ClassVar[Rules] = {
        "n_components": COUNT_OR_SHARE,
        "n_neighbors": COUNT,
        "max_samples": COUNT,
        "random_state": RANDOM_STATE,
    }

    def __init__(
        self,
        n_components: float = 10,
        *,
        n_neighbors: int = 15,
        max_samples: int = 2500,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.max_samples = max_samples
        self.random_state = random_state

    def _embed_sample(self, variances: np.ndarray, rng: np.random.RandomState) -> int:
        size = len(self.sample_)
        count = min(count_components(self.n_components, variances), size - 1)
        neighbours = self.search_.kneighbors(return_distance=False)
        weights = _barycentre_weights(self.sample_[neighbours] - self.sample_[:, None])
        row_starts = np.arange(0, weights.size + 1, weights.shape[1])
        rebuild = sparse.csr_matrix((weights.ravel(), neighbours.ravel(), row_starts), shape=(size, size))
        error = sparse.identity(size) - rebuild
        cost = (error.T @ error).tocsc()

        n_vectors = count + 1  # one of them is constant
        if size <= _MIN_ROWS_PER_EIGENVECTOR * n_vectors:
            values, vectors = np.linalg.eigh(cost.toarray())
        else:
            start = rng.uniform(-1, 1, size)
            values, vectors = eigsh(
                cost, n_vectors, sigma=_EIGENSOLVER_SHIFT, v0=start, tol=_EIGENSOLVER_TOLERANCE
            )
        # A graph in pieces has several null vectors, so the constant one need not come first.
        lowest = np.argsort(values)[:n_vectors]
        most_constant = np.abs(vectors[:, lowest].sum(axis=0)).argmax()
        self.embedding_ = vectors[:, np.delete(lowest, most_constant)] * np.sqrt(size)
        return count

    def _place(self, offsets: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
        return np.einsum("nk,nkc->nc", _barycentre_weights(offsets), self.embedding_[neighbours])


def _barycentre_weights(offsets: np.ndarray) -> np.ndarray:
    """Find the weights (n_pixels, n_neighbors), summing to 1, that rebuild each pixel from its neighbours."""
    n_pixels, n_neighbors, _ = offsets.shape
    gram = offsets @ offsets.transpose(0, 2, 1)
    traces = safe_divisor(np.trace(gram, axis1=1, axis2=2))
    gram += _BARYCENTRE_RIDGE * traces[:, None, None] * np.eye(n_neighbors)
    weights = np.linalg.solve(gram, np.ones((n_pixels, n_neighbors, 1)))[..., 0]
    return weights / weights.sum(axis=1, keepdims=True)
