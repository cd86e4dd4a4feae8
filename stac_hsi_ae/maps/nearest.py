"""The nearest pixels of some products: their codes say which tiles to decode, and the spectra give the order.

The codes alone decode to an approximation of each spectrum, and the approximations of the nearest pixels are
near too. How near depends on the scene and on the target, so it is learned during the search, from the best
pixels that have been decoded so far.

All distances here are mean squares over the compared bands, in the target's units.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.maps.hits import lowest
from stac_hsi_ae.maps.reference.resampling import calibration
from stac_hsi_ae.maps.targets import PIXEL_COVERAGE, Match
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.scene.screening import visible_codes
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


# What the codes say of one tile. An archive may have millions of tiles, so they are rows of an array.
TILE_SUMMARY = np.dtype(
    [
        ("product", np.int32),  # the index of its product
        ("window", np.int32, 4),  # where it lies, as ``Window.flatten`` gives it
        # The distances of its approximations at each of the ranks, with NaN past its last valid pixel.
        ("ranked", np.float64, len(_RANKS)),
        ("floor", np.float64),  # the part of the least of them that no change of the codes could remove
    ]
)


class Comparison:
    """Measures how far the pixels of one product are from a target. It does not hold on to the product.

    ``can_guide`` says whether the product's codes approximate its spectra. If not, all its tiles are decoded.
    """

    def __init__(self, index: int, product: Product, match: Match, can_guide: bool) -> None:
        self.index = index
        self.can_guide = can_guide
        self.codes = visible_codes(product.codes, product)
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

    def summarise(self, chunk: Window) -> np.ndarray:
        """Give a ``TILE_SUMMARY`` of each tile of a chunk that has a valid pixel, from the codes alone."""
        chunk_codes = self.codes.read(chunk)
        summaries = []
        for _, window in self._tiling.within(chunk):
            codes = chunk_codes[:, *relative_window(window, chunk).toslices()].reshape(len(chunk_codes), -1)
            distances = self._approximate(codes)
            if not np.isnan(distances).all():
                ranked = np.append(np.sort(distances), np.nan).take(_RANKS - 1, mode="clip")
                floor = self._floor(codes[:, np.nanargmin(distances)])
                summaries.append((self.index, window.flatten(), ranked, floor))
        return np.array(summaries, TILE_SUMMARY)

    def chunks(self, max_bytes: int) -> list[Window]:
        """Cut the codes into windows of whole tiles."""
        return self.codes.chunks(tile=(self._tiling.rows, self._tiling.columns), max_bytes=max_bytes)

    def nearest(self, window: Window, count: int, product: Product | None) -> list[Neighbour]:
        """Find a window's nearest pixels by their spectra or, without the product, by their approximations."""
        codes = self.codes.read(window).reshape(self.codes.shape[0], -1)
        distances = self._approximate(codes) if product is None else self._decoded(product, window)
        distances[np.isnan(codes[0])] = np.nan  # A border or a hidden pixel has samples, and no codes.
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
    """Chooses the tiles to decode, round by round, until the rest are unlikely to hold a hit.

    ``tiles`` is an array of ``TILE_SUMMARY``, whose products have indices below ``n_products``.
    """

    def __init__(self, tiles: np.ndarray, n_products: int) -> None:
        self._tiles = tiles
        # A model with few codes approximates the target itself badly, which says nothing of its pixels. So each
        # product's distances count from its own floor, and then all of them from the least that is left.
        products, nearest = tiles["product"], tiles["ranked"][:, 0]
        farthest_first = np.argsort(-nearest, kind="stable")
        floors = np.full(n_products, np.nan)
        floors[products[farthest_first]] = tiles["floor"][farthest_first]  # The last of a product remains.
        self._origins = floors + (nearest - floors[products]).min(initial=np.inf)
        self._is_waiting = np.ones(len(tiles), bool)

    def next_round(self, hits: Sequence[Neighbour], count: int) -> Iterator[tuple[int, Window]]:
        """Yield the product and window of each tile to decode next, given the best ``count`` pixels so far."""
        waiting = np.flatnonzero(self._is_waiting)
        # Rounds grow, so that a large search keeps many workers busy.
        size = max(_LEAST_ROUND, (len(self._tiles) - len(waiting)) // 2)
        if not len(waiting) or (len(hits) == count and hits[-1].distance == 0):
            return
        if len(hits) < count:
            order = waiting[np.argsort(self._distances(0)[waiting], kind="stable")]
        else:
            shares = self._expected_shares(hits)
            order = waiting[np.argsort(-shares[waiting], kind="stable")]
            still_missing = np.cumsum(shares[order][::-1])[::-1]
            order = order[still_missing >= _MISSED_SHARE]
        # The tiles of a product follow each other, so that it is opened once in a round.
        taken = np.sort(order[:size])
        self._is_waiting[taken] = False
        for index in taken:
            yield int(self._tiles["product"][index]), Window(*self._tiles["window"][index].tolist())

    def _distances(self, rank: int) -> np.ndarray:
        """Give each tile's distance at one of ``_RANKS``, counted from its product's origin."""
        return self._tiles["ranked"][:, rank] - self._origins[self._tiles["product"]]

    def _expected_shares(self, hits: Sequence[Neighbour]) -> np.ndarray:
        """Estimate the share of the final hits that each tile holds.

        Each hit's place is shared equally among all pixels whose approximations are about as near as its own.
        """
        last = hits[-1].distance
        # A hit in a product whose codes are no guide has the full reach.
        own = np.nan_to_num([hit.approximate - self._origins[hit.product] for hit in hits], nan=last)
        reaches = np.sort(np.maximum(own, np.clip(_WIDENING * own, _LEAST_REACH * last, last)))
        # For each rank: the pixels that it stands for, and for each tile the first hit within whose reach they are.
        n_pixels = np.diff(_RANKS, prepend=0)
        first_hits = [
            np.searchsorted(reaches, self._distances(rank)).astype(np.min_scalar_type(len(hits)))
            for rank in range(len(_RANKS))
        ]
        n_tiles = np.array([np.bincount(first_hit, minlength=len(hits) + 1) for first_hit in first_hits])
        n_within = (n_pixels @ n_tiles)[:-1].cumsum()
        pixel_shares = np.append(np.cumsum(1 / np.maximum(n_within, 1)[::-1])[::-1], 0) / len(hits)
        shares = np.zeros(len(self._tiles))
        for n_of_rank, first_hit in zip(n_pixels, first_hits, strict=True):
            shares += n_of_rank * pixel_shares[first_hit]
        return shares
