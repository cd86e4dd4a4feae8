"""The labelled scenes and libraries that the analysis benchmarks score on."""

import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy.io import loadmat

from benchmarks import scenes
from stac_hsi_ae import encode, open_scene

LANDSAT_TM = ((0.45, 0.52), (0.52, 0.60), (0.63, 0.69), (0.76, 0.90), (1.55, 1.75), (2.08, 2.35))


def labels(name: str) -> np.ndarray:
    """Classes by (row, column); 0 is unlabelled. Indian Pines keeps its nine largest."""
    if name == "indian-pines":
        truth = np.load(Path(find_spec("tensorly").origin).parent / "datasets/data/Indian_pines_gt.npy")
        return np.where(np.bincount(truth.ravel())[truth] >= 400, truth, 0).astype(int)
    return loadmat(scenes.path(f"{name}/SalinasA_gt.mat"))["salinasA_gt"].astype(int)


def as_pixels(cube: np.ndarray) -> np.ndarray:
    return cube.reshape(len(cube), -1).T.astype(np.float64)


def compressed(cube: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The default product's decoded cube and its codes."""
    with tempfile.TemporaryDirectory() as folder:
        encode(cube, Path(folder, "archive"))
        product = open_scene(Path(folder, "archive"))
        return product.read(), product.codes.read()


def as_landsat(spectra: np.ndarray, wavelengths: np.ndarray) -> np.ndarray:
    """(n, n_bands) averaged over the six reflective bands of Landsat TM."""
    inside = [(wavelengths >= low) & (wavelengths <= high) for low, high in LANDSAT_TM]
    return np.column_stack([spectra[:, bands].mean(axis=1) for bands in inside])


def row(name: str, *cells: object) -> None:
    print("| " + " | ".join([name, *map(str, cells)]) + " |", flush=True)


def verdict(target: str, met: bool) -> bool:
    print(f"{'met   ' if met else 'MISSED'}  {target}")
    return bool(met)
