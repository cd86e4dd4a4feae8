"""The error bound of each sample, which a plan's step table promises. See "The bound" in docs/format.md."""

from dataclasses import dataclass

import numpy as np

from stac_hsi_ae.codec.lattice import Lattice
from stac_hsi_ae.codec.stages.parameters import STEP
from stac_hsi_ae.codec.stages.prediction import Predictor
from stac_hsi_ae.kernel import kernel


@dataclass(frozen=True)
class LocalBounds:
    """The bounds that hold for a band's lower values, besides the band's largest. All are in stored units.

    Attributes
    ----------
    edges : ndarray of float64 of shape (n_bands, n_edges)
        Values at which the bound rises. An unused edge is minus infinity.
    bounds : ndarray of float64 in the same shape
        The largest error of any sample below each edge.
    """

    edges: np.ndarray
    bounds: np.ndarray

    @classmethod
    def of(cls, predictor: Predictor, lattice: Lattice) -> "LocalBounds":
        """Derive the bounds from the steps of a correction stage: each is half of the step."""
        table, units = predictor.step_table, lattice.units[:, None]
        steps_below = predictor.parameters[:, [STEP]] + np.cumsum(table.rises, axis=1) - table.rises
        bounds = steps_below * units / 2
        if lattice.dtype.kind != "f":
            bounds = np.floor(bounds)
        return cls(np.where(table.rises > 0, table.edges * units, -np.inf), bounds)

    def at(self, samples: np.ndarray, largest: np.ndarray) -> np.ndarray:
        """Look up the bounds of samples (band, row, column), given each band's largest."""
        if not self.edges.size:
            return largest[:, None, None]
        values = np.ascontiguousarray(samples, np.float64).reshape(len(samples), -1)
        found = np.empty_like(values)
        _look_up(values, self.edges, self.bounds, largest, found)
        return found.reshape(samples.shape)

    def flag_exceeded(self, samples: np.ndarray, restored: np.ndarray, flags: np.ndarray) -> None:
        """Flag each sample that is beyond the bound of its true or restored value. All are (band, pixel)."""
        _flag_exceeded(samples, restored, self.edges, self.bounds, flags)


@kernel
def _look_up(
    samples: np.ndarray, edges: np.ndarray, bounds: np.ndarray, largest: np.ndarray, found: np.ndarray
) -> None:
    n_bands, n_pixels = samples.shape
    for band in range(n_bands):
        values, allowed = samples[band], found[band]
        allowed[:] = largest[band]
        for number in range(edges.shape[1]):
            edge, bound = edges[band, number], bounds[band, number]
            if edge > -np.inf:
                for i in range(n_pixels):
                    allowed[i] = min(allowed[i], bound if values[i] < edge else np.inf)


@kernel
def _flag_exceeded(
    samples: np.ndarray, restored: np.ndarray, edges: np.ndarray, bounds: np.ndarray, flags: np.ndarray
) -> None:
    n_bands, n_pixels = samples.shape
    errors, lower = np.empty(n_pixels), np.empty(n_pixels)
    for band in range(n_bands):
        source, decoded, exceeded = samples[band], restored[band], flags[band]
        for i in range(n_pixels):
            errors[i] = abs(np.float64(source[i]) - np.float64(decoded[i]))
            lower[i] = min(np.float64(source[i]), np.float64(decoded[i]))
        for number in range(edges.shape[1]):
            edge, bound = edges[band, number], bounds[band, number]
            if edge > -np.inf:
                for i in range(n_pixels):
                    exceeded[i] |= (lower[i] < edge) & (errors[i] > bound)
