"""Whether a model suits a scene, and whether two scenes are alike enough to train one, judged on a few pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stac_hsi_ae.codec.caching import cached_property
from stac_hsi_ae.codec.grid import CodeGrid
from stac_hsi_ae.codec.lattice import MAX_FLOAT
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.pixels.bands import BandStatistics
from stac_hsi_ae.pixels.blocks import Block, Pixels
from stac_hsi_ae.pixels.sampling import subsample
from stac_hsi_ae.pixels.validity import undeclared_fill

# A probe has at most this many pixels, so that judging one takes a few milliseconds.
_MOST_PIXELS = 256

# Values are in other units if nearly all bands are this many times larger or smaller. Water is as much darker than
# land, but not in the visible.
_OTHER_UNITS_FACTOR = 5
_NEARLY_ALL = 0.9
# A model may lack one live band and this share of them, or scenes that each have another dead band would share none.
_MOST_MISSING_SHARE = 0.01
# At most this share of a scene's pixels may have a code beyond the range of the codes' type.
_MOST_CLIPPED_SHARE = 0.02

# A model suits a scene if its error in the median band is within any one of the next three limits, which are tuned.
# As a multiple of the error of the scene's own principal components. Other scenes of one sensor mostly stay below 2.5.
_MOST_TIMES_OWN_ERROR = 3.5
# As a share of the band's spread, for scenes that their own components explain almost exactly.
_MOST_SHARE_OF_SPREAD = 0.1
# As a share of the band's size, for scenes of one material.
_MOST_SHARE_OF_SIZE = 0.03
# Within this multiple of the error of the scene's own components, a model suits even if it explains little.
_AS_GOOD_AS_OWN = 1.5
# Two scenes are compared by this many principal components, which is twice as many as a model mostly has codes.
# One small scene shows few of its sensor's materials.
_COMPARED_COMPONENTS = 8

# A model's files take about as many bytes as 700 pixels do in the default mode, so this many pixels repay one.
_PIXELS_TO_REPAY = 4000
# So do this many scenes, however small, since they can then pool their noise.
_SCENES_TO_REPAY = 4


@dataclass(frozen=True, eq=False)
class Probe:
    """A few of a scene's pixels.

    Attributes
    ----------
    values : ndarray of float64 of shape (n_sampled, n_bands)
        The samples, with the band's mean in place of each that is not valid.
    valid : ndarray of bool in the same shape
    live : ndarray of bool of shape (n_bands,)
    n_pixels : float
        About how many pixels of the scene are not empty.
    """

    values: np.ndarray
    valid: np.ndarray
    live: np.ndarray
    n_pixels: float

    @classmethod
    def of(cls, block: Block, share: float = 1.0) -> "Probe":
        """Draw a probe from a block that is about this share of its scene."""
        pixels = block.pixels()
        filled = ~undeclared_fill(block.samples).ravel()
        if pixels.valid is not None:
            filled &= pixels.valid.any(axis=1)
        rows = np.flatnonzero(filled)
        pixels = pixels[rows[subsample(len(rows), _MOST_PIXELS, np.random.default_rng(0))]]
        with np.errstate(invalid="ignore"):  # which a signalling NaN raises
            values = pixels.values.astype(np.float64)
        valid = np.abs(values) < MAX_FLOAT
        if pixels.valid is not None:
            valid &= pixels.valid
        means = values.sum(axis=0, where=valid) / np.maximum(valid.sum(axis=0), 1)
        live = BandStatistics.of(Pixels(values, valid, pixels.numbers)).live()
        return cls(np.where(valid, values, means), valid, live, len(rows) / share)

    def can_use(self, model: Model, grid: CodeGrid) -> bool:
        """Tell whether a model was made for the scene's units and live bands, and its grid holds the codes."""
        if not self.live.any():
            return True
        if not self._matches(model.fill, np.isin(np.arange(model.n_bands), model.live)):
            return False
        return bool(grid.clips(model.transform(self.values, self.valid)).mean() <= _MOST_CLIPPED_SHARE)

    def misfit(self, model: Model, grid: CodeGrid) -> float:
        """Measure what the stored codes miss of the scene. Up to 1, the model suits it."""
        if not self.live.any():
            return 0.0
        codes = grid.integers(grid.store(model.transform(self.values, self.valid))).T * grid.steps
        return self._misfit(model.inverse_transform(codes), model.live, model.n_components)

    def can_pool(self, other: "Probe") -> bool:
        """Tell whether another scene has the same units and live bands."""
        if len(self.live) != len(other.live):
            return False
        if not (self.live.any() and other.live.any()):
            return not self.live.any()
        return self._matches(other._means, other.live) and other._matches(self._means, self.live)

    def is_like(self, other: "Probe") -> bool:
        """Tell whether a model of one of two scenes would suit the other."""
        if not (self.live.any() and other.live.any() and self.can_pool(other)):
            return False
        return self._is_explained_by(other) or other._is_explained_by(self)

    @cached_property
    def _means(self) -> np.ndarray:
        return self.values.mean(axis=0)

    @cached_property
    def _spreads(self) -> np.ndarray:
        """Each band's mean distance from its mean, or 1 for a band that is not live."""
        distances = np.abs(self.values - self._means).mean(axis=0)
        return np.where(self.live & (distances > 0), distances, 1)

    @cached_property
    def _axes(self) -> np.ndarray:
        """The principal axes (axis, band) of the bands in units of their spread, the largest first."""
        standardised = (self.values - self._means) / self._spreads * self.live
        return np.linalg.eigh(standardised.T @ standardised)[1].T[::-1]

    def _project(self, values: np.ndarray, n_components: int) -> np.ndarray:
        """Approximate any pixels (pixel, band) by this scene's first principal components."""
        axes = self._axes[:n_components]
        return (values - self._means) / self._spreads @ axes.T @ axes * self._spreads + self._means

    def _is_explained_by(self, other: "Probe") -> bool:
        # With as many components as bands, any scene would explain any other.
        n_components = min(_COMPARED_COMPONENTS, int(other.live.sum()) // 2)
        approximation = other._project(self.values, n_components)
        return self._misfit(approximation, np.flatnonzero(other.live), n_components // 2) <= 1

    def _matches(self, means: np.ndarray, live: np.ndarray) -> bool:
        """Tell whether bands with these means cover the scene's live bands, in the same units."""
        common = self.live & live
        n_live = self.live.sum()
        if not common.any() or n_live - common.sum() > 1 + _MOST_MISSING_SHARE * n_live:
            return False
        theirs, mean, spread = np.abs(means[common]), np.abs(self._means[common]), self._spreads[common]
        is_smaller = _OTHER_UNITS_FACTOR * (mean + spread) < theirs
        # A mean near zero, as that of a principal component, says nothing of the units.
        is_larger = mean > np.maximum(_OTHER_UNITS_FACTOR * theirs, spread / 2)
        return bool(max(is_smaller.mean(), is_larger.mean()) < _NEARLY_ALL)

    def _misfit(self, approximation: np.ndarray, bands: np.ndarray, n_components: int) -> float:
        """Measure the error of an approximation of some bands, as a multiple of the most that suits."""
        bands = bands[self.live[bands]]

        def typical(differences: np.ndarray) -> float:
            return float(np.median(np.abs(differences[:, bands]).mean(axis=0) / self._spreads[bands]))

        error = typical(self.values - approximation)
        allowed = max(_MOST_SHARE_OF_SPREAD, _MOST_SHARE_OF_SIZE * typical(self.values))
        if error > allowed:  # Only then are the scene's own components worth computing.
            own_error = typical(self.values - self._project(self.values, n_components))
            # Where they too miss much, the codes must explain at least half as much of the spread, which is 1.
            useful = max((1 + own_error) / 2, _AS_GOOD_AS_OWN * own_error)
            allowed = max(allowed, min(_MOST_TIMES_OWN_ERROR * own_error, useful))
        return error / allowed


def repay_a_model(probes: Sequence[Probe]) -> bool:
    """Tell whether some like scenes are worth a model of their own, where they could make do with another."""
    return len(probes) >= _SCENES_TO_REPAY or sum(probe.n_pixels for probe in probes) >= _PIXELS_TO_REPAY
