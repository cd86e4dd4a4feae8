import os
from dataclasses import replace

import h5py
import numpy as np
import pytest

from stac_hsi_ae import open_scene
from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.discovery.folders import folder_contents, list_scenes
from stac_hsi_ae.scene.discovery.geolocation import holds_geolocation, must_be_lossless
from stac_hsi_ae.scene.metadata import Band, Metadata
from stac_hsi_ae.scene.subset import Subset
from tests.support.missions import CLASSIC_LINE, angles, lookup_table, positions, write_raster
from tests.support.scenes import counts, mixtures, numbered_cube, write_tif

CUBE = counts(20, 8, 8)
ROWS, COLUMNS = np.indices((24, 30))


def scene(samples, name="x", bands=()):
    meta = Metadata.plain(samples.shape, samples.dtype)
    return ArrayScene(samples, replace(meta, bands=(*meta.bands[len(bands) :], *bands)), name=name)


@pytest.mark.parametrize(
    "raster",
    [
        scene(lookup_table()),
        scene(lookup_table(300, 40).astype("int16")),
        scene(positions().astype("float32")),
        scene(np.concatenate([mixtures(1, 20, 24), positions(west=179.997)[::-1]])),
        scene(np.where(abs(COLUMNS - ROWS) < 5, np.int32([COLUMNS + 1, ROWS + 1]), np.int32(0))),
        scene(np.where(COLUMNS > ROWS, [13 + COLUMNS / 1e3, 52 - ROWS / 1e3], np.nan)),
        scene(np.stack([(359.99 + COLUMNS / 1e3) % 360 - 180, 52 - ROWS / 1e3])),
        scene(angles()),
        scene(angles()[::-1]),
        scene(angles()[:3], "line 7_IGM"),
        scene(CUBE[:1], "lat"),
        scene(CUBE[:2], bands=[Band("GLT Sample Lookup"), Band("GLT Line Lookup")]),
        scene(CUBE[:2], bands=[Band("Easting (m)", 1), Band("Northing (m)", 2)]),
        scene(angles()[:6], bands=[Band("To-sun zenith (0 to 90 degrees from zenith)")]),
    ],
)
def test_geolocation_is_known_by_its_values_its_name_or_its_bands(raster):
    assert holds_geolocation(raster)


@pytest.mark.parametrize(
    "raster",
    [
        *(scene(mixtures(count)) for count in (2, 3, 4, 10, 11)),
        scene(mixtures(10) / 1e4),
        scene(numbered_cube(3, 20, 24, "float32")),
        scene(np.zeros((2, 20, 24))),
        scene(positions(1, 1)),
        scene(mixtures(1)),
        scene(mixtures(10).astype(float) / 100),
        scene(CUBE, "ang20200101t120000_rfl_glt"),
        scene(CUBE, "night_obs"),
        scene(CUBE[:3], "block_location"),
        scene(CUBE[:1], "obs", [Band(wavelength=0.55)]),
        scene(CUBE, bands=[Band(f"Warp (Band {number}:x_glt_applied)") for number in range(20)]),
    ],
)
def test_pictures_are_not_geolocation(raster):
    assert not must_be_lossless(raster)


def test_swaths_at_any_heading_and_of_any_length_are_known():
    rng = np.random.default_rng(0)
    for _ in range(20):
        rows, heading = int(rng.choice([30, 400, 6000])), rng.uniform(0, 2 * np.pi)
        along, across = np.indices((rows, 60), float)
        across += np.cumsum(rng.normal(0, 0.2, (rows, 1)), axis=0)  # The aircraft rolls.
        place = (along + 1j * across) * np.exp(1j * heading) * 5
        assert holds_geolocation(scene(np.stack([5e5 + place.real, 4e6 + place.imag])))


