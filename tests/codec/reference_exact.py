"""A second decoder of the exact layer, written from docs/format-exact.md alone, on top of that of the residual."""

import copy
import hashlib
import json
import math
from bisect import bisect_left, bisect_right
from pathlib import Path

import numpy as np
import xxhash

from tests.codec import reference
from tests.codec.reference_bytes import Integers, container, flags, inflate, parts, verbatim

M = 2**24


def rank(listed, level):
    if not listed or level <= listed[0]:
        return level
    return listed[0] + bisect_left(listed, level) + max(level - listed[-1] - 1, 0)


def level_of(listed, rank):
    if not listed:
        return rank
    nearest = min(max(rank - listed[0], 0), len(listed) - 1)
    return listed[nearest] + rank - listed[0] - nearest


def first_slot(i, n, t):
    s = M if i == n else i * (M // n)
    return s - (t * s * (M - s) >> 32)


class Intervals:
    def __init__(self, data, layer, lossy):
        numbers, gaps = parts(data)
        integers, bands = Integers(numbers), lossy.bands
        self.largest = integers.take(bands).cumsum().view(np.float64)
        self.weight, (self.gain, self.offset, self.strength) = (
            integers.take(6, bands),
            integers.take(3, bands),
        )
        self.listed = [[] for _ in range(bands)]
        if gaps:
            heads, jumps = map(Integers, parts(gaps))
            for b, (first, count) in enumerate(heads.take(2, bands).T):
                if count:
                    self.listed[b] = np.cumsum([first, *(jumps.take(count) + 1)]).tolist()
        self.layer, self.lossy = layer, lossy

    def bound(self, b, y):
        found, stage, unit = self.largest[b], self.lossy.correction, self.lossy.unit[b]
        for i, edge in enumerate(stage.edges[b] if stage else []):
            half = (stage.step[b] + sum(stage.rises[b][:i])) * unit / 2
            if y < edge * unit:
                found = min(found, half if self.lossy.dtype.kind == "f" else math.floor(half))
        return found

    def levels(self, data, decoded, near, skipped):
        words = iter(np.frombuffer(data, "<u4").tolist())
        states = [next(words) | next(words) << 32 for _ in range(2)]
        levels, padded = np.zeros_like(near), np.pad(near, ((3, 3), (0, 0)))
        for b, p in zip(*np.nonzero(~skipped), strict=True):
            y, unit, listed = float(decoded[b, p]), self.layer.unit[b], self.listed[b]
            bound = self.bound(b, y)
            low = (math.floor if self.layer.depth[b] else math.ceil)(max((y - bound) / unit, -M))
            high = math.floor(min((y + bound) / unit, M))
            n = min(max(rank(listed, high + 1) - rank(listed, low), 1), 2**18)
            total = int(self.weight[:, b] @ padded[b + np.array([0, 1, 2, 4, 5, 6]), p])
            estimate = min(max((total * int(self.gain[b]) >> 18) + int(self.offset[b]), -M), M)
            t = math.floor(
                float((2 * estimate - low - high) * int(self.strength[b])) / max(high - low + 1, 1)
            )
            t = min(max(t, -224), 224)
            if n == 1:
                levels[b, p] = level_of(listed, rank(listed, low))
                continue
            state = states.pop(0)
            slot = state % M
            i = bisect_right(range(n), slot, key=lambda i, n=n, t=t: first_slot(i, n, t)) - 1
            start, end = first_slot(i, n, t), first_slot(i + 1, n, t)
            state = (end - start) * (state >> 24) + slot - start
            states.append(state << 32 | next(words) if state < 2**31 else state)
            levels[b, p] = level_of(listed, rank(listed, low) + i)
        assert states == [2**31, 2**31] and next(words, None) is None
        return levels


class Layer:
    def __init__(self, data, lossy):
        lattice, intervals, predictor, entropy = parts(data)
        # The rules for fractions and samples are those of the residual, with the layer's own units.
        self.plan = plan = copy.copy(lossy)
        integers = Integers(lattice)
        plan.unit = integers.take(plan.bands).cumsum().view(np.float64)
        plan.depth, plan.digits = integers.take(plan.bands).tolist(), int(integers.take())
        self.intervals = Intervals(intervals, plan, lossy) if intervals else None
        self.correction = None if intervals else reference.Correction(predictor, entropy, plan.bands)

    def near_levels(self, decoded):
        """The decoded levels, and which samples have one."""
        if decoded.itemsize <= 2:
            return decoded.astype(np.int64), np.ones(decoded.shape, bool)
        unit = self.plan.unit[:, None]
        with np.errstate(all="ignore"):
            scaled = decoded.astype(np.float64) / unit
            scaled = np.where(np.reshape(self.plan.depth, (-1, 1)) > 0, np.floor(scaled), np.rint(scaled))
            has_level = abs(scaled) < np.minimum(
                M, (2.0**100 if decoded.dtype.kind == "f" else 2.0**53) / unit
            )
        return np.where(has_level, scaled, 0).astype(np.int64), has_level

    def tile(self, data, decoded):
        plan, shape = self.plan, decoded.shape
        decoded = decoded.reshape(plan.bands, -1)
        unchanged, repeats, stream, fractions, patched = parts(data)
        (unchanged,) = flags(unchanged, 1, sum(decoded.shape))
        repeats = (
            Integers(repeats).take(decoded.shape[1]) if repeats else np.zeros(decoded.shape[1], np.int64)
        )
        repeats = np.where(repeats < 0, shape[2] - 2 - repeats, repeats)
        near, has_level = self.near_levels(decoded)
        skipped = unchanged[: plan.bands, None] | unchanged[plan.bands :] | (repeats > 0) | ~has_level
        with np.errstate(invalid="ignore"):
            skipped |= decoded == plan.nodata
        if self.intervals:
            levels = self.intervals.levels(stream, decoded, near, skipped)
        else:
            levels = self.correction.levels(stream, 16 * near.reshape(shape), skipped.reshape(shape), repeats)
        levels = levels.reshape(skipped.shape)
        samples = plan.samples(levels, plan.fractions(fractions, levels, skipped))
        samples[skipped] = decoded[skipped]
        patched, values = verbatim(patched, plan.bands, repeats, plan.dtype)
        samples[patched] = values
        for p in np.flatnonzero(repeats):
            samples[:, p] = samples[:, p - repeats[p]]
        return samples.reshape(shape)


def decode(codes, model, residual, exact):
    """The source's samples (band, row, column), and the layer that gave them."""
    samples, mask = reference.decode(codes, model, residual)
    lossy = container(Path(residual).read_bytes(), b"HSIAERES")
    sections = container(Path(exact).read_bytes(), b"HSIAEXCT")
    scene, seal = json.loads(inflate(lossy["scene"])), json.loads(inflate(lossy["seal"]))
    residual_hash, *hashes = np.frombuffer(sections["seal"], "<u8").tolist()
    assert residual_hash == xxhash.xxh3_64_intdigest(lossy["seal"])
    assert hashlib.sha256(sections["seal"][8:]).hexdigest()[:32] == seal["source_digest"]
    plan = reference.Plan(container(Path(model).read_bytes(), b"HSIAEMOD"), lossy["plan"], scene["meta"])
    layer = Layer(sections["plan"], plan)
    (_, height, width), (rows, columns) = samples.shape, scene["tile"]
    corners = [(y, x) for y in range(0, height, rows) for x in range(0, width, columns)]
    for number, (y, x) in enumerate(corners):
        window = np.s_[..., y : y + rows, x : x + columns]
        samples[window] = layer.tile(sections[f"t{number}"], samples[window])
        hashed = samples[window].tobytes() + (np.packbits(mask[window]).tobytes() if plan.has_mask else b"")
        assert hashes[number] == xxhash.xxh3_64_intdigest(hashed)
    return samples, layer
