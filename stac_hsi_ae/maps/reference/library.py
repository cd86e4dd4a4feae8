"""Spectral libraries, from ENVI's .sli files and from tables."""

import unicodedata
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.reference.class_names import unify_spelling
from stac_hsi_ae.maps.reference.library_checks import check_units, refuse_summaries
from stac_hsi_ae.maps.reference.side_files import find_side_files
from stac_hsi_ae.scene.discovery.names import header_of, samples_of
from stac_hsi_ae.scene.formats.envi.header import DATA_TYPES, read_header, split_list, unbraced
from stac_hsi_ae.scene.metadata import Band
from stac_hsi_ae.scene.tags import LARGEST_MICROMETRES, interpret_bands, reflectance_factor

_ENVI_SUFFIXES = (".sli", ".hdr", ".lib")
# Libraries mark deleted channels with -9999, -32768 or -1.23e34, so values up to this one are missing.
_MAX_FILL_VALUE = -9000
_NANOMETRES_PER_MICROMETRE = 1000
# The classes, and the names of spectra, that a message lists before it trails off.
_LISTED_NAMES = 8


@dataclass(frozen=True, eq=False)
class Library:
    """Reference spectra with their classes.

    Attributes
    ----------
    spectra : ndarray of shape (n_spectra, n_bands)
        The values, with NaN where one is missing.
    classes : ndarray of str of shape (n_spectra,)
        The class of each spectrum.
    wavelengths : ndarray of shape (n_bands,) or None
        The centre of each band in µm. Without them, bands are matched to a scene's by position.
    factor : float or None
        The value of a reflectance of 1, where the file states it.
    name : str
        What messages call the library.
    files : tuple of str
        Every file that was read.
    spectrum_names : ndarray of str of shape (n_spectra,) or None
        The name of each spectrum, where the file has them.
    """

    spectra: np.ndarray
    classes: np.ndarray
    wavelengths: np.ndarray | None = None
    factor: float | None = None
    name: str = "the library"
    files: tuple[str, ...] = ()
    spectrum_names: np.ndarray | None = None

    def rows_named(self, name: str) -> np.ndarray:
        """Mark the spectra of the class ``name``, or else those of that name. Case and spacing may differ."""
        labels = {"classes": self.classes}
        if self.spectrum_names is not None and not np.array_equal(self.spectrum_names, self.classes):
            labels["spectra"] = self.spectrum_names
        for spelling in (str.strip, _loose_spelling):
            for column in labels.values():
                rows = np.array([spelling(str(label)) == spelling(name) for label in column])
                if rows.any():
                    return rows
        choices = "; ".join(f"its {kind} are {_listed(column)}" for kind, column in labels.items())
        raise HsiAeError(
            f"{self.name} has no class or spectrum {name!r}; {choices}; `field` names another column of classes"
        )


def _loose_spelling(name: str) -> str:
    words = unicodedata.normalize("NFC", name).replace("_", " ").casefold().split()
    return " ".join(words).rstrip(".")


def _listed(labels: np.ndarray) -> str:
    distinct = list(dict.fromkeys(map(str, labels)))
    return ", ".join(distinct[:_LISTED_NAMES]) + (", ..." if len(distinct) > _LISTED_NAMES else "")


# What a user may pass as a library: a path, a URL, an open binary file or a Library.
LibrarySource = storage.Readable | Library


def read_library(
    source: LibrarySource, field: str | None = None, *, argument: str = "field", is_absorption: bool = False
) -> Library:
    """Read a spectral library.

    Parameters
    ----------
    source : str, path-like, open binary file or Library
        An ENVI library (.sli, .lib or its .hdr), whose classes are in a CSV file of the same name or else
        are the names of its spectra. Or a table, with a spectrum in each row under a header of wavelengths,
        or a spectrum in each column beside a column of wavelengths. A Library is returned as it is.
    field : str, optional
        The column that holds the classes. By default it is one with a name such as ``class``.
    argument : str, default="field"
        The name under which the user passed ``field``, for messages.
    is_absorption : bool, default=False
        Whether the spectra are gases' coefficients of absorption, which need not be on one scale.

    Returns
    -------
    Library
        The spectra, with their wavelengths in µm and one spelling for each class.
    """
    if isinstance(source, Library):
        return source
    href = storage.href_of(source)
    if not storage.exists(href):
        raise HsiAeError(f"{storage.redact(href)} does not exist")
    name = storage.file_name(href)
    if name.lower().endswith(_ENVI_SUFFIXES):
        library = _read_envi(href, field, argument)
        places = [f"spectrum {number}" for number in range(1, len(library.spectra) + 1)]
    else:
        from stac_hsi_ae.maps.reference.library_tables import read_spectra  # pandas is slow to import

        spectra, classes, names, wavelengths, places = read_spectra(href, field, argument)
        library = Library(spectra, classes, wavelengths, files=(href,), spectrum_names=names)
    library = _check_and_tidy(library, name)

    rows = [f"{name}, {place}" for place in places]
    labels = [each for each in (library.classes, library.spectrum_names) if each is not None]
    refuse_summaries(library.spectra, labels, rows)
    if not is_absorption:
        check_units(library.spectra, library.wavelengths, labels[-1], rows)
    return library


