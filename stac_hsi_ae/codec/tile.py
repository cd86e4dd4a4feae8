"""One tile's samples to bytes and back. Tiles are independent, given the plan and their codes.

See "A tile" and "Decoding a tile" in docs/format.md.
"""

from collections.abc import Sequence

import numpy as np

from stac_hsi_ae.codec import verbatim
from stac_hsi_ae.codec.limits import apply_limits, find_limits, flag_clipped, push_past_limits
from stac_hsi_ae.codec.measuring import Errors, measure
from stac_hsi_ae.codec.plan import Plan
from stac_hsi_ae.codec.prepared import ErrorBounds, Prepared, skipped_pixels, skipped_samples
from stac_hsi_ae.codec.stages.codes.stage import CODE_PARTS
from stac_hsi_ae.codec.stages.parameters import SUBLEVEL_BITS
from stac_hsi_ae.codec.stored_tile import StoredGroup, StoredTile, hash_codes, hash_values
from stac_hsi_ae.codec.verbatim import Verbatim
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.pixels.valid_values import ValidValues, keep_valid


class WrongCodes(DamagedError):
    """The codes are not those that the tile was written with."""


def round_base(base: np.ndarray) -> np.ndarray:
    """Round a base to whole levels in place, and return it."""
    base += 1 << (SUBLEVEL_BITS - 1)
    base >>= SUBLEVEL_BITS
    return base


def encode_tile(
    plan: Plan,
    error_bounds: ErrorBounds,
    tile: Prepared,
    codes: np.ndarray,
    rules: Sequence[ValidValues | None] = (),
) -> tuple[list[bytes], Errors, np.ndarray]:
    """Encode one tile.

    Parameters
    ----------
    plan : Plan
        The scene's plan.
    error_bounds : ErrorBounds
        The bounds that the tile was prepared with.
    tile : Prepared
        The tile's samples.
    codes : ndarray of shape (n_components, n_rows, n_columns)
        The tile's codes on the plan's grid. A code stage quantises them further.
    rules : sequence of ValidValues or None
        For each band, the values that a valid sample must stay among.

    Returns
    -------
    sections : list of bytes
        The tile's sections of the residual, one for each group of bands.
    errors : Errors
        The errors of what ``decode_tile`` will give.
    decoded : ndarray of shape (n_bands, n_rows, n_columns)
        Those samples.
    """
    samples, mask, repeats, skip = tile.block.samples, tile.block.mask, tile.repeats, tile.skip
    code_stream = transform_stream = b""
    runs = [b""] * len(plan.groups)
    limits = None
    if plan.code_stage:
        code_stream, codes = plan.code_stage.encode(codes / CODE_PARTS, skipped_pixels(skip), repeats)
    if skip.all():
        levels = np.zeros(samples.shape, np.int32)
    else:
        features, scores = plan.features(codes), None
        if plan.transform:
            transform_stream, scores = plan.transform.encode(
                plan.remainders(tile.levels, features, skip), skipped_pixels(skip), repeats
            )
        levels = plan.base(features, scores, samples.shape)
        if plan.correction:
            wanted = tile.levels
            if error_bounds.saturation is not None:
                limits = find_limits(samples, tile.usable)
                wanted = push_past_limits(wanted, samples, limits, plan.correction.predictor)
            runs = plan.correction.encode(wanted, levels, skip, repeats, plan.stops)
        else:
            round_base(levels)
    fractions = [plan.lattice.pack_fractions(samples, tile.levels, skip, bands) for bands in plan.groups]
    restored = plan.lattice.samples(levels, b"".join(fractions), skip)

    # Whatever the stages or the final cast left beyond its bound is patched, so the bound holds by construction.
    patched = np.zeros((len(samples), repeats.size), bool)
    flat = samples.reshape(patched.shape), restored.reshape(patched.shape)
    if limits is not None:
        apply_limits(flat[1], limits)
        flag_clipped(*flat, limits, error_bounds.saturation, patched)
    if plan.local_bounds.edges.size:
        plan.local_bounds.flag_exceeded(*flat, patched)
    if (stays_valid := keep_valid(None, flat[1], rules)) is not None:
        patched |= ~stays_valid
    errors, patched = measure(tile, restored, error_bounds.bounds, plan.lattice.nodata, patched)
    held = None if tile.usable is None else (~tile.usable & (repeats == 0)).reshape(patched.shape)
    stored_held, stored_patched = (
        _keep_verbatim(tile, held, restored),
        _keep_verbatim(tile, patched, restored),
    )
    verbatim.copy_repeats(restored, repeats)
    stored = StoredTile(
        codes_hash=hash_codes(codes),
        mask=b"" if mask is None else verbatim.pack_flags(~mask.reshape(1, -1)),
        repeats=verbatim.pack_repeats(repeats),
        held=stored_held,
        patched=stored_patched,
        transform_stream=transform_stream,
        limits=b"" if limits is None else verbatim.pack_values(verbatim.bits_of(limits).ravel()),
        code_stream=code_stream,
        groups=list(map(StoredGroup, _hash_groups(restored, mask, plan.groups), runs, fractions)),
    )
    return stored.to_sections(), errors, restored


