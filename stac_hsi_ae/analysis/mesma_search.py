"""The inner loop of MESMA: the best of many small least-squares models for each pixel."""

from functools import partial

import numpy as np

from stac_hsi_ae.kernel import kernel

_PIXELS_AT_ONCE = 256


@partial(kernel, fastmath={"contract"})
def best_models(
    products: np.ndarray,
    models: np.ndarray,
    inverses: np.ndarray,
    limits: tuple[float, float, float, float],
    slots: tuple[int, ...],
) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel, the row of ``models`` that explains most of its squared length, and how much; or -1.

    ``products`` (n_spectra, n_pixels) are dot products, ``models`` (n_models, k) rows of the library, and
    ``inverses`` (n_models, k, k) their inverse Gram matrices. ``limits`` bound each fraction and their sum.
    ``slots`` is a tuple of length k: that is part of its type, so the compiler unrolls the loops over k and
    vectorises the one over pixels.
    """
    k, count = len(slots), products.shape[1]
    lowest, highest, least_sum, greatest_sum = limits
    chosen, explained = np.empty(count, np.int64), np.empty(count)
    own, inverse = np.zeros(k * _PIXELS_AT_ONCE), np.empty(k * k)
    best, best_model = np.empty(_PIXELS_AT_ONCE), np.empty(_PIXELS_AT_ONCE, np.int64)
    for start in range(0, count, _PIXELS_AT_ONCE):
        size = min(_PIXELS_AT_ONCE, count - start)
        best[:], best_model[:] = -1.0, -1
        for model in range(len(models)):
            for i in range(k):
                if model == 0 or models[model, i] != models[model - 1, i]:
                    row, place = products[models[model, i], start:], own[i * _PIXELS_AT_ONCE :]
                    for pixel in range(size):
                        place[pixel] = row[pixel]
                for j in range(k):
                    inverse[i * k + j] = inverses[model, i, j]
            for pixel in range(_PIXELS_AT_ONCE):
                energy = total = 0.0
                allowed = True
                for i in range(k):
                    fraction = 0.0
                    for j in range(k):
                        fraction += inverse[i * k + j] * own[j * _PIXELS_AT_ONCE + pixel]
                    allowed &= (fraction >= lowest) & (fraction <= highest)
                    total += fraction
                    energy += fraction * own[i * _PIXELS_AT_ONCE + pixel]
                better = allowed & (total >= least_sum) & (total <= greatest_sum) & (energy > best[pixel])
                best[pixel] = energy if better else best[pixel]
                best_model[pixel] = model if better else best_model[pixel]
        chosen[start : start + size], explained[start : start + size] = best_model[:size], best[:size]
    return chosen, explained
