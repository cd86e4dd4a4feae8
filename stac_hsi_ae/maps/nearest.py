"""The nearest pixels of some products: their codes say which tiles to decode, and the spectra give the order.

The codes alone decode to an approximation of each spectrum, and the approximations of the nearest pixels are
near too. How near depends on the scene and on the target, so it is learned during the search, from the best
pixels that have been decoded so far.

All distances here are mean squares over the compared bands, in the target's units.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.maps.hits import lowest
from stac_hsi_ae.maps.reference.resampling import calibration
from stac_hsi_ae.maps.targets import PIXEL_COVERAGE, Match
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.scene.windows import relative_window

# A tile is summed up by the distances of its approximations at these ranks, up to the pixels of the largest tile.
_RANKS = np.unique(np.geomspace(1, 256 * 256, 33).round().astype(int))
# A pixel may displace a hit if its approximation is up to this many times as far as the hit's own. This and
# the next two were chosen on the tuning scenes of the benchmarks.
_WIDENING = 1.5**2
# It may always do so within this share of the last hit's distance, which allows for the rounding of codes.
_LEAST_REACH = 0.25**2
# The search ends once the tiles that are left are expected to hold less than this share of the hits.
_MISSED_SHARE = 0.03
# The fewest tiles in a round. It does not follow the engine, so that threads and Spark give one answer.
_LEAST_ROUND = 4
# The pixels that are compared at once, whose differences then stay in the processor's cache.
_BATCH_PIXELS = 1024


class Neighbour(NamedTuple):
    """A pixel of the product with the index ``product``, its distance, and that of its approximation."""

    distance: float
    product: int
    row: int
    column: int
    approximate: float

    @property
    def place(self) -> tuple[int, int, int]:
        """What tells this pixel from all others."""
        return self.product, self.row, self.column


class TileSummary(NamedTuple):
    """What the codes say of one tile.

    Attributes
    ----------
    product : int
        The index of its product.
    window : Window
        Where it lies.
    ranked : ndarray
        The distances of its approximations at each of ``_RANKS``, with NaN past its last valid pixel.
    floor : float
        The part of the least of them that no change of the codes could remove.
    """

    product: int
    window: Window
    ranked: np.ndarray
    floor: float


class Comparison:
    """Measures how far the pixels of one product are from a target. It does not hold on to the product.

    ``can_guide`` says whether the product's codes approximate its spectra. If not, all its tiles are decoded.
    """

    def __init__(self, index: int, product: Product, match: Match, can_guide: bool) -> None:
        self.index = index
        self.can_guide = can_guide
        self.codes = product.codes
        self.match = match
        self._tiling = product.tiling
        scales, offsets = calibration(product.meta)[:, match.bands]
        self._stored = (match.spectrum - offsets) / scales

        # Differences are measured in units of the spectra's size, so that their squares fit float32.
        decoder = product.decoder
        size = np.abs(match.spectrum).max() or np.abs(decoder.bias[match.bands] * scales).max() or 1.0
        self._weights = scales / size
        self._square_unit = float(size * match.unit) ** 2 / len(match.bands)

        # All differences lie in a space that has fewer dimensions than there are bands, and are measured there.
        directions = np.vstack([decoder.linear, decoder.output_weights, decoder.bias])[:, match.bands]
        directions = np.vstack([directions[:-1], directions[-1] - self._stored]) * self._weights
        basis = np.linalg.qr(directions.T).Q * self._weights[:, None]
        projection = np.zeros((product.shape[0], basis.shape[1]))
        projection[match.bands] = basis
        self._difference = decoder.append_affine(projection, -self._stored @ basis)

    def summarise(self, chunk: Window) -> list[TileSummary]:
        """Sum up each tile of a chunk that has a valid pixel, from the codes alone."""
        chunk_codes = self.codes.read(chunk)
        summaries = []
        for _, window in self._tiling.within(chunk):
            codes = chunk_codes[:, *relative_window(window, chunk).toslices()].reshape(len(chunk_codes), -1)
            distances = self._approximate(codes)
            if not np.isnan(distances).all():
                ranked = np.append(np.sort(distances), np.nan).take(_RANKS - 1, mode="clip")
                floor = self._floor(codes[:, np.nanargmin(distances)])
                summaries.append(TileSummary(self.index, window, ranked, floor))
        return summaries

    def chunks(self, max_bytes: int) -> list[Window]:
        """Cut the codes into windows of whole tiles."""
        return self.codes.chunks(tile=(self._tiling.rows, self._tiling.columns), max_bytes=max_bytes)

    def nearest(self, window: Window, count: int, product: Product | None) -> list[Neighbour]:
        """Find a window's nearest pixels by their spectra or, without the product, by their approximations."""
        codes = self.codes.read(window).reshape(self.codes.shape[0], -1)
        distances = self._approximate(codes) if product is None else self._decoded(product, window)
        best = lowest(distances, count)
        approximate = self._approximate(codes[:, best].astype(np.float64))
        rows, columns = np.divmod(best, window.width)
        best_distances = approximate if product is None else distances[best]
        found = (best_distances, rows + window.row_off, columns + window.col_off, approximate)
        return [
            Neighbour(distance, self.index, row, column, approximate_distance)
            for distance, row, column, approximate_distance in zip(
                *map(np.ndarray.tolist, found), strict=True
            )
        ]

    def _approximate(self, codes: np.ndarray) -> np.ndarray:
        """Give the distances of what codes of shape (n_components, n_pixels) decode to. Empty pixels get NaN."""
        network = self._difference.to_float32() if codes.dtype == np.float32 else self._difference
        squares = np.empty(codes.shape[1])
        for start in range(0, len(squares), _BATCH_PIXELS):
            batch = slice(start, start + _BATCH_PIXELS)
            differences = network(codes[:, batch].T)
            squares[batch] = np.einsum("ij,ij->i", differences, differences)
        return squares * self._square_unit

    def _floor(self, code: np.ndarray) -> float:
        """Give the distance that is left after the best step from a code along the decoder's tangent."""
        network = self._difference
        is_active = code @ network.hidden_weights + network.hidden_bias > 0
        tangent = (network.linear + (network.hidden_weights * is_active) @ network.output_weights).T
        difference = network(code[None].astype(np.float64))[0]
        left = difference - tangent @ np.linalg.lstsq(tangent, difference, rcond=None)[0]
        return float(left @ left) * self._square_unit

    def _decoded(self, product: Product, window: Window) -> np.ndarray:
        """Decode a window, and give each pixel's distance over its valid bands, or NaN if those are too few."""
        bands = self.match.bands
        # The copy takes the decoded tiles that a product keeps away with it.
        block = product.replace().read_block(window, bands.tolist())
        samples = block.samples.reshape(len(bands), -1)
        valid = None if block.valid is None else block.valid.reshape(samples.shape)
        dtype = np.result_type(samples, np.float32)
        stored, weights = self._stored.astype(dtype)[:, None], self._weights.astype(dtype)[:, None]
        squares = np.empty(samples.shape[1])
        for start in range(0, len(squares), _BATCH_PIXELS):
            batch = slice(start, start + _BATCH_PIXELS)
            differences = samples[:, batch].astype(dtype)
            if valid is not None:
                np.copyto(differences, stored, where=~valid[:, batch])
            differences -= stored
            differences *= weights
            squares[batch] = np.einsum("ij,ij->j", differences, differences)
        if valid is not None:
            coverage = valid.mean(axis=0)
            squares /= np.where(coverage >= PIXEL_COVERAGE, coverage, np.nan)
        return squares * self._square_unit


