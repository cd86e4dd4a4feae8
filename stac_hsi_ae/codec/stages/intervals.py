"""Coding which level a sample has, among those that its decoded value and its bound leave open.

Under a bound near the noise, all of these are about as likely. Those on the side that the neighbouring bands point
to are a little likelier, so the probabilities lie on a line, whose slope is the sample's *tilt*. A level's *rank*
counts only the levels that are present. See "Intervals" in docs/format-exact.md.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import int32, int64

from stac_hsi_ae.codec import packing
from stac_hsi_ae.codec.entropy import bits
from stac_hsi_ae.codec.lattice import LEVEL_LIMIT, Lattice
from stac_hsi_ae.codec.local_bounds import LocalBounds
from stac_hsi_ae.codec.stages.gaps import Gaps
from stac_hsi_ae.kernel import Int, inlined, kernel

# The bands from which a level is estimated, by their distance. Eight on either side save only 0.2% more.
NEIGHBOURS = (-3, -2, -1, 1, 2, 3)
# The columns of a band's parameters that follow the weights of its neighbours.
GAIN = len(NEIGHBOURS)  # multiplies their weighted sum, and counts 2 ** -GAIN_BITS
OFFSET = GAIN + 1  # is added to that, in levels
STRENGTH = GAIN + 2  # the tilt where the estimate lies one bound from the decoded value
N_PARAMETERS = GAIN + 3
GAIN_BITS = 18
# With parameters of at most these sizes, every product fits 64 bits.
MAX_WEIGHT = 127
MAX_PARAMETER = 1 << 26

# A tilt counts 256ths of the mean probability, by which the two ends of an interval differ from it.
TILT_BITS = 8
# The steepest tilt leaves one end an eighth of that mean.
MAX_TILT = 224
# The frequencies of an interval's ranks sum to _TOTAL.
_PRECISION = 24
_TOTAL = 1 << _PRECISION
# The most ranks in an interval, so that each has a frequency even under the steepest tilt.
_MAX_COUNT = 1 << 18
# A rANS state stays from this up to 2 ** 63, by giving or taking one word at a time.
_LOWEST_STATE = 1 << 31
# A stream starts with its two states, which take the samples in turn so that the processor works on both at once.
_STATE_WORDS = 4


class Choices(NamedTuple):
    """What each sample may be, as int32 arrays (band, pixel).

    Attributes
    ----------
    firsts, counts : ndarray
        The lowest rank, and the number of ranks. A skipped sample has one.
    tilts : ndarray
        How much likelier the higher ranks are.
    """

    firsts: np.ndarray
    counts: np.ndarray
    tilts: np.ndarray


@dataclass(frozen=True)
class Intervals:
    """The coder of an exact layer's levels where the residual has left them spread evenly within its bounds.

    Its methods take a tile's ``decoded`` samples, their int32 ``levels`` and the flags ``skip``, all as (band,
    row, column).

    Attributes
    ----------
    lattice : Lattice
        The layer's lattice.
    local_bounds : LocalBounds
        The residual's bounds, which are stored there.
    largest : ndarray of float64 of shape (n_bands,)
        Each band's largest error.
    gaps : Gaps
        The levels that each band of the source never takes.
    parameters : ndarray of int64 of shape (n_bands, N_PARAMETERS)
        How each band's tilts are computed.
    """

    lattice: Lattice
    local_bounds: LocalBounds
    largest: np.ndarray
    gaps: Gaps
    parameters: np.ndarray

    def choices(self, decoded: np.ndarray, levels: np.ndarray, skip: np.ndarray) -> Choices:
        """Find the interval and the tilt of each sample."""
        flat_levels = levels.reshape(len(levels), -1)
        lows, highs, tilts = np.empty((3, *flat_levels.shape), np.int32)
        values = np.where(skip, 0, decoded).astype(np.float64)  # A skipped sample need not be finite.
        bounds = np.broadcast_to(self.local_bounds.at(values, self.largest), values.shape)
        for band, (unit, depth) in enumerate(zip(self.lattice.units, self.lattice.depths, strict=True)):
            _fill_ends(values[band].ravel(), bounds[band].flatten(), unit, depth > 0, lows[band], highs[band])
            _fill_tilts(flat_levels, band, self.parameters[band], lows[band], highs[band], tilts[band])
        highs += 1
        counts = self._to_ranks(highs)
        counts -= self._to_ranks(lows)
        counts *= ~skip.reshape(counts.shape)
        return Choices(lows, np.clip(counts, 1, _MAX_COUNT, out=counts), tilts)

    def places(self, wanted: np.ndarray, choices: Choices) -> np.ndarray:
        """Count how far into its interval each level (band, ...) lies. One outside it gets the nearest place."""
        ranks = self._to_ranks(wanted.reshape(choices.firsts.shape).copy())
        ranks -= choices.firsts
        return np.clip(ranks, 0, choices.counts - 1, out=ranks)

    def encode(self, wanted: np.ndarray, decoded: np.ndarray, levels: np.ndarray, skip: np.ndarray) -> bytes:
        """Code the ``wanted`` levels, and replace ``levels`` by those that ``decode`` will give."""
        choices = self.choices(decoded, levels, skip)
        places = self.places(wanted, choices)
        words = np.empty(places.size + _STATE_WORDS, np.uint32)
        first_word = _encode(places.ravel(), choices.counts.ravel(), choices.tilts.ravel(), words)
        self._put_levels(choices.firsts + places, levels)
        return bits.to_bytes(words[first_word:])

    def decode(self, data: bytes, decoded: np.ndarray, levels: np.ndarray, skip: np.ndarray) -> None:
        """Replace ``levels`` by those of the source."""
        ranks, counts, tilts = self.choices(decoded, levels, skip)
        _decode(bits.to_words(data, _STATE_WORDS), counts.ravel(), tilts.ravel(), ranks.ravel())
        self._put_levels(ranks, levels)

    def to_bytes(self) -> bytes:
        """Serialise the stage, without the lattice and the local bounds."""
        numbers = packing.pack_integers(np.diff(self.largest.view(np.int64), prepend=0), self.parameters.T)
        return packing.join([numbers, self.gaps.to_bytes()])

    @classmethod
    def from_bytes(cls, data: bytes, lattice: Lattice, local_bounds: LocalBounds) -> "Intervals":
        """Read what ``to_bytes`` wrote."""
        n_bands = len(lattice.units)
        numbers, gaps = packing.split(data, 2)
        differences, columns = packing.unpack_integers(numbers, (n_bands,), (N_PARAMETERS, n_bands))
        largest = packing.within(np.cumsum(differences).view(np.float64), 0, np.inf, "a band's bound")
        packing.within(columns[:GAIN], -MAX_WEIGHT, MAX_WEIGHT, "a neighbour's weight")
        packing.within(columns[GAIN:], -MAX_PARAMETER, MAX_PARAMETER, "a parameter of a tilt")
        return cls(lattice, local_bounds, largest, Gaps.from_bytes(gaps, n_bands), columns.T.copy())

    def _to_ranks(self, levels: np.ndarray) -> np.ndarray:
        """Replace each level (band, pixel) by the rank of the lowest present one from there up, and return them."""
        for own, first, present in zip(levels, self.gaps.firsts, self.gaps.present, strict=True):
            if len(present):
                n_absent_below = np.append(0, np.cumsum(~present))
                own -= n_absent_below.take(own - first, mode="clip")
        return levels

    def _put_levels(self, ranks: np.ndarray, levels: np.ndarray) -> None:
        """Write the level of each rank (band, pixel) into ``levels``."""
        for own, first, present in zip(ranks, self.gaps.firsts, self.gaps.present, strict=True):
            if len(present):
                n_absent_below = np.cumsum(~present)[present]
                own += n_absent_below.take(own - first, mode="clip")
        levels[:] = ranks.reshape(levels.shape)


@kernel
def _fill_ends(
    values: np.ndarray,
    bounds: np.ndarray,
    unit: float,
    has_fractions: bool,
    lows: np.ndarray,
    highs: np.ndarray,
) -> None:
    """Fill in the lowest and the highest level within the bound of each of one band's values."""
    for i in range(len(values)):
        lowest = max((values[i] - bounds[i]) / unit, -LEVEL_LIMIT)
        lows[i] = np.floor(lowest) if has_fractions else np.ceil(lowest)
        highs[i] = np.floor(min((values[i] + bounds[i]) / unit, LEVEL_LIMIT))


