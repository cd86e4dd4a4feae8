"""A Kronecker-factored inverse Hessian, for L-BFGS to start from."""

import numpy as np

from stac_hsi_ae.model.network import Tile
from stac_hsi_ae.model.recipes import Design

_PIXELS = 1024
_DAMPING = 3e-3


class Preconditioner:
    """Each layer's curvature as its inputs' covariance times the Gauss-Newton covariance of its outputs.

    ``decay`` is the curvature that weight decay adds to every direction.
    """

    def __init__(self, design: Design, parameters: np.ndarray, inputs: np.ndarray, decay: float) -> None:
        self._network = network = design.network
        pixels = inputs[:, :_PIXELS]
        layers = network.layers((parameters * design.scale).astype(np.float32))
        tile = Tile(network, pixels.shape[1])
        errors = tile.forward(layers, pixels)
        # Unit noise carried back from the output has the Gauss-Newton matrix as its covariance.
        errors[:] = np.random.default_rng(0).standard_normal(errors.shape, np.float32)
        tile.backward(layers)
        self._factors = []
        for deltas, rows, scale in zip(tile.deltas, tile.inputs, network.layers(design.scale), strict=True):
            (heights, left), (widths, right) = _spectrum(deltas), _spectrum(rows * scale[0][:, None])
            self._factors.append((left, np.outer(heights, widths) + np.float32(decay + _DAMPING), right))

    def __call__(self, vector: np.ndarray) -> np.ndarray:
        layers = self._network.layers(vector.astype(np.float32))
        parts = [
            left @ (left.T @ layer @ right / curvatures) @ right.T
            for (left, curvatures, right), layer in zip(self._factors, layers, strict=True)
        ]
        return np.concatenate(parts, axis=None, dtype=np.float64)


def _spectrum(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(rows @ rows.T / rows.shape[1])
    return np.maximum(values, 0), vectors
