"""The split of a scene's pixels on which every training benchmark is scored."""

import numpy as np

from benchmarks import scenes


def split(name: str) -> tuple[np.ndarray, np.ndarray]:
    """80% of the distinct pixels to train on and 20% to score, as float32."""
    pixels = np.unique(scenes.pixels(name), axis=0).astype(np.float32)
    pixels = np.random.default_rng(0).permutation(pixels)
    boundary = len(pixels) * 4 // 5
    return pixels[:boundary], pixels[boundary:]


def mse(model, test: np.ndarray) -> float:
    """Of a fitted transformer, in float64."""
    test = test.astype(np.float64)
    return float(np.mean((model.inverse_transform(model.transform(test)) - test) ** 2))
