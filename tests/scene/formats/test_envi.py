import gzip
import pickle
from datetime import UTC, datetime

import numpy as np
import pytest
from rasterio.windows import Window

from stac_hsi_ae import HsiAeError
from stac_hsi_ae.scene.readers import open_file
from tests.support.scenes import numbered_cube, open_raster, write_envi, write_tif
from tests.support.servers import serve

CUBE = numbered_cube()
MICROMETRES = [0.4, 0.5, 0.6, 0.7, 0.8]


@pytest.mark.parametrize("interleave", ["bsq", "bil", "bip"])
@pytest.mark.parametrize(("big", "offset"), [(False, 0), (True, 13)])
@pytest.mark.parametrize("zipped", [False, True])
def test_every_layout_gives_the_same_cube(tmp_path, interleave, big, offset, zipped):
    data = tmp_path / "x.img"
    write_envi(data, CUBE, f"file compression = {int(zipped)}", interleave=interleave, big=big, offset=offset)
    if zipped:
        data.write_bytes(gzip.compress(data.read_bytes()))
    scene = pickle.loads(pickle.dumps(open_file(data)))
    np.testing.assert_array_equal(scene.read(), CUBE, strict=True)
    np.testing.assert_array_equal(scene.read(Window(2, 3, 4, 2), [4, 1]), CUBE[[4, 1], 3:5, 2:6])


@pytest.mark.parametrize(
    ("data", "header"),
    [
        ("x", "x.hdr"),
        ("x.img", "x.hdr"),
        ("x.img", "x.img.hdr"),
        ("x.BSQ", "x.HDR"),
        ("x.rfl", "x.hdr"),
        ("é #1 [a] v1.2", "é #1 [a] v1.2.hdr"),
    ],
)
def test_either_file_names_the_scene(tmp_path, data, header):
    write_envi(tmp_path / data, CUBE, header=tmp_path / header)
    (tmp_path / "x.png").write_bytes(b"a picture")
    for name in (data, header):
        scene = open_file(tmp_path / name)
        np.testing.assert_array_equal(scene.read(), CUBE)
        assert scene.name == ("x" if data[0] == "x" else data)


@pytest.mark.parametrize("name", ["line", "line.hdr"])
def test_a_remote_file_without_a_suffix_opens(tmp_path, name):
    write_envi(tmp_path / "line", CUBE, interleave="bil")
    with serve(tmp_path) as server:
        scene = open_file(f"{server.url}/{name}?signature=1")
        assert set(server.requests) == {"/line?signature=1", "/line.hdr?signature=1"}
        assert len(server.requests) <= 4
        np.testing.assert_array_equal(scene.read(), CUBE)
    assert scene.name == "line"


def test_a_gz_file_is_found_from_its_header(tmp_path):
    header = write_envi(tmp_path / "x.img", CUBE)
    (tmp_path / "x.img.gz").write_bytes(gzip.compress(CUBE.tobytes()))
    (tmp_path / "x.img").unlink()
    np.testing.assert_array_equal(open_file(header).read(), CUBE)


def test_a_header_with_two_possible_files_asks_which(tmp_path):
    write_envi(tmp_path / "x.dat", CUBE)
    with pytest.raises(HsiAeError, match=r"x\.dat and x\.img"):
        open_file(write_envi(tmp_path / "x.img", CUBE))


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8", "utf-8-sig"])
def test_an_untidy_header_reads_like_a_clean_one(tmp_path, encoding):
    (tmp_path / "x.img").write_bytes(CUBE.tobytes())
    lines = [
        *("ENVI", "; samples = 1", "Description = {Zürich; a = b}", "SAMPLES=9 ; across", "Lines   = 7"),
        *("\tBANDS = 5", "sensor type =", "", "Data  Type = 2", "INTERLEAVE = BSQ", "fwhm = { }"),
        *("Wavelength Units = µm", "WAVELENGTH =", "{ 0.4, 0.5,", "; checked", " 0.6, 0.7, 0.8, }"),
    ]
    (tmp_path / "x.hdr").write_bytes("\r\n".join(lines).encode(encoding))
    scene = open_file(tmp_path / "x.hdr")
    np.testing.assert_array_equal(scene.read(), CUBE)
    assert scene.meta.wavelengths.tolist() == MICROMETRES
    assert scene.meta.tags == {"description": "Zürich; a = b", "wavelength_units": "µm"}


@pytest.mark.parametrize("zipped", [False, True])
def test_a_short_file_is_refused_with_both_sizes(tmp_path, zipped):
    header = write_envi(tmp_path / "x.img", numbered_cube(5, 20, 20))
    (tmp_path / "x.img").write_bytes(gzip.compress(bytes(3000)) if zipped else bytes(3000))
    with pytest.raises(HsiAeError, match=r"x\.img holds 3,000 bytes but x\.hdr describes 4,000"):
        open_file(header).read(Window(0, 0, 1, 1))


