"""What the names of files say about them, and which belong together."""

import glob
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.storage.hrefs import WEB_SCHEMES

# The file in which ``restore`` says how the files of its folder differ from the originals.
RESTORE_RECORD = "stac-hsi-ae-restored.json"

ENVI_SUFFIXES = ("", ".img", ".dat", ".bsq", ".bil", ".bip", ".raw", ".bin", ".envi")
TIFF_SUFFIXES = (".tif", ".tiff")
RASTER_SUFFIXES = (*TIFF_SUFFIXES, ".jp2")
ARCHIVE_SUFFIXES = (".zip", ".npz", ".tar", ".tgz", ".tar.gz")
ARRAY_SUFFIXES = (".npy", ".mat", ".h5", ".hdf5", ".he5", ".nc", ".nc4")
ZARR_SUFFIX = ".zarr"
# The files that describe a Zarr group or array: that of format 3, and those of format 2.
ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata")
# GDAL's statistics and metadata, overviews and mask. Each is added to the whole name of its raster.
SIDECAR_SUFFIXES = (".aux.xml", ".ovr", ".msk")
_HEADER_SUFFIXES = (".hdr", ".HDR", ".Hdr")
_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")
_TEXT_SUFFIXES = (".hdr", ".vrt", ".xml", ".txt", ".csv", ".json", ".prj", ".qml", ".md5", ".log")
# Overviews, masks, ENVI's statistics and pyramids, and zip files.
_OTHER_BINARY_SUFFIXES = (".ovr", ".msk", ".sta", ".enp", ".zip", ".npz")
_NOT_ENVI_SUFFIXES = (
    RASTER_SUFFIXES + ARRAY_SUFFIXES + _PICTURE_SUFFIXES + _TEXT_SUFFIXES + _OTHER_BINARY_SUFFIXES
)
_BAND_FILE = re.compile(
    r"""
    (?P<start>(|.*[_. -])(b|band[_ -]?))
    (?P<number>\d{1,4})
    (?P<variant>a|_vcid_\d)?  # Sentinel-2's B8A, and the two gains of Landsat 7's band 6
    (?P<end>([_.-].*)?\.(tiff?|jp2))
    """,
    re.IGNORECASE | re.VERBOSE,
)


class BandFile(NamedTuple):
    """The file of one band. Those of a scene sort in the order of their bands."""

    number: int
    variant: str  # what follows the number, such as the A of B8A
    name: str
    pattern: str  # the name that the scene's files share, with * for the band


def band_file(name: str) -> BandFile | None:
    """Parse a name such as ``LC08_B4.TIF``, or give None if it is not that of one band."""
    match = _BAND_FILE.fullmatch(name)
    if match is None:
        return None
    pattern = f"{match['start']}*{match['end'].lower()}"
    return BandFile(int(match["number"]), (match["variant"] or "").upper(), name, pattern)


def pattern_stem(pattern: str) -> str:
    """Give what the names of a scene's band files start with: ``LC08`` for ``LC08_B*.tif``."""
    return re.sub(r"[_. -]?(b|band[_ -]?)\*.*", "", pattern, flags=re.I)


def words_of(name: str) -> frozenset[str]:
    """Split a name, without the suffix of a format, into its runs of letters and digits, in lower case."""
    stem, suffix = os.path.splitext(name.lower().removesuffix(".gz"))
    is_format = suffix in ENVI_SUFFIXES + RASTER_SUFFIXES + ARRAY_SUFFIXES
    return frozenset(re.findall(r"[^\W_]+", stem if is_format else stem + suffix))


def may_hold_samples(name: str) -> bool:
    """Tell whether the name could be that of an ENVI file, which may have any suffix but a known one."""
    return not name.lower().endswith(_NOT_ENVI_SUFFIXES)


def item_in(folder: Path) -> Path | None:
    """Find the Item of a local folder that holds one product."""
    item = folder / f"{folder.name}.json"
    # A folder of rasters may also hold a JSON file of its own name, so a product is known by its residual.
    return item if item.is_file() and any(folder.glob("residual*")) else None


