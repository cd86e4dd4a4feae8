"""What the formats that GDAL compresses have in common."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import rasterio
from rasterio.session import DummySession

from stac_hsi_ae import storage
from stac_hsi_ae.delivery.placement import Placement
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats.gdal.errors import GDAL_ERRORS
from stac_hsi_ae.scene.formats.gdal.geotiff import create_geotiff, write_mask
from stac_hsi_ae.scene.formats.raw import RawScene
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.writers import write_samples

_log = logging.getLogger(__name__)


def kept_whole(href: str, reason: object) -> Placement:
    """Warn that the record will hold a file's samples a second time, and give the placement that does so."""
    _log.warning("%s is kept whole beside its product, because %s", storage.redact(href), reason)
    return Placement([], is_exact=True)


def is_kept_whole(placement: Placement) -> bool:
    """Tell whether a placement leaves nothing to fill."""
    return not placement.holes and not placement.details


@contextmanager
def scratch_folder(path: Path) -> Iterator[Path]:
    """Give a temporary folder for filling a file, and raise GDAL's errors meanwhile as ``DamagedError``.

    It lies beside the file, since the system's temporary folder may be too small for a cube.
    """
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder, gdal_environment():
        try:
            yield Path(folder)
        except GDAL_ERRORS as error:
            raise DamagedError(f"the samples cannot be written as the record says: {error}") from None


def gdal_environment() -> rasterio.Env:
    """Give an environment in which GDAL's errors are raised, and rasterio looks for no cloud credentials."""
    return rasterio.Env(session=DummySession())


def plain_copy(scene: Scene, path: Path) -> RawScene:
    """Copy the samples, nodata and mask of a scene to a plain GeoTIFF, of which any part is quick to read."""
    meta = Metadata.plain(scene.shape, scene.meta.dtype, nodata=scene.meta.nodata)
    layout = create_geotiff(path, meta)
    if masks := write_samples(scene, path, layout):
        write_mask(path, masks, internal=True)
    return RawScene(str(path), layout, meta, scene.name)
