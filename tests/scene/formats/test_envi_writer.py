"""Free text in the headers that are written."""

import re
from dataclasses import replace

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.metadata import Band, Metadata
from stac_hsi_ae.scene.readers import open_file
from stac_hsi_ae.scene.writers import write_scene
from tests.support.scenes import numbered_cube, open_raster, write_envi

CUBE = numbered_cube(2)
META = Metadata.plain(CUBE.shape, CUBE.dtype)
GRID = "map info = {UTM,1,1,1,1,30,30,11,North,WGS-84"
PIECES = [*"{},;=\n\r\0\x0b\u2028 é", GRID, "bands = 9", "ncols 3", "data ignore value = 3", "1," * 6000]
TEXT = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
KEYS = ["description", "own", "bands", "data__type", "lines_", "major_frame_offsets", "band_names"]
KEYS += ["ENVI::map_info", "ENVI::own", "RPC::LINE_OFF", "a=b", f"x\n{GRID}", "ncols", "xml:a::b"]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(name=TEXT, tags=st.dictionaries(st.sampled_from(KEYS), TEXT, max_size=3))
@example(name="x}\n" + GRID, tags={"description": "x}\n" + GRID, "data__type": "4", "own": "1," * 6000})
def test_no_text_adds_a_key_or_breaks_the_header(tmp_path_factory, name, tags):
    bands = [Band(name, wavelength=0.4, unit=name), Band(name, wavelength=0.5)]
    scene = ArrayScene(CUBE, replace(META, bands=bands, tags=tags), mask=CUBE[0] % 2 > 0)
    path = write_scene(scene, tmp_path_factory.mktemp("envi") / "x.img")
    lines = path.with_suffix(".hdr").read_text("utf-8").splitlines()
    keys = [line.partition("=")[0].strip() for line in lines if "=" in line]
    own = {"samples", "lines", "bands", "header offset", "file type", "data type", "interleave", "byte order"}
    assert len(keys) == len(set(keys))
    assert set(keys) - own <= {"band names", "wavelength", "wavelength units", "description", "own", "ncols"}
    again = open_file(path)
    np.testing.assert_array_equal(again.read(), CUBE)
    assert (again.meta.crs, again.meta.nodata, again.meta.wavelengths.tolist()) == (None, None, [0.4, 0.5])
    with open_raster(path) as dataset:
        assert (dataset.count, dataset.crs) == (2, None)
        assert re.findall(r"[\d.]+", dataset.tags(ns="ENVI")["wavelength"]) == ["0.4", "0.5"]


def test_what_a_header_cannot_hold_is_kept_beside_it(tmp_path):
    text = "x},\n" + GRID
    meta = replace(META, bands=[Band(text)] * 2, tags={"own": text})
    again = open_file(write_scene(ArrayScene(CUBE, meta), tmp_path / "x.img")).meta
    assert (again.bands[1].name, again.tags["own"]) == (text, text)


def test_the_header_of_one_band_has_its_lists(tmp_path):
    text = "default bands = {2}\nsolar irradiance = {1.5, 2.5}\nsensor type = x"
    write_scene(open_file(write_envi(tmp_path / "x.img", CUBE, text)), tmp_path / "part.img", bands=[1])
    assert (
        "default bands = {1}\nsolar irradiance = {2.5}\nsensor type = x\n"
        in (tmp_path / "part.hdr").read_text()
    )
