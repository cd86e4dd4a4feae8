"""Opening scenes that are to share one model."""

from collections.abc import Sequence
from typing import Unpack

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.bands import compare_bands, wavelengths_of
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.sources.batches import batch_opener
from stac_hsi_ae.sources.finding import FoundSource
from stac_hsi_ae.sources.options import SourceOptions


def open_scenes(sources: Sequence[FoundSource], **options: Unpack[SourceOptions]) -> list[Scene]:
    """Open what ``find_sources`` found, and refuse scenes that differ in their bands."""
    scenes = list(map(batch_opener(sources, options), sources))
    if not scenes:
        raise HsiAeError("the sources hold no scene")
    reference = reference_scene(scenes)
    for scene in scenes:
        compare_bands(reference.name, reference.shape[0], wavelengths_of(reference), scene)
    return scenes


def reference_scene(scenes: Sequence[Scene]) -> Scene:
    """Pick the scene whose bands stand for all: the first that has wavelengths, or else the first."""
    return next(filter(wavelengths_of, scenes), scenes[0])


def common_nodata(scenes: Sequence[Scene]) -> float | None:
    """Give the nodata value that all scenes share. Where they differ, one's nodata could be another's data."""
    # The values are compared as text, under which NaN equals itself.
    distinct = {str(scene.meta.stored_nodata) for scene in scenes}
    nodata = scenes[0].meta.stored_nodata
    return float(nodata) if nodata is not None and len(distinct) == 1 else None
