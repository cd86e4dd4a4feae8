"""The inner loop of MESMA: the best of many small least-squares models for each pixel."""

import numpy as np

from stac_hsi_ae.kernel import kernel

# The products of this many pixels with one model's spectra, 2 kB a spectrum, stay in the fastest cache.
_BATCH = 256


@kernel(fastmath={"contract"})
def best_models(
    products: np.ndarray,
    models: np.ndarray,
    inverses: np.ndarray,
    limits: tuple[float, float, float, float],
    slots: tuple[int, ...],
) -> tuple[np.ndarray, np.ndarray]:
    """Find for each pixel the allowed model that explains most of its squared length.

    Parameters
    ----------
    products : ndarray of shape (n_spectra, n_pixels)
        The dot products of the library's spectra with the pixels.
    models : ndarray of int of shape (n_models, k)
        The rows of the library in each model.
    inverses : ndarray of shape (n_models, k, k)
        The inverse Gram matrix of each model.
    limits : tuple of float
        The least and the greatest fraction, and the least and the greatest sum of fractions.
    slots : tuple of int
        Any tuple of length k. The length is part of its type, so the compiler unrolls the loops over k and
        vectorises the one over pixels.

    Returns
    -------
    chosen : ndarray of int of shape (n_pixels,)
        The row of ``models``, or -1 where none is allowed.
    explained : ndarray of shape (n_pixels,)
        The part of the pixel's squared length that this model explains.
    """
    k, n_pixels = len(slots), products.shape[1]
    least_fraction, greatest_fraction, least_sum, greatest_sum = limits
    chosen = np.empty(n_pixels, np.int64)
    explained = np.empty(n_pixels)
    model_products = np.zeros(k * _BATCH)  # (k, _BATCH), flattened
    inverse = np.empty(k * k)  # (k, k), flattened
    best_energy = np.empty(_BATCH)
    best_model = np.empty(_BATCH, np.int64)
    for start in range(0, n_pixels, _BATCH):
        size = min(_BATCH, n_pixels - start)
        best_energy[:] = -1.0
        best_model[:] = -1
        for model in range(len(models)):
            for i in range(k):
                # Successive models share most of their spectra, whose products are in place already.
                if model == 0 or models[model, i] != models[model - 1, i]:
                    source = products[models[model, i], start:]
                    destination = model_products[i * _BATCH :]
                    for pixel in range(size):
                        destination[pixel] = source[pixel]
                for j in range(k):
                    inverse[i * k + j] = inverses[model, i, j]
            # This loop has a fixed length and no branch, so that it is vectorised.
            for pixel in range(_BATCH):
                energy = total = 0.0
                allowed = True
                for i in range(k):
                    fraction = 0.0
                    for j in range(k):
                        fraction += inverse[i * k + j] * model_products[j * _BATCH + pixel]
                    allowed &= (fraction >= least_fraction) & (fraction <= greatest_fraction)
                    total += fraction
                    energy += fraction * model_products[i * _BATCH + pixel]
                allowed &= (total >= least_sum) & (total <= greatest_sum)
                better = allowed & (energy > best_energy[pixel])
                best_energy[pixel] = energy if better else best_energy[pixel]
                best_model[pixel] = model if better else best_model[pixel]
        chosen[start : start + size] = best_model[:size]
        explained[start : start + size] = best_energy[:size]
    return chosen, explained
