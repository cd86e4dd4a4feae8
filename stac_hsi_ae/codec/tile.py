"""One tile's samples to bytes and back. Tiles are independent, given the plan and their codes."""

import struct
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_64, xxh32_intdigest

from stac_hsi_ae.codec import packing, verbatim
from stac_hsi_ae.codec.lattice import Lattice
from stac_hsi_ae.codec.plan import Plan
from stac_hsi_ae.codec.prediction import FRACTION
from stac_hsi_ae.codec.verbatim import Verbatim
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.kernel import kernel
from stac_hsi_ae.pixels.blocks import Block
from stac_hsi_ae.pixels.validity import undeclared_fill

Array = np.ndarray

_HASHES = struct.Struct("<IQ")  # of the codes, and of the decoded samples and mask
_PARTS = 7


class WrongCodes(DamagedError):
    """The codes are not those that the tile was written with."""


@dataclass(frozen=True)
class ErrorBounds:
    """What the encoder enforces and the decoder need not know.

    ``bounds`` is each band's largest error, or infinity. Samples that equal their band's entry in ``fills``, such
    as a second fill value that stands for a dead band, come back exactly under any bound.
    """

    bounds: Array
    fills: dict[int, np.generic]


@dataclass(frozen=True)
class Errors:
    """Over the valid samples."""

    count: int = 0
    squares: float = 0.0
    largest: float = 0.0

    def __add__(self, other: "Errors") -> "Errors":
        return Errors(
            self.count + other.count, self.squares + other.squares, max(self.largest, other.largest)
        )

    @property
    def rmse(self) -> float:
        return float(np.sqrt(self.squares / max(self.count, 1)))


@dataclass(frozen=True)
class Prepared:
    """A block as the stages see it. They skip what is not ``usable``, which is held verbatim, and repeats."""

    block: Block
    levels: Array
    usable: Array | None
    repeats: Array
    skip: Array

    @classmethod
    def of(cls, block: Block, lattice: Lattice, promise: ErrorBounds) -> "Prepared":
        samples = block.samples
        levels, usable = lattice.levels(samples)
        if block.valid is not None:
            usable = block.valid.copy() if usable is None else usable & block.valid
        exact = np.flatnonzero(promise.bounds == 0) if samples.dtype.kind == "f" else ()
        negative_zero = verbatim.bits_of(np.array(-0.0).astype(samples.dtype))
        held = [(band, verbatim.bits_of(samples[band]) == negative_zero) for band in exact]
        for band, where in held + [(band, samples[band] == fill) for band, fill in promise.fills.items()]:
            if where.any():
                usable = np.ones(samples.shape, bool) if usable is None else usable
                usable[band] &= ~where
        if (border := undeclared_fill(samples)).any():
            usable = (np.ones(samples.shape, bool) if usable is None else usable) & ~border
        repeats = verbatim.find_repeats(samples, block.mask)
        return cls(
            block, levels, usable, repeats, _skip(None if usable is None else ~usable, repeats, len(samples))
        )


def _skip(held: Array | None, repeats: Array, bands: int) -> Array:
    if held is not None:
        return held.reshape(bands, *repeats.shape) | (repeats > 0)
    skip = np.zeros((bands, *repeats.shape), bool)
    if repeats.any():
        skip[:] = repeats > 0
    return skip


def empty_pixels(skip: Array) -> Array:
    return np.asarray(skip.all(axis=0))


def hash_values(samples: Array, mask: Array | None) -> int:
    digest = xxh3_64(np.ascontiguousarray(samples, samples.dtype.newbyteorder("<")).data)
    if mask is not None:
        digest.update(np.packbits(mask).data)
    return digest.intdigest()


def _hash_codes(codes: Array) -> int:
    return xxh32_intdigest(np.ascontiguousarray(codes, "<i4").data)


@kernel
def _compare(
    samples: Array, restored: Array, skip: Array, bounds: Array, nodata: float, wrong: Array
) -> tuple[Array, Array]:
    """Flag errors beyond the bound. Returns each pixel's sum of the other squared errors, and their largest."""
    bands, pixels = samples.shape
    squares, largest = np.zeros(pixels), np.zeros(pixels)
    for band in range(bands):
        bound, source, decoded, skipped, flags = (
            bounds[band],
            samples[band],
            restored[band],
            skip[band],
            wrong[band],
        )
        for i in range(pixels):
            error = 0.0 if skipped[i] else abs(np.float64(source[i]) - np.float64(decoded[i]))
            # GDAL takes a float that is merely very near nodata for nodata.
            masked = (abs(np.float64(decoded[i]) - nodata) <= 1e-6 * abs(nodata)) & (not skipped[i])
            patched = (error > bound) | masked
            flags[i], error = patched, 0.0 if patched else error
            squares[i] += error * error
            largest[i] = max(largest[i], error)
    return squares, largest


