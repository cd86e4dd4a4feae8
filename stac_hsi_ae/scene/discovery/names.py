"""What the names of files say about them, and which belong together."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, urlsplit

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError

ENVI_SUFFIXES = ("", ".img", ".dat", ".bsq", ".bil", ".bip", ".raw", ".bin", ".envi")
TIFF_SUFFIXES = (".tif", ".tiff")
RASTER_SUFFIXES = (*TIFF_SUFFIXES, ".jp2")
ARCHIVE_SUFFIXES = (".zip", ".npz", ".tar", ".tgz", ".tar.gz")
ARRAY_SUFFIXES = (".npy", ".mat", ".h5", ".hdf5", ".he5", ".nc", ".nc4")
SIDECAR_SUFFIXES = (".aux.xml", ".ovr", ".msk")
_NOT_SAMPLES = (
    *(
        *RASTER_SUFFIXES,
        *ARRAY_SUFFIXES,
        ".hdr",
        ".vrt",
        ".png",
        ".jpg",
        ".jpeg",
        ".xml",
        ".txt",
        ".csv",
        ".json",
    ),
    *(".ovr", ".msk", ".sta", ".enp", ".prj", ".qml", ".zip", ".npz", ".md5", ".log"),
)
_BAND_FILE = re.compile(r"(|.*[_. -])(b|band[_ -]?)(\d{1,4})(a|_vcid_\d)?((?:[_.-].*)?\.(?:tiff?|jp2))", re.I)
# The part of a cube's name that its companions share, and what must follow that part in theirs.
_FAMILIES = (
    (r"(.*)-SPECTRAL_IMAGE.*", r"{}-(?!SPECTRAL_IMAGE).*"),  # EnMAP, DESIS
    (r"EMIT_L\w\w_(?:RFL|RAD)_(.*)\.nc", r"EMIT_L\w\w_(MASK|OBS)_{}\.nc"),
    (  # AVIRIS
        r"((?:ang|f|av3|prm)\d{6,8}t\w{2,10}?)_(?!(.*_)?(obs|loc|glt|igm)(?![a-z])).*",
        r"{}_(.*_)?(obs|loc|glt|igm)(?![a-z]).*",
    ),
)


def header_of(href: str) -> str | None:
    """The .hdr file beside a file of samples: x.img.hdr, or else x.hdr."""
    name = storage.file_name(href)
    plain = name.removesuffix(".gz")
    stems = dict.fromkeys([name, plain, Path(plain).stem])
    return next(
        iter(_existing(href, [stem + end for stem in stems for end in (".hdr", ".HDR", ".Hdr")])), None
    )


def described_by(header: storage.Href) -> list[str]:
    """The files beside a header that it may describe."""
    header, stem = str(header), Path(storage.file_name(header)).stem
    ends = [*ENVI_SUFFIXES, *(f"{end}.gz" for end in ENVI_SUFFIXES)]
    if storage.is_remote(header):
        return _existing(header, [stem + end for end in ends])
    beside = sorted(Path(header).parent.glob(f"{glob.escape(stem)}*"))
    beside = [file for file in beside if file.is_file() and _same(header_of(str(file)), header)]
    known = [file for file in beside if file.name[len(stem) :].lower() in ends]
    other = [file for file in beside if may_hold_samples(file.name)]
    tiffs = [file for file in beside if file.suffix.lower() in TIFF_SUFFIXES]
    return list(map(str, known or other or tiffs))


def samples_of(header: str) -> str:
    """The one file of samples beside a header."""
    found, stem = described_by(header), Path(storage.file_name(header)).stem
    if not found:
        raise HsiAeError(f"{storage.redact(header)} has no file of samples beside it, such as {stem}.img")
    if len(found) > 1:
        names = " and ".join(map(storage.file_name, found))
        raise HsiAeError(f"{storage.redact(header)} could describe {names}; name the one that you mean")
    return found[0]


def may_hold_samples(name: str) -> bool:
    """Whether the name could be that of an ENVI file, which may have any suffix but a known one."""
    return not name.lower().endswith(_NOT_SAMPLES)


def band_file(name: str) -> tuple[str, tuple[int, str]] | None:
    """For the file of one band: the pattern of its scene's files, with * for the band, and the band."""
    match = _BAND_FILE.fullmatch(name)
    return match and (f"{match[1]}{match[2]}*{match[5].lower()}", (int(match[3]), (match[4] or "").upper()))


def pattern_stem(pattern: str) -> str:
    """What the names of a scene's band files start with."""
    return re.sub(r"[_. -]?(b|band[_ -]?)\*.*", "", pattern, flags=re.I)


def companions_of(name: str, beside: Callable[[], Iterable[str]]) -> list[str]:
    """The masks and metadata of a cube or of a pattern of band files. ``beside`` lists their folder."""
    if "*" in name:
        # Landsat's quality bands lack the _SR of its reflectance bands.
        stem = re.sub(r"_(SR|ST)$", "", pattern_stem(name))
        return [other for other in beside() if stem and other.startswith((f"{stem}_", f"{stem}."))]
    for cube, companion in _FAMILIES:
        if match := re.fullmatch(cube, name, re.I):
            pattern = re.compile(companion.format(re.escape(match[1])), re.I)
            return [other for other in beside() if match[1] in other and pattern.fullmatch(other)]
    return []


def _same(first: str | None, second: str) -> bool:
    return first is not None and os.path.samefile(first, second)


def _existing(href: str, names: Sequence[str]) -> list[str]:
    """The first of these names that exists beside a file, as a list of one or none."""
    if not storage.is_remote(href):
        return [str(path) for name in names if (path := Path(href).with_name(name)).is_file()][:1]
    from stac_hsi_ae.storage.remote import ForbiddenError

    for name in names:
        with suppress(ForbiddenError):
            if storage.exists(url := _sibling_url(href, name)):
                return [url]
    return []


def _sibling_url(href: str, name: str) -> str:
    if href.lower().startswith("s3://"):
        return f"{href.rpartition('/')[0]}/{name}"
    parts = urlsplit(href)
    return parts._replace(path=f"{parts.path.rpartition('/')[0]}/{quote(name)}").geturl()
