"""What a search reports: the pixels that it found as GeoJSON, and how it fared with each scene."""

import json
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import Document, Json, Unreadable
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.targets import Match
from stac_hsi_ae.scene.base import Scene, stem
from stac_hsi_ae.scene.footprint import locate
from stac_hsi_ae.scene.geolocation import geolocation, longitudes_near
from stac_hsi_ae.scene.metadata import DEGREE_DIGITS
from stac_hsi_ae.sources.finding import FoundSource, source_label
from stac_hsi_ae.sources.outputs import Output

# The most pixels that may be asked for. Every task sends back this many.
MAX_COUNT = 10_000
# The ids that a message lists before it trails off.
_LISTED_IDS = 5


class Hit(NamedTuple):
    """A pixel that was found, with the id and href of its scene, and its distance or score."""

    item: str
    href: str | None
    row: int
    column: int
    value: float
    geometry: Json | None = None


class SearchLog:
    """The scenes that a search left out, and those whose units it had to assume."""

    def __init__(self) -> None:
        self.left_out: list[Json] = []
        self.assumed: list[Json] = []
        self._first_stored: tuple[str, float] | None = None

    def admit(self, name: str, match: Match) -> None:
        """Note how the target was understood in a scene, and refuse to give it two physical meanings."""
        if match.stored_scale is not None:
            first_name, first_scale = self._first_stored = self._first_stored or (name, match.stored_scale)
            # A scale that has been through float32 is still the same.
            if not math.isclose(match.stored_scale, first_scale, rel_tol=1e-6):
                raise HsiAeError(
                    f"its scale is {match.stored_scale:g} and that of {first_name} is {first_scale:g}, so the "
                    "spectrum cannot be the stored values of both; give the `library_scale` that turns it into "
                    "physical values"
                )
        if match.assumed_scale is not None:
            self.assumed.append({"item": name, "scale": match.assumed_scale})

    def leave_out(self, source: FoundSource, error: Exception) -> None:
        """Note why a scene cannot be searched."""
        name = source.href if isinstance(source, Unreadable) else source_id(source)
        self.left_out.append({"item": storage.redact(name), "reason": storage.redact(error)})

    def refuse_if_all_left_out(self, n_scenes: int) -> None:
        """Raise the first reason, if no scene could be searched."""
        if len(self.left_out) == n_scenes:
            first = self.left_out[0]
            raise HsiAeError(f"no Item can be searched; {first['item']}: {first['reason']}")

    def feature_collection(self, hits: Sequence[Hit], value_name: str) -> Json:
        """Build the GeoJSON of hits that are in order, whose values become the property ``value_name``."""
        features = []
        for rank, hit in enumerate(hits, start=1):
            href = None if hit.href is None else storage.redact(hit.href)
            properties = {"rank": rank, "item": hit.item, "href": href, "row": hit.row, "column": hit.column}
            properties[value_name] = hit.value
            features.append({"type": "Feature", "geometry": hit.geometry, "properties": properties})
        notes = {"left_out": self.left_out, "assumed": self.assumed}
        return {"type": "FeatureCollection", "features": features, **notes}


def warnings_of(collection: Json) -> list[str]:
    """Put into sentences what a search's GeoJSON says of scenes that were left out, and of assumed units."""
    lines = [f"Left out {entry['item']}: {entry['reason']}" for entry in collection["left_out"]]
    for scale in dict.fromkeys(entry["scale"] for entry in collection["assumed"]):
        ids = _listed([entry["item"] for entry in collection["assumed"] if entry["scale"] == scale])
        lines.append(
            f"No scale is stated by {ids}; values there were taken times {scale:g} to match the target"
        )
    return lines


def write_geojson(output: Output, collection: Json) -> None:
    """Write a search's result."""
    with output.staged() as path:
        path.write_text(json.dumps(collection, indent=1, allow_nan=False) + "\n")


def check_count(count: int) -> None:
    """Refuse a number of hits that is out of range."""
    if not 1 <= count <= MAX_COUNT:
        raise HsiAeError(f"`count` must be from 1 to {MAX_COUNT:,}, not {count}")


def source_id(source: FoundSource) -> str:
    """Name a source without opening it: an Item by its id, and a file by its stem."""
    if isinstance(source, Document):
        return source.id
    if isinstance(source, Scene):
        return source.name
    return Scene.name if isinstance(source, np.ndarray) else stem(source_label(source))


def source_with_id(name: object, sources: Sequence[FoundSource]) -> FoundSource:
    """Find the one source that has this id."""
    ids = [source_id(source) for source in sources]
    if ids.count(str(name)) != 1:
        raise HsiAeError(
            f"{ids.count(str(name))} Items have the id {storage.redact(name)}; give the Item's path, "
            f"or one of: {_listed(ids)}"
        )
    return sources[ids.index(str(name))]


def pixel_centres(scene: Scene, pixels: Sequence[tuple[int, int]]) -> list[Json | None]:
    """Give the centre of each (row, column) as a GeoJSON point, or None where it has no place on Earth."""
    if not pixels:
        return []
    rows, columns = np.transpose(pixels)
    if (swath := geolocation(scene)) is None:
        longitude, latitude = locate(scene.meta, rows + 0.5, columns + 0.5)
    else:
        longitude, latitude = (values[rows, columns].astype(float) for values in swath.positions())
    centres = np.column_stack([longitudes_near(longitude, 0), latitude])
    return [
        {"type": "Point", "coordinates": centre.round(DEGREE_DIGITS).tolist()}
        if np.isfinite(centre).all()
        else None
        for centre in centres
    ]


def lowest(values: np.ndarray, count: int) -> np.ndarray:
    """Give the indices of the ``count`` lowest finite values, rising. Of equal values the first ones win."""
    indices = np.flatnonzero(np.isfinite(values))
    if len(indices) > count:
        finite = values[indices]
        indices = indices[finite <= np.partition(finite, count - 1)[count - 1]]
    return indices[np.argsort(values[indices], kind="stable")[:count]]


def _listed(ids: Sequence[str]) -> str:
    return ", ".join(ids[:_LISTED_IDS]) + (", ..." if len(ids) > _LISTED_IDS else "")
