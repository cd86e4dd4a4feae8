"""Multiple endmember spectral mixture analysis."""

from functools import reduce
from itertools import combinations
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.extmath import cartesian

from stac_hsi_ae.analysis.batches import map_batches
from stac_hsi_ae.analysis.scaling import squared_lengths
from stac_hsi_ae.analysis.unmixing import Unmixer, without_shade
from stac_hsi_ae.analysis.validation import (
    COUNT,
    INTERVAL,
    NON_NEGATIVE,
    POSITIVE,
    Rules,
    check_pixels,
    optional,
)
from stac_hsi_ae.errors import HsiAeError

# Every model's rows and inverse Gram matrix are held in memory: about 200 MB for so many of three classes.
MAX_MODELS = 2_000_000
# The values that libraries commonly give to a reflectance of 1.
_FULL_SCALES = (1, 100, 1000, 10_000)
# A measured reflectance may exceed 1, so a library fits a scale up to this reflectance.
_MAX_REFLECTANCE = 1.5
# A pixel that is itself in the library lies on the limits of the fractions. They are widened by this much,
# so that rounding does not put it outside.
_LIMIT_MARGIN = 1e-9
# Spectra count as linearly dependent if their Gram determinant is below this share of its greatest value.
_MIN_RELATIVE_DETERMINANT = 1e-15
# The width for map_batches, which gives batches of 4,096 pixels. The search divides them further itself.
_BATCH_WIDTH = 16


class MesmaResult(NamedTuple):
    """The model that `Mesma` chose for each pixel.

    Where no model meets the constraints, ``models`` is all -1 and the other fields are NaN.

    Attributes
    ----------
    models : ndarray of int of shape (n_pixels, n_classes)
        The row of the library that stands for each class, or -1 for a class that is not in the model.
    fractions : ndarray of shape (n_pixels, n_classes)
        The fraction of each class. Together with ``shade`` they sum to 1.
    shade : ndarray of shape (n_pixels,)
        The fraction of shade.
    rmse : ndarray of shape (n_pixels,)
        The model's root mean square error, in reflectance.
    """

    models: np.ndarray
    fractions: np.ndarray
    shade: np.ndarray
    rmse: np.ndarray


