"""Checking a product's asset files: their digests, and errors that say which one is at fault."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.model.portable import MAX_MODEL_BYTES

_DIGEST_DIGITS = 32  # hex digits of a SHA-256 that the format stores


@contextmanager
def naming(key: str, href: storage.Href) -> Iterator[None]:
    """Add an asset's key and href to any failure inside the ``with`` block. A missing file is damage."""
    name = f"the {key} asset {storage.redact(href)}"
    try:
        yield
    except FileNotFoundError:
        raise DamagedError(f"{name} is missing") from None
    except DamagedError as error:
        raise DamagedError(f"{name} is damaged: {error}") from None
    except HsiAeError as error:
        raise HsiAeError(f"{name} cannot be read: {error}") from None


def read_model_file(href: str) -> bytes:
    """Read a model or encoder asset, and refuse one that is too large to be either."""
    size = storage.size(href)
    if size > MAX_MODEL_BYTES:
        raise HsiAeError(f"it holds more than the limit of {MAX_MODEL_BYTES:,} bytes")
    return storage.read_bytes(href, 0, size)


def file_digest(href: storage.Href) -> str:
    """Compute the digest by which a residual knows its codes file."""
    return storage.sha256(href)[:_DIGEST_DIGITS]


def source_digest(tile_hashes: Iterable[int]) -> str:
    """Compute the digest of a source's samples from the value hashes of its tiles, in their order."""
    return hashlib.sha256(np.array(list(tile_hashes), "<u8").tobytes()).hexdigest()[:_DIGEST_DIGITS]
