"""A product's error and its source's noise in each band, at each level of brightness."""

from dataclasses import dataclass

import numpy as np

from stac_hsi_ae.quality.noise import find_noiseless_bands, measure_noise, without_shores
from stac_hsi_ae.quality.results import BrightnessLevel, finite_or_none
from stac_hsi_ae.quality.sample import DARKEST_PIXELS, SampledPixels

# Besides the darkest pixels there are up to this many levels, which hold about equal shares of the scene.
_MOST_LEVELS = 6
# Up to this many pixels are too few to stand for their kind, since half of all pairs are dropped.
_MOST_STRAY_PIXELS = 48
# Fewer bands than this lie too far apart to share the ground's texture, which then counts as noise.
_FEWEST_BANDS = 16
# Noise is the same between pixels that are two apart as between adjacent ones, and smooth signal is twice as large.
# Resampling gives noise about 1.2. Above this ratio an estimate holds much signal.
_MOST_GROWTH = 1.4
# Where that is so in more than this share of the bands, the others are in doubt too.
_MOST_SMOOTH_SHARE = 0.25
# Rounding to whole numbers is a noise of this standard deviation.
_ROUNDING_NOISE = 12**-0.5


@dataclass(frozen=True, eq=False)
class Levels:
    """Figures by level of brightness, from dark to bright, in stored units. NaN stands for one that is unknown.

    Attributes
    ----------
    names : list of str
        What to call each level's pixels, such as "the darkest 256 pixels".
    brightness : ndarray of shape (n_levels, 3)
        The lowest, the median and the highest brightness of those pixels.
    rmse, bias, noise : ndarray of shape (n_levels, n_bands)
        Their RMSE, their mean error, and the standard deviation of their noise.
    is_changed : ndarray of bool of shape (n_bands,)
        The bands in which any sample of the scene has an error.
    is_noiseless : ndarray of bool of shape (n_bands,)
        The bands of flags or classes. Their ``noise`` is NaN.
    is_measured : ndarray of bool of shape (n_bands,)
        The bands whose noise could be told from signal. For the others, ``noise`` is at best an upper limit.
    """

    names: list[str]
    brightness: np.ndarray
    rmse: np.ndarray
    bias: np.ndarray
    noise: np.ndarray
    is_changed: np.ndarray
    is_noiseless: np.ndarray
    is_measured: np.ndarray

    @property
    def band_noise(self) -> np.ndarray:
        """Each band's noise at the median level, or NaN if it was not measured."""
        return np.where(self.is_measured, _median(self.noise, axis=0), np.nan)

    def in_median_band(self, values: np.ndarray) -> np.ndarray:
        """Reduce (level, band) to the median of the bands that the product changes, or of all if it is exact."""
        return _median(values[:, self.is_changed] if self.is_changed.any() else values, axis=1)

    def noise_at(self, brightness: np.ndarray | float) -> np.ndarray:
        """Give each band's noise in a pixel of some brightness, which is one for all bands or one for each."""
        if not self.names:
            return np.full(len(self.is_changed), np.nan)
        levels = np.searchsorted(self.brightness[:-1, 2], brightness)
        noise = self.noise[levels, np.arange(self.noise.shape[1])]
        return np.where(np.isnan(noise), np.fmax.reduce(self.noise), noise)

    def rows(self) -> list[BrightnessLevel]:
        """Give the figures of each level's median band."""
        rmse, bias, noise = map(self.in_median_band, (self.rmse, self.bias, self.noise))
        error_over_noise = self.in_median_band(self.rmse / self.noise)
        bias_over_noise = self.in_median_band(np.abs(self.bias) / self.noise)
        return [
            BrightnessLevel(
                pixels=name,
                brightness=float(self.brightness[level, 1]),
                rmse=finite_or_none(rmse[level]),
                bias=finite_or_none(bias[level]),
                noise=finite_or_none(noise[level]),
                error_over_noise=finite_or_none(error_over_noise[level]),
                bias_over_noise=finite_or_none(bias_over_noise[level]),
            )
            for level, name in enumerate(self.names)
        ]


