"""A scene whose bands are separate files."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene, stem
from stac_hsi_ae.scene.discovery.names import band_file
from stac_hsi_ae.scene.formats.gdal.reader import RasterScene
from stac_hsi_ae.scene.metadata import MAX_BANDS, Metadata


class StackScene(Scene):
    """Rasters of one band each, on one grid, as one scene.

    Parameters
    ----------
    hrefs : sequence of str or path-like
        The files, in the order of the bands.
    name, href : str, optional
        As for `Scene`.
    labels : sequence of str, optional
        What a user calls each file when passing ``option``. By default they are numbered from 1.
    option : str, default="bands"
        The argument that a message offers as the way to pick the files that agree.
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
        self._members = members = [RasterScene(member) for member in hrefs]
        _check_alike(members, name, labels or [str(index + 1) for index in range(len(hrefs))], option)
        meta = _stacked_metadata(members)
        not_kept = list(dict.fromkeys(text for member in members for text in member.not_kept))
        if meta.has_mask and len(members) > 1:
            not_kept.append("the masks of single bands, beyond the pixels that all of them mask")
        files = list(dict.fromkeys(file for member in members for file in member.files))
        cubes = [
            cube.renumbered({0: band}) for band, member in enumerate(members) for cube in member.cube_files
        ]
        super().__init__(
            meta,
            name,
            href,
            files=files,
            cube_files=cubes,
            not_kept=not_kept,
            block_shape=members[0].block_shape,
        )

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        samples = np.empty((len(bands), window.height, window.width), self.meta.dtype)
        for plane, band in zip(samples, bands, strict=True):
            plane[:] = self._members[band].read(window)[0]
        return samples

    def _read_mask(self, window: Window) -> np.ndarray:
        """Count a pixel as valid when it is so in any band, since a scene has only one mask."""
        valid = np.zeros((window.height, window.width), bool)
        for member in self._members:
            mask = member.read_mask(window)
            if mask is None:
                return np.ones_like(valid)
            valid |= mask
        return valid


def _check_alike(members: Sequence[Scene], name: str, labels: Sequence[str], option: str) -> None:
    """Refuse files that cannot be one scene, and list the groups of them that can."""
    groups: list[tuple[Metadata, list[str]]] = []
    for member, label in zip(members, labels, strict=True):
        if member.shape[0] != 1:
            raise HsiAeError(f"{storage.redact(member.href)} has {member.shape[0]} bands, not one")
        for meta, group in groups:
            if _must_agree(meta) == _must_agree(member.meta):
                group.append(label)
                break
        else:
            groups.append((member.meta, [label]))
    if len(groups) > 1:
        choices = " or ".join(
            f"`{option}={','.join(group)!r}` ({meta.height} x {meta.width} {meta.dtype}, nodata {meta.nodata})"
            for meta, group in groups
        )
        raise HsiAeError(f"the bands of {name} differ in grid, type or nodata; choose {choices}")


def _must_agree(meta: Metadata) -> tuple[object, ...]:
    # Nodata is compared as text, since NaN does not equal itself.
    return meta.shape, meta.transform, meta.crs, meta.dtype, str(meta.nodata)


def _stacked_metadata(members: Sequence[Scene]) -> Metadata:
    """Join the files' metadata. Tags that all of them share describe the scene, and the others their band."""
    first = members[0].meta
    shared = {
        key: text
        for key, text in first.tags.items()
        if all(member.meta.tags.get(key) == text for member in members)
    }
    bands = []
    for member in members:
        (band,) = member.meta.bands
        own = {key: text for key, text in member.meta.tags.items() if key not in shared}
        bands.append(replace(band, name=band.name or _band_name(member.files[0]), tags=own | band.tags))
    has_mask = any(member.meta.has_mask for member in members)
    return replace(first, bands=tuple(bands), tags=shared, has_mask=has_mask)


def _band_name(href: str) -> str:
    """Name a band after its file: B8A for ``T33_b08a.jp2``, or else the file's stem."""
    found = band_file(storage.file_name(href))
    return f"B{found.number}{found.variant}" if found else stem(href)