def test_a_gzip_file_with_a_wrong_checksum_is_refused(tmp_path):
    header = write_envi(tmp_path / "x.img", CUBE, "file compression = 1")
    packed = bytearray(gzip.compress(CUBE.tobytes(), 0))
    packed[100] ^= 1
    (tmp_path / "x.img").write_bytes(packed)
    with pytest.raises(HsiAeError, match="damaged"):
        open_file(header).read()


def test_bytes_beyond_the_samples_are_listed_as_not_kept(tmp_path):
    header = write_envi(tmp_path / "x.img", CUBE)
    (tmp_path / "x.img").write_bytes(CUBE.tobytes() + bytes(8))
    assert open_file(header).not_kept == ["8 bytes after the samples"]


@pytest.mark.parametrize(
    "text",
    [
        "wavelength = {400, 500, 600, 700, 800}",
        "wavelength = {0.4, 0.5, 0.6, 0.7, 0.8}\nwavelength units = Unknown",
        "wavelength = {4e2 500 600 700 800}\nwavelength units = NANOMETRES",
        "wavelength = {0.4, 0.5, 0.6, 0.7, 0.8}\nwavelength units = microns",
        "wavelength = {400 nm, 500 nm, 600 nm, 700 nm, 800 nm}",
        "wavelength = [400, 500, 600, 700, 800]",
        "wavelength = {400; 500; 600; 700; 800}",
        "Wavelengths = {400, 500, 600, 700, 800}\nwavelength units = nm",
        "history = {crop = {1, 2} done}\nwavelength = {400, 500, 600, 700, 800}",
        "description = {\nncols 9}\nwavelength = {400, 500, 600, 700, 800}",
        "wavelength = {4000, 5000, 6000, 7000, 8000}\nwavelength units = Angstroms",
        "band names = {400 Nanometers, b2 (500.0nm), 0.6 um, R_700_nm, Band 5: 800 nm}",
    ],
)
def test_wavelengths_become_micrometres(tmp_path, text):
    assert open_file(write_envi(tmp_path / "x", CUBE, text)).meta.wavelengths.tolist() == MICROMETRES


@pytest.mark.parametrize("units", ["Index", "Days"])
def test_numbers_that_are_no_lengths_stay_tags(tmp_path, units):
    meta = open_file(
        write_envi(tmp_path / "x", CUBE, f"wavelength = {{1,2,3,4,5}}\nwavelength units = {units}")
    ).meta
    assert meta.wavelengths is None
    assert meta.bands[2].tags["wavelength"] == "3"


def test_wavelengths_that_only_count_the_bands_are_none(tmp_path):
    text = f"wavelength = {{{', '.join(map(str, range(1, 121)))}}}"
    assert open_file(write_envi(tmp_path / "x", numbered_cube(120), text)).meta.wavelengths is None


def test_bands_keep_their_order_scales_and_flags(tmp_path):
    text = (
        "wavelength = {900, 800, 810, 790, 400}\nbbl = {1, 0, 1.0, 0.0, 1}\ndata ignore value = -9999\n"
        "data gain values = {1, 2, 3, 4, 5}\ndata offset values = {0, 0, 0, 0, -1}\n"
        "acquisition time = 2021-03-04T05:06:07+02:00"
    )
    scene = open_file(write_envi(tmp_path / "x", CUBE, text))
    assert scene.meta.wavelengths.tolist() == [0.9, 0.8, 0.81, 0.79, 0.4]
    assert [band.good for band in scene.meta.bands] == [True, False, True, False, True]
    assert [(band.scale, band.offset) for band in scene.meta.bands][3:] == [(4, 0), (5, -1)]
    assert (scene.meta.nodata, scene.meta.datetime) == (-9999, datetime(2021, 3, 4, 3, 6, 7, tzinfo=UTC))
    np.testing.assert_array_equal(scene.read(), CUBE)


def test_a_reflectance_scale_factor_is_the_scale(tmp_path):
    scene = open_file(write_envi(tmp_path / "x", CUBE, "reflectance scale factor = 10000.0"))
    assert {band.scale for band in scene.meta.bands} == {1e-4}


def test_a_rotated_grid_is_the_one_that_gdal_reads(tmp_path):
    text = "map info = {UTM, 1, 1, 7245, 40746, 17.2, 17.2, 11, North, WGS-84, units=Meters, rotation=75}"
    meta = open_file(write_envi(tmp_path / "x", CUBE, text)).meta
    with open_raster(tmp_path / "x") as dataset:
        assert meta.transform == dataset.transform
    assert meta.transform.b != 0
    assert meta.crs.to_epsg() == 32611


