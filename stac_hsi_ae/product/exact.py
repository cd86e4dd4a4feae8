"""The asset ``exact``, which makes a lossy product lossless. docs/format-exact.md is the specification."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

import numpy as np
from xxhash import xxh3_64_intdigest

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.provenance import EXACT_KEY
from stac_hsi_ae.codec import container
from stac_hsi_ae.codec.exact_layer import LayerPlan
from stac_hsi_ae.codec.plan import Plan
from stac_hsi_ae.codec.stored_tile import hash_values
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.product.assets import naming, source_digest
from stac_hsi_ae.product.format import PLAN_SECTION, TRAILER_SECTION, tile_section

LAYER_FILE = "exact.hsx"
_N_OTHER_SECTIONS = 2  # the plan and the trailer


class LayerError(HsiAeError):
    """An exact layer that is missing, unreadable, damaged or another product's, so that it is not applied.

    Parameters
    ----------
    reason : str
        What is wrong with it.
    """

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.reason}; bring the file back, or pass `exact=False` to work with the lossy values"


class DamagedLayerError(LayerError, DamagedError):
    """A ``LayerError`` that is the fault of the stored bytes, and not of a server or a permission."""


@contextmanager
def naming_layer(href: str) -> Iterator[None]:
    """Turn any failure to read a layer inside the ``with`` block into a ``LayerError``."""
    try:
        with naming(EXACT_KEY, href):
            yield
    except DamagedError as error:
        raise DamagedLayerError(str(error)) from None
    except HsiAeError as error:
        raise LayerError(str(error)) from None
    except OSError as error:
        raise LayerError(storage.redact(f"the {EXACT_KEY} asset {href} cannot be read: {error}")) from None


class LayerWriter:
    """Writes an exact layer tile by tile, in any order.

    Parameters
    ----------
    file : binary file
        An empty file that can seek.
    plan : LayerPlan
        The plan that the tiles are coded with.
    n_tiles : int
        The number of tiles that will be added.

    Attributes
    ----------
    source_hashes : list of int
        The value hash of the source's samples, for each tile.
    """

    def __init__(self, file: BinaryIO, plan: LayerPlan, n_tiles: int) -> None:
        self._container = container.ContainerWriter(file, container.EXACT, n_tiles + _N_OTHER_SECTIONS)
        self._container.add(PLAN_SECTION, plan.to_bytes())
        self.source_hashes = [0] * n_tiles

    def add(self, number: int, payload: bytes, source_hash: int) -> None:
        """Add a tile, with the value hash of the source's samples."""
        self._container.add(tile_section(number), payload)
        self.source_hashes[number] = source_hash

    def finish(self, residual_trailer: bytes) -> None:
        """Tie the layer to the residual that has this trailer, once every tile has been added."""
        hashes = np.array([xxh3_64_intdigest(residual_trailer), *self.source_hashes], "<u8")
        self._container.add(TRAILER_SECTION, hashes.tobytes())
        self._container.finish()


class ExactLayer:
    """Reads an exact layer tile by tile.

    Parameters
    ----------
    href : str
        The path or URL of its file.
    plan : Plan
        The plan of the residual that it adds to.
    n_tiles : int
        The number of that residual's tiles.
    """

    def __init__(self, href: str, plan: Plan, n_tiles: int) -> None:
        self._container = container.Container(
            partial(storage.read_bytes, href), storage.size(href), container.EXACT
        )
        trailer = self._container.read(TRAILER_SECTION)
        if len(trailer) != 8 * (1 + n_tiles):
            raise DamagedError("it belongs to another product")
        self.size = self._container.size
        self._residual_hash, *self._source_hashes = np.frombuffer(trailer, "<u8").tolist()
        self._plan = LayerPlan.from_bytes(self._container.read(PLAN_SECTION), plan)

    def check_belongs(self, residual_trailer: bytes, digest: str) -> None:
        """Refuse the layer unless it was written for this residual, and gives the source of this digest."""
        is_same_residual = self._residual_hash == xxh3_64_intdigest(residual_trailer)
        if not is_same_residual or source_digest(self._source_hashes) != digest:
            raise DamagedError("it belongs to another product")

    def check_sections(self) -> None:
        """Hold every tile's section to its checksum, without decoding it."""
        for number in range(len(self._source_hashes)):
            self._container.read(tile_section(number))

    def apply(self, number: int, decoded: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        """Turn a tile's decoded samples (band, row, column) into the source's, or raise ``DamagedError``."""
        samples = self._plan.decode(self._container.read(tile_section(number)), decoded)
        if hash_values(samples, mask) != self._source_hashes[number]:
            raise DamagedError("a tile does not decode to the source's values")
        return samples
