from dataclasses import replace

import numpy as np
import pytest

from stac_hsi_ae import HsiAeError
from stac_hsi_ae.maps.hits import SearchLog
from stac_hsi_ae.maps.reference.library import Library
from stac_hsi_ae.maps.surveys import survey_scene
from stac_hsi_ae.maps.targets import Target
from tests.support import fields

SOIL = fields.SPECTRA[2]
# The same ground in three kinds of file, and what turns reflectance into each one's physical units.
SCENES = {
    "scaled": (fields.scene(scale=1e-4), 1),
    "integers": (fields.scene(), 1e4),
    "fractions": (fields.scene((fields.cube() / 1e4).astype("float32")), 1),
}
each_scene = pytest.mark.parametrize("kind", SCENES)


def library(times=1.0, factor=None):
    return Library(fields.SPECTRA * times, fields.NAMES, fields.WAVELENGTHS, factor)


def match(target, scene):
    return target.match(scene.meta, survey_scene(scene))


@each_scene
@pytest.mark.parametrize(
    ("times", "factor", "scale"),
    [
        (1, None, None),
        (1e-4, None, None),
        (1, 10_000, None),
        (0.01, 100, None),
        (1, None, 1e-4),
        (1e-4, None, 1e4),
        (0.01, None, 0.01),
        (0.01, None, 100),
    ],
)
def test_a_library_means_one_reflectance_in_every_scene(kind, times, factor, scale):
    scene, physical = SCENES[kind]
    found = match(Target.from_library(library(times, factor), "soil", scale=scale), scene)
    assert found.spectrum == pytest.approx(SOIL * 1e-4 * physical)
    assert found.spectrum * found.unit == pytest.approx(SOIL * times * (scale or 1))


@each_scene
@pytest.mark.parametrize("origin", SCENES)
def test_a_pixel_means_one_reflectance_in_every_scene(kind, origin):
    scene, physical = SCENES[kind]
    found = match(Target.from_pixel(SCENES[origin][0], 30, 3), scene)
    assert found.spectrum == pytest.approx(fields.cube()[:, 30, 3] * 1e-4 * physical)


@each_scene
def test_percent_is_refused_with_no_factor_that_is_guessed_from_one_scene(kind):
    with pytest.raises(HsiAeError, match=r"into physical values, such as 0\.01 for percent"):
        match(Target.from_library(library(0.01), "soil"), SCENES[kind][0])


def test_a_dark_spectrum_has_the_units_of_its_library():
    dark = replace(library(1e-4), spectra=fields.SPECTRA * [[1e-4], [1e-4], [1e-4], [5e-7]])
    assert match(Target.from_library(dark, "water"), fields.scene()).spectrum == pytest.approx(
        fields.SPECTRA[3] / 200
    )


@pytest.mark.parametrize(
    ("kind", "times"), [("scaled", 1), ("scaled", 1e-4), ("integers", 1), ("fractions", 1e-4)]
)
def test_the_darkest_water_is_taken_as_it_is_given(kind, times):
    scene, physical = SCENES[kind]
    found = match(Target.from_library(SOIL / 300 * times), scene)
    assert found.spectrum == pytest.approx(SOIL / 300 * 1e-4 * physical)


def test_a_scale_is_assumed_only_where_it_fits_and_is_then_reported():
    target, log = Target.from_library(library(1e-4)), SearchLog()
    log.admit("plain", match(target, fields.scene()))
    assert log.assumed == [{"item": "plain", "scale": 1e-4}]
    with pytest.raises(HsiAeError, match="their units differ"):
        match(target, fields.scene(fields.cube() // 10))


def test_a_spectrum_is_not_the_stored_values_of_two_scales():
    log, halved = SearchLog(), fields.scene(fields.cube() * 2, scale=5e-5)
    log.admit("first", match(Target.from_library(library()), SCENES["scaled"][0]))
    with pytest.raises(HsiAeError, match="cannot be the stored values of both"):
        log.admit("second", match(Target.from_library(library()), halved))
    advised = match(Target.from_library(library(), "soil", scale=1e-4), halved)
    log.admit("second", advised)
    assert advised.spectrum == pytest.approx(SOIL * 1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "name,class,500,600,700\nDry soil,soil,1,2,0\nwet,Soil,3,4,0\nlawn,grass,9,9,0\n",
        "\ufeffSample;Class;500;600;700\r\ndry soil;soil;1;2;0\r\nwet;soil;3;4;0\r\nlawn;grass;9;9;0\r\n",
    ],
)
def test_a_name_picks_a_class_or_one_spectrum_without_the_librarys_filled_bands(tmp_path, text):
    (path := tmp_path / "library.csv").write_text(text, "utf-8")
    for name, expected in (("SOIL", [2, 3]), ("dry_soil", [1, 2]), ("lawn.", [9, 9])):
        np.testing.assert_array_equal(Target.from_library(path, name).library.spectra, [[*expected, np.nan]])
    with pytest.raises(
        HsiAeError, match=r"no class or spectrum 'roof'; its classes are soil, grass; .*wet, lawn"
    ):
        Target.from_library(path, "roof")


def test_a_name_picks_from_a_table_of_columns_and_from_an_envi_library(tmp_path, shared):
    (path := tmp_path / "library.csv").write_text("wavelength,soil,soil.1,grass\n500,1,3,9\n600,2,4,9\n")
    assert Target.from_library(path, "soil").library.spectra.tolist() == [[2, 3]]
    assert Target.from_library(path, "soil.1").library.spectra.tolist() == [[3, 4]]
    berlin = shared / "data/speclib-berlin/library_berlin.sli"
    first = np.fromfile(berlin, "<f8", 177)
    assert Target.from_library(berlin, "red clay tile 1").library.spectra[0] == pytest.approx(first)
    assert Target.from_library(berlin, "roof", "level_3").library.name == "roof of library_berlin.sli"


def test_bad_dead_and_missing_bands_are_not_compared():
    cube = fields.cube()
    cube[3], cube[4, :30], cube[5, 35, 3] = 0, fields.NODATA, fields.NODATA
    scene = fields.scene(cube)
    bands = [replace(band, good=index != 2) for index, band in enumerate(scene.meta.bands)]
    scene = scene.replace(meta=replace(scene.meta, bands=bands))
    assert match(Target.from_library(library()), scene).bands.tolist() == [0, 1, *range(5, 24)]
    assert match(Target.from_pixel(scene, 35, 3), fields.scene()).bands.tolist() == [0, 1, *range(6, 24)]