def test_a_header_beside_a_geotiff_gives_its_wavelengths(tmp_path):
    header = write_envi(tmp_path / "x.tif", CUBE, "file type = TIFF\nwavelength = {400, 500, 600, 700, 800}")
    write_tif(tmp_path / "made.tif", CUBE, compress="deflate").replace(tmp_path / "x.tif")
    for path in (header, tmp_path / "x.tif"):
        np.testing.assert_array_equal(open_file(path).read(), CUBE)
        assert open_file(path).meta.wavelengths.tolist() == MICROMETRES


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("samples = 9", "", "no samples"),
        ("samples = 9", "samples = nine", "not a number"),
        ("samples = 9", "samples = 9\nsamples = 8", "twice"),
        ("samples = 9", "samples = 2000000", "limits"),
        ("bands = 5", "bands = 99999999999", "limit is 4,096"),
        ("lines = 7", "lines = -7", "whole number"),
        ("data type = 2", "data type = 6", "complex64"),
        ("data type = 2", "data type = 7", "must be one of"),
        ("bsq", "weave", "bsq, bil, bip"),
        ("bsq", "bsq\nwavelength = {0,4, 0,5, 0,6, 0,7, 0,8}", "10 values for 5 bands"),
        ("bsq", "bsq\nwavelength = {1, 2", "no closing brace"),
        ("bsq", "bsq\nmajor frame offsets = {4, 0}", "frame offsets"),
        ("bsq", "bsq\nmap info = {UTM, 1}", "describes no grid"),
        ("bsq", "bsq\nfile type = ENVI Spectral Library", "spectral library"),
    ],
)
def test_a_bad_header_is_refused_by_name_and_cause(tmp_path, old, new, message):
    header = write_envi(tmp_path / "x.img", CUBE)
    header.write_text(header.read_text().replace(old, new))
    with pytest.raises(HsiAeError, match=rf"x\.hdr.*{message}"):
        open_file(header)


def test_a_missing_partner_is_named(tmp_path):
    write_envi(tmp_path / "a.img", CUBE).rename(tmp_path / "b.hdr")
    with pytest.raises(HsiAeError, match="no ENVI header"):
        open_file(tmp_path / "a.img")
    with pytest.raises(HsiAeError, match="no file of samples"):
        open_file(tmp_path / "b.hdr")


ESRI = "BYTEORDER I\nLAYOUT BIL\nNROWS 7\nNCOLS 9\nNBANDS 5\n"
BLOCK = "WAVELENGTHS\n400\n500\n600\n700\n800\nWAVELENGTHS_END\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.hdr", f"{ESRI}NBITS 16\nNODATA 7\nGAIN 3\n{BLOCK}"),
        ("x.bil.hdr", f"{ESRI}NBITS 16\nNODATA 7\nGAIN 3\n{BLOCK}"),
        ("x.hdr", f"{ESRI}NBITS 12\nNODATA 7\nGAIN 3\n{BLOCK}".lower().replace("\n", " \r\n")),
        ("x.hdr", f"\ufeff{ESRI}{BLOCK}NBITS 16\nNODATA 7\nGAIN 3\n"),
        ("x.hdr", ESRI + BLOCK.replace("\n4", "\n" * 60 + "4") + "NBITS 16\nNODATA 7\nGAIN 3\n"),
    ],
)
def test_a_camera_may_use_the_words_of_esri(tmp_path, name, text):
    samples = CUBE.astype("<u2")
    samples.transpose(1, 0, 2).tofile(tmp_path / "x.bil")
    (tmp_path / name).write_bytes(text.encode())
    for path in (name, "x.bil"):
        scene = open_file(tmp_path / path)
        np.testing.assert_array_equal(scene.read(), samples, strict=True)
        assert scene.meta.wavelengths.tolist() == MICROMETRES
        assert (scene.meta.nodata, scene.meta.tags["gain"], scene.meta.transform) == (7, "3", None)
        assert [cube.format for cube in scene.cube_files] == ["raw"]


def test_an_esri_grid_is_the_same_under_either_name(tmp_path):
    CUBE.tofile(tmp_path / "x.bil")
    header = tmp_path / "x.hdr"
    header.write_text(f"{ESRI}NBITS 16\nPIXELTYPE SIGNEDINT\nULXMAP 115\nULYMAP 990\nXDIM 30\nYDIM 20\n")
    usual = open_file(header).meta
    other = open_file(header.rename(tmp_path / "x.bil.hdr")).meta
    assert tuple(usual.transform)[:6] == (30, 0, 100, 0, -20, 1000)
    assert (other.transform, other.dtype) == (usual.transform, usual.dtype)


def test_a_sidecar_adds_the_keys_that_the_header_lacks(tmp_path):
    header = write_envi(tmp_path / "x.img", CUBE, "bbl = {1, 1, 1, 1, 0}")
    keys = '<MDI key="wavelength">{400,500,600,700,800}</MDI><MDI key="bbl">{0,1,1,1,1}</MDI>'
    (tmp_path / "x.img.aux.xml").write_text(
        f'<PAMDataset><Metadata domain="ENVI">{keys}</Metadata></PAMDataset>'
    )
    meta = open_file(header).meta
    assert meta.wavelengths.tolist() == MICROMETRES
    assert [band.good for band in meta.bands] == [True, True, True, True, False]
