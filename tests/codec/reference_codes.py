"""The second decoder's code stage, written from docs/format-codes.md alone."""

import struct
from collections import defaultdict

import numpy as np

from tests.codec.reference_bytes import Integers, parts
from tests.codec.reference_entropy import EntropyModel, Stream, first_slots

EMPTY = -(2**31)


def lg(v):
    return struct.unpack(">ii", struct.pack(">d", v))[0] * 2.0**-20 - 1023


def limit(v):
    return min(max(v, -(2.0**17)), 2.0**17)


def dot(weights, values):
    total = 0.0
    for weight, value in zip(weights, values, strict=True):
        total += weight * value
    return total


class Arrays:
    """The context's arrays by (row, column). What was never set has its first value."""

    def __init__(self):
        self.activity, self.column, self.fast, self.slow = (defaultdict(lambda: 1.0) for _ in range(4))
        self.level0, self.level1, self.r = (defaultdict(float) for _ in range(3))
        self.p, self.q = ([defaultdict(float) for _ in range(7)] for _ in range(2))

    def features(self, y, x, s, gradient):
        column, fast = self.column, self.fast
        near = column[y - 1, x - 1] + column[y - 1, x] + column[y - 1, x + 1]
        return [
            1,
            y == 0,
            (lg(s) - 1) / 2,
            lg(self.activity[y - 1, x] + 0.3),
            lg((2 * near + column[y - 1, x - 2] + column[y - 1, x + 2]) / 8 + 0.05),
            lg(fast[y, x] + 0.1),
            lg(self.slow[y, x] + 0.05),
            lg((fast[y, x - 1] + fast[y, x + 1] + fast[y - 1, x] + fast[y + 1, x]) / 4 + 0.05),
            lg((2 * fast[y - 1, x] + fast[y - 1, x - 1] + fast[y - 1, x + 1]) / 4 + 0.05),
            lg(gradient / (3 * s) + 0.2),
            self.level0[y, x],
            self.level1[y, x],
            *(4 * p[y, x] / (q[y, x] + self.r[y, x] + 4) for p, q in zip(self.p, self.q, strict=True)),
        ]

    def note(self, y, x, r, rest, terms, multiple, is_skipped):
        """No other pixel of the row reads what this changes, so it need not wait for the row's end."""
        self.r[y, x] = 0.7 * self.r[y, x] + rest * rest * r
        for p, q, term in zip(self.p, self.q, terms, strict=True):
            p[y, x] = 0.7 * p[y, x] + term * rest * r
            q[y, x] = 0.7 * q[y, x] + term * term * r
        self.activity[y, x] = self.column[y - 1, x] if is_skipped else abs(multiple) * r
        self.column[y, x] = 0.625 * self.column[y - 1, x] + 0.375 * self.activity[y, x]


class CodeStage:
    def __init__(self, data, k):
        context, entropy = parts(data)
        integers = Integers(context)
        eighths = integers.take(2, k).cumsum(axis=1)
        self.size, self.range = ((8 + (eighths & 7)) * 2.0 ** ((eighths >> 3) - 6)).tolist()
        self.tap = (integers.take(7, k).T / 128).tolist()
        self.earlier = [[], *((integers.take(i) / 64).tolist() for i in range(1, k))]
        self.spread, self.gain = (integers.take(k) / 8).tolist(), (integers.take(8, 19) / 64).tolist()
        self.smoothing = integers.take(6, k).T / 128
        self.roots = EntropyModel(entropy, 0, 2).roots

    def codes(self, data, skipped, repeats):
        """The stored codes (code, row, column) of a tile with these skipped pixels (row, column)."""
        codes = np.full((len(self.size), *skipped.shape), EMPTY)
        if skipped.all():
            return codes
        stream, arrays, g = Stream(data), Arrays(), []
        for i, m in enumerate(self.smoothing):
            v, n = self.values(i, stream, arrays, g, skipped, repeats)
            for y, x in np.ndindex(v.shape):
                arrays.fast[y, x] += max(0.3, 1 / (i + 1.5)) * (arrays.activity[y, x] - arrays.fast[y, x])
                arrays.slow[y, x] += 1 / (i + 2) * (arrays.activity[y, x] - arrays.slow[y, x])
                if i < 2:
                    (arrays.level0, arrays.level1)[i][y, x] = v[y, x] / self.range[i]
            p = np.pad(v, 1, "edge")
            u = v + m[0] * v + m[1] * (p[1:-1, :-2] + p[1:-1, 2:] - 2 * v)
            u = u + m[2] * (p[:-2, 1:-1] + p[2:, 1:-1] - 2 * v) + m[3] * (p[:-2, :-2] + p[2:, 2:] - 2 * v)
            u = u + m[4] * (p[:-2, 2:] + p[2:, :-2] - 2 * v) + m[5] * np.sign(n)
            codes[i] = np.where(skipped, EMPTY, np.rint(16 * np.clip(u, -(2**17), 2**17)))
        flat = codes.reshape(len(codes), -1)
        for p in np.flatnonzero(repeats):
            flat[:, p] = flat[:, p - repeats[p]]
        return codes

    def values(self, i, stream, arrays, g, skipped, repeats):
        """The values and the indices of code i. Its innovations are appended to `g`."""
        (height, width), s, a = skipped.shape, self.size[i], self.tap[i]
        v, indices, innovations = np.zeros((3, height, width))
        for y in range(height):
            up, two_up = (v[max(y - back, 0)].tolist() for back in (1, 2))
            t, w, ww = 0, up[0], up[0]
            for x in range(width):
                north, nw, ne, nn = up[x], up[max(x - 1, 0)], up[min(x + 1, width - 1)], two_up[x]
                f = arrays.features(y, x, s, abs(north - nw) + abs(north - ne) + abs(north - nn))
                o = [dot(gains, f) for gains in self.gain]
                context = int(min(max(3 * (o[7] + (lg(s) + self.spread[i])) + 30.5, 0), 95))
                cross = dot(self.earlier[i], [plane[y, x] for plane in g]) * s
                if y == 0:
                    fixed = min(max(a[0] + a[1] + a[2] + a[3] + a[4] + a[5], 0), 1) * w
                    terms, centre = [0] * 7, cross + fixed
                else:
                    above = a[2] * north + a[3] * nw + a[4] * ne + a[5] * nn + a[6] * s
                    terms = [w - nw, w - ww, north - nw, ne - north, north - nn, cross]
                    terms.append(innovations[y - 1, x] * s)
                    centre = above + cross - o[0] * nw
                    for q in range(2, 7):
                        centre += o[q] * terms[q]
                    centre = centre + (a[1] - o[1]) * ww + (a[0] + o[0] + o[1]) * w
                    fixed = above + a[1] * ww + a[0] * w

                slots = [0, 32768] if skipped[y, x] else first_slots(context, self.roots[t & 1][context])
                p = y * width + x
                n = stream.index(i * height * width + p, slots)
                multiple = np.sign(n) * max(2 * abs(n) - (t & 1), 0)
                t = (t >> 1) ^ (5 * (t & 1)) ^ (2 * (n & 1))
                value = v.flat[p - repeats[p]] if repeats[p] else limit(centre + multiple)
                v[y, x], indices[y, x], innovations[y, x] = value, n, (value - fixed) * (1 / s)
                arrays.note(y, x, 1 / s, value - fixed - cross, terms, multiple, skipped[y, x])
                w, ww = value, w
        g.append(innovations)
        return v, indices
