"""TIFFs that have one page a band."""

import json
import pickle

import numpy as np
import pytest
import tifffile
from rasterio.windows import Window

from stac_hsi_ae import DamagedError, HsiAeError, encode, verify
from stac_hsi_ae.delivery.formats import cube_format
from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.readers import list_scenes, open_file
from stac_hsi_ae.scene.writers import write_scene
from tests.support.scenes import GRID, counts, numbered_cube, write_tif
from tests.support.servers import serve
from tests.support.tiffs import punch

CUBE = numbered_cube(5, 20, 24, "uint16")
NANOMETRES = [400, 500, 600, 700, 800]
NAMES = [f"{centre} nm" for centre in NANOMETRES]


def write_pages(path, describe=lambda band: {}, **options):
    """Write each band between pages that are none: a thumbnail, overviews and masks."""
    with tifffile.TiffWriter(path, byteorder=">") as tiff:
        tiff.write(np.zeros((4, 4, 3), "uint8"), metadata=None)
        for band, plane in enumerate(CUBE):
            tiff.write(plane, metadata=None, **describe(band), **options)
            tiff.write(plane[::2, ::2], subfiletype=1, metadata=None)
            tiff.write(plane > 9, subfiletype=4, photometric="mask", metadata=None)


def write_by_gdal(path):
    for plane, centre in zip(CUBE, NANOMETRES, strict=True):
        write_tif(path, plane, band_tags=[{"wavelength": centre}], append_subdataset=path.exists(), **GRID)


WRITERS = {
    "tifffile": lambda path: tifffile.imwrite(path, CUBE, metadata={"wavelength": NANOMETRES}),
    "band last": lambda path: tifffile.imwrite(path, CUBE.transpose(1, 2, 0), metadata={"wl": NANOMETRES}),
    "shape last": lambda path: tifffile.imwrite(
        path,
        CUBE.transpose(1, 2, 0),
        metadata=None,
        description=json.dumps({"wl": NANOMETRES, "shape": [20, 24, 5]}),
    ),
    "ImageJ": lambda path: tifffile.imwrite(path, CUBE, imagej=True, metadata={"Labels": NAMES}),
    "one page": lambda path: tifffile.imwrite(
        path, CUBE, imagej=True, truncate=True, metadata={"Labels": NAMES}
    ),
    "OME": lambda path: tifffile.imwrite(
        path,
        CUBE,
        ome=True,
        compression="zlib",
        metadata={"axes": "CYX", "Channel": {"EmissionWavelength": NANOMETRES}},
    ),
    "names": lambda path: write_pages(
        path, lambda band: {"extratags": [(285, "s", 0, NAMES[band])]}, tile=(16, 16)
    ),
    "descriptions": lambda path: write_pages(
        path, lambda band: {"description": f"Gain: 2\nWavelength: {NAMES[band]}"}, rowsperstrip=7
    ),
    "GDAL": write_by_gdal,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_the_pages_are_a_cube_that_can_be_put_back(tmp_path, writer):
    path = tmp_path / "x.tif"
    WRITERS[writer](path)
    scene = pickle.loads(pickle.dumps(open_file(path)))
    np.testing.assert_array_equal(scene.read(), CUBE, strict=True)
    np.testing.assert_array_equal(scene.read(Window(3, 2, 9, 17), [4, 1]), CUBE[[4, 1], 2:19, 3:12])
    assert (scene.meta.wavelengths * 1000).tolist() == NANOMETRES
    assert open_file(write_scene(scene, tmp_path / "one.tif", bands=[1])).shape == (1, 20, 24)

    (cube,) = scene.cube_files
    placement = cube_format(cube.format).locate(cube, scene, {})
    assert sum(length for _, length in placement.holes) >= (CUBE.nbytes if placement.is_exact else 1)
    copy = punch(path, tmp_path / "copy" / "x.tif", placement)
    cube_format(cube.format).fill(copy, placement, scene, {})
    assert copy.read_bytes() == path.read_bytes() or not placement.is_exact
    cube_format(cube.format).fill(punch(path, copy, placement), placement, ArrayScene(CUBE + 1), {})
    np.testing.assert_array_equal(open_file(copy).read(), CUBE + 1)


def test_pages_are_read_from_a_server_or_an_open_file(tmp_path):
    write_pages(tmp_path / "x.tif", compression="zlib")
    with serve(tmp_path) as server:
        np.testing.assert_array_equal(open_file(f"{server.url}/x.tif").read(), CUBE)
    with (tmp_path / "x.tif").open("rb") as file:
        np.testing.assert_array_equal(open_file(file).read(), CUBE)


def test_the_samples_or_the_user_tell_that_the_pages_are_rows(tmp_path):
    cube = counts(30, 40, 44)
    tifffile.imwrite(tmp_path / "x.tif", cube.transpose(1, 2, 0))
    np.testing.assert_array_equal(open_file(tmp_path / "x.tif").read(), cube)
    assert open_file(tmp_path / "x.tif", axes="band,row,column").shape == (40, 44, 30)
    tifffile.imwrite(tmp_path / "x.tif", cube.transpose(1, 2, 0), compression="zlib")
    with pytest.raises(
        HsiAeError, match=r"\(row, column, band\), which is read only if it is not compressed"
    ):
        open_file(tmp_path / "x.tif")


def test_pages_that_differ_are_no_bands(tmp_path, caplog):
    path = write_tif(tmp_path / "x.tif", CUBE[0], **GRID)
    write_tif(path, CUBE[1], append_subdataset=True, crs=GRID["crs"], transform=~GRID["transform"])
    write_tif(path, CUBE[2].astype("uint8"), append_subdataset=True)
    assert open_file(path).shape == (1, 20, 24)
    assert "only its first page is the scene; 2 more are kept" in caplog.text


def test_a_folder_counts_pages_as_a_cube(tmp_path):
    tifffile.imwrite(tmp_path / "pages.tif", CUBE)
    write_tif(tmp_path / "plain.tif", CUBE)
    assert list_scenes(tmp_path) == [str(tmp_path / "pages.tif"), str(tmp_path / "plain.tif")]


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"imagej": True, "truncate": True}])
def test_a_cut_file_of_pages_is_refused(tmp_path, options):
    path = tmp_path / "x.tif"
    tifffile.imwrite(path, CUBE, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(DamagedError, match=r"x\.tif.*(incomplete|Failed to read)"):
        open_file(path)


def test_a_lossy_product_of_pages_that_are_rows_is_verified(tmp_path):
    path = tmp_path / "x.tif"
    tifffile.imwrite(path, counts(30, 20, 24).transpose(1, 2, 0), metadata={"axes": "YXC"})
    encode(path, tmp_path / "archive", max_error=3)
    (verdict,) = verify(tmp_path / "archive", source=path)
    assert (verdict.problems, verdict.not_kept) == ([], [])
