"""Spectral libraries, from ENVI's .sli files and from tables."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.reference.tables import (
    Table,
    class_field,
    is_number,
    plain_name,
    read_table,
    same_spelling,
)
from stac_hsi_ae.scene.discovery.names import header_of, samples_of
from stac_hsi_ae.scene.formats.envi.header import read_header, split_list, unbraced
from stac_hsi_ae.scene.formats.envi.reader import DATA_TYPES
from stac_hsi_ae.scene.tags import LARGEST_MICROMETRES, reflectance_factor

_WAVELENGTH = re.compile(
    r"(?:x|wl_?)?(\d[\d.,]*(?:e[-+]?\d+)?)[ _]*[(\[]?(?:[nuμ]m|(?:nano|micro)\w+)?[)\]]?", re.I
)
_GARBLED = re.compile(r"^\W*\d|\d\w?\d|\d[.,]\d|^#\w|^[\W_]{2,}$|^\?$|^-?(nan?|n/a|inf|infinity)$", re.I)
_NUMBERED_BAND = re.compile(r"b(and)?[ _]?\d+", re.I)
_WAVELENGTH_COLUMN = re.compile(r"(wave|wvl|lambda|λ).*|wl|[nuμ]m|band|(nano|micro)met.*")
# Libraries mark deleted channels with -9999, -32768 or -1.23e34.
_FILL_BELOW = -9000


@dataclass(frozen=True, eq=False)
class Library:
    """``spectra`` is (n_spectra, n_bands), NaN where missing; ``classes`` is (n_spectra,).

    ``wavelengths`` are in µm. ``factor`` is the value of reflectance 1, where the file states it.
    """

    spectra: np.ndarray
    classes: np.ndarray
    wavelengths: np.ndarray | None = None
    factor: float | None = None
    name: str = "the library"
    files: tuple[str, ...] = ()


LibrarySource = storage.Readable | Library


def read_library(source: LibrarySource, field: str | None = None, *, argument: str = "field") -> Library:
    """Read a .sli file, whose classes are in a CSV file of the same name or else its names, or a table.

    A table has a spectrum a row under a header of wavelengths, or a spectrum a column beside a column
    of wavelengths. ``field`` names the column of classes, and ``argument`` is its name in messages.
    """
    if isinstance(source, Library):
        return source
    href = storage.href_of(source)
    if not storage.exists(href):
        raise HsiAeError(f"{storage.redact(href)} does not exist")
    try:
        if storage.file_name(href).lower().endswith((".sli", ".hdr", ".lib")):
            library = _read_envi(href, field)
        else:
            library = replace(_from_table(read_table(href), field), files=(href,))
    except HsiAeError as error:
        error.args = (str(error).replace("`field`", f"`{argument}`"),)
        raise
    spectra = np.where(
        np.isfinite(library.spectra) & (library.spectra > _FILL_BELOW), library.spectra, np.nan
    )
    name = storage.file_name(href)
    if not spectra.size:
        raise HsiAeError(f"{name} holds no spectra")
    for problem, found in (("class", library.classes == ""), ("values", np.isnan(spectra).all(axis=1))):
        if found.any():
            raise HsiAeError(f"spectrum {found.argmax() + 1} of {name} has no {problem}")
    wavelengths = library.wavelengths
    if wavelengths is not None:
        if not (wavelengths > 0).all():
            raise HsiAeError(f"{name} has a wavelength that is missing or not positive")
        numbered = np.array_equal(wavelengths, np.arange(1, len(wavelengths) + 1))
        wavelengths = (
            None if numbered else wavelengths / (1000 if wavelengths.max() > LARGEST_MICROMETRES else 1)
        )
    classes = np.array(same_spelling(library.classes))
    return replace(library, spectra=spectra, classes=classes, wavelengths=wavelengths, name=name)


def _from_table(table: Table, field: str | None) -> Library:
    named = [at for at, name in enumerate(table.header) if _WAVELENGTH_COLUMN.fullmatch(plain_name(name))]
    if named and (named[0] == 0 or not any(map(_WAVELENGTH.fullmatch, table.header))):
        # A column of band numbers may stand beside that of wavelengths.
        named.sort(key=lambda at: plain_name(table.header[at]) == "band")
        return _from_columns(table, named)
    return _from_rows(table, field)


def _from_columns(table: Table, wavelength_columns: list[int]) -> Library:
    if not any(map(is_number, table.cells[0])):  # a row of units
        table = table._replace(cells=table.cells[1:], lines=table.lines[1:])
    columns = [
        at
        for at, name in enumerate(table.header)
        if at not in wavelength_columns
        and plain_name(name) not in ("", "fwhm", "bbl", "index")
        and any(map(is_number, table.cells[:, at]))
    ]
    # Tables need distinct headers, so the second spectrum of soil is saved as soil.1, soil_2 or "soil 2".
    names = [table.header[column] for column in columns]
    stems = [re.sub(r"[._ ]+\d+$", "", name) for name in names]
    classes = stems if len(set(stems)) > 1 else names
    return Library(table.numbers(columns).T, np.array(classes), table.numbers(wavelength_columns[:1])[:, 0])


def _from_rows(table: Table, field: str | None) -> Library:
    centres = {at: found[1] for at, name in enumerate(table.header) if (found := _WAVELENGTH.fullmatch(name))}
    columns = list(centres) or [at for at, name in enumerate(table.header) if _NUMBERED_BAND.fullmatch(name)]
    if not columns:
        raise HsiAeError(
            f"{table.where} has no wavelengths in its header, nor a column named wavelength; "
            f"its header starts {', '.join(table.header[:4])}"
        )
    wavelengths = None
    if centres:
        header = Table(
            table.where,
            list(centres.values()),
            np.array([list(centres.values())], object),
            [table.lines[0] - 1],
            table.delimiter,
        )
        wavelengths = header.numbers(range(len(centres)))[0]
        # Detectors overlap a few times, but a spectrum that stands in for a header turns all the time.
        rising = np.diff(wavelengths) > 0
        if min(rising.sum(), (~rising).sum()) > 0.05 * len(rising):
            raise HsiAeError(f"the first row of {table.where} is not a header of wavelengths in order")
    others = [at for at in range(len(table.header)) if at not in columns]
    for at in others:
        name, cells = table.header[at], table.cells[:, at]
        if name == field or not all(map(is_number, cells[cells != ""])) or not any(cells):
            continue
        inside, beside = min(columns) < at < max(columns), at in (min(columns) - 1, max(columns) + 1)
        # Numbers next to the spectra may be ids or classes, but not under a name such as 4OO or #REF!.
        if inside or (beside and _is_garbled(name, at)):
            raise HsiAeError(
                f"{table.where}: column {at + 1} holds numbers, but its header {name!r} is no wavelength"
            )
    classes = np.arange(1, len(table.cells) + 1).astype(str)
    if others or field:
        classes = table.cells[:, others[class_field([table.header[at] for at in others], field, table.where)]]
    return Library(table.numbers(columns), classes, wavelengths)


def _is_garbled(name: str, column: int) -> bool:
    """Whether a header was meant as a wavelength. The first column alone may be a nameless index."""
    return bool(_GARBLED.search(name)) if name else column > 0


def _read_envi(href: str, field: str | None) -> Library:
    name = storage.file_name(href)
    if name.lower().endswith(".hdr"):
        stem = href[: -len(".hdr")].removesuffix(".sli")
        header_href, href = href, f"{stem}.sli" if storage.exists(f"{stem}.sli") else samples_of(href)
    elif (found := header_of(href)) is None:
        raise HsiAeError(f"{name} has no header (.hdr) beside it")
    else:
        header_href = found
    header = {"byte_order": "0", "header_offset": "0", **read_header(header_href)}
    if "library" not in header.get("file_type", "library").lower():
        raise HsiAeError(f"{name} is an {header['file_type']} file, not a spectral library")
    try:
        count, bands, offset = (int(header[key]) for key in ("lines", "samples", "header_offset"))
        dtype = np.dtype("<>"[int(header["byte_order"])] + DATA_TYPES[int(header["data_type"])])
        lists = {
            key: np.array(unbraced(header[key]).replace(",", " ").split(), float).reshape(bands)
            for key in ("wavelength", "bbl")
            if key in header
        }
        ignored = dtype.type(float(header["data_ignore_value"])) if "data_ignore_value" in header else np.nan
    except (KeyError, IndexError, ValueError, OverflowError) as error:
        raise HsiAeError(f"the header of {name} describes no library; missing or wrong: {error}") from None
    size, length = storage.size(href), count * bands * dtype.itemsize
    if min(count, bands, offset) < 0 or size < offset + length:
        raise HsiAeError(
            f"{name} holds {size:,} bytes but its header describes {offset + length:,}; it is incomplete"
        )
    stored = np.frombuffer(storage.read_bytes(href, offset, length), dtype).reshape(count, bands)
    spectra = np.where((stored != ignored) & (lists.get("bbl", 1) != 0), stored.astype(np.float64), np.nan)
    names = split_list(header.get("spectra_names", ""))
    names = names if len(names) == count else [str(number) for number in range(1, count + 1)]
    table = href.removesuffix(Path(href).suffix) + ".csv"
    if storage.exists(table):
        names = _classes_in(read_table(table), names, field)
    elif field:
        raise HsiAeError(f"`field` names a column of {storage.file_name(table)}, which does not exist")
    files = (href, header_href, table)
    return Library(spectra, np.array(names), lists.get("wavelength"), reflectance_factor(header), files=files)


def _classes_in(table: Table, names: list[str], field: str | None) -> list[str]:
    """The class of each named spectrum, from a table that may have been sorted since it was written."""
    classes = list(table.cells[:, class_field(table.header, field, table.where)])
    wanted = [plain_name(name) for name in names]
    named = [
        at for at, name in enumerate(table.header) if plain_name(name) in ("name", "names", "spectranames")
    ]
    listed = [plain_name(name) for name in table.cells[:, named[0]]] if named else wanted
    if listed == wanted and len(classes) == len(names):
        return classes
    if not named:
        raise HsiAeError(f"{table.where} has {len(classes)} rows for {len(names)} spectra")
    by_name: dict[str, set[str]] = {}
    for name, its_class in zip(listed, classes, strict=True):
        by_name.setdefault(name, set()).add(its_class)
    for name, key in zip(names, wanted, strict=True):
        if len(by_name.get(key, ())) != 1:
            raise HsiAeError(f"{table.where} does not give one class to the spectrum {name!r}")
    return [min(by_name[key]) for key in wanted]
