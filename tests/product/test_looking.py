"""Thumbnails, pictures and the style of a VRT."""

from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from rasterio.enums import ColorInterp
from rasterio.windows import Window

from stac_hsi_ae import HsiAeError, decode
from stac_hsi_ae.product.png import write_picture
from stac_hsi_ae.product.thumbnail import Thumbnail
from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.metadata import Band, Metadata
from stac_hsi_ae.scene.selection import picture_bands
from tests.support.archives import NODATA
from tests.support.products import asset, product_of
from tests.support.scenes import GRID, counts, open_raster

# A ramp across two scenes, the darker on the left.
RAMP = np.broadcast_to(np.linspace(100, 2000, 41).astype("int16"), (4, 8, 41))
VISIBLE = [Band(wavelength=centre, scale=1e-4) for centre in (0.46, 0.55, 0.64, 0.86)]


def thumbnail_of(samples, bands, means=None):
    scene = ArrayScene(samples, Metadata(*samples.shape[1:], samples.dtype, bands))
    thumbnail, whole = Thumbnail.of(scene.meta, np.ones(4, bool), means), scene.checked_window(None)
    picture = thumbnail.blank_picture()
    picture.paste(thumbnail.piece_of(scene.read_block(), whole), whole)
    return picture.to_rgba()


def read(path):
    with open_raster(path) as picture:
        return picture.read()


@pytest.mark.parametrize(("bands", "means"), [(VISIBLE, None), ([Band()] * 4, np.full(4, 800.0))])
def test_adjoining_thumbnails_meet_without_a_seam(bands, means):
    left, right = thumbnail_of(RAMP[..., :21], bands, means), thumbnail_of(RAMP[..., 20:], bands, means)
    np.testing.assert_array_equal(left[..., -1], right[..., 0])
    assert left[0, 0, 0] < 20 and right[0, 0, -1] > 200


def test_values_that_are_not_positive_are_stretched_between_percentiles():
    assert thumbnail_of(RAMP - 3000, [Band()] * 4)[0, 0, [0, -1]].tolist() == [0, 255]


def test_without_wavelengths_a_picture_has_three_bands_and_follows_stated_colours():
    meta = Metadata.plain((4, 1, 1), "uint8")
    assert picture_bands(meta, np.ones(4, bool)) == [2, 1, 0]
    bands = [Band(color=color) for color in ("red", "green", "blue", "alpha")]
    assert picture_bands(replace(meta, bands=bands), np.ones(4, bool)) == [0, 1, 2]


def test_a_picture_of_reflectance_matches_its_thumbnail_whatever_its_parts(tmp_path, monkeypatch):
    monkeypatch.setattr("stac_hsi_ae.product.png._PIXELS_AT_ONCE", 100)
    samples = (RAMP * [[[0.5]], [[1]], [[2]], [[4]]] + 40 * np.arange(8)[:, None]).astype("int16")
    scene = ArrayScene(samples, Metadata(8, 41, "int16", VISIBLE))
    write_picture(scene, tmp_path / "x.png", window=Window(0, 0, 41, 8), bands=[2, 1, 0])
    red, green, blue, _ = rgba = read(tmp_path / "x.png")
    np.testing.assert_array_equal(rgba, thumbnail_of(samples, VISIBLE))
    assert (red > green).all() and (green > blue).all()


def test_decode_gives_true_colour_or_the_bands_that_are_chosen_with_transparent_gaps(archive, tmp_path):
    window = (5, 5, 60, 50)
    with open_raster(decode(archive.item, tmp_path / "x.png", window=window)) as picture:
        assert (picture.driver, picture.crs, picture.transform.c) == ("PNG", GRID["crs"], 400_150)
        rgba = picture.read()
    np.testing.assert_array_equal(rgba[3] == 0, archive.samples[0, 5:55, 5:65] == NODATA)
    np.testing.assert_array_equal(
        rgba, read(decode(archive.item, tmp_path / "y.png", window=window, bands="5,3,1"))
    )
    grey = read(decode(archive.item, tmp_path / "z.png", window=window, bands=9))[:3, 10:]
    assert (grey[0] == grey[2]).all() and (grey.min(), grey.max()) == (0, 255)
    assert np.corrcoef(grey[0].ravel(), archive.samples[8, 15:55, 5:65].ravel())[0, 1] > 0.98


def test_a_vrt_names_its_colours_for_gdal_and_for_qgis(archive, tmp_path):
    with open_raster(decode(archive.item, tmp_path / "x.vrt")) as vrt:
        shown = [vrt.colorinterp.index(ColorInterp[color]) + 1 for color in ("red", "green", "blue")]
    renderer = ElementTree.parse(tmp_path / "x.qml").find("pipe/rasterrenderer")
    assert shown == [int(renderer.get(f"{color}Band")) for color in ("red", "green", "blue")] == [5, 3, 1]
    assert renderer.findtext("blueContrastEnhancement/maxValue") == "0.2"
    decode(archive.item, tmp_path / "x.vrt", bands=1, overwrite=True)
    assert not (tmp_path / "x.qml").exists()
    with pytest.raises(HsiAeError, match="cannot be combined with `exact=True`"):
        decode(archive.item, tmp_path / "y.vrt", exact=True)


def test_scenes_that_are_added_later_share_a_stretch_unless_their_units_differ(tmp_path):
    samples = counts(6, 20, 41) * np.linspace(0.5, 2, 41)
    left, right = (product_of(half, tmp_path) for half in (samples[..., :21], samples[..., 20:]))
    np.testing.assert_array_equal(
        read(asset(left, "thumbnail"))[..., -1], read(asset(right, "thumbnail"))[..., 0]
    )
    assert 100 < read(asset(product_of(samples / 1000, tmp_path), "thumbnail"))[0].mean() < 150
