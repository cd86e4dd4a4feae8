"""Tables of text as spreadsheets save them, and the column that holds classes."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError

MAX_TABLE_BYTES = 256 << 20
_DELIMITERS = ",;\t|"
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_SPACED_NUMBER = re.compile(r"[-+]?\d{1,3}( \d{3})+([.,]\d+)?")
# 1.234 and 1,234 are a thousand times apart, depending on who wrote them.
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_WRITTEN_WITH = {
    ".": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?(e[-+]?\d+)?", re.IGNORECASE),
    ",": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?(e[-+]?\d+)?", re.IGNORECASE),
}
_BLANKS = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")
_CLASS_FIELDS = ("class", "classname", "classes", "label", "category", "landcover", "cover", "level1")
_OWN_FIELDS = ("name", "names", "spectranames", "spectrum", "id", "fid", "objectid", "index", "")


class Table(NamedTuple):
    """``cells`` is (n_rows, n_columns) of text, and ``lines`` holds each row's line in the file."""

    where: str
    header: list[str]
    cells: np.ndarray
    lines: list[int]
    delimiter: str

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """The columns as floats, NaN where blank. The other cells say what the mark in 1,234 means."""
        cells = self.cells[:, columns]
        values = np.full(cells.shape, np.nan)
        marks = {mark for text in cells.flat if (mark := _decimal_mark(text))}
        if not marks and self.delimiter == ",":
            marks = {"."}
        for (row, column), text in np.ndenumerate(cells):
            if text.lower() in _BLANKS:
                continue
            mark = _decimal_mark(text) or (min(marks) if len(marks) == 1 else ".")
            if len(marks) != 1 and _AMBIGUOUS.fullmatch(text):
                problem = (
                    "may have a decimal or a thousands mark; save the file with commas between its cells"
                )
            elif not is_number(text) or not _WRITTEN_WITH[mark].fullmatch(text):
                problem = "is not a number"
            else:
                values[row, column] = float(text.replace("." if mark == "," else ",", "").replace(",", "."))
                continue
            name = self.header[columns[column]]
            raise HsiAeError(f"{self.where}, line {self.lines[row]}, column {name!r}: {text!r} {problem}")
        return values


def read_table(href: storage.Href) -> Table:
    """Read delimited UTF-8 text, without its title, comments, and empty rows and columns."""
    where = storage.file_name(href)
    if storage.size(href) > MAX_TABLE_BYTES:
        raise HsiAeError(f"{where} is larger than the limit of {MAX_TABLE_BYTES:,} bytes")
    try:
        text = unicodedata.normalize("NFKC", storage.read_bytes(href).decode("utf-8-sig"))
        delimiter = max(_DELIMITERS, key=lambda each: _likeness(_rows(text[: 1 << 16], each)))
        rows = _rows(text, delimiter)
    except UnicodeDecodeError:
        raise HsiAeError(f"{where} is not UTF-8 text; save it as CSV UTF-8") from None
    except csv.Error as error:
        raise HsiAeError(f"{where} is not a table: {error}") from None
    filled = {line: sum(map(bool, row)) for line, row in rows.items()}
    most = max(filled.values(), default=0)
    lines = [line for line in rows if filled[line] > 1 or most == 1]
    lines = lines[next((at for at, line in enumerate(lines) if 2 * filled[line] > most), 0) :]
    if len(lines) < 2:
        raise HsiAeError(f"{where} holds no table: it needs a header and at least one row")
    header = rows[lines[0]]
    lines = [line for line in lines[1:] if rows[line] != header]
    for line in lines:
        if any(rows[line][len(header) :]) or any(header[len(rows[line]) :]):
            raise HsiAeError(f"{where}, line {line}: {len(rows[line])} cells under a header of {len(header)}")
    cells = np.array([(rows[line] + [""] * len(header))[: len(header)] for line in lines], object)
    cells = cells.reshape(len(lines), len(header))
    used = [column for column, name in enumerate(header) if name or any(cells[:, column])]
    return Table(where, [header[column] for column in used], cells[:, used], lines, delimiter)


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def class_field(names: Sequence[str], field: str | None, where: str) -> int:
    """The place of ``field``, or else of the one among ``names`` that plainly holds classes."""
    keys = [plain_name(name) for name in names]
    if field is None:
        others = [key for key in keys if key not in _OWN_FIELDS] or [key for key in keys if "name" in key]
        wanted = [key for key in _CLASS_FIELDS if key in keys][:1] or others or keys
    else:
        wanted = [key for key in keys if key == plain_name(field)]
    if len(wanted) != 1 or keys.count(wanted[0]) > 1:
        problem = f"has no one field {field!r}" if field else "does not say which field holds the classes"
        raise HsiAeError(
            f"{where} {problem}; pass `field` with one of: {', '.join(names) or '(it has none)'}"
        )
    return keys.index(wanted[0])


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def same_spelling(names: Iterable[str]) -> list[str]:
    """Names that differ only in case or spacing, each spelled as it first was."""
    first: dict[str, str] = {}
    spaced = (" ".join(name.split()) for name in names)
    return [first.setdefault(name.casefold().rstrip("."), name) for name in spaced]


def _rows(text: str, delimiter: str) -> dict[int, list[str]]:
    """The rows that hold something, by line. A row that starts with # is a comment, unless it is a header."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = {}
    for row in reader:
        if any(cells := [_tidy(cell) for cell in row]):
            rows[reader.line_num] = cells
    width = max(map(len, rows.values()), default=0)
    return {line: row for line, row in rows.items() if not row[0].startswith("#") or len(row) == width}


def _tidy(cell: str) -> str:
    cell = cell.strip().replace("\N{MINUS SIGN}", "-")
    return cell.replace(" ", "") if " " in cell and _SPACED_NUMBER.fullmatch(cell) else cell


def _likeness(rows: dict[int, list[str]]) -> tuple[int, int]:
    """How much like a table the rows are: by their cells that are numbers, and then by all their cells."""
    cells = [cell for row in rows.values() if len(row) > 1 for cell in row]
    return sum(map(is_number, cells)), len(cells)


def _decimal_mark(text: str) -> str | None:
    """The decimal mark that a number proves to be in use, if it proves one."""
    if not is_number(text) or _AMBIGUOUS.fullmatch(text):
        return None
    fitting = [mark for mark, pattern in _WRITTEN_WITH.items() if pattern.fullmatch(text)]
    return fitting[0] if len(fitting) == 1 else None
