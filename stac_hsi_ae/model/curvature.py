"""A Kronecker-factored inverse Hessian (K-FAC), for L-BFGS to start from."""

from typing import NamedTuple

import numpy as np

from stac_hsi_ae.model.network import Workspace
from stac_hsi_ae.model.recipes import Architecture

_PIXELS = 1024  # the curvature is measured on this many, which is one pass of the network
_DAMPING = 3e-3  # added to every curvature, so that flat directions do not get huge steps


class _LayerCurvature(NamedTuple):
    """One layer's curvature, which is diagonal once its outputs and its inputs are rotated."""

    output_basis: np.ndarray  # (n_outputs, n_outputs)
    diagonal: np.ndarray  # (n_outputs, n_inputs)
    input_basis: np.ndarray  # (n_inputs, n_inputs)


class Preconditioner:
    """Multiplies a vector of parameters by an estimate of the inverse Hessian.

    Each layer's curvature is taken to be the covariance of its inputs times the Gauss-Newton covariance
    of its outputs.

    Parameters
    ----------
    architecture : Architecture
        The network and the scale of its parameters.
    parameters : ndarray of shape (n_parameters,)
        Where to measure the curvature.
    inputs : ndarray of shape (n_inputs, n_pixels)
        Training inputs in random order.
    decay : float
        The curvature that weight decay adds in every direction.
    """

    def __init__(
        self, architecture: Architecture, parameters: np.ndarray, inputs: np.ndarray, decay: float
    ) -> None:
        self._network = network = architecture.network
        inputs = inputs[:, :_PIXELS]
        layers = network.layers((parameters * architecture.scale).astype(np.float32))
        workspace = Workspace(network, inputs.shape[1])
        errors = workspace.forward(layers, inputs)
        # Unit noise carried back from the output has the Gauss-Newton matrix as its covariance.
        errors[:] = np.random.default_rng(0).standard_normal(errors.shape, np.float32)
        workspace.backward(layers)

        self._curvatures = []
        scales = network.layers(architecture.scale)
        for deltas, layer_inputs, scale in zip(workspace.deltas, workspace.inputs, scales, strict=True):
            output_variances, output_basis = _second_moments(deltas)
            # All rows of a layer have the same scales.
            input_variances, input_basis = _second_moments(layer_inputs * scale[0][:, None])
            diagonal = np.outer(output_variances, input_variances) + np.float32(decay + _DAMPING)
            self._curvatures.append(_LayerCurvature(output_basis, diagonal, input_basis))

    def __call__(self, vector: np.ndarray) -> np.ndarray:
        layers = self._network.layers(vector.astype(np.float32))
        parts = []
        for (output_basis, diagonal, input_basis), layer in zip(self._curvatures, layers, strict=True):
            rotated = output_basis.T @ layer @ input_basis
            parts.append(output_basis @ (rotated / diagonal) @ input_basis.T)
        return np.concatenate(parts, axis=None, dtype=np.float64)


def _second_moments(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the eigenvalues and eigenvectors of the mean outer product of the columns."""
    values, vectors = np.linalg.eigh(rows @ rows.T / rows.shape[1])
    return np.maximum(values, 0), vectors
