"""Opening many sources with one set of options."""

from collections.abc import Callable, Sequence
from functools import partial

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import Document
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.discovery.names import ARRAY_SUFFIXES, ZARR_SUFFIX
from stac_hsi_ae.sources.arrays import is_dataset
from stac_hsi_ae.sources.finding import FoundSource, source_label
from stac_hsi_ae.sources.opening import open_source
from stac_hsi_ae.sources.options import SourceOptions


def batch_opener(sources: Sequence[FoundSource], options: SourceOptions) -> Callable[[FoundSource], Scene]:
    """Make the function that opens each source of a batch.

    ``open_scene`` refuses an option that its source has no use for. In a mixed batch the option may be meant
    for the other sources, so it is refused only if none is of a kind that takes options.
    """
    is_mixed = len(sources) > 1 and any(map(_takes_options, sources))
    return partial(open_source, options=options, ignore_unused=is_mixed)


def _takes_options(source: FoundSource) -> bool:
    name = storage.file_name(source_label(source)).lower()
    return isinstance(source, Document) or is_dataset(source) or name.endswith((*ARRAY_SUFFIXES, ZARR_SUFFIX))
