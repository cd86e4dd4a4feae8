"""The second decoder's entropy coding: contexts and tokens."""

import struct
from bisect import bisect_right
from functools import cache

import numpy as np

from tests.codec.reference_bytes import Bits, Integers, parts

ESCAPE = 255
SKIPPED_SLOTS = (0, *[32768] * 256)


def magnitude_class(c):
    """The floor of a class, and its number of raw bits."""
    raw = (c >> 2) - 2
    return (c, 0) if c < 16 else ((4 + (c & 3)) << raw, raw)


@cache
def first_slots(context, roots):
    """The first slot of each of the 256 tokens, and then 32768."""
    z = [5, 6, 8][context % 3] << (context // 3)
    floors = [magnitude_class(c)[0] for c in range(120)] + [2**30]
    tail = [((z << 15) // (z + (v << 12))) ** 4 >> 41 for v in floors]
    classes = [(roots[c] ** 2 << 18) + tail[c] - tail[c + 1] for c in range(120)]
    classes[0] *= 2
    weights = np.array([classes[(token + 1) // 2] for token in range(239)])
    frequencies = np.zeros(256, np.int64)
    frequencies[:239] = ((weights << 16) // weights.sum() + 1) >> 1
    frequencies[ESCAPE] = 1
    frequencies[frequencies.argmax()] += 32768 - frequencies.sum()
    return (0, *frequencies.cumsum().tolist())


@cache
def first_of_4096(slots):
    """The same for a stream with column states."""
    return (*((4095 * f + 16384) >> 15 for f in slots[:256]), 4096)


class Stream:
    def __init__(self, data, *further_runs):
        words, bits, *column_states = parts(data)
        if column_states:
            self.precision, self.word_bits, self.lowest = 12, 16, 2**16
            self.states = np.frombuffer(column_states[0], "<u4").tolist()
            for more_words, more_bits in map(parts, further_runs):
                words, bits = words + more_words, bits + more_bits
        else:
            self.precision, self.word_bits, self.lowest = 15, 32, 2**31
            self.states, words = list(struct.unpack("<4Q", words[:32])), words[32:]
        self.words = iter(np.frombuffer(words, f"<u{self.word_bits // 8}").tolist())
        self.bits = Bits(bits)
        while not self.bits.take(1):
            pass

    def index(self, sample, slots):
        if self.precision == 12:
            slots = first_of_4096(slots)
        state = self.states[sample % len(self.states)]
        slot = state % 2**self.precision
        token = bisect_right(slots, slot) - 1
        state = (slots[token + 1] - slots[token]) * (state >> self.precision) + slot - slots[token]
        if state < self.lowest:
            state = state << self.word_bits | next(self.words)
        self.states[sample % len(self.states)] = state
        if token == ESCAPE:
            token = self.escaped_token()
        floor, raw = magnitude_class((token + 1) // 2)
        magnitude = floor + self.bits.take(raw)
        return -magnitude if token & 1 else magnitude

    def escaped_token(self):
        return self.bits.take(8)


class Contexts:
    """The five arrays of recent magnitudes, each with a border of two pixels."""

    def __init__(self, height, width):
        self.now, self.before, self.column, self.fast, self.slow = np.full((5, height + 4, width + 4), 256)
        self.width = width

    def row(self, array, y, dx=0):
        return array[y + 2, 2 + dx : 2 + dx + self.width]

    def of_row(self, y, mix, slope, bias):
        def around(array, dy, *weights):
            return sum(w * self.row(array, y + dy, dx) for dx, w in enumerate(weights, -(len(weights) // 2)))

        features = [
            256,
            around(self.now, -1, 1, 2, 1) >> 2,
            around(self.column, -1, 1, 2, 2, 2, 1) >> 3,
            self.row(self.before, y),
            self.row(self.fast, y),
            self.row(self.slow, y),
            (around(self.fast, -1, 1, 3, 1) + around(self.fast, 0, 3, 0, 3) + around(self.fast, 1, 1, 3, 1))
            >> 4,
        ]
        m = 1 + sum(weight * feature for weight, feature in zip(mix, features, strict=True))
        e = np.array([value.bit_length() - 1 for value in m.tolist()])
        log = 256 * (e - 12) + ((m << 8 >> e) - 256)
        return np.clip((log * slope + 256 * bias) >> 10, 0, 95).tolist()

    def end_row(self, y, indices, skipped, scale):
        s, g = scale >> 2, 131072 // (4 + (scale & 3))
        c = max(s - 8, 0)
        size = np.minimum((4 * np.minimum(abs(indices) >> c, 8191) + 1) * g >> (7 + s - c), 16383)
        self.row(self.now, y)[:] = np.where(skipped, self.row(self.slow, y), size)
        self.row(self.column, y)[:] = (5 * self.row(self.column, y - 1) + 3 * self.row(self.now, y) + 4) >> 3

    def end_plane(self, plane):
        self.before[:] = self.now
        self.fast += (3 * (self.now - self.fast) + 8) >> 4
        self.slow += (max(256 // (plane + 2), 8) * (self.now - self.slow) + 128) >> 8


class EntropyModel:
    def __init__(self, data, planes, quantisers):
        integers = Integers(data)
        self.scale, self.slope = integers.take(planes).cumsum(), integers.take(planes)
        self.bias, self.mix = integers.take(planes).cumsum(), integers.take(7, planes)
        self.roots = [list(map(tuple, roots)) for roots in integers.take(quantisers, 96, 120).tolist()]

    def decode(self, data, skipped, further_runs=()):
        """The indices and the quantiser of each, both (plane, row, column) like `skipped`."""
        indices, quantisers = np.zeros((2, *skipped.shape), np.int64)
        if not data:
            return indices, quantisers
        planes, height, width = skipped.shape
        stream, contexts = Stream(data, *further_runs), Contexts(height, width)
        for b, y in np.ndindex(planes, height):
            t = 0
            for x, context in enumerate(contexts.of_row(y, self.mix[:, b], self.slope[b], self.bias[b])):
                slots = (
                    SKIPPED_SLOTS if skipped[b, y, x] else first_slots(context, self.roots[t & 1][context])
                )
                n = stream.index((b * height + y) * width + x, slots)
                indices[b, y, x], quantisers[b, y, x] = n, t & 1
                if len(self.roots) == 2:
                    t = (t >> 1) ^ (5 * (t & 1)) ^ (2 * (n & 1))
            contexts.end_row(y, indices[b, y], skipped[b, y], self.scale[b])
            if y == height - 1:
                contexts.end_plane(b)
        return indices, quantisers
