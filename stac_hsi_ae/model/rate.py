"""The rate term: what the codes of patches would cost in an entropy coder, and the gradient of that.

Codes count the standard deviation of the quantiser's error, and noise of that size stands in for the quantiser. The
loss is then half the squared error plus the rate in nats, with no further weight between them.

A code is predicted from its neighbours, and what remains from what remained of the pixel's earlier codes. The rest
follows Student's t, whose spread grows with the rests of the earlier codes. A product fits a richer context of its
own to the codes as they were really quantised, so these weights are not kept with the model.
"""

import math

import numpy as np

from stac_hsi_ae.model.patches import NEIGHBOURS

_FREEDOM = 6  # the degrees of freedom of Student's t; it is tuned
# This is added to each spread squared, which the noise keeps from being much lower. It is tuned.
_LEAST_VARIANCE = 0.3
# What normalises Student's t, less the entropy of the noise, in nats.
_CONSTANT = (
    math.lgamma(_FREEDOM / 2) - math.lgamma((_FREEDOM + 1) / 2) + math.log(_FREEDOM / (2 * math.e)) / 2
)
_FIRST = max(NEIGHBOURS)  # the first pixel whose neighbours are all in the array
_TAP_SCALE = 0.3  # of the parameters of the two predictions; it is tuned


def rate_shapes(n_components: int) -> list[tuple[int, int]]:
    """Give the shapes of the three matrices: the taps, the weights of earlier codes, and the spreads.

    The second is used below its diagonal. The third holds logarithms: below its diagonal those of the weights of the
    earlier rests, and on it that of a constant.
    """
    return [(n_components, len(NEIGHBOURS)), (n_components, n_components), (n_components, n_components)]


def start_rate(codes: np.ndarray, counted: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Fit first weights to noisy codes (code, pixel) by least squares, and give them with their parameters' scale."""
    taps, spreads = [], []
    places = np.flatnonzero(counted)
    for plane in codes.astype(np.float64):
        neighbours = np.stack([plane[places - back] for back in NEIGHBOURS], axis=1)
        taps.append(np.linalg.lstsq(neighbours, plane[places])[0])
        spreads.append(np.abs(plane[places] - neighbours @ taps[-1]).mean())
    # Each spread starts as equal parts of a constant and of the mean of the earlier rests, in their own spreads.
    sizes = np.maximum(spreads, 1)
    ratios = sizes[:, None] / sizes
    shares = ratios / np.maximum(np.arange(len(sizes)), 1)[:, None]
    np.fill_diagonal(shares, sizes)
    weights = [np.array(taps), np.zeros_like(ratios), np.log(shares / 2)]
    return weights, [np.full_like(weights[0], _TAP_SCALE), _TAP_SCALE * ratios, np.ones_like(ratios)]


class Rate:
    """The rate of some patches' codes.

    Parameters
    ----------
    layers : list of 3 ndarrays
        As ``rate_shapes`` describes them.
    codes, noise : ndarray of shape (n_components, n_pixels)
        The codes with their noise, and that noise.
    counted : ndarray of shape (n_pixels,)
        1 for the pixels that count, and otherwise 0.

    Attributes
    ----------
    nats : float
        The rate of all the pixels that count.
    """

    def __init__(
        self, layers: list[np.ndarray], codes: np.ndarray, noise: np.ndarray, counted: np.ndarray
    ) -> None:
        self._taps, self._earlier = layers[0], np.tril(layers[1], -1)
        self._constants, self._mix = np.exp(np.diag(layers[2])), np.tril(np.exp(layers[2]), -1)
        self._counted = counted[_FIRST:]
        self._neighbours = np.stack([codes[:, _FIRST - back : -back] for back in NEIGHBOURS], axis=1)
        self._innovations = codes[:, _FIRST:] - (self._taps[:, None] @ self._neighbours)[:, 0]
        self._rests = self._innovations - self._earlier @ self._innovations
        self._spreads = self._mix @ np.abs(self._rests) + self._constants[:, None]
        self._variances = self._spreads**2 + _LEAST_VARIANCE
        # A code's own noise enters as its expected square, which is 1. That steadies the gradient.
        self._clean_rests = self._rests - noise[:, _FIRST:]
        self._squares = self._clean_rests**2 + 1
        tails = np.log1p(self._squares / (_FREEDOM * self._variances))
        nats = np.log(self._variances) / 2 + (_FREEDOM + 1) / 2 * tails + _CONSTANT
        self.nats = float((nats @ self._counted).sum())

    def backward(self, code_deltas: np.ndarray, out: list[np.ndarray]) -> None:
        """Add the gradient by the codes to ``code_deltas``, and write that by the three matrices into ``out``."""
        precisions = (_FREEDOM + 1) * self._counted / (_FREEDOM * self._variances + self._squares)
        spread_deltas = (self._counted - precisions * self._squares) * self._spreads / self._variances
        rest_deltas = precisions * self._clean_rests + np.sign(self._rests) * (self._mix.T @ spread_deltas)
        innovation_deltas = rest_deltas - self._earlier.T @ rest_deltas
        out[0][:] = -(self._neighbours @ innovation_deltas[..., None])[..., 0]
        out[1][:] = -np.tril(rest_deltas @ self._innovations.T, -1)
        out[2][:] = spread_deltas @ np.abs(self._rests).T * self._mix
        np.fill_diagonal(out[2], spread_deltas.sum(axis=1) * self._constants)
        code_deltas[:, _FIRST:] += innovation_deltas
        for taps, back in zip(self._taps.T, NEIGHBOURS, strict=True):
            code_deltas[:, _FIRST - back : -back] -= taps[:, None] * innovation_deltas
