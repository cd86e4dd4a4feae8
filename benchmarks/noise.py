"""The default's error against the noise, and its size: python -m benchmarks.noise

The encoder regresses each band on all others, over the whole scene. The noise here is found in other ways: it is
known, or taken between frames, or left by a small spectral and spatial regression on the dark pixels alone.
"""

import numpy as np

from benchmarks import scenes
from benchmarks.size import ours, table
from stac_hsi_ae import open_scene

DARK_SHARE = 1 / 6
# The bands on either side of a band that explain it.
REACH = 3
SIGMA_PER_MEDIAN = 1.4826
LEAST_NOISE = 1e-6  # A band with less is constant.
MULTIPLES = {"default": {}, "noise 1": {"noise": 1}}


def darkest(cube: np.ndarray) -> np.ndarray:
    """The pixels (row, column) of the darkest sixth, by their mean over the bands."""
    brightness = cube.mean(axis=0)
    return brightness <= np.quantile(brightness, DARK_SHARE)


def regression_noise(cube: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Each band's noise in some samples: what nearby bands, and those bands one row up, do not explain of it."""
    # A pixel that repeats the one above it would be explained without noise.
    counted = np.broadcast_to(counted, cube.shape)[:, 1:] & (cube[:, 1:] != cube[:, :-1]).any(axis=0)
    noise = np.zeros(len(cube))
    for band in np.flatnonzero(counted.any(axis=(1, 2))):
        near = np.arange(max(band - REACH, 0), min(band + REACH + 1, len(cube)))
        here, above = cube[near, 1:][:, counted[band]], cube[near, :-1][:, counted[band]]
        own = cube[band, 1:][counted[band]].astype(float)
        terms = np.vstack([np.ones(len(own)), here[near != band], above]).T
        errors = own - terms @ np.linalg.lstsq(terms, own, rcond=None)[0]
        noise[band] = SIGMA_PER_MEDIAN * np.median(np.abs(errors))
    return noise


def frame_noise(cube: np.ndarray) -> np.ndarray:
    """Each band's noise, from the change between rows that look at the same target."""
    changes = np.diff(cube.astype(float), axis=1)
    return changes.std(axis=(1, 2)) / np.sqrt(2)


def shot_noise_scene() -> tuple[np.ndarray, np.ndarray]:
    """Mixtures of five spectra with a lake of a thirtieth of their brightness, and each sample's noise."""
    rng = np.random.default_rng(0)
    waves = np.linspace(0, 1, 120)
    spectra = 6000 + 4000 * np.sin(rng.uniform(2, 14, (5, 1)) * waves + rng.uniform(0, 6, (5, 1)))
    signal = np.einsum("rcm,mb->brc", rng.dirichlet(np.ones(5), (128, 128)), spectra)
    signal[:, :, :26] /= 30
    noise = np.sqrt(signal + 9)
    return np.rint(rng.normal(signal, noise)).astype(np.int16), noise


def measure(cube: np.ndarray, counted: np.ndarray, noise: np.ndarray) -> dict[str, float]:
    """The median band's RMSE over its noise in the counted samples, and the ratio of the whole scene."""
    found, counted = {}, np.broadcast_to(counted, cube.shape)
    bands = np.flatnonzero(noise > LEAST_NOISE)
    for name, options in MULTIPLES.items():
        size, _, decoded = ours(cube, **options)
        errors = decoded.astype(float) - cube
        rmse = np.array([np.sqrt(np.mean(errors[band][counted[band]] ** 2)) for band in bands])
        found[f"RMSE over noise, {name}"] = np.median(rmse / noise[bands])
        found[f"Ratio, {name}"] = cube.nbytes / size
    return found


def main() -> None:
    results = {}
    for name, cube in scenes.load_ten().items():
        # Samples that were clipped at zero have no noise to compare with.
        counted = darkest(cube) & (cube != 0)
        results[name] = measure(cube, counted, regression_noise(cube, counted))
    table("Darkest sixth, median band", results)

    cube, noise = shot_noise_scene()
    dark = darkest(cube)
    rows = {"Shot noise, darkest sixth": measure(cube, dark, np.sqrt(np.mean(noise[:, dark] ** 2, axis=1)))}
    cube = open_scene(scenes.path("emit-raw/emit20220305t002601_subset_raw")).read()
    rows["emit-raw"] = measure(cube, np.ones(cube.shape[1:], bool), frame_noise(cube))
    headings = next(iter(rows.values()))
    print(f"\n| Median band | {' | '.join(headings)} |\n|{'---|' * (len(headings) + 1)}")
    for name, found in rows.items():
        print(f"| {name} | {' | '.join(f'{value:.3f}' for value in found.values())} |")


if __name__ == "__main__":
    main()
