"""What the writer and the reader of a product must agree on: its tiles, its sections and its decoder."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.codec.decoder import Decoder
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.model.portable import Perceptron

OTHER_SECTIONS = ("scene", "plan", "seal")


@dataclass(frozen=True)
class Tiling:
    """Tiles are numbered row by row."""

    height: int
    width: int
    rows: int
    columns: int

    @classmethod
    def for_shape(cls, bands: int, height: int, width: int) -> "Tiling":
        """About two million samples a tile: enough to make its overhead vanish, few enough to stay in cache."""
        rows, columns = (256, 256) if bands <= 32 else (64, 128) if bands <= 512 else (16, 128)
        return cls(height, width, rows, columns)

    @property
    def across(self) -> int:
        return -(-self.width // self.columns)

    def __len__(self) -> int:
        return self.across * -(-self.height // self.rows)

    def within(self, window: Window) -> Iterator[tuple[int, Window]]:
        """The number and the whole extent of each tile that the window touches."""
        (top, bottom), (left, right) = window.toranges()
        for row in range(top - top % self.rows, bottom, self.rows):
            for column in range(left - left % self.columns, right, self.columns):
                extent = min(self.columns, self.width - column), min(self.rows, self.height - row)
                yield row // self.rows * self.across + column // self.columns, Window(column, row, *extent)


def tile_section(number: int) -> str:
    return f"t{number}"


def model_id(decoder: Decoder) -> str:
    return decoder.digest[:16]


def source_digest(tile_hashes: Iterable[int]) -> str:
    return hashlib.sha256(np.array(list(tile_hashes), "<u8").tobytes()).hexdigest()[:32]


def file_digest(href: storage.Href) -> str:
    return storage.sha256(href)[:32]


def read_asset(href: str, limit: int) -> bytes:
    data = storage.read_bytes(href, 0, min(storage.size(href), limit + 1))
    if len(data) > limit:
        raise HsiAeError(f"it holds more than the limit of {limit:,} bytes")
    return data


@contextmanager
def naming(key: str, href: storage.Href) -> Iterator[None]:
    """Say which asset a failure inside the block is about."""
    name = f"the {key} asset {storage.redact(href)}"
    try:
        yield
    except FileNotFoundError:
        raise DamagedError(f"{name} is missing") from None
    except DamagedError as error:
        raise DamagedError(f"{name} is damaged: {error}") from None
    except HsiAeError as error:
        raise HsiAeError(f"{name} cannot be read: {error}") from None


def float_decoder(decoder: Decoder, bands: np.ndarray | slice = slice(None)) -> Perceptron:
    hidden, output, codes = decoder.hidden.values, decoder.output.values[:, bands], decoder.n_components
    return Perceptron(output[1 : 1 + codes], output[0], hidden[1:], hidden[0], output[1 + codes :])