def _hash_groups(samples: np.ndarray, mask: np.ndarray | None, groups: list[slice]) -> list[int]:
    """Compute the value hash of each group of bands. The mask goes with the first."""
    return [hash_values(samples[bands], None if bands.start else mask) for bands in groups]


def _keep_verbatim(tile: Prepared, flags: np.ndarray | None, restored: np.ndarray) -> bytes:
    """Serialise the flagged samples (band, pixel), and put them into ``restored`` as the decoder will."""
    if flags is None or not flags.any():
        return b""
    kept = Verbatim.of(tile.block.samples, flags)
    kept.put(restored)
    return kept.to_bytes(tile.repeats)


def decode_mask(stored: StoredTile, height: int, width: int) -> np.ndarray:
    """Decode only a tile's mask (row, column), which is True where the source's mask band says valid."""
    return ~verbatim.unpack_flags(stored.mask, 1, height * width).reshape(height, width)


def decode_codes(plan: Plan, stored: StoredTile, height: int, width: int) -> np.ndarray:
    """Decode only a tile's stored codes (code, row, column), under a plan that has a code stage."""
    assert plan.code_stage is not None
    n_bands = plan.decoder.n_bands
    repeats = verbatim.unpack_repeats(stored.repeats, height, width)
    skip = repeats > 0
    if stored.held:
        held = Verbatim.from_bytes(stored.held, n_bands, repeats, plan.lattice.dtype.itemsize)
        skip = skipped_pixels(skipped_samples(held.flags, repeats, n_bands))
    codes = plan.code_stage.decode(stored.code_stream, skip, repeats)
    if hash_codes(codes) != stored.codes_hash:
        raise DamagedError("a tile does not decode to the codes that were written")
    return codes


def decode_tile(plan: Plan, stored: StoredTile, codes: np.ndarray, has_mask: bool) -> np.ndarray:
    """Decode one tile, up to the last band of the groups that ``stored`` has.

    Parameters
    ----------
    plan : Plan
        The scene's plan.
    stored : StoredTile
        The tile's parts.
    codes : ndarray of shape (n_components, n_rows, n_columns)
        The tile's codes, as stored.
    has_mask : bool
        Whether the scene has a mask band.

    Returns
    -------
    ndarray of shape (n_decoded_bands, n_rows, n_columns)
        The samples.

    Raises
    ------
    DamagedError
        If the result would be anything but what the encoder wrote.
    """
    if hash_codes(codes) != stored.codes_hash:
        raise WrongCodes("the codes are not those that the residual was written with")
    n_bands, itemsize = plan.decoder.n_bands, plan.lattice.dtype.itemsize
    height, width = codes.shape[1:]
    groups = plan.groups[: len(stored.groups)]
    mask = decode_mask(stored, height, width) if has_mask else None
    repeats = verbatim.unpack_repeats(stored.repeats, height, width)
    held = Verbatim.from_bytes(stored.held, n_bands, repeats, itemsize) if stored.held else None
    patched = Verbatim.from_bytes(stored.patched, n_bands, repeats, itemsize) if stored.patched else None
    skip_of_all_bands = skipped_samples(held.flags if held else None, repeats, n_bands)
    skip = skip_of_all_bands[: groups[-1].stop]

    if skip_of_all_bands.all():
        levels = np.zeros(skip.shape, np.int32)
    else:
        scores = None
        if plan.transform:
            scores = plan.transform.decode(
                stored.transform_stream, skipped_pixels(skip_of_all_bands), repeats
            )
        levels = plan.base(plan.features(codes), scores, skip.shape)
        if plan.correction:
            plan.correction.decode([group.run for group in stored.groups], levels, skip, repeats)
        else:
            round_base(levels)
    samples = plan.lattice.samples(levels, b"".join(group.fractions for group in stored.groups), skip)
    if stored.limits:
        limits = verbatim.unpack_values(stored.limits, 2 * n_bands, itemsize)
        apply_limits(samples.reshape(len(samples), -1), limits.view(samples.dtype).reshape(2, n_bands))
    if held:
        held.put(samples)
    if patched:
        patched.put(samples)
    verbatim.copy_repeats(samples, repeats)
    if _hash_groups(samples, mask, groups) != [group.values_hash for group in stored.groups]:
        raise DamagedError("a tile does not decode to the values that were written")
    return samples
