"""What the writer and the reader of a product agree on. docs/format.md is the specification."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.codec.decoder import Decoder
from stac_hsi_ae.model.portable import Perceptron

# The names of the residual's sections other than its tiles.
HEADER_SECTION = "scene"
PLAN_SECTION = "plan"
TRAILER_SECTION = "seal"
OTHER_SECTIONS = (HEADER_SECTION, PLAN_SECTION, TRAILER_SECTION)

_MODEL_ID_DIGITS = 16  # hex digits of the model's SHA-256, in its file name and in Items


def tile_section(number: int) -> str:
    """Name the section that holds a tile or, if its bands are in groups, the first of those."""
    return f"t{number}"


def tile_sections(number: int, n_groups: int) -> list[str]:
    """Name the residual's sections that hold a tile's first groups of bands."""
    return [tile_section(number), *(f"{letter}{number}" for letter in ascii_lowercase[1:n_groups])]


@dataclass(frozen=True)
class Tiling:
    """How a scene is cut into tiles, which are numbered row by row from 0.

    Attributes
    ----------
    height, width : int
        The size of the scene.
    rows, columns : int
        The size of a tile. Those at the right and bottom edges are smaller.
    """

    height: int
    width: int
    rows: int
    columns: int

    @classmethod
    def for_shape(cls, n_bands: int, height: int, width: int) -> "Tiling":
        """Choose tiles of about two million samples.

        That is enough to make a tile's overhead vanish, and few enough to stay in the processor's cache.
        """
        if n_bands <= 32:
            return cls(height, width, rows=256, columns=256)
        if n_bands <= 512:
            return cls(height, width, rows=64, columns=128)
        return cls(height, width, rows=16, columns=128)

    @property
    def _tiles_across(self) -> int:
        return math.ceil(self.width / self.columns)

    def __len__(self) -> int:
        return self._tiles_across * math.ceil(self.height / self.rows)

    def __iter__(self) -> Iterator[tuple[int, Window]]:
        """Yield the number and the window of every tile."""
        return self.within(Window(0, 0, self.width, self.height))

    def within(self, window: Window) -> Iterator[tuple[int, Window]]:
        """Yield the number and the whole window of each tile that ``window`` touches."""
        (top, bottom), (left, right) = window.toranges()
        for row in range(top - top % self.rows, bottom, self.rows):
            for column in range(left - left % self.columns, right, self.columns):
                number = row // self.rows * self._tiles_across + column // self.columns
                width = min(self.columns, self.width - column)
                height = min(self.rows, self.height - row)
                yield number, Window(column, row, width, height)


def model_id(decoder: Decoder) -> str:
    """Give the id under which Items and file names refer to a model asset."""
    return decoder.digest[:_MODEL_ID_DIGITS]


def as_perceptron(decoder: Decoder, bands: np.ndarray | slice = slice(None)) -> Perceptron:
    """View the weights of a model asset as a network from float codes to some bands, by default to all."""
    hidden = decoder.hidden.values
    output = decoder.output.values[:, bands]
    # The rows of both matrices stand for a constant, then the codes, and in ``output`` then the hidden units.
    first_hidden = 1 + decoder.n_components
    return Perceptron(
        linear=output[1:first_hidden],
        bias=output[0],
        hidden_weights=hidden[1:],
        hidden_bias=hidden[0],
        output_weights=output[first_hidden:],
    )
