"""A second decoder, written from docs/format.md alone: plain, slow, and sharing no code with the package.

Names follow that page. It checks every checksum, but is not meant for untrusted files.
"""

import hashlib
import json
import struct
from bisect import bisect_left
from pathlib import Path

import numpy as np
import rasterio
import xxhash

from tests.codec.reference_bytes import (
    Bits,
    Integers,
    container,
    flags,
    inflate,
    matrix,
    parts,
    sample_bits,
    verbatim,
)
from tests.codec.reference_codes import CodeStage
from tests.codec.reference_entropy import EntropyModel


def whole(v):
    return np.clip(np.rint(v), -(2**52), 2**52).astype(np.int64)


def i32(v):
    return (v + 2**31) % 2**32 - 2**31


def present_level(listed, centre, index):
    """The level `index` places above the present one nearest `centre`."""
    if centre <= listed[0]:
        place = centre - listed[0]
    elif centre >= listed[-1]:
        place = len(listed) - 1 + centre - listed[-1]
    else:
        above = bisect_left(listed, centre)
        place = above if listed[above] - centre < centre - listed[above - 1] else above - 1
    place += index
    nearest = min(max(place, 0), len(listed) - 1)
    return listed[nearest] + place - nearest


def predict_plane(predicted, indices, skipped, repeats, tap, step, listed=(), rises=()):
    """The levels of one plane, as (row, column). `rises` are pairs of an edge plus its margin, and a rise."""
    height, width = indices.shape
    levels, c = [], [0] * width
    # Two rows above, two columns left and one right stay 0.
    e = [[0] * (width + 3) for _ in range(height + 2)]
    samples = zip(*(array.ravel().tolist() for array in (predicted, indices, skipped, repeats)), strict=True)
    for p, (guess, index, skip, r) in enumerate(samples):
        y, x = divmod(p, width)
        two_north, north, here = e[y : y + 3]
        above = tap[2] * north[x + 2] + tap[3] * north[x + 1] + tap[4] * north[x + 3]
        above = i32(above + tap[5] * two_north[x + 2] + tap[6] * c[x])
        centre = (64 * guess + above + tap[0] * here[x + 1] + tap[1] * here[x] + 512) >> 10
        if r:
            level = levels[p - r]
        elif skip:
            level = (guess + 8) >> 4
        elif listed:
            level = present_level(listed, centre, index)
        else:
            from_above = i32((64 * guess + above + 512) >> 10)
            level = centre + index * (step + sum(rise for start, rise in rises if from_above >= start))
        levels.append(level)
        here[x + 2] = 16 * level - guess
        c[x] += (here[x + 2] - c[x] + 4) >> 3
    return np.reshape(levels, (height, width))


class Transform:
    def __init__(self, data, bands):
        sizes, basis, filters, entropy = parts(data)
        integers = Integers(sizes)
        axes, axis_step, size = int(integers.take()), integers.take().view(np.float64), integers.take(bands)
        self.n = whole(matrix(basis, axes, bands) * size * (axis_step / 32) * 2.0**20).T
        integers = Integers(filters)
        self.tap, self.smoothing = integers.take(7, axes), integers.take(5, axes)
        self.entropy = EntropyModel(entropy, axes, 2)

    def scores(self, data, skipped, repeats):
        n, quantisers = self.entropy.decode(data, np.array([skipped] * self.tap.shape[1]))
        multiples = np.sign(n) * np.maximum(2 * abs(n) - quantisers, 0)
        scores = np.zeros_like(n)
        for a, m in enumerate(self.smoothing.T):
            z = predict_plane(
                np.zeros_like(n[a]), multiples[a], skipped, repeats, self.tap[:, a].tolist(), 16
            )
            padded = np.pad(z, 1)
            sideways = padded[:, :-2] + padded[:, 2:]
            total = m[0] * z + m[1] * sideways[1:-1] + m[2] * (padded[:-2, 1:-1] + padded[2:, 1:-1])
            total += m[3] * (sideways[:-2] + sideways[2:]) + 32 * m[4] * np.sign(n[a])
            scores[a] = z + (i32(total + 32) >> 6)
        return scores


def step_table(data, bands):
    """Each band's margin, edges and rises."""
    if not data:
        return [0] * bands, [[]] * bands, [[]] * bands
    heads, body = map(Integers, parts(data))
    counts, margin = heads.take(bands), heads.take(bands).cumsum().tolist()
    edges = [body.take(count).cumsum().tolist() for count in counts]
    return margin, edges, [(2 * body.take(count)).tolist() for count in counts]