def is_zarr_store(href: storage.Href) -> bool:
    """Tell whether an href is a Zarr store: a local folder with Zarr's metadata, or a URL that ends in .zarr."""
    if storage.is_remote(href):
        return storage.file_name(href).lower().endswith(ZARR_SUFFIX)
    return any(os.path.isfile(os.path.join(href, name)) for name in ZARR_METADATA)


def enclosing_store(href: storage.Href) -> str | None:
    """Find the outermost Zarr store that an href is, or lies in."""
    if storage.is_remote(href):
        found = re.match(rf".*?{re.escape(ZARR_SUFFIX)}(?=/|$)", str(href), re.IGNORECASE)
        return found[0] if found else None
    path = Path(os.path.realpath(href))
    return next((str(folder) for folder in (*reversed(path.parents), path) if is_zarr_store(folder)), None)


def in_folder(folder: str, path: str) -> str:
    """Give the URL of a file at any depth of a remote folder. A web URL keeps its password and its query."""
    if storage.scheme_of(folder) in WEB_SCHEMES:
        parts = urlsplit(folder)
        return parts._replace(path=f"{parts.path.rstrip('/')}/{quote(path)}").geturl()
    return f"{folder.rstrip('/')}/{path}"


def header_of(href: str) -> str | None:
    """Find the .hdr file beside a file of samples: x.img.hdr, or else x.hdr."""
    candidates = header_names(storage.file_name(href))
    if storage.is_remote(href):
        # Each try is a request, so the usual spelling of every stem goes before the rare ones.
        candidates.sort(key=lambda name: _HEADER_SUFFIXES.index(name[-len(".hdr") :]))
    return _first_sibling(href, candidates)


def header_names(name: str) -> list[str]:
    """List the names that the header of a file may have, the first of which counts."""
    unzipped = name.removesuffix(".gz")
    stems = dict.fromkeys([name, unzipped, Path(unzipped).stem])
    return [stem + end for stem in stems for end in _HEADER_SUFFIXES]


def described_by(header: storage.Href) -> list[str]:
    """List the files beside a header that it may describe. A server cannot be listed, so it gives at most one."""
    header = storage.href_of(header)
    stem = Path(storage.file_name(header)).stem
    ends = [*ENVI_SUFFIXES, *(f"{end}.gz" for end in ENVI_SUFFIXES)]
    if storage.is_remote(header):
        found = _first_sibling(header, [stem + end for end in ends])
        return [found] if found else []
    named_alike = sorted(Path(header).parent.glob(f"{glob.escape(stem)}*"))
    files = [file for file in named_alike if file.is_file() and _has_header(file, header)]
    usual = [file for file in files if file.name[len(stem) :].lower() in ends]
    unusual = [file for file in files if may_hold_samples(file.name)]
    tiffs = [file for file in files if file.suffix.lower() in TIFF_SUFFIXES]
    return [str(file) for file in usual or unusual or tiffs]


def samples_of(header: str) -> str:
    """Find the one file of samples beside a header, and refuse a header that has none or several."""
    found = described_by(header)
    if not found:
        stem = Path(storage.file_name(header)).stem
        raise HsiAeError(f"{storage.redact(header)} has no file of samples beside it, such as {stem}.img")
    if len(found) > 1:
        names = " and ".join(map(storage.file_name, found))
        raise HsiAeError(f"{storage.redact(header)} could describe {names}; name the one that you mean")
    return found[0]


def _has_header(file: Path, header: str) -> bool:
    own = header_of(str(file))
    return own is not None and os.path.samefile(own, header)


def _first_sibling(href: str, names: Sequence[str]) -> str | None:
    """Find the first of these names that is a file beside ``href``."""
    for name in names:
        if _is_file(sibling := storage.sibling(href, name)):
            return sibling
    return None


def _is_file(href: str) -> bool:
    if not storage.is_remote(href):
        return os.path.isfile(href)
    with suppress(storage.ForbiddenError):  # This is what many buckets say of a file that does not exist.
        return storage.exists(href)
    return False
