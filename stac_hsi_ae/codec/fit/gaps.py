"""Finds the levels that a band never takes, where listing them saves more bits than it costs."""

import numpy as np

from stac_hsi_ae.codec.stages.gaps import MAX_SPAN

# With fewer samples than this, absent levels are mostly chance, and too few samples would repay a list.
_FEWEST_SAMPLES = 256
# The share of present levels and the density of samples are averaged over this many levels around each.
_WINDOW = 31
# Floors on the shares of present and of absent levels, which keep their logarithms finite.
_LEAST_PRESENT = 1e-3
_LEAST_ABSENT = 1e-9

# What a list costs is modelled by three tuned terms, in bits for each level of its stretch.
# The first is the entropy of whether the level is present, times this factor, since LZMA does not reach it.
_BITS_PER_BIT_OF_ENTROPY = 1.3
# The second is this much where each level has a sample or more, and less in proportion where samples are sparser.
_BITS_WHERE_OCCUPIED = 0.3
# The third is this much everywhere, so that a stretch does not run on through empty levels.
_BITS_EVERYWHERE = 0.1

# In a part of a scene, a gap is believed where the levels around it average this many samples. A present level
# is then missed by chance once in e ** 8, or about 3,000, times.
_CERTAIN_DENSITY = 8
# A plane with gaps takes the slow path through ``scan``, so they must save this many bits for each sample.
_LEAST_SAVING = 0.02


def find_gaps(levels: np.ndarray, is_whole_scene: bool) -> tuple[int, np.ndarray]:
    """Find the stretch of one band's levels in which it pays most to list those that are present.

    Parameters
    ----------
    levels : ndarray of int of shape (n_samples,)
        The band's coded levels.
    is_whole_scene : bool
        Whether these are all of the band's samples. If not, only gaps that cannot be chance are listed. A level
        that turns up in a gap after all is patched.

    Returns
    -------
    first : int
        The first level of the stretch.
    present : ndarray of bool
        Whether each level of the stretch is present. It is empty if no list pays.
    """
    nothing = 0, np.zeros(0, bool)
    if len(levels) < _FEWEST_SAMPLES:
        return nothing
    median = int(np.partition(levels, len(levels) // 2)[len(levels) // 2])
    lowest = max(median - MAX_SPAN // 2, int(levels.min()))
    counts = np.bincount(levels[(levels >= lowest) & (levels < lowest + MAX_SPAN)] - lowest)
    if len(counts) <= _WINDOW:
        return nothing

    window = np.full(_WINDOW, 1 / _WINDOW)
    density = np.convolve(counts, window, "same")
    inside = np.convolve(np.ones(len(counts)), window, "same")  # below 1 where the window overhangs an end
    share = np.clip(np.convolve(counts > 0, window, "same") / inside, _LEAST_PRESENT, 1)
    # Where only this share of the levels is present, each sample has that many fewer to choose from.
    saved = -counts * np.log2(share)
    if is_whole_scene:
        entropy = -share * np.log2(share) - (1 - share) * np.log2(np.maximum(1 - share, _LEAST_ABSENT))
        occupied = density.clip(max=1)
        profit = (
            saved - _BITS_PER_BIT_OF_ENTROPY * entropy - _BITS_WHERE_OCCUPIED * occupied - _BITS_EVERYWHERE
        )
    else:
        # An uncertain level costs a bit for every sample, which keeps it out of the stretch.
        profit = np.where(density >= _CERTAIN_DENSITY, saved, -float(len(levels)))

    start, end, total = _most_profitable_run(profit)
    listed = start + np.flatnonzero(counts[start:end])
    if total < _LEAST_SAVING * len(levels) or len(listed) < 2:
        return nothing
    return lowest + int(listed[0]), counts[listed[0] : listed[-1] + 1] > 0


def _most_profitable_run(profit: np.ndarray) -> tuple[int, int, float]:
    """Find the start, the end and the sum of the slice with the largest sum."""
    running = np.append(0, np.cumsum(profit))
    end = int(np.argmax(running - np.minimum.accumulate(running)))
    start = int(np.argmin(running[: end + 1]))
    return start, end, running[end] - running[start]
