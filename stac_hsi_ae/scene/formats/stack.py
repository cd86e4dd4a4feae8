"""A scene whose bands are separate files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.discovery.names import band_file
from stac_hsi_ae.scene.formats.gdal.reader import RasterScene
from stac_hsi_ae.scene.metadata import MAX_BANDS, Metadata


class StackScene(Scene):
    """``hrefs`` are one-band rasters on one grid, in band order.

    ``labels`` name them in messages, where ``option`` is offered as the way to pick those that agree.
    """

    def __init__(
        self,
        hrefs: Sequence[storage.Href],
        name: str = "scene",
        href: str | None = None,
        *,
        labels: Sequence[str] | None = None,
        option: str = "bands",
    ) -> None:
        if not 0 < len(hrefs) <= MAX_BANDS:
            raise HsiAeError(f"{name} has {len(hrefs):,} band files; there must be 1 to {MAX_BANDS:,}")
        self._members = [RasterScene(member) for member in hrefs]
        _check_alike(self._members, name, labels or [str(n + 1) for n in range(len(hrefs))], option)
        super().__init__(_stacked(self._members), name, href)
        self.files = list(dict.fromkeys(file for member in self._members for file in member.files))
        self.not_kept = list(dict.fromkeys(text for member in self._members for text in member.not_kept))
        self.block_shape = self._members[0].block_shape
        self._masked = [member for member in self._members if member.meta.has_mask]
        if self._masked and len(self._members) > 1:
            self.not_kept.append("the masks of single bands, beyond the pixels that all of them mask")

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        block = np.empty((len(bands), window.height, window.width), self.meta.dtype)
        for plane, band in zip(block, bands, strict=True):
            plane[:] = self._members[band].read(window)[0]
        return block

    def _read_mask(self, window: Window) -> np.ndarray:
        """A scene has one mask, so a pixel counts as valid when any band's mask says so."""
        valid = np.full((window.height, window.width), len(self._masked) < len(self._members))
        for member in self._masked:
            valid |= member._read_mask(window)
        return valid


def _check_alike(members: Sequence[Scene], name: str, labels: Sequence[str], option: str) -> None:
    groups: list[tuple[Metadata, list[str]]] = []
    for member, label in zip(members, labels, strict=True):
        if member.shape[0] != 1:
            raise HsiAeError(f"{storage.redact(member.href)} has {member.shape[0]} bands, not one")
        group = next((found for meta, found in groups if _kind(meta) == _kind(member.meta)), None)
        if group is None:
            groups.append((member.meta, [label]))
        else:
            group.append(label)
    if len(groups) > 1:
        choices = " or ".join(
            f"`{option}={','.join(found)!r}` ({meta.height} x {meta.width} {meta.dtype}, nodata {meta.nodata})"
            for meta, found in groups
        )
        raise HsiAeError(f"the bands of {name} differ in grid, type or nodata; choose {choices}")


def _kind(meta: Metadata) -> tuple[object, ...]:
    return meta.shape, meta.transform, meta.crs, meta.dtype, str(meta.nodata)


def _stacked(members: Sequence[Scene]) -> Metadata:
    """Tags that all files share describe the scene, and the others their band."""
    first = members[0].meta
    shared = {
        key: text for key, text in first.tags.items() if all(m.meta.tags.get(key) == text for m in members)
    }
    bands = []
    for member in members:
        band, file = member.meta.bands[0], storage.file_name(str(member.href))
        own = {key: text for key, text in member.meta.tags.items() if key not in shared}
        numbered = band_file(file)
        name = "B{}{}".format(*numbered[1]) if numbered else Path(file).stem
        bands.append(replace(band, name=band.name or name, tags=own | band.tags))
    has_mask = any(member.meta.has_mask for member in members)
    return replace(first, bands=tuple(bands), tags=shared, has_mask=has_mask)
