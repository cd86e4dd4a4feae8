"""The default's error against the noise, and its size: python -m benchmarks.noise [--tuning]

The encoder regresses each band on all others, over the whole scene. The noise here is found in other ways: it is
known, or taken between frames, or left by a small spectral and spatial regression on the dark pixels alone.
"""

import argparse

import numpy as np

from benchmarks import scenes
from benchmarks.size import ours, table
from stac_hsi_ae import open_scene

DARK_SHARE = 1 / 6
# The bands on either side of a band that explain it, as in the method of Roger and Arnold (1996), who take one.
REACH = 3
SIGMA_PER_MEDIAN = 1.4826
MULTIPLES = {"default": {}, "noise 1": {"noise": 1}}


def darkest(cube: np.ndarray) -> np.ndarray:
    """The pixels (row, column) of the darkest sixth, by their mean over the bands."""
    brightness = cube.mean(axis=0)
    return brightness <= np.quantile(brightness, DARK_SHARE)


def regression_noise(cube: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Each band's noise in some pixels: what nearby bands, and those bands one row up, do not explain of it."""
    here, above = cube[:, 1:][:, pixels[1:]].astype(float), cube[:, :-1][:, pixels[1:]].astype(float)
    # A pixel that repeats the one above it would be explained without noise.
    distinct = (here != above).any(axis=0)
    here, above = here[:, distinct], above[:, distinct]
    noise = np.zeros(len(cube))
    for band in range(len(cube)):
        near = list(range(max(band - REACH, 0), min(band + REACH + 1, len(cube))))
        others = [other for other in near if other != band]
        terms = np.vstack([np.ones(here.shape[1]), here[others], above[near]]).T
        errors = here[band] - terms @ np.linalg.lstsq(terms, here[band], rcond=None)[0]
        noise[band] = SIGMA_PER_MEDIAN * np.median(np.abs(errors))
    return noise


def frame_noise(cube: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Each band's noise in some pixels, from the change between rows that look at the same target."""
    changes = np.diff(cube.astype(float), axis=1)[:, pixels[1:]]
    return changes.std(axis=1) / np.sqrt(2)


def shot_noise_scene() -> tuple[np.ndarray, np.ndarray]:
    """Mixtures of five spectra with a lake of a thirtieth of their brightness, and each sample's noise."""
    rng = np.random.default_rng(0)
    waves = np.linspace(0, 1, 120)
    spectra = 6000 + 4000 * np.sin(rng.uniform(2, 14, (5, 1)) * waves + rng.uniform(0, 6, (5, 1)))
    signal = np.einsum("rcm,mb->brc", rng.dirichlet(np.ones(5), (128, 128)), spectra)
    signal[:, :, :26] /= 30
    noise = np.sqrt(signal + 9)
    return np.rint(rng.normal(signal, noise)).astype(np.int16), noise


def measure(cube: np.ndarray, pixels: np.ndarray, noise: np.ndarray) -> dict[str, float]:
    found, live = {}, noise > 1e-6
    for name, options in MULTIPLES.items():
        size, decoded = ours(cube, **options)
        rmse = np.sqrt(np.mean((decoded[:, pixels].astype(float) - cube[:, pixels]) ** 2, axis=1))
        found[f"RMSE over noise, {name}"] = np.median(rmse[live] / noise[live])
        found[f"Ratio, {name}"] = cube.nbytes / size
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="the scenes that constants are tuned on")
    tuning = parser.parse_args().tuning
    columns = {}
    for name in scenes.TUNING if tuning else scenes.SIX:
        cube = scenes.load(name)
        columns[name] = measure(cube, darkest(cube), regression_noise(cube, darkest(cube)))
    table("Darkest sixth, median band", columns)

    cube, noise = shot_noise_scene()
    dark = darkest(cube)
    columns = {
        "Shot noise, darkest sixth": measure(cube, dark, np.sqrt(np.mean(noise[:, dark] ** 2, axis=1)))
    }
    if not tuning:
        cube = open_scene(scenes.DATA / "emit-raw/emit20220305t002601_subset_raw").read()
        everywhere = np.ones(cube.shape[1:], bool)
        columns["emit-raw"] = measure(cube, everywhere, frame_noise(cube, everywhere))
        columns["emit-raw, darkest sixth"] = measure(cube, darkest(cube), frame_noise(cube, darkest(cube)))
    table("Median band", columns)


if __name__ == "__main__":
    main()
