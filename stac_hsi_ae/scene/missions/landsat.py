"""Landsat and Hyperion: one file a band, beside quality bands and an MTL file."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from stac_hsi_ae import storage
from stac_hsi_ae.scene.discovery.names import pattern_stem
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.missions.mission import ListFolder, Mission, Sensor
from stac_hsi_ae.scene.tags import acquisition_time

_MTL = re.compile(r".*_MTL(_\w+)?\.TXT", re.IGNORECASE)


class Landsat(Mission):
    """The deliveries of Landsat and Hyperion, whose rule for names serves any scene of one file a band."""

    sensors: ClassVar[Mapping[str, Sensor]] = {
        r"EO1H\d{6}": Sensor("eo-1", "hyperion"),
        r"L[COTEM]0?(\d)(_L[12]|\d{13})": Sensor(r"landsat-\1", ""),
    }

    def companions_of(self, name: str, list_folder: ListFolder) -> list[str]:
        """Take all that starts as a pattern of band files does."""
        if "*" not in name:
            return []
        # The quality bands lack the _SR or _ST of the reflectance and temperature bands.
        stem = re.sub(r"_(SR|ST)$", "", pattern_stem(name))
        return [other for other in list_folder() if stem and other.startswith((f"{stem}_", f"{stem}."))]

    def described(self, meta: Metadata, name: str, companions: Sequence[str]) -> Metadata:
        """Take the time from the MTL file."""
        for href in companions:
            if _MTL.fullmatch(storage.file_name(href)) and not meta.datetime:
                meta = _with_mtl_time(meta, href)
        return meta


def _with_mtl_time(meta: Metadata, href: str) -> Metadata:
    entries = dict(re.findall(r'(\w+) = "?([^"\r\n]*)', storage.read_bytes(href).decode("latin-1")))
    # Hyperion counts the days of the year: START_TIME = "2002 151 18:21:40".
    if clock := re.fullmatch(r"\d{4} \d{1,3} (\S+)\s*", entries.get("START_TIME", "")):
        entries["SCENE_CENTER_TIME"] = clock[1]
    time = acquisition_time(entries)
    if time is None:
        return meta
    return replace(meta, datetime=time, tags=meta.tags | {"start_time": time.isoformat()})