def measure_levels(
    random: SampledPixels, darkest: SampledPixels, is_changed: np.ndarray, is_whole: bool
) -> Levels:
    """Measure the pixels of a ``ComparisonSample``. ``is_whole`` says that the source holds whole numbers."""
    groups = _split_by_brightness(random, darkest)
    is_noiseless = find_noiseless_bands(random)
    brightness = np.empty((len(groups), 3))
    rmse, bias = np.empty((2, len(groups), len(is_changed)))
    for level, pixels in enumerate(groups.values()):
        brightness[level] = np.quantile(pixels.brightness, [0, 0.5, 1])
        errors = pixels.errors.astype(np.float64)
        counts = np.count_nonzero(np.isfinite(errors), axis=1)
        divisors = np.where(counts, counts, np.nan)
        rmse[level] = np.sqrt(np.nansum(errors**2, axis=1) / divisors)
        bias[level] = np.nansum(errors, axis=1) / divisors

    estimates = np.full((2, 2, *rmse.shape), np.nan)  # (distance, direction, level, band)
    for neighbour in np.ndindex(2, 2) if groups else ():
        changes = [without_shores(pixels, neighbour)[~is_noiseless] for pixels in groups.values()]
        estimates[neighbour][:, ~is_noiseless] = measure_noise(changes)
    if is_whole:
        estimates = np.maximum(estimates, _ROUNDING_NOISE)
    estimates[estimates == 0] = np.nan
    # Resampling shares noise between adjacent pixels, so the estimate is that of pixels two apart.
    adjacent, noise = map(_in_quieter_direction, estimates)
    is_measured = _is_noise(_median(noise / adjacent, axis=0))
    return Levels(list(groups), brightness, rmse, bias, noise, is_changed, is_noiseless, is_measured)


def _split_by_brightness(random: SampledPixels, darkest: SampledPixels) -> dict[str, SampledPixels]:
    """Give the pixels of each level by its name. A scene with few pixels has few levels, and an empty one none."""
    n_levels = min(len(random) // DARKEST_PIXELS, _MOST_LEVELS)
    if n_levels < 2:
        return {"the whole scene": random} if len(random) else {}
    darkest = darkest[: _count_before_gap(darkest.brightness)]
    groups = {f"the darkest {len(darkest)} pixels": darkest}
    start = 0
    for level in range(1, n_levels + 1):
        stop = len(random) * level // n_levels
        if level < n_levels:
            stop = start + _count_before_gap(random.brightness[start:stop])
        name = f"brightness percentiles {100 * start / len(random):.0f} to {100 * stop / len(random):.0f}"
        groups[name] = random[start:stop]
        start = stop
    return groups


def _count_before_gap(brightness: np.ndarray) -> int:
    """Count a level's pixels, in ascending order, without the last few if those are far brighter than the rest.

    A few pixels of land would make most of the error in a level of water, and be too few to show their noise.
    """
    steps = np.diff(brightness)[-_MOST_STRAY_PIXELS:]
    has_gap = steps.max() > (brightness[-1] - brightness[0]) / 2
    return len(brightness) - len(steps) + int(steps.argmax()) if has_gap else len(brightness)


def _is_noise(growth: np.ndarray) -> np.ndarray:
    """Flag the bands whose estimate is noise, given the factor by which it grows with the distance, or NaN."""
    n_estimated = np.count_nonzero(np.isfinite(growth))
    n_smooth = np.count_nonzero(growth > _MOST_GROWTH)
    is_trusted = n_estimated >= _FEWEST_BANDS and n_smooth <= _MOST_SMOOTH_SHARE * n_estimated
    return is_trusted & (growth <= _MOST_GROWTH)


def _in_quieter_direction(estimates: np.ndarray) -> np.ndarray:
    """Reduce (direction, level, band) to each band's lower direction. Stripes and detectors' offsets are no noise."""
    down, across = np.nan_to_num(_median(estimates, axis=1), nan=np.inf)
    return np.where(down <= across, *estimates)


def _median(values: np.ndarray, axis: int) -> np.ndarray:
    """Give the median of the values that are not NaN, or NaN where there is none."""
    return np.ma.median(np.ma.masked_invalid(values), axis=axis).filled(np.nan)
