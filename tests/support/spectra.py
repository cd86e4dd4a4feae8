"""Generated pixels that lie on a curved surface, so that a nonlinear model beats PCA."""

import numpy as np

QUICK = {"hidden": 16, "max_iter": 5, "warmup_steps": 150}


def curved(n=2000, bands=20, seed=0, noise=1.0):
    """Absorption features of two random depths and positions on a level of 3,000."""
    rng = np.random.default_rng(seed)
    centre, depth = rng.uniform(0.2, 0.8, (n, 1)), rng.uniform(500, 1500, (n, 1))
    feature = np.exp(-(((np.linspace(0, 1, bands) - centre) / 0.15) ** 2))
    return 3000 - depth * feature + rng.normal(0, noise, (n, bands))


def curved_cube(rows=40, columns=50, bands=20, seed=0):
    return (
        np.rint(curved(rows * columns, bands, seed)).astype(np.int16).T.reshape(bands, rows, columns).copy()
    )


def pixels_of(cube):
    return cube.reshape(len(cube), -1).T


def mse(model, pixels):
    return float(np.mean((model.inverse_transform(model.transform(pixels)) - pixels) ** 2))