class Correction:
    def __init__(self, data, entropy, bands):
        predictor, gaps, *table = parts(data)
        integers = Integers(predictor)
        self.step, self.shift, self.gain = integers.take(3, bands).cumsum(axis=1).tolist()
        self.tap = integers.take(7, bands)
        self.weight = np.zeros((bands, bands), np.int64)
        for j in range(bands):
            self.weight[j + 1 :, j] = integers.take(bands - j - 1)
        self.listed = [[] for _ in range(bands)]
        if gaps:
            heads, jumps = map(Integers, parts(gaps))
            for b, (first, count) in enumerate(heads.take(2, bands).T):
                if count:
                    self.listed[b] = np.cumsum([first, *(jumps.take(count) + 1)]).tolist()
        self.margin, self.edges, self.rises = step_table(b"".join(table), bands)
        self.entropy = EntropyModel(entropy, bands, 1)

    def take_own_steps(self, data, bands):
        steps, table = parts(data)
        _, edges, rises = step_table(table, bands)
        for b, step in enumerate(Integers(steps).take(bands).tolist()):
            if step:
                self.step[b], self.edges[b], self.rises[b] = step, edges[b], rises[b]

    def levels(self, data, base, skipped, repeats, further_runs=()):
        indices, _ = self.entropy.decode(data, skipped, further_runs)
        levels, g = np.zeros((2, *base.shape), np.int64)
        for b, gain in enumerate(self.gain):
            total = i32(np.tensordot(self.weight[b, :b], g[:b], 1))
            predicted = np.clip(
                base[b] + ((total * ((4 + (gain & 3)) << (gain >> 2)) + 32768) >> 16), -(2**28), 2**28
            )
            tap = self.tap[:, b].tolist()
            rises = [
                (edge + self.margin[b], rise) for edge, rise in zip(self.edges[b], self.rises[b], strict=True)
            ]
            levels[b] = predict_plane(
                predicted, indices[b], skipped[b], repeats, tap, self.step[b], self.listed[b], rises
            )
            g[b] = np.clip(((16 * levels[b] - predicted) << 8) >> self.shift[b], -32767, 32767)
        return levels


class Plan:
    """What the tiles of a product share."""

    def __init__(self, model, plan, meta):
        shape = json.loads(model["shape"])
        k, h, bands = shape["components"], shape["hidden"], shape["bands"]
        self.bands, self.dtype = bands, np.dtype(meta["dtype"]).newbyteorder("<")
        self.nodata, self.has_mask = float(meta.get("nodata", "nan")), meta.get("has_mask", False)

        *stored, stops = [*parts(plan), b"", b"", b""][:9]
        codes, offset, grid, transform, predictor, entropy, own_steps, code_stage = stored
        self.stops = np.frombuffer(stops, "<u2").tolist()
        self.code_stage = CodeStage(code_stage, k) if code_stage else None
        integers = Integers(codes)
        code_step, self.origin = integers.take(k).view(np.float64), integers.take(k, 1, 1)
        self.empty_code = -(2 ** (8 * int(integers.take()) - 1))
        integers = Integers(grid)
        self.unit = integers.take(bands).cumsum().view(np.float64)
        self.depth, self.digits = integers.take(bands).tolist(), int(integers.take())
        self.transform = Transform(transform, bands) if transform else None
        self.correction = Correction(predictor, entropy, bands) if predictor else None
        if own_steps:
            self.correction = Correction(*parts(model["stage"]), bands)
            self.correction.take_own_steps(own_steps, bands)

        s = np.array([1, *code_step, *[2.0**-12] * h])
        self.u = whole(matrix(model["hidden"], 1 + k, h).T * s[: 1 + k] * 2.0**36)
        self.m = whole(matrix(model["output"], 1 + k + h, bands).T * s / self.unit[:, None] * 2.0**20)
        self.m[:, 0] = whole(self.m[:, 0] + Integers(offset).take(bands) * 2.0**20)

    def levels(self, codes, transform_stream, runs, skipped, repeats):
        """Steps 1 to 4."""
        if skipped.all():
            return np.zeros(skipped.shape, np.int64)
        f = np.where(codes == self.empty_code, 0, np.clip(codes + self.origin, -(2**23), 2**23))
        f = np.concatenate([np.ones_like(f[:1]), f])
        f = np.concatenate([f, np.clip(np.tensordot(self.u, f, 1) >> 24, 0, 2**20)])
        total = np.tensordot(self.m, f, 1)
        if self.transform:
            scores = self.transform.scores(transform_stream, skipped.all(axis=0), repeats)
            total += np.tensordot(self.transform.n, scores, 1)
        base = np.clip(total >> 16, -(2**28), 2**28)
        return (
            self.correction.levels(runs[0], base, skipped, repeats, runs[1:])
            if self.correction
            else (base + 8) >> 4
        )

    def fractions(self, data, levels, skipped):
        bits, fractions = Bits(data), np.zeros(levels.shape)
        for b in np.flatnonzero(self.depth):
            bits.align()
            depth = self.depth[b]
            for p in np.flatnonzero(~skipped[b]):
                level = int(levels[b, p])
                length = (level if level >= 0 else -level - 1).bit_length()
                width = min(max(self.digits - length, 0), depth)
                if self.dtype.kind == "f" and length == 0:
                    width = depth if depth < self.digits else 0
                fractions[b, p] = bits.take(width) * 2.0**-width
        return fractions

    def samples(self, levels, fractions):
        """Step 5."""
        integer = self.dtype.kind != "f"
        limits = np.iinfo(self.dtype) if integer else np.finfo(self.dtype)
        low, high = (
            (max(limits.min, -(2**53)), min(limits.max, 2**53)) if integer else (limits.min, limits.max)
        )
        values = levels if self.dtype.itemsize <= 2 else (levels + fractions) * self.unit[:, None]
        samples = np.clip(values, low, high).astype(self.dtype)
        if limits.min <= self.nodata <= limits.max and (self.nodata.is_integer() or not integer):
            nodata = self.dtype.type(self.nodata)
            way = 1 if nodata < limits.max else -1
            samples[samples == nodata] = (
                int(nodata) + way if integer else np.nextafter(nodata, way * limits.max)
            )
        return samples

    def tile(self, data, further_groups, codes, height, width):
        """The samples of a tile, and its mask, which is True where a pixel is valid."""
        codes_hash, value_hash = struct.unpack_from("<IQ", data)
        *stored, limits, code_stream = [*parts(data[12:]), b"", b""][:9]
        mask, repeats, held, patched, transform_stream, run, fractions = stored
        value_hashes, runs = [value_hash], [run]
        for group in further_groups:
            run, more_fractions = parts(group[8:])
            value_hashes += struct.unpack_from("<Q", group)
            runs.append(run)
            fractions += more_fractions
        mask = ~flags(mask, 1, height * width)
        repeats = Integers(repeats).take(height * width) if repeats else np.zeros(height * width, np.int64)
        repeats = np.where(repeats < 0, width - 2 - repeats, repeats)
        held, held_values = verbatim(held, self.bands, repeats, self.dtype)
        patched, patched_values = verbatim(patched, self.bands, repeats, self.dtype)

        skipped = held | (repeats > 0)
        if self.code_stage:
            codes = self.code_stage.codes(code_stream, skipped.all(axis=0).reshape(height, width), repeats)
        assert codes_hash == xxhash.xxh32_intdigest(codes.astype("<i4").tobytes())
        levels = self.levels(codes, transform_stream, runs, skipped.reshape(-1, height, width), repeats)
        levels = levels.reshape(skipped.shape)
        samples = self.samples(levels, self.fractions(fractions, levels, skipped))
        if limits:
            floor, ceiling = sample_bits(limits, self.dtype).reshape(2, -1, 1)
            samples = np.where(samples < floor, floor, samples)
            samples = np.where(samples > ceiling, ceiling, samples)
        samples[held], samples[patched] = held_values, patched_values
        for p in np.flatnonzero(repeats):
            samples[:, p] = samples[:, p - repeats[p]]
        hashed = [group.tobytes() for group in np.split(samples, self.stops)]
        hashed[0] += np.packbits(mask).tobytes() if self.has_mask else b""
        assert value_hashes == list(map(xxhash.xxh3_64_intdigest, hashed))
        return samples.reshape(-1, height, width), mask.reshape(height, width)