def _check_and_tidy(library: Library, name: str) -> Library:
    is_present = np.isfinite(library.spectra) & (library.spectra > _MAX_FILL_VALUE)
    if not is_present.size:
        raise HsiAeError(f"{name} holds no spectra")
    for part, lacking in (("class", library.classes == ""), ("values", ~is_present.any(axis=1))):
        if lacking.any():
            raise HsiAeError(f"spectrum {lacking.argmax() + 1} of {name} has no {part}")
    return replace(
        library,
        spectra=np.where(is_present, library.spectra, np.nan),
        classes=np.array(unify_spelling(library.classes)),
        wavelengths=None if library.wavelengths is None else _in_micrometres(library.wavelengths, name),
        name=name,
    )


def _in_micrometres(wavelengths: np.ndarray, name: str) -> np.ndarray | None:
    """Convert wavelengths in nm or µm to µm. Band numbers 1, 2, 3 and so on give None."""
    if not (wavelengths > 0).all():
        raise HsiAeError(f"{name} has a wavelength that is missing or not positive")
    if np.array_equal(wavelengths, np.arange(1, len(wavelengths) + 1)):
        return None
    if wavelengths.max() > LARGEST_MICROMETRES:
        return wavelengths / _NANOMETRES_PER_MICROMETRE
    return wavelengths


def _read_envi(href: str, field: str | None, argument: str) -> Library:
    samples_href, header_href = _find_envi_pair(href)
    header = read_header(header_href)
    spectra, wavelengths = _read_envi_samples(samples_href, header)
    names = split_list(header.get("spectra_names", ""))
    if len(names) != len(spectra):
        names = [str(number) for number in range(1, len(spectra) + 1)]
    classes = names
    table_name = f"{PurePath(storage.file_name(samples_href)).stem}.csv"
    tables = find_side_files(samples_href, [table_name])
    if tables:
        from stac_hsi_ae.maps.reference.library_tables import read_classes  # pandas is slow to import

        classes = read_classes(tables[0], names, field, argument)
    elif field:
        raise HsiAeError(f"`{argument}` names a column of {table_name}, which does not exist")
    files = (samples_href, header_href, *tables)
    factor = reflectance_factor(header)
    return Library(
        spectra, np.array(classes), wavelengths, factor, files=files, spectrum_names=np.array(names)
    )


def _find_envi_pair(href: str) -> tuple[str, str]:
    """Find the file of samples and the header, of which ``href`` is one."""
    name = storage.file_name(href)
    if name.lower().endswith(".hdr"):
        stem = PurePath(name).stem.removesuffix(".sli")
        found = find_side_files(href, [f"{stem}.sli"])
        return found[0] if found else samples_of(href), href
    header_href = header_of(href)
    if header_href is None:
        raise HsiAeError(f"{name} has no header (.hdr) beside it")
    return href, header_href


def _read_envi_samples(href: str, header: dict[str, str]) -> tuple[np.ndarray, np.ndarray | None]:
    """Read the spectra, with NaN in bad bands and for the ignored value, and their wavelengths."""
    name = storage.file_name(href)
    if "library" not in header.get("file_type", "library").lower():
        raise HsiAeError(f"{name} is an {header['file_type']} file, not a spectral library")
    try:
        # A library is stored as an image of one band, with a spectrum in each line.
        n_spectra, n_bands = int(header["lines"]), int(header["samples"])
        offset = int(header.get("header_offset", 0))
        byte_order = {0: "<", 1: ">"}[int(header.get("byte_order", 0))]
        dtype = np.dtype(byte_order + DATA_TYPES[int(header["data_type"])])
        wavelengths = _band_list(header, "wavelength", n_bands)
        good_bands = _band_list(header, "bbl", n_bands)
        ignored = dtype.type(float(header["data_ignore_value"])) if "data_ignore_value" in header else np.nan
    except (KeyError, ValueError, OverflowError) as error:
        raise HsiAeError(f"the header of {name} describes no library; missing or wrong: {error}") from None
    size, length = storage.size(href), n_spectra * n_bands * dtype.itemsize
    if min(n_spectra, n_bands, offset) < 0 or size < offset + length:
        raise HsiAeError(
            f"{name} holds {size:,} bytes but its header describes {offset + length:,}; it is incomplete"
        )
    stored = np.frombuffer(storage.read_bytes(href, offset, length), dtype).reshape(n_spectra, n_bands)
    spectra = np.where(stored == ignored, np.nan, stored.astype(np.float64))
    if good_bands is not None:
        spectra[:, good_bands == 0] = np.nan
    if wavelengths is None or (wavelengths > 0).all():
        # The header may state a unit, or have its list under another key.
        centres = [band.wavelength for band in interpret_bands([Band()] * n_bands, header)]
        wavelengths = None if None in centres else np.array(centres)
    return spectra, wavelengths


def _band_list(header: dict[str, str], key: str, n_bands: int) -> np.ndarray | None:
    if key not in header:
        return None
    return np.array(unbraced(header[key]).replace(",", " ").split(), float).reshape(n_bands)