@pytest.mark.parametrize(
    "raster",
    [
        scene(CUBE, bands=[Band("Longitude"), Band("Latitude")]),
        scene(CUBE[:13], bands=[Band("SZA")]),
        scene(CUBE[:12], "site_obs"),
        scene(CUBE[:4], "lat_52_lon_13"),
        scene(positions(west=-120)[:1]),
        Subset(scene(lookup_table()), bands=[1]),
        scene(lookup_table()[:1]),
        scene(np.where(abs(COLUMNS - ROWS) < 12, ROWS + 1, 0).astype("int16")[None]),
        scene(np.concatenate([lookup_table(20, 24), counts(1, 20, 24)]).astype("int16")),
        scene(np.concatenate([counts(2, 20, 24), np.abs(lookup_table(20, 24))]).astype("uint16")),
        scene(np.abs(lookup_table()).astype("uint8")),
        scene(np.concatenate([lookup_table(20, 24), positions(20, 24), mixtures(3, 20, 24)])),
    ],
)
def test_what_may_be_geolocation_or_has_some_is_a_scene_but_lossless(raster):
    assert (holds_geolocation(raster), must_be_lossless(raster)) == (False, True)


def companions_by_scene(folder):
    found, left_out, _ = folder_contents(folder)
    assert left_out == []
    scenes = {os.path.basename(path): open_scene(path) for path in found}
    return {
        name: sorted(map(os.path.basename, each.companion_files.values())) for name, each in scenes.items()
    }


def test_geolocation_goes_with_the_scene_of_the_most_similar_name(tmp_path):
    for name in ("site_north_cube", "site_south_cube", "line1.img", "line10.img"):
        write_raster(tmp_path / name, CUBE)
    write_raster(tmp_path / "site_north_a", lookup_table())
    write_tif(tmp_path / "site_north_b.tif", positions())
    write_tif(tmp_path / "c_line1.tif", angles())
    write_tif(tmp_path / "line2_c.tif", angles())
    with h5py.File(tmp_path / "line10_d.nc", "w") as file:
        file["lon"], file["lat"] = positions()
    assert companions_by_scene(tmp_path) == {
        "line1.img": ["c_line1.tif"],
        "line10.img": ["line10_d.nc"],
        "line2_c.tif": [],
        "site_north_cube": ["site_north_a", "site_north_a.hdr", "site_north_b.tif"],
        "site_south_cube": [],
    }


def test_geolocation_of_an_unlike_name_goes_only_with_a_folders_one_cube(tmp_path):
    write_tif(tmp_path / "a.tif", CUBE)
    write_tif(tmp_path / "where.tif", positions())
    os.utime(tmp_path, (0, 0))  # The listing of a folder that has not just changed is kept.
    assert companions_by_scene(tmp_path) == {"a.tif": ["where.tif"]}
    write_tif(tmp_path / "b.tif", CUBE)
    os.utime(tmp_path, (9, 9))
    assert companions_by_scene(tmp_path) == {"a.tif": [], "b.tif": [], "where.tif": []}


def test_a_listing_names_what_it_takes_for_geolocation(tmp_path, caplog):
    scenes = [write_tif(tmp_path / "site.tif", CUBE), write_tif(tmp_path / "site_obs.tif", CUBE[:12])]
    write_tif(tmp_path / "site_b.tif", positions())
    assert list_scenes(tmp_path) == list(map(str, scenes))
    assert "taken for geolocation" in caplog.text
    assert caplog.text.endswith(": site_b.tif\n")


def test_spectra_under_the_name_of_a_companion_are_a_scene(tmp_path):
    line = "ang20200101t120000"
    for end, samples in {"rdn": CUBE, "rfl_glt": CUBE, "rdn_bandmask": CUBE.astype("uint8")}.items():
        write_raster(tmp_path / f"{line}_{end}", samples)
    assert companions_by_scene(tmp_path) == {
        f"{line}_rdn": [f"{line}_rdn_bandmask", f"{line}_rdn_bandmask.hdr"],
        f"{line}_rfl_glt": [],
    }


def test_geolocation_that_only_a_label_claims_is_a_scene(tmp_path):
    scenes = [write_raster(tmp_path / f"{CLASSIC_LINE}_ort_glt", lookup_table())]
    scenes.append(write_tif(tmp_path / "x_2.tif", CUBE))
    write_tif(tmp_path / "x_3.tif", CUBE)
    labels = write_tif(tmp_path / f"{CLASSIC_LINE}_labels.tif", CUBE[:1])
    found = folder_contents(tmp_path)
    assert (found.scenes[:2], found.left_out) == (list(map(str, scenes)), [str(labels)])
