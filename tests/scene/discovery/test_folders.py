import os
from datetime import UTC, datetime
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from scipy.io import savemat

from benchmarks import scenes
from stac_hsi_ae import HsiAeError, encode, open_scene
from stac_hsi_ae.scene.discovery.folders import folder_contents
from stac_hsi_ae.scene.discovery.names import RESTORE_RECORD
from stac_hsi_ae.scene.readers import list_scenes, open_file
from stac_hsi_ae.scene.writers import write_scene
from tests.support.scenes import GRID, numbered_cube, write_envi, write_tif
from tests.support.stac import catalogue, write_json

CUBE = numbered_cube(11)
ENMAP = "ENMAP01-____L2A-DT01_20170626T102020Z_001_V01_20200406T201930Z"


def write_bands(folder, pattern, samples=CUBE):
    for number, plane in enumerate(samples, 1):
        write_tif(folder / pattern.format(number), plane[None], **GRID)


def listed(folder):
    return [os.path.relpath(path, folder) for path in list_scenes(folder)]


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("LC08_B{}.TIF", "LC08"),
        ("EO1H_B{:03}_L1T.TIF", "EO1H"),
        ("band {}.tif", "site"),
        ("b{}.tiff", "site"),
    ],
)
def test_band_files_are_one_scene_in_numeric_order(tmp_path, pattern, name):
    (folder := tmp_path / "site").mkdir()
    write_bands(folder, pattern)
    scene = open_file(folder)
    np.testing.assert_array_equal(scene.read(), CUBE)
    assert (scene.name, scene.meta.bands[9].name, scene.meta.transform) == (name, "B10", GRID["transform"])
    assert listed(tmp_path) == ["site"]


def test_bands_on_another_grid_are_refused_with_the_option_that_helps(tmp_path):
    write_bands(tmp_path, "LC08_B{}.TIF")
    write_tif(tmp_path / "LC08_B8.TIF", numbered_cube(1, 14, 18), **GRID)
    write_tif(tmp_path / "LC08_BQA.TIF", CUBE[:1], **GRID)
    (tmp_path / "LC08_MTL.txt").write_text('DATE_ACQUIRED = 2014-04-19\nSCENE_CENTER_TIME = "12:12:44Z"\n')
    (tmp_path / "notes.txt").write_text("cloudy")
    with pytest.raises(
        HsiAeError, match=r"`bands='1,2,3,4,5,6,7,9,10,11'` \(7 x 9.* or `bands='8'` \(14 x 18"
    ):
        open_file(tmp_path)
    scene = open_file(tmp_path, bands="1-7,9-11")
    np.testing.assert_array_equal(scene.read(), np.delete(CUBE, 7, axis=0))
    assert list(scene.companions) == ["BQA.TIF", "MTL.txt"]
    assert scene.not_kept == ["the file LC08_B8.TIF", "the file notes.txt"]
    assert scene.meta.datetime == datetime(2014, 4, 19, 12, 12, 44, tzinfo=UTC)


def test_two_sets_of_band_files_are_two_scenes(tmp_path):
    write_bands(tmp_path, "may_B{}.TIF")
    write_bands(tmp_path, "june_B{}.TIF", CUBE + 1)
    june, may = map(open_file, list_scenes(tmp_path))
    np.testing.assert_array_equal(june.read(), may.read() + 1)
    with pytest.raises(HsiAeError, match="holds 2 scenes"):
        open_file(tmp_path)


def test_cubes_named_like_bands_stay_apart(tmp_path):
    for name in ("plot_b1.tif", "plot_b2.tif"):
        write_tif(tmp_path / name, CUBE)
    assert listed(tmp_path) == ["plot_b1.tif", "plot_b2.tif"]


def test_a_folder_of_flight_lines_lists_the_cubes_alone(tmp_path, caplog):
    for name in ("ang20160910t185702_rdn_v1_img", "ang20160910t185702_rdn_v1_obs", "line.bil"):
        write_envi(tmp_path / name, CUBE)
    (tmp_path / "day 2").mkdir()
    write_tif(tmp_path / "day 2/x.TIF", CUBE)
    write_tif(tmp_path / "day 2/labels.tif", CUBE[:1])
    savemat(tmp_path / "gt.mat", {"gt": CUBE[0]})
    (tmp_path / "out").mkdir()
    write_tif(tmp_path / "out/codes.tif", CUBE)
    for name in ("line.bil.aux.xml", "._line.bil", "broken.tif", "day 2/x.TIF.ovr"):
        (tmp_path / name).write_text("<PAMDataset/>")
    write_json(tmp_path / "out/collection.json", {"hsi_ae:format_version": 1})
    assert listed(tmp_path) == ["ang20160910t185702_rdn_v1_img", "broken.tif", "line.bil", "day 2/x.TIF"]
    assert caplog.messages[-1].endswith("no part of a scene: gt.mat, day 2/labels.tif")
    assert list(open_file(list_scenes(tmp_path)[0]).companions) == ["obs", "obs.hdr"]


@pytest.mark.parametrize("document", ["catalog.json", "collection.json"])
def test_scenes_beside_someone_elses_catalogue_are_found(tmp_path, document):
    write_tif(tmp_path / "2021/c.tif", CUBE)
    write_bands(tmp_path / "2022", "LC08_B{}.TIF", CUBE + 1)
    for year in ("2021", "2022"):
        write_json(tmp_path / year / document, catalogue())
    cube, bands = map(open_scene, list_scenes(tmp_path))
    np.testing.assert_array_equal(cube.read(), CUBE)
    np.testing.assert_array_equal(bands.read(), CUBE + 1)


