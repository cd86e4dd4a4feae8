"""The time and the footprint to write into the Item of a product or a map."""

from datetime import UTC, datetime

from stac_hsi_ae import storage
from stac_hsi_ae.catalog import inherit
from stac_hsi_ae.catalog.documents import Document, Json
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.footprint import footprint, swath_footprint
from stac_hsi_ae.scene.geolocation import geolocation
from stac_hsi_ae.scene.tags import time_in_name


def item_time(scene: Scene, origin: Document | None, fallback: datetime | None) -> tuple[datetime, str]:
    """Choose the most trustworthy time that is known of a scene.

    Parameters
    ----------
    scene : Scene
        The scene.
    origin : Document or None
        The Item from which it was opened, if any.
    fallback : datetime or None
        The user's time for scenes that state none. It goes before a time in the scene's name.

    Returns
    -------
    time : datetime
    datetime_from : {"source", "option", "file", "clock"}
        Where that time came from.
    """
    inherited, inherited_from = inherit.time(origin) if origin else (None, "")
    if inherited and inherited_from in ("source", "option"):
        return inherited, inherited_from
    if scene.meta.datetime:
        return scene.meta.datetime, "source"
    if fallback:
        return fallback, "option"
    if named := time_in_name(scene.name):
        return named, "source"
    if inherited:
        return inherited, inherited_from
    modified = storage.stat(scene.files[0]).modified if scene.files else None
    if modified is not None:
        return datetime.fromtimestamp(int(modified), UTC), "file"
    return datetime.now(UTC).replace(microsecond=0), "clock"


def item_footprint(scene: Scene, origin: Document | None) -> tuple[Json | None, list[float] | None]:
    """Give the scene's own geometry and box, or else those of the Item from which it was opened."""
    swath = geolocation(scene) if _may_be_swath(scene) else None
    geometry, bbox = swath_footprint(*swath.positions()) if swath else footprint(scene.meta)
    if geometry is None and origin:
        return inherit.footprint(origin)
    return geometry, bbox


def _may_be_swath(scene: Scene) -> bool:
    """Rule out a plain image, which need not wait for the import of h5py."""
    formats = {file.format for file in scene.cube_files}
    return bool(scene.meta.gcps or scene.companion_files or formats & {"hdf5", "netcdf"})
