"""Checks that products are whole and, given their sources, that they keep their error bounds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import PREFIX, Document, Unreadable, read_document
from stac_hsi_ae.catalog.items import SHA256_MULTIHASH
from stac_hsi_ae.codec.verbatim import bits_of
from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.product.assets import naming
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene import metadata_json
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.sources.archives import archive_items
from stac_hsi_ae.sources.finding import FoundSource, document_in_folder, find_sources, source_label
from stac_hsi_ae.sources.opening import open_product
from stac_hsi_ae.sources.options import Signer, Sources, StacSource
from stac_hsi_ae.sources.originals import has_original_samples, open_original

# The share by which a measured error in the Item may differ from the residual's, since JSON may be rounded.
_STATED_ERROR_TOLERANCE = 1e-3
# The metadata that a source must share with a product, besides its samples.
_COMPARED_METADATA = ("nodata", "crs", "transform", "gcps")


@dataclass
class Verdict:
    """What ``verify`` found for one Item, or for a source that has no product.

    Attributes
    ----------
    item : str
        The id of the Item. For an Item that cannot be read, or for such a source, it is the path or URL.
    problems : list of str
        What is wrong. It is empty if the product is sound.
    source : str or None
        The source that the product was compared with and is true to, if any.
    not_kept : list of str
        What the source held and the product does not, as the Item lists it.
    """

    item: str
    problems: list[str] = field(default_factory=list)
    source: str | None = None
    not_kept: list[str] = field(default_factory=list)


class VerifyError(DamagedError):
    """At least one product failed ``verify``. The message has a line for each problem.

    Parameters
    ----------
    verdicts : list of Verdict
        The verdicts to report.

    Attributes
    ----------
    verdicts : list of Verdict
        The verdicts on all products, also the sound ones.
    """

    def __init__(self, verdicts: list[Verdict]) -> None:
        self.verdicts = verdicts
        lines = [f"{verdict.item}: {problem}" for verdict in verdicts for problem in verdict.problems]
        super().__init__("\n".join(lines))

    def __reduce__(self) -> tuple[type["VerifyError"], tuple[list[Verdict]]]:
        return VerifyError, (self.verdicts,)


def verify(
    item: StacSource, *, source: "Sources | None" = None, sign: Signer = None, progress: bool | None = None
) -> list[Verdict]:
    """Check every asset's checksum and decode every tile, of one product or of a whole archive.

    Parameters
    ----------
    item : str, path-like, dict or pystac object
        An Item that ``encode`` wrote, a Collection, or a folder that holds any number of either.
    source : str, path-like, file, ndarray, Scene, STAC object, or a list of these, optional
        Scenes or folders of scenes. Each product must then have been made from one of them, and is compared
        with it sample by sample. A folder or Collection must also hold a product of each.
    sign : callable or str, optional
        A function that turns an href into the one to request, or its name as ``"module:function"``.
    progress : bool, optional
        Whether to show a progress bar. By default a terminal gets one.

    Returns
    -------
    list of Verdict
        One for each Item. None of them has a problem.

    Raises
    ------
    VerifyError
        If anything is wrong. All Items are checked first, and the error holds their verdicts.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae import encode, verify
    >>> cube = np.random.default_rng(0).integers(1000, size=(6, 20, 20), dtype="int16")
    >>> _ = encode(cube, "verified", max_error=2)
    >>> verify("verified", source=cube)
    [Verdict(item='scene', problems=[], source='scene', not_kept=[])]
    """
    sources = [] if source is None else find_sources(source)
    documents = archive_items(item)
    verdicts = []
    matched: set[int] = set()
    with bar(len(documents), "Verifying", "Item", progress) as progress_bar:
        for document in documents:
            verdicts.append(_verify_item(document, sources, matched, sign))
            progress_bar.update()
    unmatched = [scene for index, scene in enumerate(sources) if index not in matched]
    if unmatched and not _names_one_item(item):
        problem = "no sound product here was made from this source"
        verdicts += [Verdict(source_label(scene), [problem]) for scene in unmatched]
    if any(verdict.problems for verdict in verdicts):
        raise VerifyError(verdicts)
    return verdicts


def _names_one_item(item: StacSource) -> bool:
    """Tell whether this is an Item or its own folder, which need not hold a product of every source."""
    try:
        return read_document(document_in_folder(item) or item).is_item
    except (HsiAeError, OSError):  # a folder of archives, or a document whose verdict already says so
        return False


def _verify_item(
    document: Document | Unreadable, sources: Sequence[FoundSource], matched: set[int], sign: Signer
) -> Verdict:
    """Check one Item. If it is sound and true to one of the sources, add that one's index to ``matched``."""
    if isinstance(document, Unreadable):
        return Verdict(storage.redact(document.href), [storage.redact(document.error)])
    verdict = Verdict(document.id, not_kept=list(document.properties.get(f"{PREFIX}not_kept") or []))
    try:
        product = open_product(document, sign=sign)
        verdict.problems += _checksum_problems(document, product)
        if verdict.problems:
            return verdict
        product.check_assets()
        _check_stated_errors(document, product)
        if sources:
            index, original = _find_original(document, product, sources, matched, sign)
            _check_tiles(product, original)
            verdict.source = storage.redact(original.href or original.name)
            matched.add(index)
        else:
            _check_tiles(product, None)
    except (HsiAeError, OSError) as error:
        verdict.problems.append(storage.redact(error))
    return verdict


