"""Spectra and classes in the tables of spectral libraries."""

import re

import numpy as np
import pandas as pd

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.reference.class_names import find_class_field, plain_name
from stac_hsi_ae.maps.reference.tables import Table, is_number, read_table

# The spectra (n_spectra, n_bands), their classes, and, if the file has them, their names and the wavelengths
# in its own unit. Last comes where each spectrum is in the file.
Contents = tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray | None, list[str]]

# A header such as 550, "0.55 µm", "550 (nm)", wl_550, or X550 as R writes it. The group is the number.
_WAVELENGTH = (
    r"(?i)^(?:x|wl_?)?(\d(?:[\d.,]| \d{3})*(?:e[-+]?\d+)?)[ _]*[(\[]?(?:[nuμ]m|(?:nano|micro)\w+)?[)\]]?$"
)
_NUMBERED_BAND = r"(?i)b(?:and)?[ _]?\d+"
# A header that was meant as a wavelength.
_GARBLED_WAVELENGTH = re.compile(
    r"""^\W*\d | \d\w?\d | \d[.,]\d          # digits, as in 4OO, ~600 or "about 450"
    | ^\#\w                                  # a spreadsheet's error, such as #REF!
    | ^([\W_]{2,} | \? | -?(nan? | n/a | inf | infinity))$  # a placeholder
    """,
    re.IGNORECASE | re.VERBOSE,
)
# The names of columns, as plain_name spells them.
_WAVELENGTH_COLUMN = r"(?:wave|wvl|lambda|λ|nanomet|micromet).*|wl|[nuμ]m|band"
_NOT_SPECTRA = ("", "fwhm", "bbl", "index")
_NAME_COLUMNS = ("name", "names", "spectranames")
_OTHER_IDENTIFIERS = ("spectrum", "sample", "id")
# Wavelengths step back where detectors overlap, but at less than this share of the steps. A spectrum that
# is mistaken for the header does so all the time.
_MAX_REVERSALS = 0.05


def read_spectra(href: str, field: str | None, argument: str) -> Contents:
    """Read a table with one spectrum in each row, or in each column. See ``read_library``."""
    table = read_table(href)
    header = table.cells.columns
    holds_wavelengths = header.map(plain_name).str.fullmatch(_WAVELENGTH_COLUMN)
    if holds_wavelengths[0] or (holds_wavelengths.any() and not header.str.match(_WAVELENGTH).any()):
        return _from_columns(table, holds_wavelengths)
    return _from_rows(table, field, argument)


def read_classes(href: str, names: list[str], field: str | None, argument: str) -> list[str]:
    """Read the class of each named spectrum from a table, which may have been sorted since it was written."""
    table = read_table(href)
    classes = table.cells.iloc[:, find_class_field(list(table.cells), field, table.name, argument)]
    name_columns = table.cells.loc[:, table.cells.columns.map(plain_name).isin(_NAME_COLUMNS)]
    if name_columns.columns.empty:
        if len(classes) != len(names):
            raise HsiAeError(f"{table.name} has {len(classes)} rows for {len(names)} spectra")
        return list(classes)
    keys, listed = [plain_name(name) for name in names], name_columns.iloc[:, 0].map(plain_name)
    if list(listed) == keys:  # Spectra of one name may then be of different classes.
        return list(classes)
    by_name = classes.groupby(listed)
    is_unclear = by_name.nunique().reindex(keys) != 1
    if is_unclear.any():
        raise HsiAeError(
            f"{table.name} does not give one class to the spectrum {names[is_unclear.argmax()]!r}"
        )
    return list(by_name.first()[keys])


def _from_columns(table: Table, holds_wavelengths: np.ndarray) -> Contents:
    cells, keys = table.cells, table.cells.columns.map(plain_name)
    if len(cells) and not any(map(is_number, cells.iloc[0])):  # a row of units
        cells = cells.iloc[1:]
    has_numbers = [any(map(is_number, column)) for _, column in cells.items()]
    is_spectrum = ~holds_wavelengths & ~keys.isin(_NOT_SPECTRA) & np.array(has_numbers)
    spectra = cells.loc[:, is_spectrum]
    # A column named "band" may hold mere numbers beside the wavelengths, so any other is preferred.
    column = min(np.flatnonzero(holds_wavelengths), key=lambda position: keys[position] == "band")
    # Tables need distinct headers, so the second spectrum of soil is saved as soil.1, soil_2 or "soil 2".
    stems = spectra.columns.str.replace(r"[._ ]+\d+$", "", regex=True)
    classes = stems if stems.nunique() > 1 else spectra.columns
    wavelengths = table.to_numbers(cells.iloc[:, [column]])[:, 0]
    columns = [f"column {position + 1}" for position in np.flatnonzero(is_spectrum)]
    return table.to_numbers(spectra).T, np.array(classes), np.array(spectra.columns), wavelengths, columns


def _from_rows(table: Table, field: str | None, argument: str) -> Contents:
    header = table.cells.columns
    centres = header.str.extract(_WAVELENGTH, expand=False)
    is_band, wavelengths = centres.notna(), None
    if is_band.any():
        wavelengths = _header_wavelengths(table, centres[is_band])
    else:
        is_band = header.str.fullmatch(_NUMBERED_BAND)
    if not is_band.any():
        raise HsiAeError(
            f"{table.name} has no wavelengths in its header, nor a column named wavelength; "
            f"its header starts {', '.join(header[:4])}"
        )
    _refuse_lost_bands(table, is_band, field)
    others = table.cells.loc[:, ~is_band]
    if field or len(others.columns):
        classes = np.array(others.iloc[:, find_class_field(list(others), field, table.name, argument)])
    else:
        classes = np.arange(1, len(others) + 1).astype(str)
    lines = [f"line {line}" for line in others.index]
    spectra = table.to_numbers(table.cells.loc[:, is_band])
    return spectra, classes, _spectrum_names(others), wavelengths, lines


def _spectrum_names(cells: pd.DataFrame) -> np.ndarray | None:
    """Give the column that tells the spectra apart, if there is one."""
    keys = [plain_name(header) for header in cells.columns]
    key = next((key for key in (*_NAME_COLUMNS, *_OTHER_IDENTIFIERS) if key in keys), None)
    return None if key is None else np.array(cells.iloc[:, keys.index(key)])


def _header_wavelengths(table: Table, centres: pd.Index) -> np.ndarray:
    wavelengths = table.to_numbers(pd.DataFrame([list(centres)], [table.header_line], centres))[0]
    rises = np.diff(wavelengths) > 0
    if min(rises.sum(), (~rises).sum()) > _MAX_REVERSALS * len(rises):
        raise HsiAeError(f"the first row of {table.name} is not a header of wavelengths in order")
    return wavelengths


def _refuse_lost_bands(table: Table, is_band: np.ndarray, field: str | None) -> None:
    """Refuse a column of numbers among the bands, or next to them under a garbled wavelength."""
    first, last = np.flatnonzero(is_band)[[0, -1]]
    for position in np.flatnonzero(~is_band):
        name, cells = table.cells.columns[position], table.cells.iloc[:, position]
        holds_numbers = any(cells) and all(map(is_number, filter(None, cells)))
        # Only the first column may have no name, as the index that pandas and R write.
        is_garbled = _GARBLED_WAVELENGTH.search(name) if name else position > 0
        is_suspect = first < position < last or (position in (first - 1, last + 1) and is_garbled)
        if holds_numbers and is_suspect and name != field:
            raise HsiAeError(
                f"{table.name}: column {position + 1} holds numbers, but its header {name!r} is no wavelength"
            )
