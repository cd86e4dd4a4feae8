import numpy as np
import pandas as pd
import pytest
import shapely
from pyproj import Transformer
from rasterio import Affine
from rasterio.crs import CRS

from stac_hsi_ae import encode, extract, open_archive
from tests.support.placed import physical, placed_scene
from tests.support.stac import read_json
from tests.support.swaths import numbered_swath, orbit_positions, write_pace

SAMPLES = numbered_swath().astype("i2")
GRIDS = {
    "from 0 to 360": (4326, Affine(15, 0, 0, 0, -9, 90)),
    "past 180": (4326, Affine(0.1, 0, 200, 0, -0.1, 10)),
    "around a pole": (3031, Affine(9000, 0, -100_000, 0, -9000, 70_000)),
}
PIXELS = ([0, 8, 19, 10], [0, 11, 23, 20])


@pytest.mark.parametrize("kind", [*GRIDS, "swath over a pole", "swath across 180"])
def test_the_footprint_holds_every_pixel_and_boxes_and_points_find_the_scene(kind, tmp_path):
    if kind in GRIDS:
        crs, transform = GRIDS[kind]
        source, values = placed_scene("far", SAMPLES, transform, CRS.from_epsg(crs)), physical(SAMPLES)
        x, y = transform @ (np.indices((20, 24))[::-1] + 0.5)
        longitude, latitude = Transformer.from_crs(crs, 4326, always_xy=True).transform(x, y)
        longitude = (longitude + 180) % 360 - 180
    else:
        longitude, latitude = orbit_positions(*((90, 0) if "pole" in kind else (20, 180)), 18, 20, 24)
        longitude[4:6] = latitude[4:6] = np.nan
        source, values = write_pace(tmp_path / "far.nc", SAMPLES, longitude, latitude), SAMPLES / 2 + 1
    (item,) = encode(source, tmp_path / "archive", lossless=True).items
    outline = shapely.geometry.shape(read_json(item)["geometry"])
    known = np.isfinite(latitude)
    assert outline.is_valid and shapely.intersects_xy(outline, longitude[known], latitude[known]).all()

    x, y, expected = longitude[PIXELS], latitude[PIXELS], values[:, *PIXELS].T
    table = extract(tmp_path / "archive", points=pd.DataFrame({"lon": x, "lat": y}))
    np.testing.assert_allclose(table[table.attrs["bands"]], expected, rtol=1e-6)
    for east, north, spectrum in zip(x, y, expected, strict=True):
        found = open_archive(
            tmp_path / "archive", bbox=(east - 0.01, north - 0.01, east + 0.01, north + 0.01)
        )
        assert np.isclose(found[0, 0], spectrum[0]).any()