class Mesma(Unmixer):
    """Multiple endmember spectral mixture analysis (MESMA).

    A model is shade and one library spectrum from each of a few classes. Every model is tried on every
    pixel, and the best one that meets the constraints is kept.

    Parameters
    ----------
    min_classes : int, default=1
        The fewest classes in a model, not counting shade.
    max_classes : int, default=3
        The most classes in a model. There may be 2,000,000 models in all.
    fraction_range : tuple of float, default=(-0.05, 1.05)
        The least and the greatest fraction of a class.
    shade_range : tuple of float, default=(0.0, 0.8)
        The least and the greatest fraction of shade.
    max_rmse : float or None, default=0.025
        The greatest root mean square error of a model, in reflectance. None sets no limit.
    fusion : float, default=0.007
        The best model with one more class is taken only if it lowers the RMSE by this much, in reflectance.
    full_scale : float, optional
        The value of a reflectance of 1. By default it is the least of 1, 100, 1,000 and 10,000 that the
        library does not exceed by more than half.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, in the order of the fractions.
    class_index_ : ndarray of int of shape (n_spectra,)
        The position in ``classes_`` of each spectrum's class.
    full_scale_ : float
        The value of a reflectance of 1 that is used.
    endmembers_ : ndarray of shape (n_spectra, n_bands)
        The library in reflectance.
    n_models_ : int
        The number of models, including those that are skipped because their spectra are linearly dependent.
    levels_ : list of (ndarray, ndarray)
        For each number k of classes, the models as rows of the library (n_models, k), and the inverses of
        their Gram matrices (n_models, k, k).
    n_features_in_ : int
        The number of bands.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae.analysis import Mesma
    >>> library = np.array([[0.05, 0.1, 0.6, 0.3], [0.2, 0.3, 0.3, 0.4], [0.4, 0.2, 0.1, 0.1]])
    >>> mesma = Mesma().fit(library, ["grass", "soil", "soil"])
    >>> result = mesma.unmix([0.5 * library[0] + 0.3 * library[2]])
    >>> result.models.tolist(), result.fractions.round(2).tolist(), result.shade.round(2).tolist()
    ([[0, 2]], [[0.5, 0.3]], [0.2])
    """

    _parameter_rules: ClassVar[Rules] = {
        "min_classes": COUNT,
        "max_classes": COUNT,
        "fraction_range": INTERVAL,
        "shade_range": INTERVAL,
        "max_rmse": optional(POSITIVE),
        "fusion": NON_NEGATIVE,
        "full_scale": optional(POSITIVE),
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

    def unmix(self, X: ArrayLike) -> MesmaResult:
        """Choose a model for each pixel. Unlike ``transform``, this keeps shade as a fraction.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_bands)
            The pixels, in the library's units.

        Returns
        -------
        MesmaResult
            The models with their fractions, shade and RMSE.
        """
        return self._choose_models(check_pixels(self, X))

    def _fit_library(self, spectra: np.ndarray) -> None:
        self.full_scale_ = self.full_scale or _guess_full_scale(spectra)
        self.endmembers_ = spectra / self.full_scale_
        n_classes, n_bands = len(self.classes_), spectra.shape[1]
        rows_by_class = [np.flatnonzero(self.class_index_ == index) for index in range(n_classes)]
        sizes = range(self.min_classes, min(self.max_classes, n_classes, n_bands) + 1)
        if not sizes:
            raise HsiAeError(
                f"no model has {self.min_classes} to {self.max_classes} classes: "
                f"there are {n_classes} classes and {n_bands} bands"
            )
        # The coefficient of x^k in the product of (1 + n x) over the classes counts the models of k classes.
        models_by_size = reduce(np.convolve, (np.array([1.0, len(rows)]) for rows in rows_by_class))
        self.n_models_ = int(models_by_size[sizes].sum())
        if self.n_models_ > MAX_MODELS:
            raise HsiAeError(
                f"the library gives {self.n_models_:,} models and the limit is {MAX_MODELS:,}; "
                "lower `max_classes`, or keep fewer spectra"
            )
        gram = self.endmembers_ @ self.endmembers_.T
        self.levels_ = []
        for size in sizes:
            models = np.vstack([cartesian(chosen) for chosen in combinations(rows_by_class, size)])
            self.levels_.append(_solvable_models(gram, models))

    def _fractions(self, pixels: np.ndarray) -> np.ndarray:
        return without_shade(self._choose_models(pixels).fractions)

    def _choose_models(self, pixels: np.ndarray) -> MesmaResult:
        n_classes = len(self.classes_)
        columns = map_batches(self._search, pixels, _BATCH_WIDTH)
        models, fractions, rmse = columns[:, :n_classes], columns[:, n_classes:-1], columns[:, -1]
        return MesmaResult(models.astype(int), fractions, 1 - fractions.sum(axis=1), rmse)

    def _search(self, pixels: np.ndarray) -> np.ndarray:
        """Return the models, the fractions and the RMSE of a batch as the columns of one array."""
        from stac_hsi_ae.analysis.mesma_search import best_models  # Numba is slow to import

        pixels = pixels / self.full_scale_
        n_pixels, n_bands = pixels.shape
        products = self.endmembers_ @ pixels.T
        energy = squared_lengths(pixels)
        best_rows = np.full((n_pixels, len(self.classes_)), -1)
        best_fractions = np.full(best_rows.shape, np.nan)
        best_rmse = np.full(n_pixels, np.inf)
        simpler_rmse = np.full(n_pixels, np.inf)
        for models, inverses in self.levels_:
            chosen, explained = best_models(
                products, models, inverses, self._limits(), (0,) * models.shape[1]
            )
            rmse = np.sqrt(np.maximum(energy - explained, 0) / n_bands)
            rmse[(chosen < 0) | (rmse > (self.max_rmse or np.inf))] = np.inf
            improved = np.flatnonzero((rmse + self.fusion <= simpler_rmse) & (rmse < best_rmse))
            simpler_rmse = rmse

            rows = models[chosen[improved]]
            fractions = np.einsum("nij,nj->ni", inverses[chosen[improved]], products[rows, improved[:, None]])
            cells = improved[:, None], self.class_index_[rows]
            best_rows[improved] = -1
            best_rows[cells] = rows
            best_fractions[improved] = 0
            best_fractions[cells] = fractions
            best_rmse[improved] = rmse[improved]
        best_rmse[np.isinf(best_rmse)] = np.nan
        return np.column_stack([best_rows, best_fractions, best_rmse])

    def _limits(self) -> tuple[float, float, float, float]:
        """Return the least and the greatest fraction, and the least and the greatest sum of fractions."""
        least_fraction, greatest_fraction = self.fraction_range
        least_shade, greatest_shade = self.shade_range
        return (
            float(least_fraction) - _LIMIT_MARGIN,
            float(greatest_fraction) + _LIMIT_MARGIN,
            1 - float(greatest_shade) - _LIMIT_MARGIN,
            1 - float(least_shade) + _LIMIT_MARGIN,
        )


def _guess_full_scale(spectra: np.ndarray) -> float:
    for scale in _FULL_SCALES:
        if spectra.max() <= _MAX_REFLECTANCE * scale:
            return scale
    return _FULL_SCALES[-1]


def _solvable_models(gram: np.ndarray, models: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the models whose spectra are linearly independent, and their inverse Gram matrices."""
    grams = gram[models[:, :, None], models[:, None, :]]
    determinant_if_orthogonal = grams.diagonal(axis1=1, axis2=2).prod(axis=1)
    independent = np.linalg.det(grams) > _MIN_RELATIVE_DETERMINANT * determinant_if_orthogonal
    return models[independent], np.linalg.inv(grams[independent])