def measure(
    tile: Prepared, restored: Array, bounds: Array, nodata: np.generic | None
) -> tuple[Errors, Array]:
    """The errors that will remain, and the samples (band, pixel) that must be patched to keep the bounds."""
    samples, valid = tile.block.samples, tile.block.valid
    bands = len(samples)
    wrong = np.empty((bands, tile.repeats.size), bool)
    flat = (array.reshape(wrong.shape) for array in (samples, restored, tile.skip))
    avoided = float(nodata) if isinstance(nodata, np.floating) and np.isfinite(nodata) else np.nan
    squares, largest = _compare(*flat, bounds, avoided, wrong)
    verbatim.copy_repeats(squares[None], tile.repeats)
    count = samples.size if valid is None else int(np.count_nonzero(valid))
    return Errors(count, float(squares.sum()), float(largest.max())), wrong


def round_base(base: Array) -> Array:
    base += 1 << FRACTION - 1
    base >>= FRACTION
    return base


def encode_tile(plan: Plan, promise: ErrorBounds, tile: Prepared, codes: Array) -> tuple[bytes, Errors]:
    """``codes`` is (code, row, column), as stored."""
    samples, mask, repeats, skip = tile.block.samples, tile.block.mask, tile.repeats, tile.skip
    transformed = corrected = b""
    if skip.all():
        levels = np.zeros(samples.shape, np.int32)
    else:
        features, scores = plan.features(codes), None
        if plan.transform:
            transformed, scores = plan.transform.encode(
                plan.remainders(tile.levels, features, skip), empty_pixels(skip), repeats
            )
        levels = plan.base(features, scores, samples.shape)
        if plan.correction:
            indices = plan.correction.predictor.quantise(tile.levels, levels, skip, repeats)
            corrected = plan.correction.entropy.encode(indices, skip)
        else:
            round_base(levels)
    fractions = plan.lattice.pack_fractions(samples, tile.levels, skip)
    restored = plan.lattice.samples(levels, fractions, skip)

    # Whatever the stages or the final cast left beyond its bound is patched, so the bound holds by construction.
    errors, wrong = measure(tile, restored, promise.bounds, plan.lattice.nodata)
    held = None if tile.usable is None else (~tile.usable & (repeats == 0)).reshape(wrong.shape)
    exceptions = []
    for flags in (held, wrong):
        exception = Verbatim.of(samples, flags) if flags is not None and flags.any() else None
        exceptions.append(exception.to_bytes(repeats) if exception else b"")
        if exception:
            exception.put(restored)
    verbatim.copy_repeats(restored, repeats)

    masked = b"" if mask is None else verbatim.pack_flags(~mask.reshape(1, -1))
    parts = [masked, verbatim.pack_repeats(repeats), *exceptions, transformed, corrected, fractions]
    return _HASHES.pack(_hash_codes(codes), hash_values(restored, mask)) + packing.join(parts), errors


def decode_mask(payload: bytes, height: int, width: int) -> Array:
    masked = packing.split(payload[_HASHES.size :], _PARTS)[0]
    return ~verbatim.unpack_flags(masked, 1, height * width).reshape(height, width)


def decode_tile(plan: Plan, payload: bytes, codes: Array, has_mask: bool) -> Array:
    """The samples (band, row, column). Anything but what was written is refused."""
    _, stored_repeats, *exceptions, transformed, corrected, fractions = packing.split(
        payload[_HASHES.size :], _PARTS
    )
    codes_hash, values_hash = _HASHES.unpack_from(payload)
    if _hash_codes(codes) != codes_hash:
        raise WrongCodes("the codes are not those that the residual was written with")
    shape = bands, height, width = plan.decoder.n_bands, *codes.shape[1:]
    mask = decode_mask(payload, height, width) if has_mask else None
    repeats = verbatim.unpack_repeats(stored_repeats, height, width)
    itemsize = plan.lattice.dtype.itemsize
    held, patched = (
        Verbatim.from_bytes(data, bands, repeats, itemsize) if data else None for data in exceptions
    )
    skip = _skip(held.flags if held else None, repeats, bands)

    if skip.all():
        levels = np.zeros(shape, np.int32)
    else:
        scores = plan.transform.decode(transformed, empty_pixels(skip), repeats) if plan.transform else None
        levels = plan.base(plan.features(codes), scores, shape)
        if plan.correction:
            plan.correction.predictor.restore(
                plan.correction.entropy.decode(corrected, skip), levels, skip, repeats
            )
        else:
            round_base(levels)
    samples = plan.lattice.samples(levels, fractions, skip)
    for exception in (held, patched):
        if exception:
            exception.put(samples)
    verbatim.copy_repeats(samples, repeats)
    if hash_values(samples, mask) != values_hash:
        raise DamagedError("a tile does not decode to the values that were written")
    return samples
