"""Uncompressed samples in one run, as in ENVI and .npy files."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from stac_hsi_ae.delivery.placement import Placement
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.cube_file import CubeFile
from stac_hsi_ae.scene.formats.raw import Layout
from stac_hsi_ae.scene.metadata import BAND_FIRST
from stac_hsi_ae.scene.writers import write_samples


def locate(cube: CubeFile, samples: Scene, companions: Mapping[str, str]) -> Placement:
    """Take the layout that the scene's reader found."""
    details = {"order": list(cube.order), "big_endian": cube.is_big_endian}
    return Placement([(cube.offset, samples.meta.nbytes)], is_exact=True, details=details)


def fill(path: Path, placement: Placement, samples: Scene, companions: Mapping[str, str]) -> None:
    """Write the samples into the one hole."""
    if [length for _, length in placement.holes] != [samples.meta.nbytes]:
        raise DamagedError("the room for the samples is not of their size")
    write_samples(samples, path, raw_layout(samples, placement.details, offset=placement.holes[0][0]))


def raw_layout(samples: Scene, details: dict[str, Any], offset: int) -> Layout:
    """Lay samples out from ``offset`` on, by the ``order`` and ``big_endian`` of stored details."""
    order = details.get("order")
    if not isinstance(order, list) or sorted(map(str, order)) != sorted(BAND_FIRST):
        raise DamagedError("the order of the axes is unknown")
    dtype = samples.meta.dtype.newbyteorder(">" if details.get("big_endian") else "<")
    return replace(Layout.of(samples.meta, tuple(order), offset), dtype=dtype)