@kernel
def _fill_tilts(
    levels: np.ndarray,
    band: Int,
    parameters: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    tilts: np.ndarray,
) -> None:
    """Fill in one band's tilts, from the ends of its intervals and the levels (band, pixel) of its neighbours."""
    totals = np.zeros(len(tilts), np.int64)
    for column, distance in enumerate(NEIGHBOURS):
        if 0 <= band + distance < len(levels):
            weight, neighbour = int32(parameters[column]), levels[band + distance]
            for i in range(len(tilts)):
                totals[i] += weight * neighbour[i]
    gain, offset, strength = parameters[GAIN], parameters[OFFSET], float(parameters[STRENGTH])
    for i in range(len(tilts)):
        tilts[i] = min(max((totals[i] * gain >> GAIN_BITS) + offset, -LEVEL_LIMIT), LEVEL_LIMIT)
    # That is the estimate. This loop is apart so that it runs in vector registers.
    for i in range(len(tilts)):
        doubled = int32(2 * tilts[i] - lows[i] - highs[i])
        tilt = np.floor(doubled * strength / max(int32(highs[i] - lows[i] + 1), int32(1)))
        tilts[i] = min(max(tilt, -MAX_TILT), MAX_TILT)


@inlined
def _first_slot(place: Int, count: Int, width: Int, tilt: Int) -> Int:
    """Sum the frequencies of the places below one. Without a tilt, each but the last has ``width``."""
    even = _TOTAL if place == count else place * width
    return even - (tilt * even * (_TOTAL - even) >> (_PRECISION + TILT_BITS))


