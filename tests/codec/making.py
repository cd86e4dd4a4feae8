"""Generated scenes, and products made of them."""

import json
from pathlib import Path

import numpy as np

from stac_hsi_ae import encode
from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.metadata import Metadata


def mixtures(bands=40, height=48, width=56, noise=8.0, seed=0):
    """Smooth, partly nonlinear mixtures of eight spectra around 3,000, with noise, as float64."""
    rng = np.random.default_rng(seed)
    waves = np.linspace(0, 1, bands)
    spectra = 3000 + 1500 * np.sin(rng.uniform(2, 25, (8, 1)) * waves + rng.uniform(0, 6, (8, 1)))
    rows, columns = np.mgrid[:height, :width]
    fields = [np.sin(rows * a + c) * np.cos(columns * b) for a, b, c in rng.uniform(0.05, 0.6, (8, 3))]
    shares = np.exp(2 * np.array(fields) + 0.2 * rng.standard_normal((8, height, width)))
    cube = np.tensordot(spectra.T, shares / shares.sum(axis=0), 1)
    return cube + cube**2 / 20_000 + noise * rng.standard_normal(cube.shape)


def counts(*shape, **options):
    return np.rint(mixtures(*shape, **options)).astype(np.int16)


def scene_of(cube, nodata=None, mask=None):
    return ArrayScene(cube, Metadata.plain(cube.shape, cube.dtype, nodata=nodata), mask)


def product_of(source, folder, **options):
    """The path of the Item."""
    return Path(encode(source, folder, **options).scenes[0].item)


def asset(item, key):
    return (item.parent / json.loads(item.read_text())["assets"][key]["href"]).resolve()


def same_bits(a, b):
    return a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes()
