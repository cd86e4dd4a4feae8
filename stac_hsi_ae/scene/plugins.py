"""Readers that other packages add through the entry-point group ``stac_hsi_ae.readers``.

An entry point is named after the suffix that it reads, without the dot. It is a function
``(href, *, variable, axes)`` that returns a Scene, or None to leave the file to the readers here.
"""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats.axes import AxesOption

GROUP = "stac_hsi_ae.readers"


@cache
def _entry_points() -> list[EntryPoint]:
    return list(entry_points(group=GROUP))


def plugin_suffixes() -> set[str]:
    """List the suffixes that plug-ins read, in lower case and with the dot."""
    return {f".{entry.name.lower()}" for entry in _entry_points()}


def open_with_plugin(href: str, variable: str | None, axes: AxesOption | None) -> Scene | None:
    """Open a file with the first plug-in for its suffix that takes it, or give None."""
    suffix = Path(storage.file_name(href)).suffix.lower()
    for entry in _entry_points():
        if suffix == f".{entry.name.lower()}":
            try:
                reader = entry.load()
            except (ImportError, AttributeError) as error:
                raise HsiAeError(
                    f"the reader {entry.value} for {suffix} files does not load: {error}"
                ) from None
            if (scene := reader(href, variable=variable, axes=axes)) is not None:
                return scene
    return None
