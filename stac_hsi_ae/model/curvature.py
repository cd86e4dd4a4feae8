"""A Kronecker-factored inverse Hessian, for L-BFGS to start from."""

import numpy as np

from stac_hsi_ae.model.network import Tile
from stac_hsi_ae.model.recipes import Design

_PIXELS = 1024
_DAMPING = 0.01


class Preconditioner:
    """Each layer's curvature as its inputs' covariance times the Gauss-Newton covariance of its outputs."""

    def __init__(self, design: Design, parameters: np.ndarray, inputs: np.ndarray) -> None:
        self._network = network = design.network
        pixels = inputs[:, :_PIXELS]
        layers = network.layers((parameters * design.scale).astype(np.float32))
        tile = Tile(network, pixels.shape[1])
        errors = tile.forward(layers, pixels)
        # Unit noise carried back from the output has the Gauss-Newton matrix as its covariance.
        errors[:] = np.random.default_rng(0).standard_normal(errors.shape, np.float32)
        tile.backward(layers)
        self._factors = [
            (_damped_inverse(deltas), _damped_inverse(layer_inputs * scale[0][:, None]))
            for deltas, layer_inputs, scale in zip(
                tile.deltas, tile.inputs, network.layers(design.scale), strict=True
            )
        ]

    def __call__(self, vector: np.ndarray) -> np.ndarray:
        layers = self._network.layers(vector.astype(np.float32))
        parts = [left @ layer @ right for (left, right), layer in zip(self._factors, layers, strict=True)]
        return np.concatenate(parts, axis=None, dtype=np.float64)


def _damped_inverse(rows: np.ndarray) -> np.ndarray:
    covariance = (rows @ rows.T).astype(np.float64) / rows.shape[1]
    damping = _DAMPING * np.trace(covariance) / len(covariance) + 1e-6
    return np.linalg.inv(covariance + damping * np.eye(len(covariance))).astype(np.float32)
