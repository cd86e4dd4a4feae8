"""Comparing what the stages give with the source, to find the errors and the samples to patch."""

from dataclasses import dataclass

import numpy as np

from stac_hsi_ae.codec import verbatim
from stac_hsi_ae.codec.lattice import is_own_level
from stac_hsi_ae.codec.prepared import Prepared
from stac_hsi_ae.kernel import kernel

# GDAL takes a float that is merely very near nodata for nodata. This relative distance is safely beyond that.
_NODATA_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Errors:
    """The measured errors of some valid samples. Adding two gives those of all their samples.

    Attributes
    ----------
    count : int
        The number of samples.
    squares : float
        The sum of their squared errors.
    largest : float
        Their largest absolute error.
    """

    count: int = 0
    squares: float = 0.0
    largest: float = 0.0

    def __add__(self, other: "Errors") -> "Errors":
        largest = max(self.largest, other.largest)
        return Errors(self.count + other.count, self.squares + other.squares, largest)

    @property
    def rmse(self) -> float:
        """The root of the mean squared error, which is 0 without samples."""
        return float(np.sqrt(self.squares / max(self.count, 1)))


def measure(
    tile: Prepared,
    restored: np.ndarray,
    bounds: np.ndarray,
    nodata: np.generic | None,
    patched: np.ndarray | None = None,
) -> tuple[Errors, np.ndarray]:
    """Compare what the stages give with the source.

    Parameters
    ----------
    tile : Prepared
        The source.
    restored : ndarray of shape (n_bands, n_rows, n_columns)
        The samples that the stages give. Those that are skipped do not count.
    bounds : ndarray of shape (n_bands,)
        Each band's largest error.
    nodata : NumPy scalar or None
        The value that no valid sample may be taken for.
    patched : ndarray of bool of shape (n_bands, n_pixels), optional
        Samples that must be patched for another reason. The array is completed in place.

    Returns
    -------
    errors : Errors
        The errors that will remain after patching.
    patched : ndarray of bool of shape (n_bands, n_pixels)
        The samples that must be patched.
    """
    samples, valid = tile.block.samples, tile.block.valid
    shape = len(samples), tile.repeats.size
    if patched is None:
        patched = np.zeros(shape, bool)
    float_nodata = float(nodata) if isinstance(nodata, np.floating) and np.isfinite(nodata) else np.nan
    bounds = bounds.astype(np.float64)
    if is_own_level(samples.dtype):
        # A float32 holds every difference of 16-bit integers, and twice as many fit into a vector register.
        bounds = np.floor(np.minimum(bounds, np.iinfo(np.uint16).max)).astype(np.float32)
    squares, largest = _compare(
        samples.reshape(shape),
        restored.reshape(shape),
        tile.skip.reshape(shape),
        bounds,
        float_nodata,
        patched,
    )
    verbatim.copy_repeats(squares[None], tile.repeats)
    count = samples.size if valid is None else int(np.count_nonzero(valid))
    return Errors(count, float(squares.sum()), float(largest.max())), patched


@kernel
def _compare(
    samples: np.ndarray,
    restored: np.ndarray,
    skip: np.ndarray,
    bounds: np.ndarray,
    nodata: float,
    patched: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Flag the samples (band, pixel) to patch, and return each pixel's sum of squares and maximum of other errors.

    The errors are computed in the type of ``bounds``.
    """
    real = bounds.dtype.type
    n_bands, n_pixels = samples.shape
    squares, largest = np.zeros(n_pixels), np.zeros(n_pixels, real)
    for band in range(n_bands):
        bound, source, decoded = bounds[band], samples[band], restored[band]
        skipped, flags = skip[band], patched[band]
        if not np.isnan(nodata):
            for i in range(n_pixels):
                flags[i] |= abs(np.float64(decoded[i]) - nodata) <= _NODATA_TOLERANCE * abs(nodata)
        for i in range(n_pixels):
            # Skipped samples are compared too, since a load under a condition would not use vector registers.
            difference = abs(real(source[i]) - real(decoded[i]))
            needs_patch = (difference > bound) | flags[i]
            error = real(0) if needs_patch | skipped[i] else difference
            flags[i] = needs_patch & (not skipped[i])
            squares[i] += np.float64(error) * np.float64(error)
            largest[i] = max(largest[i], error)
    return squares, largest
