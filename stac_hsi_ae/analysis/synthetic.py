"""Synthetic mixtures of a library's spectra, and the unmixers that train on them."""

from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import check_random_state

from stac_hsi_ae.analysis.arrays import COUNT, checked_pixels, draw, nonzero, principal_axes, unit_rows
from stac_hsi_ae.analysis.unmixing import Unmixer

_BRIGHTNESS_SPREAD = 0.15
_DISTORTION, _DISTORTION_WAVES = 0.007, 8
_AXES = 24
_ADAPTING_ROUNDS, _ADAPTING_MIXTURES, _ADAPTING_PIXELS = 3, 4000, 3000
# Every spectrum keeps this much of an equal share, so that what is rare in the scene is still learned.
_EQUAL_SHARE = 0.04


class Mixtures(NamedTuple):
    """``spectra`` (n, n_bands), mixed from the library's rows ``members`` in ``shares``, both (n, k)."""

    spectra: np.ndarray
    members: np.ndarray
    shares: np.ndarray


def mix(
    library: np.ndarray, prior: np.ndarray, count: int, max_endmembers: int, rng: np.random.RandomState
) -> Mixtures:
    """Mix one to ``max_endmembers`` spectra, drawn with the probabilities ``prior``, in random shares.

    Each is lit more or less brightly, and the sum is bent smoothly, as an imperfect calibration would.
    """
    members = rng.choice(len(library), (count, max_endmembers), p=prior)
    present = np.arange(max_endmembers) <= rng.randint(max_endmembers, size=(count, 1))
    shares = rng.exponential(size=members.shape) * present
    shares /= shares.sum(axis=1, keepdims=True)
    lit = shares * rng.lognormal(0, _BRIGHTNESS_SPREAD, members.shape)
    spectra = sum(lit[:, [slot]] * library[members[:, slot]] for slot in range(max_endmembers))
    bands = library.shape[1]
    waves = np.cos(np.pi * np.outer(np.arange(min(bands, _DISTORTION_WAVES)), np.arange(bands) + 0.5) / bands)
    return Mixtures(spectra * (1 + rng.normal(0, _DISTORTION, (count, len(waves))) @ waves), members, shares)


class SyntheticUnmixer(Unmixer):
    """Learns fractions from ``n_mixtures`` mixtures, each seen as it is and as its shape alone."""

    _parameter_constraints: ClassVar[dict] = {
        "n_mixtures": [COUNT],
        "max_endmembers": [COUNT],
        "random_state": ["random_state"],
    }
    n_mixtures: int
    max_endmembers: int
    random_state: Any

    def fit(self, X: Any, y: Any, pixels: Any = None) -> Self:
        """Learn from a library's spectra (n_spectra, n_bands) and their classes (n_spectra,).

        ``pixels`` is an unlabelled sample of the scene. With it, spectra are mixed about as often as the
        scene seems to hold them (``prior_``), which settles those that look alike in favour of the commoner.
        """
        spectra, index = self._library(X, y)
        rng = check_random_state(self.random_state)
        level = np.abs(spectra).mean(axis=0)
        # The floor keeps bands without signal, as in water absorptions, from becoming loud.
        self.scale_ = nonzero(np.maximum(level, 0.1 * np.median(level)))
        spectra = spectra / self.scale_
        self.prior_ = np.full(len(spectra), 1 / len(spectra))
        # The axes go through the origin, so that a spectrum keeps its length.
        spanned = unit_rows(mix(spectra, self.prior_, 1000, self.max_endmembers, rng).spectra)
        self.axes_ = principal_axes(np.vstack([spanned, -spanned]))[1][:, :_AXES]
        if pixels is not None:
            pixels = checked_pixels(self, pixels)
            self._adapt(spectra, pixels[draw(len(pixels), _ADAPTING_PIXELS, rng)] / self.scale_, rng)
        mixtures = mix(spectra, self.prior_, self.n_mixtures, self.max_endmembers, rng)
        fractions = np.einsum(
            "nk,nkc->nc", mixtures.shares, np.eye(len(self.classes_))[index[mixtures.members]]
        )
        self._learn(self._views(mixtures.spectra), fractions, rng)
        return self

    def _adapt(self, spectra: np.ndarray, pixels: np.ndarray, rng: np.random.RandomState) -> None:
        """Expectation-maximisation of ``prior_``, with a pixel's nearest mixtures as its explanations."""
        _, shapes = self._views(pixels)
        for _ in range(_ADAPTING_ROUNDS):
            mixtures = mix(spectra, self.prior_, _ADAPTING_MIXTURES, self.max_endmembers, rng)
            search = NearestNeighbors(n_neighbors=5).fit(self._views(mixtures.spectra)[1])
            nearest = search.kneighbors(shapes, return_distance=False).ravel()
            use = np.bincount(
                mixtures.members[nearest].ravel(), mixtures.shares[nearest].ravel(), len(spectra)
            )
            self.prior_ = (1 - _EQUAL_SHARE) * use / use.sum() + _EQUAL_SHARE / len(spectra)

    def _views(self, scaled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = scaled @ self.axes_
        return scores, unit_rows(scores)

    def _fractions(self, pixels: np.ndarray) -> np.ndarray:
        return self._estimate(self._views(pixels / self.scale_))

    def _learn(
        self, views: tuple[np.ndarray, ...], fractions: np.ndarray, rng: np.random.RandomState
    ) -> None:
        raise NotImplementedError

    def _estimate(self, views: tuple[np.ndarray, ...]) -> np.ndarray:
        raise NotImplementedError
