"""The verdicts of evaluate on real scenes, and the accuracy of its noise: python -m benchmarks.verdicts"""

import tempfile

import numpy as np

from benchmarks import scenes
from benchmarks.noise import shot_noise_scene
from stac_hsi_ae import encode, evaluate, open_scene
from stac_hsi_ae.quality.measure import Measurement, measure
from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.sources.opening import open_product

MODES = {"Default": {}, "`--noise 1`": {"noise": 1}, "`--codes-only`": {"codes_only": True}}


def verdict(cube: np.ndarray, **options) -> str:
    with tempfile.TemporaryDirectory() as folder:
        encode(cube, folder, **options)
        result = evaluate(folder, cube)
    return f"{result['grade']}, {result['error_over_noise']:.2f}"


def measurement(cube: np.ndarray) -> Measurement:
    with tempfile.TemporaryDirectory() as folder:
        encode(cube, folder, lossless=True)
        return measure(ArrayScene(cube), open_product(folder), pictures=None, progress=False)


def noise_over_known(cube: np.ndarray, variances: np.ndarray) -> list[float]:
    """The median band's noise over the known one at each level, given the variance of each sample."""
    levels, brightness = measurement(cube).levels, cube.mean(axis=0)
    ratios = []
    for (low, _, high), found in zip(levels.brightness, levels.noise, strict=True):
        known = np.sqrt(variances[:, (brightness >= low) & (brightness <= high)].mean(axis=1))
        ratios.append(np.nanmedian(found / known) if np.isfinite(found).any() else np.nan)
    return ratios


def main() -> None:
    cubes = scenes.load_ten()
    raw = cubes["emit-raw"] = open_scene(scenes.path("emit-raw/emit20220305t002601_subset_raw")).read()
    print(f"| Grade, and `error_over_noise` | {' | '.join(MODES)} |\n|{'---|' * (len(MODES) + 1)}")
    for name, cube in cubes.items():
        print(
            f"| {name} | {' | '.join(verdict(cube, **options) for options in MODES.values())} |", flush=True
        )

    shot, noise = shot_noise_scene()
    between_frames = np.broadcast_to(raw.var(axis=1, ddof=1, keepdims=True), raw.shape)
    print(
        f"\n| Measured over known noise | Darkest 256 | Darkest sixth | 2 | 3 | 4 | 5 | Brightest |\n|{'---|' * 8}"
    )
    for name, cube, variances in (("Shot noise", shot, noise**2), ("emit-raw", raw, between_frames)):
        texts = [
            "unknown" if np.isnan(ratio) else f"{ratio:.2f}" for ratio in noise_over_known(cube, variances)
        ]
        print(f"| {name} | {' | '.join(texts)} |")


if __name__ == "__main__":
    main()
