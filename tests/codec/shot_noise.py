"""A generated scene whose noise is known at every sample."""

import numpy as np

from tests.support.scenes import mixtures


def shot_noise(bands=60, height=64, width=80, seed=0):
    """Counts as float64, whose first fifth of the columns is a dark lake, and the noise of each."""
    signal = mixtures(bands, height, width, noise=0, seed=seed) * 1.5
    signal[:, :, : width // 5] /= 30
    noise = np.sqrt(signal + 9)
    return np.random.default_rng(seed).normal(signal, noise), noise
