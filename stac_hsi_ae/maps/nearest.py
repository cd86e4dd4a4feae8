"""The pixels of one product that are nearest to a spectrum, found from its codes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.model.portable import Perceptron
from stac_hsi_ae.scene.base import Scene

# Candidates to decode for each pixel that is asked for. They are picked by a linear approximation of the
# decoder, whose order is only nearly right.
_CANDIDATES_PER_RESULT = 20


class Neighbour(NamedTuple):
    """A pixel of a product, and its distance from the query."""

    distance: float
    row: int
    column: int


@dataclass(frozen=True, eq=False)
class EncodedQuery:
    """A spectrum to search for, in the terms of one product.

    Attributes
    ----------
    code : ndarray of shape (n_components,)
        Its code under the product's model.
    bands : ndarray of int of shape (n_compared,)
        The product's bands that are compared.
    spectrum : ndarray of shape (n_compared,)
        Its physical values on those bands.
    decoder : Perceptron
        The product's decoder, from codes to the physical values of all bands.
    """

    code: np.ndarray
    bands: np.ndarray
    spectrum: np.ndarray
    decoder: Perceptron

    def local_metric(self) -> np.ndarray:
        """Give the matrix that turns a small step from ``code`` into a vector as long as the spectrum's change.

        It is the triangular factor of the decoder's Jacobian. That gives the same lengths as the Jacobian,
        with a row for each component and not for each band.
        """
        decoder = self.decoder
        is_active = self.code @ decoder.hidden_weights + decoder.hidden_bias > 0
        active_weights = np.where(is_active, decoder.hidden_weights, 0)
        jacobian = decoder.linear + active_weights @ decoder.output_weights
        return np.linalg.qr(jacobian[:, self.bands].T).R

    def distances(self, codes: np.ndarray) -> np.ndarray:
        """Decode codes of shape (n_pixels, n_components), and give each one's root mean square difference."""
        differences = self.decoder(codes)[:, self.bands] - self.spectrum
        return np.sqrt((differences**2).mean(axis=1))


def nearest_in_window(codes: Scene, window: Window, query: EncodedQuery, count: int) -> list[Neighbour]:
    """Find up to ``count`` pixels in one window of a product's codes, the nearest first."""
    values = codes.read(window).reshape(codes.shape[0], -1)
    candidates = _candidates(values, query, _CANDIDATES_PER_RESULT * count)
    distances = query.distances(values[:, candidates].T.astype(np.float64))
    best = np.argsort(distances, kind="stable")[:count]
    rows, columns = np.divmod(candidates[best], window.width)
    return [
        Neighbour(distance, window.row_off + row, window.col_off + column)
        for distance, row, column in zip(
            distances[best].tolist(), rows.tolist(), columns.tolist(), strict=True
        )
    ]


def _candidates(codes: np.ndarray, query: EncodedQuery, limit: int) -> np.ndarray:
    """Give the rising indices of the valid (component, pixel) codes that are nearest under the local metric."""
    metric = query.local_metric()
    # It is scaled to 1 first, so that the squares of huge or tiny values fit float32.
    metric = (metric / (np.abs(metric).max() or 1)).astype(np.float32)
    offsets = metric @ (codes - query.code.astype(np.float32)[:, None])
    squared_lengths = np.einsum("ij,ij->j", offsets, offsets)
    if len(squared_lengths) > limit:
        nearest = np.sort(np.argpartition(squared_lengths, limit)[:limit])
    else:
        nearest = np.arange(len(squared_lengths))
    return nearest[~np.isnan(squared_lengths[nearest])]
