"""The arrays of one file that hold a scene's bands in turn. Most files have a single one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from stac_hsi_ae.delivery.formats._details import Details, read_counts, read_value
from stac_hsi_ae.delivery.formats._writing import folder_beside
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.cube_file import CubeFile
from stac_hsi_ae.scene.formats.raw import Layout, RawScene
from stac_hsi_ae.scene.metadata import BAND_FIRST
from stac_hsi_ae.scene.subset import Subset
from stac_hsi_ae.scene.writers import write_samples


def samples_by_array(cube: CubeFile, samples: Scene) -> dict[str, Scene]:
    """Give each array's bands, by its path without a leading slash."""
    arrays = dict(cube.arrays or [(str(cube.variable), samples.shape[0])])
    names = [path.removeprefix("/") for path in arrays]
    return dict(zip(names, _cut(samples, list(arrays.values())), strict=True))


def joined_details(cube: CubeFile, by_array: list[dict[str, Any]]) -> dict[str, Any]:
    """Make one placement's details of those of each array."""
    if not cube.arrays:
        return by_array[0]
    return {"counts": [count for _, count in cube.arrays], "arrays": by_array}


@contextmanager
def arrays_to_fill(path: Path, details: Details, samples: Scene) -> Iterator[list[tuple[Details, Scene]]]:
    """Yield each array's details and bands. Several read a temporary copy, so that a product is decoded once."""
    if "arrays" not in details:
        yield [(details, samples)]
        return
    counts, by_array = read_counts(details, "counts"), read_value(details, "arrays", list)
    are_objects = all(isinstance(each, dict) for each in by_array)
    if not are_objects or len(by_array) != len(counts) or 0 in counts or sum(counts) != samples.shape[0]:
        raise DamagedError("the file's arrays do not have the bands of the samples")
    with folder_beside(path) as folder:
        layout, copy = Layout.of(samples.meta, BAND_FIRST), folder / "samples"
        copy.touch()
        write_samples(samples, copy, layout)
        decoded = RawScene(str(copy), layout, replace(samples.meta, has_mask=False), samples.name)
        yield list(zip(by_array, _cut(decoded, counts), strict=True))


def _cut(samples: Scene, counts: Sequence[int]) -> list[Scene]:
    """Cut a scene into runs of so many bands."""
    return [Subset(samples, bands=range(*ends)) for ends in pairwise(accumulate(counts, initial=0))]