def _checksum_problems(document: Document, product: Product) -> Iterator[str]:
    """Name each asset that is missing or does not have the SHA-256 checksum that the Item states."""
    for key, asset in document.assets.items():
        stated = str(asset.get("file:checksum"))
        if not stated.startswith(SHA256_MULTIHASH):
            continue
        try:
            with naming(key, product.hrefs[key]):
                if SHA256_MULTIHASH + storage.sha256(product.hrefs[key]) != stated:
                    raise DamagedError("its checksum is not the one in the Item")
        except DamagedError as error:
            yield str(error)


def _check_stated_errors(document: Document, product: Product) -> None:
    """Refuse an Item whose measured errors are not those that the encoder stored in the residual."""
    for name in ("measured_rmse", "measured_max_error"):
        stated = document.properties.get(PREFIX + name)
        stored = product.fields[name]
        if not (
            isinstance(stated, int | float) and math.isclose(stated, stored, rel_tol=_STATED_ERROR_TOLERANCE)
        ):
            raise DamagedError(f"the Item's {PREFIX}{name} is not that of its residual asset")


def _find_original(
    document: Document, product: Product, sources: Sequence[FoundSource], matched: set[int], sign: Signer
) -> tuple[int, Scene]:
    """Find the source with the samples and the grid that the product recorded, and give its index too."""

    def unlikeliness(index: int) -> tuple[bool, bool]:
        # Trying a source means reading all of it, so those without a product and with its name go first.
        return index in matched, product.name not in source_label(sources[index])

    reason = "no source given has the samples that it was made from"
    for index in sorted(range(len(sources)), key=unlikeliness):
        try:
            scene = open_original(document, sources[index], sign)
        except (HsiAeError, OSError) as error:
            reason = f"its source may be one that cannot be opened: {error}"
            continue
        is_the_product = scene.files == product.files
        if is_the_product or not has_original_samples(scene, product):
            continue
        stated = metadata_json.to_dict(scene.meta)
        kept = metadata_json.to_dict(product.meta)
        changed = [key for key in _COMPARED_METADATA if key in stated and stated[key] != kept.get(key)]
        if not changed:
            return index, scene
        reason = f"{source_label(scene)} has its samples, but another {' and '.join(changed)}"
    raise HsiAeError(reason)


def _check_tiles(product: Product, original: Scene | None) -> None:
    """Decode every tile, and hold it against the original if there is one."""
    tiles = [window for _, window in product.tiling.within(product.checked_window(None))]
    for _ in map_threads(partial(_check_tile, product, original), tiles):
        pass


def _check_tile(product: Product, original: Scene | None, window: Window) -> None:
    decoded = product.read(window)
    if original is None:
        return
    samples = original.read(window)
    valid = product.block_of(samples, original.read_mask(window)).valid
    bounds = np.reshape(product.fields.get("max_error", product.trailer.measured_max_error), (-1, 1, 1))
    # Only a valid sample of a lossy band may differ at all. Any other must come back bit for bit.
    with np.errstate(invalid="ignore", over="ignore"):
        within_bound = (np.abs(decoded.astype(np.float64) - samples) <= bounds) & (bounds > 0)
    if valid is not None:
        within_bound &= valid
    if not np.all(within_bound | (bits_of(decoded) == bits_of(samples))):
        raise DamagedError(
            f"a sample near row {window.row_off}, column {window.col_off} breaks the promised bound"
        )
