"""Multiple endmember spectral mixture analysis."""

from functools import reduce
from itertools import combinations
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.utils._param_validation import Interval
from sklearn.utils.extmath import cartesian

from stac_hsi_ae.analysis.arrays import COUNT, checked_pixels, in_blocks
from stac_hsi_ae.analysis.unmixing import Unmixer, without_shade
from stac_hsi_ae.errors import HsiAeError

MAX_MODELS = 2_000_000
_FULL_SCALES = (1, 100, 1000, 10_000)


class MesmaResult(NamedTuple):
    """By pixel. ``models`` and ``fractions`` are (n, n_classes); the fractions and ``shade`` sum to 1.

    ``models`` holds the library row used for each class, or -1. ``rmse`` is in reflectance. Where no model
    meets the constraints, the others are NaN.
    """

    models: np.ndarray
    fractions: np.ndarray
    shade: np.ndarray
    rmse: np.ndarray


class Mesma(Unmixer):
    """For each pixel, the best model of shade and one spectrum from each of up to ``max_classes`` classes.

    A model counts if its fractions lie in ``fraction_range``, its shade in ``shade_range``, and its RMSE is
    at most ``max_rmse``. The best with one more class is taken only if it lowers the RMSE by ``fusion``. Both
    are in reflectance; ``full_scale`` is the value of reflectance 1, by default the least of 1, 100, 1,000
    and 10,000 that the library does not exceed by more than half.
    """

    _parameter_constraints: ClassVar[dict] = {
        "min_classes": [COUNT],
        "max_classes": [COUNT],
        "fraction_range": [tuple],
        "shade_range": [tuple],
        "max_rmse": [Interval(Real, 0, None, closed="neither"), None],
        "fusion": [Interval(Real, 0, None, closed="left")],
        "full_scale": [Interval(Real, 0, None, closed="neither"), None],
    }

    def __init__(
        self,
        *,
        min_classes: int = 1,
        max_classes: int = 3,
        fraction_range: tuple[float, float] = (-0.05, 1.05),
        shade_range: tuple[float, float] = (0.0, 0.8),
        max_rmse: float | None = 0.025,
        fusion: float = 0.007,
        full_scale: float | None = None,
    ) -> None:
        self.min_classes = min_classes
        self.max_classes = max_classes
        self.fraction_range = fraction_range
        self.shade_range = shade_range
        self.max_rmse = max_rmse
        self.fusion = fusion
        self.full_scale = full_scale

    def unmix(self, X: Any) -> MesmaResult:
        """The chosen model of each pixel, with its fractions, shade and RMSE."""
        return self._unmix(checked_pixels(self, X))

    def _fractions(self, pixels: np.ndarray) -> np.ndarray:
        return without_shade(self._unmix(pixels).fractions)

    def _fit(self, spectra: np.ndarray, index: np.ndarray) -> None:
        fitting = (scale for scale in _FULL_SCALES if spectra.max() <= 1.5 * scale)
        self.full_scale_ = self.full_scale or next(fitting, _FULL_SCALES[-1])
        self.endmembers_ = spectra / self.full_scale_
        rows = [np.flatnonzero(index == each) for each in range(len(self.classes_))]
        sizes = range(self.min_classes, min(self.max_classes, len(rows), spectra.shape[1]) + 1)
        if not sizes:
            raise HsiAeError(
                f"no model has {self.min_classes} to {self.max_classes} classes: "
                f"there are {len(rows)} classes and {spectra.shape[1]} bands"
            )
        # The coefficient of x^k in the product of (1 + n x) over the classes counts the models of k classes.
        counts = reduce(np.convolve, (np.array([1.0, len(each)]) for each in rows))
        self.n_models_ = int(counts[sizes].sum())
        if self.n_models_ > MAX_MODELS:
            raise HsiAeError(
                f"the library gives {self.n_models_:,} models and the limit is {MAX_MODELS:,}; "
                "lower `max_classes`, or keep fewer spectra"
            )
        gram = self.endmembers_ @ self.endmembers_.T
        self.levels_ = [
            _solvable(gram, np.vstack([cartesian(chosen) for chosen in combinations(rows, size)]))
            for size in sizes
        ]

    def _unmix(self, pixels: np.ndarray) -> MesmaResult:
        count = len(self.classes_)
        packed = in_blocks(self._search, pixels, width=16)
        fractions = packed[:, count:-1]
        return MesmaResult(packed[:, :count].astype(int), fractions, 1 - fractions.sum(axis=1), packed[:, -1])

    def _search(self, pixels: np.ndarray) -> np.ndarray:
        """The models, the fractions and the RMSE side by side."""
        from stac_hsi_ae.analysis.mesma_search import best_models

        pixels = pixels / self.full_scale_
        products, energy = self.endmembers_ @ pixels.T, np.einsum("ij,ij->i", pixels, pixels)
        bounds = (*self.fraction_range, 1 - self.shade_range[1], 1 - self.shade_range[0])
        # A pixel that is itself in the library lies on the limits, and rounding must not put it outside.
        limits = tuple(np.add(bounds, (-1e-9, 1e-9, -1e-9, 1e-9)))
        members = np.full((len(pixels), len(self.classes_)), -1)
        fractions = np.full(members.shape, np.nan)
        kept, simpler = np.full(len(pixels), np.inf), np.full(len(pixels), np.inf)
        for models, inverses in self.levels_:
            chosen, explained = best_models(products, models, inverses, limits, (0,) * models.shape[1])
            rmse = np.sqrt(np.maximum(energy - explained, 0) / pixels.shape[1])
            rmse[(chosen < 0) | (rmse > (self.max_rmse or np.inf))] = np.inf
            taken = np.flatnonzero((rmse + self.fusion <= simpler) & (rmse < kept))
            rows, at = models[chosen[taken]], taken[:, None]
            members[taken], fractions[taken], kept[taken] = -1, 0, rmse[taken]
            members[at, self.class_index_[rows]] = rows
            solved = np.einsum("nij,nj->ni", inverses[chosen[taken]], products[rows, at])
            fractions[at, self.class_index_[rows]] = solved
            simpler = rmse
        return np.column_stack([members, fractions, np.where(np.isfinite(kept), kept, np.nan)])


def _solvable(gram: np.ndarray, models: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The models whose spectra are linearly independent, and their inverse Gram matrices."""
    grams = gram[models[:, :, None], models[:, None, :]]
    independent = np.linalg.det(grams) > 1e-15 * grams.diagonal(axis1=1, axis2=2).prod(axis=1)
    return models[independent], np.linalg.inv(grams[independent])