@pytest.mark.parametrize("has_collection", [True, False])
def test_our_own_products_are_not_scenes(tmp_path, has_collection):
    encode(write_tif(tmp_path / "a.tif", CUBE), tmp_path / "out")
    if not has_collection:
        (tmp_path / "out/collection.json").unlink()
    assert listed(tmp_path) == ["a.tif"]


def test_hidden_files_are_left_out_but_litter_is_no_stray(tmp_path, caplog):
    write_tif(tmp_path / "a.tif", CUBE)
    write_tif(tmp_path / ".old/b.tif", CUBE)
    litter = [".DS_Store", "._a.tif", "Thumbs.db", "Desktop.ini", RESTORE_RECORD, ".old/.DS_Store"]
    for name in (*litter, ".notes", "notes.txt"):
        (tmp_path / name).write_text("x")
    scenes, left_out, _ = folder_contents(tmp_path)
    assert scenes == [str(tmp_path / "a.tif")]
    assert left_out == [str(tmp_path / name) for name in (".old/b.tif", ".notes", "notes.txt")]
    assert not caplog.messages
    assert open_file(tmp_path).not_kept == ["the file notes.txt"]


def test_a_folder_without_scenes_is_refused(tmp_path):
    with pytest.raises(HsiAeError, match="holds no scene"):
        list_scenes(tmp_path)


def test_an_enmap_folder_is_described_by_its_metadata(tmp_path):
    write_tif(tmp_path / f"{ENMAP}-SPECTRAL_IMAGE.TIF", CUBE[:2], **GRID)
    write_tif(tmp_path / f"{ENMAP}-QL_PIXELMASK.TIF", CUBE[:2], **GRID)
    band = (
        "<bandID><wavelengthCenterOfBand>{}</wavelengthCenterOfBand><GainOfBand>0.0001</GainOfBand></bandID>"
    )
    (tmp_path / f"{ENMAP}-METADATA.XML").write_text(
        "<level_X><base><temporalCoverage><startTime>2017-06-26T10:20:20Z</startTime></temporalCoverage></base>"
        f"<specific><bandCharacterisation>{band.format(423.03)}{band.format(428.8)}</bandCharacterisation>"
        "<backgroundValue>-32768</backgroundValue></specific></level_X>"
    )
    assert listed(tmp_path) == [f"{ENMAP}-SPECTRAL_IMAGE.TIF"]
    scene = open_file(tmp_path)
    assert scene.meta.wavelengths.tolist() == [0.42303, 0.4288]
    assert (scene.meta.bands[1].scale, scene.meta.nodata, scene.meta.datetime.year) == (1e-4, -32768, 2017)
    assert list(scene.companions) == ["METADATA.XML", "QL_PIXELMASK.TIF"]


def test_the_real_enmap_metadata_is_understood(shared, tmp_path):
    with ZipFile(shared / "data/enmap-format/enmap_L2A_gtif_qualification.zip") as archive:
        archive.extractall(tmp_path)
    (image,) = list_scenes(tmp_path)
    Path(image).unlink()
    write_tif(image, numbered_cube(218, 2, 2))
    scene = open_file(tmp_path)
    assert (scene.meta.bands[0].wavelength, scene.meta.bands[0].fwhm) == (0.42303, 0.00693)
    assert len(scene.companions) == 11


@pytest.mark.parametrize("name", ["jasper-ridge", "salinas-a", "sandiego", "aviris-gatorsense"])
def test_the_real_mat_files_have_their_known_orientation(shared, name):
    np.testing.assert_array_equal(open_file(shared / "data" / name).read(), scenes.load(name), strict=True)


@pytest.mark.parametrize(
    ("path", "variable", "shape", "first_wavelength"),
    [
        ("aviris-ng", None, (425, 25, 30), 0.37644),
        ("emit-envi", None, (285, 10, 10), 0.3810055927),
        ("neon-h5", None, (426, 30, 30), 0.3835343017578125),
        ("landsat5-tm", None, (7, 310, 287), None),
        ("houston", "hyprImg", (48, 128, 128), None),
        ("hyperion-paris", "HSim", (128, 72, 72), None),
        ("berlin-unmixing/cube.tif", None, (177, 80, 60), 0.46),
        ("enmap-potsdam/enmap_potsdam_tile_96_0.tif", None, (224, 32, 32), 0.41824),
        ("emit-format/EMIT_L1B_OBS_001_20220827T060753_9999999_999.nc", None, (11, 200, 200), None),
    ],
)
def test_real_scenes_open_and_survive_writing(shared, tmp_path, path, variable, shape, first_wavelength):
    scene = open_file(shared / "data" / path, variable=variable)
    assert (scene.shape, scene.meta.bands[0].wavelength) == (shape, first_wavelength)
    for name in ("x.tif", "x.bil"):
        again = open_file(write_scene(scene, tmp_path / name))
        np.testing.assert_array_equal(again.read(), scene.read(), strict=True)
        for field in ("bands", "nodata", "transform", "gcps", "datetime"):
            assert getattr(again.meta, field) == getattr(scene.meta, field)


def test_a_folder_is_not_listed_again_for_each_header(tmp_path, monkeypatch):
    for number in range(8):
        write_envi(tmp_path / f"{number}.img", CUBE)
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    assert len(folder_contents(tmp_path).scenes) == 8
    assert len(listed) <= 3
