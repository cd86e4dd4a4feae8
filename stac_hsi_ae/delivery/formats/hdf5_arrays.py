"""Several arrays of one HDF5 file, each of which holds some of the scene's bands."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.delivery.formats import hdf5
from stac_hsi_ae.delivery.formats._details import read_count, read_counts, read_value
from stac_hsi_ae.delivery.formats._writing import folder_beside
from stac_hsi_ae.delivery.placement import Placement, merge_runs
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.scene.base import CubeFile, Scene
from stac_hsi_ae.scene.formats.raw import Layout, RawScene
from stac_hsi_ae.scene.metadata import BAND_FIRST
from stac_hsi_ae.scene.subset import Subset
from stac_hsi_ae.scene.writers import write_samples


def locate(cube: CubeFile, samples: Scene, companions: Mapping[str, str]) -> Placement:
    """Leave out each array. The first one's details also say what the companion ``ancillary`` holds."""
    counts = [count for _, count in cube.arrays]
    placements: list[Placement] = []
    with storage.reading_whole([cube.href]):
        for (variable, count), part in zip(cube.arrays, _parts(samples, counts), strict=True):
            array = CubeFile(cube.href, "hdf5", tuple(range(count)), cube.order, variable)
            placements.append(hdf5.locate(array, part, {} if placements else companions))
    return Placement(
        merge_runs(hole for placement in placements for hole in placement.holes),
        is_exact=all(placement.is_exact for placement in placements),
        details={"counts": counts, "arrays": [placement.details for placement in placements]},
    )


def fill(path: Path, placement: Placement, samples: Scene, companions: Mapping[str, str]) -> None:
    """Write the arrays in turn, from a temporary copy of the samples, so that a product is decoded only once."""
    counts, arrays = read_counts(placement.details, "counts"), read_value(placement.details, "arrays", list)
    are_objects = all(isinstance(details, dict) for details in arrays)
    if not are_objects or len(arrays) != len(counts) or 0 in counts or sum(counts) != samples.shape[0]:
        raise DamagedError("the file's arrays do not have the bands of the samples")
    first_size = path.stat().st_size
    with folder_beside(path) as folder:
        layout, copy = Layout.of(samples.meta, BAND_FIRST), folder / "samples"
        copy.touch()
        write_samples(samples, copy, layout)
        decoded = RawScene(str(copy), layout, replace(samples.meta, has_mask=False), samples.name)
        for details, part in zip(arrays, _parts(decoded, counts), strict=True):
            if "end" in details:  # Storing an earlier array's chunks may have moved the end of HDF5's bytes.
                details = details | {"end": read_count(details, "end") + path.stat().st_size - first_size}
            hdf5.fill(path, replace(placement, details=details), part, companions)


def _parts(samples: Scene, counts: Sequence[int]) -> Iterator[Scene]:
    """Cut a scene into runs of so many bands."""
    first = 0
    for count in counts:
        yield Subset(samples, bands=range(first, first + count))
        first += count
