"""The time that an Item states for a scene."""

from datetime import UTC, datetime

from stac_hsi_ae import storage
from stac_hsi_ae.catalog import inherit
from stac_hsi_ae.catalog.documents import Document
from stac_hsi_ae.scene.base import Scene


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
