"""Each band's noise: what a regression on all the other bands leaves of it."""

import numpy as np

Array = np.ndarray

LEAST_BANDS = 24
LEAST_PIXELS_A_BAND = 3
_MOST_PIXELS = 12_000
_SIGMA_OF_MAD = 1.4826


def _median_size(values: Array) -> Array:
    return _SIGMA_OF_MAD * np.partition(np.abs(values), values.shape[1] // 2, axis=1)[:, values.shape[1] // 2]


def estimate_noise(samples: Array, valid: Array) -> Array:
    """Standard deviations from (band, pixel) samples in raster order, without repeats.

    Zero where noise cannot be told from signal: few bands, few pixels, unrelated bands, or a mostly missing band.
    """
    noise = np.zeros(len(samples))
    counts = valid.sum(axis=1)
    bands = np.flatnonzero(counts > counts.max(initial=0) / 2)
    pixels = np.flatnonzero(valid[bands].mean(axis=0) > 0.98) if len(bands) >= LEAST_BANDS else bands[:0]
    if len(pixels) < max(LEAST_PIXELS_A_BAND * len(bands), 200):
        return noise
    # Runs of neighbours, spread over the sample.
    stride = -(-len(pixels) // max(_MOST_PIXELS, 4 * len(bands)))
    pixels = pixels[np.arange(len(pixels)) // 32 % stride == 0]
    known = valid[bands].take(pixels, axis=1)
    values = np.where(known, samples[bands].take(pixels, axis=1), 0).astype(np.float64)
    scales = np.abs(values).max(axis=1) + 1e-300
    values /= scales[:, None]
    values = (
        values - values.sum(axis=1, keepdims=True) / np.maximum(known.sum(axis=1, keepdims=True), 1)
    ) * known
    complete = known.all(axis=0)
    if complete.sum() < LEAST_PIXELS_A_BAND * len(bands):
        return noise
    values = values[:, complete]

    weights = np.ones(values.shape[1])
    for _ in range(2):
        centred = values - (values @ weights / weights.sum())[:, None]
        weighted = centred * np.sqrt(weights)
        gram = weighted @ weighted.T
        precision = np.linalg.inv(gram + np.diag(1e-12 * np.diag(gram) + 1e-30))
        errors = (precision / np.diag(precision)[:, None]) @ centred
        sizes = _median_size(errors)
        # Fires, glints and dead detectors would bend the regression, so such pixels count for less next time.
        oddness = ((errors / (sizes[:, None] + 1e-30)) ** 2).mean(axis=0)
        weights = 1 / np.maximum(oddness / 2, 1)
    # Bands that do not explain each other, such as principal components, leave their signal unexplained too.
    if np.median(sizes / (_median_size(centred) + 1e-30)) > 0.5:
        return noise
    # Noise differs from one pixel to the next. What does not is signal that only this band holds.
    for own in (errors, values):
        sizes = np.minimum(sizes, 2 * _median_size(np.diff(own, axis=1)) / np.sqrt(2))
    noise[bands] = sizes * scales * np.sqrt(len(weights) / (len(weights) - len(bands)))
    return noise


def noise_bounds(noise: Array, whole: Array) -> Array:
    """Rounded down: to an integer for bands of whole numbers, and otherwise to two or three digits."""
    digits = np.array([float(f"{value * 0.995:.3g}") for value in noise])
    return np.where(whole, np.floor(noise), digits)
