"""The time and the place that an Item states for a scene."""

from datetime import UTC, datetime

from stac_hsi_ae import storage
from stac_hsi_ae.catalog import inherit
from stac_hsi_ae.catalog.documents import Document, Json
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.footprint import footprint


def item_time(scene: Scene, origin: Document | None, fallback: datetime | None) -> tuple[datetime, str]:
    stated, stated_from = inherit.time(origin) if origin else (None, "")
    if stated and stated_from in ("source", "option"):
        return stated, stated_from
    if scene.meta.datetime:
        return scene.meta.datetime, "source"
    if fallback:
        return fallback, "option"
    if stated:
        return stated, stated_from
    if scene.files and (modified := storage.stat(scene.files[0]).modified) is not None:
        return datetime.fromtimestamp(int(modified), UTC), "file"
    return datetime.now(UTC).replace(microsecond=0), "clock"


def item_footprint(scene: Scene, origin: Document | None) -> tuple[Json | None, list[float] | None]:
    """The scene's own outline and box, or else those of its source's Item."""
    geometry, bbox = footprint(scene.meta)
    return inherit.footprint(origin) if geometry is None and origin else (geometry, bbox)