class TileQueue:
    """Chooses the tiles to decode, round by round, until the rest are unlikely to hold a hit."""

    def __init__(self, tiles: Sequence[TileSummary]) -> None:
        self._tiles = tiles
        # A model with few codes approximates the target itself badly, which says nothing of its pixels. So each
        # product's distances count from its own floor, and then all of them from the least that is left.
        farthest_first = sorted(tiles, key=lambda tile: tile.ranked[0], reverse=True)
        floors = {tile.product: tile.floor for tile in farthest_first}
        least = min(tile.ranked[0] - floors[tile.product] for tile in tiles) if tiles else 0
        self._origins = {product: floor + least for product, floor in floors.items()}
        self._ranked = np.array([tile.ranked - self._origins[tile.product] for tile in tiles])
        self._is_waiting = np.ones(len(tiles), bool)

    def next_round(self, hits: Sequence[Neighbour], count: int) -> list[TileSummary]:
        """Take the tiles to decode next, given the best ``count`` pixels so far. None are left at the end."""
        waiting = np.flatnonzero(self._is_waiting)
        # Rounds grow, so that a large search keeps many workers busy.
        size = max(_LEAST_ROUND, (len(self._tiles) - len(waiting)) // 2)
        if not len(waiting) or (len(hits) == count and hits[-1].distance == 0):
            return []
        if len(hits) < count:
            order = waiting[np.argsort(self._ranked[waiting, 0], kind="stable")]
        else:
            shares = self._expected_shares(hits)
            order = waiting[np.argsort(-shares[waiting], kind="stable")]
            still_missing = np.cumsum(shares[order][::-1])[::-1]
            order = order[still_missing >= _MISSED_SHARE]
        self._is_waiting[order[:size]] = False
        return [self._tiles[index] for index in order[:size]]

    def _expected_shares(self, hits: Sequence[Neighbour]) -> np.ndarray:
        """Estimate the share of the final hits that each tile holds.

        Each hit's place is shared equally among all pixels whose approximations are about as near as its own.
        """
        last = hits[-1].distance
        # A hit in a product whose codes are no guide has the full reach.
        own = np.nan_to_num(
            [hit.approximate - self._origins.get(hit.product, np.nan) for hit in hits], nan=last
        )
        reaches = np.sort(np.maximum(own, np.clip(_WIDENING * own, _LEAST_REACH * last, last)))
        # For each rank of each tile: the pixels that it stands for, and the first hit within whose reach they are.
        n_pixels = np.broadcast_to(np.diff(_RANKS, prepend=0), self._ranked.shape)
        first_hit = np.searchsorted(reaches, self._ranked)
        n_within = np.bincount(first_hit.ravel(), n_pixels.ravel(), len(hits) + 1)[:-1].cumsum()
        pixel_shares = np.append(np.cumsum(1 / np.maximum(n_within, 1)[::-1])[::-1], 0) / len(hits)
        return (n_pixels * pixel_shares[first_hit]).sum(axis=1)
