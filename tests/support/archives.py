"""One encoded scene that the tests of reading share."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from stac_hsi_ae import encode
from tests.support.scenes import GRID, counts, open_raster, write_tif

NODATA, BOUND, DEAD = -9999, 3, 5


@dataclass
class Archive:
    """A source of 12 bands and three by two tiles, with a dead band and an empty corner, and its product."""

    folder: Path
    samples: np.ndarray

    @property
    def source(self):
        return self.folder / "field.tif"

    @property
    def item(self):
        return self.folder / "out/field/field.json"

    def asset(self, key):
        return next(self.item.parent.glob(f"{key}*"))


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    archive = Archive(tmp_path_factory.mktemp("archive"), counts(12, 600, 300))
    archive.samples[DEAD] = archive.samples[:, :10, :20] = archive.samples[2, 70, 70] = NODATA
    write_tif(
        archive.source,
        archive.samples,
        nodata=NODATA,
        tags={"start_time": "2022-07-24T10:45:26", "note": "<script>alert(1)</script>"},
        band_tags=[{"wavelength": f"{450 + 50 * n}.0", "wavelength_units": "nm"} for n in range(12)],
        names=[f"$b{n}" for n in range(12)],
        **GRID,
    )
    with open_raster(archive.source, "r+") as dataset:
        dataset.scales = [1e-4] * 11 + [2e-4]
    encode(archive.source, archive.folder / "out", max_error=BOUND)
    return archive


@pytest.fixture
def copy(archive, tmp_path):
    """An archive to damage. Its Item still links to the first one's source."""
    return Archive(shutil.copytree(archive.folder, tmp_path / "copy"), archive.samples)