def decode(codes, model, residual):
    """The samples (band, row, column) and the mask (row, column) of the product with these three paths."""
    sections = container(Path(residual).read_bytes(), b"HSIAERES")
    scene, seal = json.loads(inflate(sections["scene"])), json.loads(inflate(sections["seal"]))
    assert hashlib.sha256(Path(model).read_bytes()).hexdigest()[:32] == scene["model"]
    assert hashlib.sha256(Path(codes).read_bytes()).hexdigest()[:32] == seal["codes"]
    plan = Plan(container(Path(model).read_bytes(), b"HSIAEMOD"), sections["plan"], scene["meta"])
    with rasterio.open(codes) as raster:
        stored = raster.read().astype(np.int64)

    (bands, height, width), (rows, columns) = scene["meta"]["shape"], scene["tile"]
    samples, mask = np.empty((bands, height, width), plan.dtype), np.empty((height, width), bool)
    corners = [(y, x) for y in range(0, height, rows) for x in range(0, width, columns)]
    for number, (y, x) in enumerate(corners):
        window = np.s_[..., y : y + rows, x : x + columns]
        further_groups = [sections[f"{letter}{number}"] for letter in "bcdefgh"[: len(plan.stops)]]
        samples[window], mask[window] = plan.tile(
            sections[f"t{number}"], further_groups, stored[window], *mask[window].shape
        )
    return samples, mask


def bounds(model, residual, samples):
    """The largest error of each of a product's decoded samples (band, row, column), by "The bound"."""
    sections = container(Path(residual).read_bytes(), b"HSIAERES")
    scene = json.loads(inflate(sections["scene"]))
    plan = Plan(container(Path(model).read_bytes(), b"HSIAEMOD"), sections["plan"], scene["meta"])
    found = np.zeros(samples.shape) + np.reshape(scene["promised"]["max_error"], (-1, 1, 1))
    for b, (edges, rises) in enumerate(zip(plan.correction.edges, plan.correction.rises, strict=True)):
        for i, edge in enumerate(edges):
            half = (plan.correction.step[b] + sum(rises[:i])) * plan.unit[b] / 2
            below = samples[b] < edge * plan.unit[b]
            found[b][below] = np.minimum(found[b][below], half if plan.dtype.kind == "f" else np.floor(half))
    return found
