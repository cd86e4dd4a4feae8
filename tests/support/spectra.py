"""Generated pixels that lie on a curved surface, so that a nonlinear model beats PCA."""

import numpy as np

# Options under which training takes a fraction of a second and still beats PCA.
QUICK = {"hidden": 16, "max_iter": 5, "warmup_steps": 150}


def curved(n=2000, bands=20, seed=0, noise=1.0):
    """Absorption features of two random depths and positions on a level of 3,000."""
    rng = np.random.default_rng(seed)
    centre, depth = rng.uniform(0.2, 0.8, (n, 1)), rng.uniform(500, 1500, (n, 1))
    feature = np.exp(-(((np.linspace(0, 1, bands) - centre) / 0.15) ** 2))
    return 3000 - depth * feature + rng.normal(0, noise, (n, bands))


def curved_cube(rows=40, columns=50, bands=20, seed=0):
    """The same pixels as an int16 scene of shape (bands, rows, columns)."""
    pixels = np.rint(curved(rows * columns, bands, seed)).astype(np.int16)
    return pixels.T.reshape(bands, rows, columns).copy()


def pixels_of(cube):
    """A (band, row, column) array as (pixel, band)."""
    return cube.reshape(len(cube), -1).T


def mse(model, pixels):
    """The mean squared error of a model's or a transformer's reconstruction."""
    return float(np.mean((model.inverse_transform(model.transform(pixels)) - pixels) ** 2))