@kernel
def _encode(places: np.ndarray, counts: np.ndarray, tilts: np.ndarray, words: np.ndarray) -> Int:
    """Write rANS words backwards from the end of ``words``, and return where they start."""
    state, other, first_word = _LOWEST_STATE, _LOWEST_STATE, len(words)
    for i in range(len(places) - 1, -1, -1):
        place, count, tilt = int64(places[i]), int64(counts[i]), int64(tilts[i])
        if count == 1:
            continue
        width = _TOTAL // count
        start = _first_slot(place, count, width, tilt)
        frequency = _first_slot(place + 1, count, width, tilt) - start
        if state >> (63 - _PRECISION) >= frequency:
            first_word -= 1
            words[first_word] = state
            state >>= bits.WORD_BITS
        state, other = other, state + start + state // frequency * (_TOTAL - frequency)
    for last in (state, other):
        first_word -= 2
        words[first_word], words[first_word + 1] = last, last >> bits.WORD_BITS
    return first_word


@kernel
def _decode(words: np.ndarray, counts: np.ndarray, tilts: np.ndarray, ranks: np.ndarray) -> None:
    """Add each sample's place to ``ranks``. The words end in padding, beyond which a damaged stream never reads."""
    state = int64(words[0]) | int64(words[1]) << bits.WORD_BITS
    other = int64(words[2]) | int64(words[3]) << bits.WORD_BITS
    word = _STATE_WORDS
    for i in range(len(ranks)):
        count, tilt = int64(counts[i]), int64(tilts[i])
        if count == 1:
            continue
        width, slot = _TOTAL // count, state & (_TOTAL - 1)
        # The root of ``_first_slot`` as a parabola nearly always gives the place, and integers then settle it.
        slope = tilt / (1 << TILT_BITS)
        even = 2 * slot / (1 - slope + np.sqrt((1 - slope) ** 2 + 4 * slope / _TOTAL * slot))
        place = min(int64(even * (1 / width)), count - 1)
        while _first_slot(place, count, width, tilt) > slot:
            place -= 1
        while _first_slot(place + 1, count, width, tilt) <= slot:
            place += 1
        ranks[i] += place
        start = _first_slot(place, count, width, tilt)
        state = (_first_slot(place + 1, count, width, tilt) - start) * (state >> _PRECISION) + slot - start
        if state < _LOWEST_STATE:
            state = state << bits.WORD_BITS | int64(words[min(word, len(words) - 1)])
            word += 1
        state, other = other, state
