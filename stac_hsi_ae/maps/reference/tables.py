"""Tables of text as spreadsheets save them, and the numbers in them."""

import csv
import io
import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError

MAX_TABLE_BYTES = 256 << 20
# Short rows are padded to the longest, so a small file could otherwise take any amount of memory.
MAX_TABLE_CELLS = 64_000_000
# The delimiter is chosen on this many characters from the start.
_SNIFFED_CHARACTERS = 1 << 16
_DELIMITERS = ",;\t|"
_MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")

# A cell that is meant as a number, whether or not its marks are in their right places.
_NUMBER_LIKE = re.compile(r"[-+]?(\d([\d.,]| \d{3})*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)


class Table(NamedTuple):
    """A table whose ``cells`` are text, under the header's names and indexed by their line in the file."""

    name: str
    cells: pd.DataFrame
    header_line: int
    delimiter: str

    def to_numbers(self, cells: pd.DataFrame) -> np.ndarray:
        """Convert some of the cells to floats, with NaN for missing values.

        The decimal mark is the one under which all of them are numbers. If both are, as for 1,234, only a
        table with commas between its cells is known to use the point.
        """
        texts = pd.Series(cells.to_numpy().ravel(), dtype="string[pyarrow]")
        is_present = ~texts.str.lower().isin(_MISSING).to_numpy(bool)
        with_point, with_comma = (
            _parse(texts, decimal=".", thousands=","),
            _parse(texts, decimal=",", thousands="."),
        )
        values = min(with_point, with_comma, key=lambda reading: np.isnan(reading).sum())
        wrong = is_present & np.isnan(values)
        problem = "is not a number, or not written like the others"
        if self.delimiter != "," and not (np.isnan(with_point) | np.isnan(with_comma))[is_present].any():
            wrong = is_present & (with_point != with_comma)
            problem = "may have a decimal or a thousands mark; save the file with commas between its cells"
        if wrong.any():
            row, column = divmod(wrong.argmax(), cells.shape[1])
            place = f"{self.name}, line {cells.index[row]}, column {cells.columns[column]!r}"
            raise HsiAeError(f"{place}: {cells.iat[row, column]!r} {problem}")
        return values.reshape(cells.shape)


def read_table(href: str, *, verbatim: bool = False) -> Table:
    """Read delimited UTF-8 text, without its title, comments, repeated headers and empty rows and columns.

    With ``verbatim``, cells are not made ``plain_text``, and a whole row with one filled cell is no comment.
    """
    name = storage.file_name(href)
    if storage.size(href) > MAX_TABLE_BYTES:
        raise HsiAeError(f"{name} is larger than the limit of {MAX_TABLE_BYTES:,} bytes")
    try:
        text = storage.read_bytes(href).decode("utf-8-sig")
        text = text if verbatim else plain_text(text)
        delimiter = max(_DELIMITERS, key=lambda each: _count_cells(text[:_SNIFFED_CHARACTERS], each))
        rows = _split(text, delimiter)
    except UnicodeDecodeError:
        raise HsiAeError(f"{name} is not UTF-8 text; save it as CSV UTF-8") from None
    except csv.Error as error:
        raise HsiAeError(f"{name} is not a table: {error}") from None
    width = max(map(len, rows.values()), default=0)
    if len(rows) * width > MAX_TABLE_CELLS:
        raise HsiAeError(f"{name} is larger than the limit of {MAX_TABLE_CELLS:,} cells")

    # A cell beyond the end of its row is None, and an empty one is "".
    padded = [[*row, *[None] * (width - len(row))] for row in rows.values()]
    cells = pd.DataFrame(padded, index=list(rows), dtype=object)
    n_filled = cells.astype(bool).sum(axis=1)
    is_note = (n_filled == 1) & (n_filled.max() > 1) & (cells.isna().any(axis=1) | (not verbatim))
    is_below_title = (n_filled > n_filled.max() / 2).cummax()
    cells = cells[is_below_title & ~is_note]
    if len(cells) < 2:
        raise HsiAeError(f"{name} holds no table: it needs a header and at least one row")
    header = cells.iloc[0]
    is_ragged = ((cells.astype(bool) & header.isna()) | (cells.isna() & header.astype(bool))).any(axis=1)
    if is_ragged.any():
        line = is_ragged.idxmax()
        raise HsiAeError(f"{name}, line {line}: {len(rows[line])} cells under a header of {header.count()}")
    cells = cells.loc[:, cells.astype(bool).any()]
    cells = cells.where(cells.notna(), "")
    names = cells.iloc[0]
    body = cells[cells.ne(names).any(axis=1)].set_axis(pd.Index(list(names), dtype=object), axis="columns")
    return Table(name, body, cells.index[0], delimiter)


def plain_text(text: str) -> str:
    """Replace typographic digits, spaces and signs with the plain ones."""
    return unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")


def is_number(text: str) -> bool:
    """Tell whether a cell looks like a number, with either decimal mark."""
    return bool(_NUMBER_LIKE.fullmatch(text))


def _parse(texts: pd.Series, decimal: str, thousands: str) -> np.ndarray:
    """Read numbers with these marks, giving NaN for any other text. A space may group thousands too.

    The groups are checked, because pandas's own ``thousands`` would read 0,5 as 5.
    """
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands} ]\d{{3}})+)"
    number = rf"[-+]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
    numbers = texts.where(texts.str.fullmatch(number), "nan")
    plain = numbers.str.replace(thousands, "").str.replace(" ", "").str.replace(decimal, ".")
    return plain.to_numpy(float)


def _split(text: str, delimiter: str) -> dict[int, list[str]]:
    """Split text into the rows that hold something, by line. A short row that starts with # is a comment.

    ``pandas.read_csv`` would hide the lines' numbers, and whether a row is short or ends in empty cells.
    """
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = {}
    for row in reader:
        if "".join(row).strip():
            rows[reader.line_num] = [cell.strip() for cell in row]
    width = max(map(len, rows.values()), default=0)
    return {line: row for line, row in rows.items() if len(row) == width or not row[0].startswith("#")}


def _count_cells(text: str, delimiter: str) -> tuple[int, int]:
    """Count the numbers and all the cells that a delimiter gives. The right one gives the most."""
    cells = [cell for row in _split(text, delimiter).values() if len(row) > 1 for cell in row]
    return sum(map(is_number, cells)), len(cells)
