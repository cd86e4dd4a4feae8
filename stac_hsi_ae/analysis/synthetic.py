"""Synthetic mixtures of a library's spectra, and the base of the unmixers that train on them."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import check_random_state

from stac_hsi_ae.analysis.principal_components import principal_axes
from stac_hsi_ae.analysis.scaling import safe_divisor, unit_rows
from stac_hsi_ae.analysis.unmixing import Unmixer
from stac_hsi_ae.analysis.validation import RandomStateLike, check_pixels
from stac_hsi_ae.pixels.sampling import subsample

# The standard deviation of the logarithm of an endmember's brightness, which stands for its illumination.
_BRIGHTNESS_SPREAD = 0.15
# A mixture is multiplied by a sum of this many slow cosines along the bands, as by an imperfect calibration.
_DISTORTION_WAVES = 8
# The standard deviation of each cosine's amplitude, as a share of the signal.
_DISTORTION = 0.007

# A band's scale is at least this share of the median band's. That keeps bands without signal, as in water
# absorptions, from being amplified.
_MIN_RELATIVE_SCALE = 0.1
# The number of principal axes that the features keep; the cost of fitting and predicting grows with it.
_AXES = 24
# The number of mixtures from which those axes are found.
_AXES_MIXTURES = 1000

# The rounds of expectation-maximisation that adapt the prior to a scene.
_ADAPTING_ROUNDS = 3
# The most pixels of the scene that are used; a round's time is proportional to pixels times mixtures.
_ADAPTING_PIXELS = 3000
# The mixtures that are drawn in each round.
_ADAPTING_MIXTURES = 4000
# This many of a pixel's nearest mixtures count as its explanations.
_EXPLANATIONS = 5
# Every spectrum keeps this much of an equal share, so that what is rare in the scene is still learned.
_EQUAL_SHARE = 0.04


class Mixtures(NamedTuple):
    """Synthetic pixels, and what they were mixed from."""

    spectra: np.ndarray  # (n_mixtures, n_bands)
    endmembers: np.ndarray  # (n_mixtures, max_endmembers): rows of the library
    fractions: np.ndarray  # (n_mixtures, max_endmembers): their fractions, 0 for those that are not used


class Features(NamedTuple):
    """The two kinds of feature from which fractions are learned, each (n_pixels, n_axes)."""

    scores: np.ndarray  # the projection on the principal axes
    shapes: np.ndarray  # the same scaled to length 1, which removes brightness


def mix(
    library: np.ndarray, prior: np.ndarray, count: int, max_endmembers: int, rng: np.random.RandomState
) -> Mixtures:
    """Mix spectra in random fractions, with random illumination and a smooth error of calibration.

    Parameters
    ----------
    library : ndarray of shape (n_spectra, n_bands)
        The pure spectra.
    prior : ndarray of shape (n_spectra,)
        The probability of drawing each.
    count : int
        The number of mixtures.
    max_endmembers : int
        A mixture holds from one to this many spectra.
    rng : RandomState
        The source of randomness.
    """
    endmembers = rng.choice(len(library), (count, max_endmembers), p=prior)
    is_used = np.arange(max_endmembers) <= rng.randint(max_endmembers, size=(count, 1))
    # Exponential draws, divided by their sum, are uniform over all possible fractions.
    fractions = np.where(is_used, rng.exponential(size=endmembers.shape), 0)
    fractions /= fractions.sum(axis=1, keepdims=True)
    weights = fractions * rng.lognormal(0, _BRIGHTNESS_SPREAD, endmembers.shape)
    spectra = sum(weights[:, [slot]] * library[endmembers[:, slot]] for slot in range(max_endmembers))

    n_bands = library.shape[1]
    frequencies = np.arange(min(n_bands, _DISTORTION_WAVES))
    waves = np.cos(np.pi * np.outer(frequencies, np.arange(n_bands) + 0.5) / n_bands)
    gains = 1 + rng.normal(0, _DISTORTION, (count, len(waves))) @ waves
    return Mixtures(spectra * gains, endmembers, fractions)


class SyntheticUnmixer(Unmixer):
    """The base of unmixers that learn fractions from synthetic mixtures of the library.

    A subclass has the parameters ``n_mixtures``, ``max_endmembers`` and ``random_state``, and implements
    ``_fit_mixtures`` and ``_predict_fractions``.
    """

    n_mixtures: int
    max_endmembers: int
    random_state: RandomStateLike

    def fit(self, X: ArrayLike, y: ArrayLike, pixels: ArrayLike | None = None) -> Self:
        """Mix the spectra of a library, and learn their fractions from the mixtures.

        Parameters
        ----------
        X : array-like of shape (n_spectra, n_bands)
            The library's spectra.
        y : array-like of shape (n_spectra,)
            Their classes.
        pixels : array-like of shape (n_pixels, n_bands), optional
            An unlabelled sample of the scene, in the library's units. With it, spectra are mixed about as
            often as the scene seems to hold them, so that of two that look alike the commoner is preferred.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        spectra = self._check_library(X, y)
        rng = check_random_state(self.random_state)
        levels = np.abs(spectra).mean(axis=0)
        self.scale_ = safe_divisor(np.maximum(levels, _MIN_RELATIVE_SCALE * np.median(levels)))
        spectra = spectra / self.scale_
        self.prior_ = np.full(len(spectra), 1 / len(spectra))

        # With its mirror image the sample has a mean of zero. The axes then go through the origin, and a
        # spectrum keeps its length on them.
        shapes = unit_rows(mix(spectra, self.prior_, _AXES_MIXTURES, self.max_endmembers, rng).spectra)
        _, axes = principal_axes(np.vstack([shapes, -shapes]))
        self.axes_ = axes[:, :_AXES]

        if pixels is not None:
            scene_pixels = check_pixels(self, pixels)
            sample = scene_pixels[subsample(len(scene_pixels), _ADAPTING_PIXELS, rng)]
            self._adapt_prior(spectra, sample / self.scale_, rng)

        mixtures = mix(spectra, self.prior_, self.n_mixtures, self.max_endmembers, rng)
        one_hot_classes = self._class_matrix()[mixtures.endmembers]
        class_fractions = np.einsum("nk,nkc->nc", mixtures.fractions, one_hot_classes)
        self._fit_mixtures(self._features(mixtures.spectra), class_fractions, rng)
        return self

    def _adapt_prior(self, spectra: np.ndarray, pixels: np.ndarray, rng: np.random.RandomState) -> None:
        """Estimate ``prior_`` by expectation-maximisation, from the mixtures nearest to the pixels."""
        shapes = self._features(pixels).shapes
        for _ in range(_ADAPTING_ROUNDS):
            mixtures = mix(spectra, self.prior_, _ADAPTING_MIXTURES, self.max_endmembers, rng)
            search = NearestNeighbors(n_neighbors=_EXPLANATIONS).fit(self._features(mixtures.spectra).shapes)
            nearest = search.kneighbors(shapes, return_distance=False).ravel()
            usage = np.bincount(
                mixtures.endmembers[nearest].ravel(),
                weights=mixtures.fractions[nearest].ravel(),
                minlength=len(spectra),
            )
            self.prior_ = (1 - _EQUAL_SHARE) * usage / usage.sum() + _EQUAL_SHARE / len(spectra)

    def _features(self, scaled_pixels: np.ndarray) -> Features:
        scores = scaled_pixels @ self.axes_
        return Features(scores, unit_rows(scores))

    def _fractions(self, pixels: np.ndarray) -> np.ndarray:
        return self._predict_fractions(self._features(pixels / self.scale_))

    def _fit_mixtures(self, features: Features, fractions: np.ndarray, rng: np.random.RandomState) -> None:
        """Learn the fractions (n_mixtures, n_classes) from the features of the mixtures."""
        raise NotImplementedError

    def _predict_fractions(self, features: Features) -> np.ndarray:
        """Predict the fractions (n_pixels, n_classes) from the features of pixels."""
        raise NotImplementedError
