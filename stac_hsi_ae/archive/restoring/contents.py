"""The files that one Item can give back, and how each compares with its original."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.archive.restoring.results import RestoredFile
from stac_hsi_ae.catalog import provenance
from stac_hsi_ae.catalog.documents import PREFIX, Document
from stac_hsi_ae.catalog.items import SHA256_MULTIHASH, safe_id
from stac_hsi_ae.codec.fit.request import one_or_list
from stac_hsi_ae.delivery.rebuild import must_be_identical, open_record
from stac_hsi_ae.delivery.record import KeptFile, Record, checked_path
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.scene.discovery.names import ENVI_SUFFIXES, TIFF_SUFFIXES
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.writers import side_file_names
from stac_hsi_ae.sources.opening import open_product
from stac_hsi_ae.sources.options import Signer

_WRITABLE_SUFFIXES = (*TIFF_SUFFIXES, *ENVI_SUFFIXES, ".npy")
# The companion that ``encode`` makes of the rest of an HDF5 or netCDF file. It never was a file of the source.
_EXTRACTED_KEY = "ancillary"


@dataclass(frozen=True)
class DecodedCube:
    """A new file at ``path`` for those ``bands`` of a product whose own files cannot be rebuilt."""

    path: PurePosixPath
    bands: list[int]

    @property
    def paths(self) -> list[str]:
        """Its own path, and those of the header and the sidecars that it may have."""
        names = [self.path.name, *side_file_names(self.path.name)]
        return [str(self.path.with_name(name)) for name in dict.fromkeys(names)]


class Contents:
    """What one Item can give back.

    Parameters
    ----------
    item : Document
        The Item, which may be a stranger's.
    sign : callable or str or None
        As in ``SourceOptions``.
    exact : bool or None
        As for ``open_product``.

    Attributes
    ----------
    product : Product
        The product, with only those companions that have the checksums that the Item states.
    record : Record or None
        Its record, if it has a whole one.
    files : list of KeptFile
        The files that the record and the companions give.
    decoded : DecodedCube or None
        The file for the samples that none of those holds.
    digest : str
        What tells this product from others of the same id.
    missing, errors : list of str
        As in ``RestoredItem``, as far as they are known before any file is written.
    """

    def __init__(self, item: Document, sign: Signer, exact: bool | None) -> None:
        self.missing: list[str] = []
        self.errors: list[str] = []
        product = open_product(item, sign=sign, exact=exact)
        _refuse_understated(item, "source_size", product.meta.nbytes)
        companions = _whole_companions(item, product)
        self.product = product.replace(
            companion_files={key: product.companion_files[key] for key in companions}
        )
        self._fields = product.fields
        self._is_approximate = self._fields["mode"] == "codes-only" and not product.is_lossless
        self._was_lossy = bool(np.any(self._fields.get("combined_max_error")))
        if product.layer:
            self._was_lossy = bool(np.any(product.inherited_error()))
        self.digest = provenance.digest(self._fields)
        self.record = self._open_record(item)

        self._listed = listed = self.record.files if self.record else []
        lost = [file for file in listed if file.lost is not None]
        self.errors += [f"{file.path} cannot be rebuilt: {file.lost}" for file in lost]
        self.files = [file for file in listed if file.lost is None]
        self.decoded = None
        rebuilt_bands = {band for file in self.files if file.cube for band in file.cube.bands}
        other_bands = sorted(set(range(product.shape[0])) - rebuilt_bands)
        not_kept = item.properties.get(f"{PREFIX}not_kept")
        if isinstance(not_kept, list):
            reported = [f"the file {file.path} ({file.lost})" for file in lost]
            self.missing += [str(phrase) for phrase in not_kept if phrase not in reported]
        if other_bands and (lost or not listed):
            path = _nearest_path(item, product.meta, lost)
            self._add_companions(item, companions, path.parent)
            self.decoded = self._decoded_cube(path, other_bands)

    def claims(self) -> dict[str, str | None]:
        """Give each path that may be written, with its SHA-256 where that is certain beforehand."""
        claims: dict[str, str | None] = dict.fromkeys(self.decoded.paths if self.decoded else [])
        for file in self.files:
            claims[file.path] = file.sha256 if must_be_identical(self.product, file) else None
        return claims

    def describe_rebuilt(self, file: KeptFile, path: str, sha256: str) -> RestoredFile:
        """Say how one of ``files``, which lies at ``path`` with this hash, compares with its original."""
        if file.asset == _EXTRACTED_KEY and file not in self._listed:
            return RestoredFile(path, "decoded", "a new file with the source's other arrays")
        if file.cube is None:
            return RestoredFile(path, "identical")
        bands = file.cube.bands
        bounds = self._bounds(bands)
        if sha256 == file.sha256:
            if not self._was_lossy:
                return RestoredFile(path, "identical")
            difference = f"to a file that was lossy already; {self._error_in_words(bands)}"
            return RestoredFile(path, "identical", difference, one_or_list(bounds))
        if not bounds.any() and not file.cube.placement.is_exact:
            return RestoredFile(path, "recompressed", "the same values and metadata, compressed again")
        status = "approximate" if self._is_approximate else "lossy"
        return RestoredFile(path, status, self._error_in_words(bands), one_or_list(bounds))

    def describe_decoded(self, cube: DecodedCube, path: str) -> RestoredFile:
        """Say how the decoded cube, which lies at ``path``, compares with its original."""
        difference = f"a new file; {self._error_in_words(cube.bands)}"
        return RestoredFile(path, "decoded", difference, one_or_list(self._bounds(cube.bands)))

    def _bounds(self, bands: list[int]) -> np.ndarray:
        """Give the bound of each of some bands against the first source."""
        return np.asarray(self.product.inherited_error())[bands]

    def _error_in_words(self, bands: list[int]) -> str:
        bounds = self._bounds(bands)
        if not bounds.any():
            return "the cube's values are exact"
        within = f"within {_span(bounds)}"
        if self._was_lossy:
            within += " of the first source"
        if self._is_approximate:
            return f"the cube's values come from the codes alone, and were measured {within}"
        return f"the cube's values are {within}"

    def _open_record(self, item: Document) -> Record | None:
        try:
            record = open_record(self.product)
            if record:
                _refuse_understated(item, "source_bytes", sum(file.size for file in record.files))
        except DamagedError as error:
            self.errors.append(str(error))
            return None
        if record is None and self._fields["format_version"] == 1:
            self.missing.append("the layout, the times and the other bytes of its files (format version 1)")
        elif record is None:
            self.missing.append("the source's files, of which the product has no record")
        return record

    def _add_companions(self, item: Document, companions: dict[str, KeptFile], folder: PurePosixPath) -> None:
        """Add the companions that the record does not list, such as the other arrays of an HDF5 file."""
        listed = {file.asset for file in self.files}
        for key in item.assets:
            if key not in {*listed, *companions, *provenance.PRODUCT_KEYS}:
                self.errors.append(f"the Item has no whole companion {key} beside its codes")
        taken = {file.path for file in self.files}
        for key, file in companions.items():
            if key not in listed:
                path = folder / file.path
                while str(path) in taken:
                    path = path.with_stem(f"{path.stem}_")
                taken.add(str(path))
                self.files.append(KeptFile(_checked(path), file.size, file.sha256, asset=key))

    def _decoded_cube(self, path: PurePosixPath, bands: list[int]) -> DecodedCube:
        """Name the decoded cube so that no kept header or sidecar, which describes the original, is its own."""
        cube = DecodedCube(path, bands)
        taken = {file.path.casefold() for file in self.files}
        while taken & {each.casefold() for each in [*cube.paths, str(cube.path.with_suffix(".hdr"))]}:
            cube = DecodedCube(cube.path.with_stem(f"{cube.path.stem}_decoded"), bands)
        _checked(cube.path)
        return cube


def _whole_companions(item: Document, product: Product) -> dict[str, KeptFile]:
    """Describe by key the companions that are what the Item says.

    Only someone who has a file knows its checksum, so an href cannot lead to a private one.
    """
    companions = {}
    for key, href in product.companion_files.items():
        size = item.assets[key].get("file:size")
        sha256 = str(item.assets[key].get("file:checksum")).removeprefix(SHA256_MULTIHASH)
        with suppress(FileNotFoundError, IsADirectoryError), storage.reading_whole([href]):
            if storage.size(href) == size and storage.sha256(href) == sha256:
                companions[key] = KeptFile(storage.file_name(href), storage.size(href), sha256, asset=key)
    return companions


def _nearest_path(item: Document, meta: Metadata, lost: list[KeptFile]) -> PurePosixPath:
    """Name a decoded cube as its source was, or else a GeoTIFF after that source or the Item."""
    link = item.link("derived_from")
    name = storage.file_name(link) if link else ""
    paths = [PurePosixPath(file.path) for file in lost]
    named = [path for path in paths if path.name == name or len(paths) == 1]
    if named:
        path = named[0]
    elif paths:
        return paths[0].with_name(f"{safe_id(item.id)}.tif")
    elif name and item.id.startswith(safe_id(PurePosixPath(name.removesuffix(".gz")).stem)):
        path = PurePosixPath(name)
    else:
        # The source was an array, a folder of band files, or an Item.
        is_array = link is None and meta == Metadata.plain(meta.shape, meta.dtype, axes=meta.axes)
        return PurePosixPath(safe_id(item.id) + (".npy" if is_array else ".tif"))
    if path.suffix.lower() == ".gz":
        path = path.with_suffix("")
    return path if path.suffix.lower() in _WRITABLE_SUFFIXES else path.with_suffix(".tif")


def _checked(path: PurePosixPath) -> str:
    try:
        return checked_path(str(path))
    except ValueError as error:
        raise DamagedError(f"the Item names a file that cannot be written: {error}") from None


def _refuse_understated(item: Document, field: str, size: int) -> None:
    """Refuse assets that unpack to more than the Item states."""
    stated = item.properties.get(PREFIX + field)
    if not isinstance(stated, int) or size > stated:
        raise DamagedError(f"the assets unpack to {size:,} bytes, but the Item's {PREFIX}{field} is {stated}")


def _span(bounds: np.ndarray) -> str:
    low, high = bounds.min(), bounds.max()
    return f"{high:g}" if low == high else f"{low:g} to {high:g} by band"
