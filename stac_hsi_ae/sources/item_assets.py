"""Telling the cube from the other assets of an Item, and finding where each asset can be read."""

import logging
import posixpath
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import Document, Json
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.discovery import names
from stac_hsi_ae.sources.item_bands import listed_bands

_PREVIEW_ROLES = {"thumbnail", "overview", "visual", "tiles"}
_DATA_ROLES = {"data", "reflectance"}
# Words in the media types of the formats that can hold a cube.
_RASTER_TYPE_WORDS = ("tiff", "jp2", "hdf", "netcdf", "envi", "matlab")
_RASTER_SUFFIXES = (*names.RASTER_SUFFIXES, *names.ARRAY_SUFFIXES, *names.ENVI_SUFFIXES, ".vrt")
# An asset with this many spectral bands or fewer may be a colour picture, and not the cube.
_PICTURE_BANDS = 3

_log = logging.getLogger(__name__)


class Location(NamedTuple):
    """Where an asset is read: its ``href`` as the Item gives it, and that href as it is ``signed``."""

    href: str
    signed: str


class AssetLocator:
    """The choice between the main href of an Item's assets and their ``alternate`` hrefs.

    Parameters
    ----------
    item : Document
        The Item.
    sign : callable
        The function that turns an href into the one to request.
    """

    def __init__(self, item: Document, sign: Callable[[str], str]) -> None:
        self.item = item
        self._sign = sign
        # The name of the alternate that worked last, which is tried first. Otherwise each of a hundred band
        # assets would wait for the same dead server.
        self._preferred: str | None = None

    def hrefs(self, key: str) -> dict[str | None, str]:
        """Give all hrefs of an asset: the main one under None, and the alternates under their names."""
        hrefs: dict[str | None, str] = {None: self.item.asset_href(key)}
        hrefs.update(self.item.alternate_hrefs(key).items())
        return hrefs

    def locate(self, key: str) -> Location:
        """Choose the first href of an asset that can be read. Without alternates this makes no request."""
        return self._first_readable(key, self.hrefs(key))

    def locate_companions(self, cube_keys: Iterable[str], cube_href: str) -> tuple[dict[str, str], list[str]]:
        """Find the masks and metadata that are carried along with the cube.

        Parameters
        ----------
        cube_keys : iterable of str
            The keys of the assets that make up the scene itself.
        cube_href : str
            The unsigned href from which the first of these is read.

        Returns
        -------
        companions : dict of str to str
            Their signed hrefs, by key.
        left_out : list of str
            The keys of the remaining assets, except previews.
        """
        cube_keys = set(cube_keys)
        companions, left_out = {}, []
        for key, asset in self.item.assets.items():
            if key in cube_keys or _roles(asset) & _PREVIEW_ROLES:
                continue
            hrefs = self.hrefs(key)
            allowed = {name: href for name, href in hrefs.items() if _may_copy(self.item, href, cube_href)}
            if _is_companion(asset) and allowed:
                companions[key] = self._first_readable(key, allowed).signed
            else:
                left_out.append(key)
        return companions, left_out

    def _first_readable(self, key: str, hrefs: dict[str | None, str]) -> Location:
        """Try each href by reading a byte. If none works, give the first, whose reader reports the cause."""
        if len(hrefs) > 1:
            failures = []
            for name in sorted(hrefs, key=lambda name: name != self._preferred):
                try:
                    location = Location(hrefs[name], self._sign(hrefs[name]))
                    storage.read_bytes(location.signed, 0, 1)
                except (HsiAeError, OSError) as error:
                    failures.append(storage.redact(error))
                else:
                    self._preferred = name
                    return location
            _log.warning("Item %s: no href of the asset %s works: %s", self.item.id, key, "; ".join(failures))
        first = next(iter(hrefs.values()))
        return Location(first, self._sign(first))


def cube_keys(item: Document, asset: str | Sequence[str] | None = None) -> list[str]:
    """Give the key of the asset that holds the cube, or those of the assets that hold one band each.

    ``asset`` is the user's choice: a key, a list of keys, or keys joined by commas.
    """
    if asset is not None:
        return _chosen_keys(item, asset)
    rasters = [key for key, value in item.assets.items() if _is_data_raster(value)]
    counts = {key: sum("wavelength" in band for band in listed_bands(item.assets[key])) for key in rasters}
    cubes = [key for key in rasters if counts[key] > _PICTURE_BANDS]
    single_bands = [key for key in rasters if counts[key] == 1]
    if single_bands and not cubes:
        return _stack_order(item, single_bands)
    candidates = cubes or rasters
    if len(candidates) == 1:
        return candidates
    found = "several assets that may be the cube" if candidates else "no asset that is a raster cube among"
    listed = ", ".join(candidates or item.assets) or "(none)"
    raise HsiAeError(f"Item {item.id} has {found}: {listed}; choose one with `asset`")


def _chosen_keys(item: Document, asset: str | Sequence[str]) -> list[str]:
    if isinstance(asset, str):
        asset = [asset] if asset in item.assets else [key.strip() for key in asset.split(",")]
    for key in asset:
        if key not in item.assets:
            raise HsiAeError(f"Item {item.id} has no asset {key!r}; `asset` takes {', '.join(item.assets)}")
    return list(asset)


def _stack_order(item: Document, keys: list[str]) -> list[str]:
    """Sort assets of one band each by wavelength, and refuse them unless they lie on one grid."""
    keys = sorted(keys, key=lambda key: listed_bands(item.assets[key])[0].get("wavelength", 0))
    grids: dict[str, list[str]] = {}
    for key in keys:
        grids.setdefault(str(item.assets[key].get("proj:shape")), []).append(key)
    if len(grids) > 1:
        choices = " or ".join(f"`asset={','.join(group)!r}`" for group in grids.values())
        raise HsiAeError(f"Item {item.id} has bands on {len(grids)} grids; choose one grid with {choices}")
    return keys


def _roles(asset: Json) -> set[str]:
    listed = asset.get("roles")
    return {str(role) for role in listed} if isinstance(listed, list) else set()


def _is_data_raster(asset: Json) -> bool:
    """Tell whether an asset may hold samples. Some publishers state neither roles nor a media type."""
    roles = _roles(asset)
    if roles & _PREVIEW_ROLES or (roles and not roles & _DATA_ROLES):
        return False
    media_type = str(asset.get("type") or "application/octet-stream").lower()
    if media_type == "application/octet-stream":
        return posixpath.splitext(_without_query(asset["href"]))[1].lower() in _RASTER_SUFFIXES
    return any(word in media_type for word in _RASTER_TYPE_WORDS)


def _is_companion(asset: Json) -> bool:
    """Tell whether an asset is a mask or metadata: it has a role, and is neither data nor a web page."""
    roles = _roles(asset)
    return bool(roles) and "data" not in roles and asset.get("type") != "text/html"


def _may_copy(item: Document, href: str, cube_href: str) -> bool:
    """Tell whether a file may be copied into an archive, which an Item could otherwise use to leak it.

    It must lie in or under the cube's folder once links are followed, and not be hidden. A server's Item may
    name no local file at all.
    """
    if not storage.is_remote(href):
        if item.href is not None and storage.is_remote(item.href):
            return False
        href, cube_href = Path(href).resolve().as_posix(), Path(cube_href).resolve().as_posix()
    folder = posixpath.dirname(_without_query(cube_href)) + "/"
    if not href.startswith(folder):
        return False
    parts = _without_query(href.removeprefix(folder)).split("/")
    return not any(part.startswith(".") for part in parts)


def _without_query(href: str) -> str:
    return href.partition("?")[0]
