"""Leaving the samples out of TIFFs, and putting them back."""

import copy
import shutil
import struct
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

import stac_hsi_ae as hsi
from stac_hsi_ae.delivery.formats import raw, tiff
from stac_hsi_ae.delivery.formats.tiff import plain
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.formats.gdal.reader import RasterScene
from tests.support.scenes import GRID, counts, numbered_cube, open_raster, scene_of, write_tif
from tests.support.servers import serve
from tests.support.tiffs import (
    add_overviews,
    assert_same_tiff,
    locate_file,
    punch,
    refill,
    set_table,
    shuffle_blocks,
    spoil_padding,
    tiff_deliveries,
    write_cog,
)

SHAPES = st.tuples(st.integers(1, 5), st.integers(1, 40), st.integers(1, 40))
TYPES = st.sampled_from(["uint8", "int8", "int16", "uint16", "int32", "float32", "float64"])
TILES = {"tiled": True, "blockxsize": 16, "blockysize": 16}
CUBE = counts(5, 45, 70)
MASK = np.add(*np.indices(CUBE.shape[1:])) > 20


def kept_bytes(path, placement):
    return Path(path).stat().st_size - sum(length for _, length in placement.holes)


def write_once(path, samples, **options):
    """Write a TIFF with no tags set afterwards, which would leave a stale copy of its directory."""
    count, height, width = samples.shape
    size = {"count": count, "height": height, "width": width, "dtype": samples.dtype}
    with open_raster(path, "w", driver="GTiff", **size, **options) as dataset:
        dataset.write(samples)
    return path


def changed(path, seed=0):
    """Give a file's scene with up to 3 added to its valid samples, as a lossy product would."""
    scene = RasterScene(path)
    samples = scene.read()
    noise = np.random.default_rng(seed).integers(0, 4, samples.shape).astype(samples.dtype)
    is_free = (samples < 90) | (samples > 127)
    return ArrayScene(samples + noise * (is_free & (samples != 0)), scene.meta, scene.read_mask())


def assert_comes_back(path, index=0):
    """Assert that a file comes back with the same bytes, and give its placement."""
    source = Path(RasterScene(path).cube_files[index].href)
    target = path.parent / "copy" / source.name
    placement = refill(path, target, index=index)
    assert target.read_bytes() == source.read_bytes()
    return placement


def assert_is_cog(path):
    """Assert that directories come first, then the blocks from the smallest overview up, each in its frame."""
    data = path.read_bytes()
    with tifffile.TiffFile(path) as file:
        pages = list(file.pages)
    images = [page for page in pages if not page.is_mask]
    masks = {page.shape: page for page in pages if page.is_mask}
    position = images[-1].dataoffsets[0] - 4
    assert position > max(page.offset for page in pages)
    for image in reversed(images):
        layers = [image, masks[image.imagelength, image.imagewidth]] if masks else [image]
        for number in range(len(image.dataoffsets)):
            for layer in layers:
                start, size = layer.dataoffsets[number], layer.databytecounts[number]
                assert (start - 4, data[start - 4 : start]) == (position, struct.pack("<I", size))
                position = start + size + 4
                assert data[position - 4 : position] == data[position - 8 : position - 4]
    assert position == len(data)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(tiff_deliveries(), SHAPES, TYPES)
def test_any_tiff_comes_back(tmp_path_factory, write, shape, dtype):
    folder = tmp_path_factory.mktemp("tiff")
    path = write(folder / "source", (numbered_cube(*shape) % 120).astype(dtype))
    restored = shutil.copytree(folder / "source", folder / "copy") / path.name
    placement = refill(path, restored)
    assert placement.holes or not RasterScene(path).read().any()
    assert_same_tiff(path, restored)
    with tifffile.TiffFile(path) as file:
        if file.pages[0].compression == 1:
            assert restored.read_bytes() == path.read_bytes()
        else:
            assert not placement.is_exact or not placement.holes

    lossy = changed(path)
    refill(path, restored, lossy)
    assert_same_tiff(path, restored, max_error=3)
    np.testing.assert_array_equal(RasterScene(restored).read(), lossy.read())


@pytest.mark.parametrize("interleave", ["band", "pixel"])
@pytest.mark.parametrize("layout", [{"blockysize": 1}, {"blockysize": 100}, TILES, {**TILES, "nodata": -9}])
def test_only_the_tags_of_a_plain_tiff_are_kept(tmp_path, interleave, layout):
    # The cube is wider and taller than a chunk's tile, so that chunks cut its blocks.
    path = write_once(tmp_path / "a.tif", counts(3, 150, 300), interleave=interleave, **layout)
    placement = assert_comes_back(path)
    assert placement.is_exact
    assert kept_bytes(path, placement) < 400


@pytest.mark.parametrize("max_row_holes", [5, 1000])
def test_junk_in_the_padding_is_kept(tmp_path, monkeypatch, max_row_holes):
    monkeypatch.setattr(plain, "_MAX_ROW_HOLES", max_row_holes)
    path = write_once(tmp_path / "a.tif", CUBE, interleave="band", **TILES)
    spoil_padding(path)
    placement = assert_comes_back(path)
    padding = 5 * 48 * 80 * 2 - CUBE.nbytes
    assert (kept_bytes(path, placement) < padding + 400) == (max_row_holes == 1000)


def test_padding_of_nodata_is_written_again(tmp_path):
    padded = np.pad(CUBE, ((0, 0), (0, 3), (0, 10)), constant_values=-9)
    path = write_once(tmp_path / "a.tif", padded, nodata=-9, endianness="big", **TILES)
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["ImageLength"].overwrite(45)
        file.pages[0].tags["ImageWidth"].overwrite(70)
    assert kept_bytes(path, assert_comes_back(path)) < 400


@pytest.mark.parametrize("compress", ["none", "deflate"])
def test_shared_and_sparse_blocks_stay_as_they_are(tmp_path, compress):
    path = write_tif(tmp_path / "a.tif", CUBE, interleave="band", compress=compress, **TILES)
    with tifffile.TiffFile(path) as file:
        tables = {"Offsets": file.pages[0].dataoffsets, "ByteCounts": file.pages[0].databytecounts}
    for name, values in tables.items():
        set_table(path, name, [values[0], values[0], 0, *values[3:]])
    assert_comes_back(path)
    refill(path, tmp_path / "lossy.tif", scene_of(RasterScene(path).read() + 1))
    difference = RasterScene(tmp_path / "lossy.tif").read() - RasterScene(path).read()
    expected = np.ones_like(CUBE)
    expected[0, :16, :48] = 0
    np.testing.assert_array_equal(difference, expected)


def test_a_table_that_another_page_shares_is_not_changed(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, CUBE[[0, 0]], compression="zlib", rowsperstrip=9, photometric="minisblack")
    with tifffile.TiffFile(path) as file:
        first, second = (page.tags["StripByteCounts"] for page in file.pages)
    with path.open("r+b") as file:
        file.seek(second.offset + 8)
        file.write(struct.pack("<I", first.valueoffset))
    refill(path, tmp_path / "b.tif", scene_of(CUBE[1:2]))
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "b.tif", key=1), CUBE[0])


@pytest.mark.parametrize("lossless", [True, False])
def test_restore_gives_back_a_masked_file_and_its_overviews(tmp_path, lossless):
    path = write_tif(tmp_path / "in" / "a.tif", CUBE, mask=MASK, compress="deflate", **GRID)
    add_overviews(path, [2, 4], "average", external=True)
    hsi.encode(path, tmp_path / "archive", **({"lossless": True} if lossless else {"max_error": 5}))
    hsi.restore(tmp_path / "archive", output=tmp_path / "out")
    for name in ("a.tif", "a.tif.ovr"):
        # An average of samples that are each within the bound may round to one count more.
        bound = 0 if lossless else {"a.tif": 5, "a.tif.ovr": 6}[name]
        assert_same_tiff(path.with_name(name), tmp_path / "out" / name, max_error=bound)
    assert sorted(file.name for file in (tmp_path / "out").glob("a*")) == ["a.tif", "a.tif.ovr"]
    assert next((tmp_path / "archive").rglob("*.hso")).stat().st_size < 1500


def test_a_strip_that_is_longer_than_its_samples_keeps_its_count(tmp_path):
    path = write_tif(tmp_path / "a.tif", CUBE[0], blockysize=40)
    path.write_bytes(path.read_bytes() + b"\7" * 35 * 140)
    set_table(path, "ByteCounts", [40 * 140] * 2)
    assert assert_comes_back(path).holes


@pytest.mark.parametrize(
    "options",
    [
        {"compress": "deflate", "predictor": 2},
        {"compress": "deflate", "predictor": 3, "zlevel": 9, "endianness": "big"},
        {"compress": "deflate", "zlevel": 1, **TILES},
        *({"compress": name} for name in ("lzw", "zstd", "packbits", "lzma")),
    ],
)
@pytest.mark.parametrize("interleave", ["band", "pixel"])
def test_what_gdal_compressed_comes_back_with_its_bytes(tmp_path, options, interleave):
    samples = CUBE.astype("float32") / 7
    samples[:, 2, 3] = np.nan
    samples[:, 16:32] = -0.0
    path = write_once(tmp_path / "a.tif", samples, interleave=interleave, **options)
    assert kept_bytes(path, assert_comes_back(path)) < 400


@pytest.mark.parametrize("compress", ["lerc", "lerc_deflate", "lerc_zstd"])
@pytest.mark.parametrize("interleave", ["band", "pixel"])
def test_lossless_lerc_reads_the_same(tmp_path, compress, interleave):
    floats = np.where(MASK, CUBE / 7, np.nan).astype("float32")
    for samples in (CUBE, floats):
        path = write_once(tmp_path / "a.tif", samples, compress=compress, interleave=interleave)
        assert kept_bytes(path, refill(path, tmp_path / "b.tif")) < 600
        assert_same_tiff(path, tmp_path / "b.tif")
    floats[2, -1, -1] = np.nan
    path = write_once(tmp_path / "c.tif", floats, compress=compress, interleave=interleave)
    assert bool(refill(path, tmp_path / "d.tif").holes) == (interleave == "band")
    assert_same_tiff(path, tmp_path / "d.tif")


def test_large_images_are_compressed_in_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("stac_hsi_ae.delivery.formats.tiff.compression._BATCH_BYTES", 1500)
    for number, options in enumerate([TILES, {**TILES, "interleave": "band"}, {"blockysize": 4}]):
        assert_comes_back(write_tif(tmp_path / f"{number}.tif", CUBE, compress="lzw", **options))


@pytest.mark.parametrize("gap", [b"", b"\0", b"junk"])
def test_blocks_that_grow_go_to_the_end_of_the_file(tmp_path, gap):
    path = write_tif(tmp_path / "a.tif", CUBE // 64, compress="deflate", tags={"last": "tag"}, **TILES)
    shuffle_blocks(path, gap=gap)
    refill(path, tmp_path / "b.tif", scene_of(CUBE))
    assert_same_tiff(path, tmp_path / "b.tif", max_error=2**15)
    np.testing.assert_array_equal(RasterScene(tmp_path / "b.tif").read(), CUBE)


@pytest.mark.parametrize("strips", [1, 2, 3])
@pytest.mark.parametrize("bigtiff", [False, True])
def test_a_table_is_widened_when_a_count_outgrows_it(tmp_path, strips, bigtiff):
    noise = np.random.default_rng(0).integers(0, 2**16, (1, 200 * strips, 200), "uint16")
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, noise[0] * 0, compression="zlib", rowsperstrip=200, bigtiff=bigtiff, byteorder=">")
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["StripByteCounts"].overwrite(file.pages[0].databytecounts, dtype="H")
    refill(path, tmp_path / "b.tif", scene_of(noise))
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "b.tif"), noise[0])
    with tifffile.TiffFile(tmp_path / "b.tif") as file:
        assert min(file.pages[0].databytecounts) > 80_000


@pytest.mark.parametrize("compress", ["none", "deflate"])
@pytest.mark.parametrize("mask", [None, MASK])
def test_a_cog_stays_one(tmp_path, compress, mask):
    path = write_cog(
        tmp_path / "a.tif", CUBE // 16, compress=compress, mask=mask, overview_resampling="average"
    )
    assert_is_cog(path)
    assert kept_bytes(path, assert_comes_back(path)) < (3000 if mask is None else 5000)
    for samples in (CUBE, CUBE // 256):
        refill(path, tmp_path / "b.tif", scene_of(samples, mask=mask))
        assert_is_cog(tmp_path / "b.tif")
        expected = write_cog(
            tmp_path / "c.tif", samples, compress=compress, mask=mask, overview_resampling="average"
        )
        assert_same_tiff(expected, tmp_path / "b.tif")


@pytest.mark.parametrize("method", ["nearest", "average", "cubic", "bilinear", "mode", "gauss"])
@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("options", [{"interleave": "band"}, {"compress": "lzw"}])
def test_overviews_are_computed_again(tmp_path, method, external, options):
    path = write_tif(tmp_path / "a.tif", np.where(MASK, CUBE, -9), nodata=-9, **options)
    add_overviews(path, [2, 4, 8], method, external=external)
    placement = assert_comes_back(path, index=int(external))
    assert kept_bytes(f"{path}.ovr" if external else path, placement) < 1500
    assert not placement.is_exact


@pytest.mark.parametrize("external", [False, True])
def test_overviews_that_no_resampling_gives_are_kept(tmp_path, caplog, external):
    path = write_tif(tmp_path / "a.tif", CUBE, interleave="band")
    add_overviews(path, [2], "average", external=external)
    with open_raster(path, "r+") as dataset:
        dataset.write(np.full((1, 1), 30000, "int16"), 5, window=((44, 45), (69, 70)))
    assert assert_comes_back(path, index=int(external)).is_exact
    assert "no resampling of the cube gives" in caplog.text


def test_each_file_of_a_stack_and_its_overviews_hold_their_band(tmp_path):
    paths = [write_tif(tmp_path / f"s_B{number}.TIF", band) for number, band in enumerate(CUBE[:3], 1)]
    add_overviews(paths[1], [2], "nearest", external=True)
    found = [(Path(cube.href).name, cube.bands) for cube in hsi.open_scene(tmp_path).cube_files]
    assert found == [("s_B1.TIF", (0,)), ("s_B2.TIF", (1,)), ("s_B2.TIF.ovr", (1,)), ("s_B3.TIF", (2,))]


@pytest.mark.parametrize(
    ("dtype", "options", "reason"),
    [
        ("uint8", {"compress": "jpeg"}, "JPEG"),
        ("uint8", {"compress": "webp"}, "WEBP"),
        ("int16", {"compress": "lerc_zstd", "max_z_error": 2}, "lossy"),
        ("float32", {"compress": "lerc", "max_z_error": 0.01}, "lossy"),
        ("uint16", {"nbits": 12}, "12 bits"),
        ("float32", {"nbits": 16}, "16 bits"),
        ("uint8", {"photometric": "cielab"}, "converted"),
    ],
)
def test_a_file_that_cannot_be_written_again_is_kept_whole_with_a_warning(
    tmp_path, caplog, dtype, options, reason
):
    path = write_tif(tmp_path / "a.tif", (CUBE[:3] // 32).astype(dtype), **options)
    placement = assert_comes_back(path)
    assert (placement.holes, placement.is_exact) == ([], True)
    assert "a.tif is kept whole" in caplog.text
    assert reason in caplog.text


def test_an_ordinary_file_gives_no_warning(tmp_path, caplog):
    path = write_tif(tmp_path / "a.tif", CUBE.astype("float32"), nodata=-3.4e38, compress="lzw")
    with tifffile.TiffFile(path, mode="r+") as file:
        file.pages[0].tags["GDAL_NODATA"].overwrite("-3.40282306073709653e+38")
    other = write_tif(tmp_path / "b.tif", CUBE.astype("uint8"), nodata=5)
    with tifffile.TiffFile(other, mode="r+") as file:
        file.pages[0].tags["GDAL_NODATA"].overwrite("-9999")
    caplog.clear()
    assert_comes_back(path)
    assert_comes_back(other)
    assert not caplog.text


def test_a_remote_file_is_located_as_a_local_one(tmp_path):
    path = write_cog(tmp_path / "a.tif", CUBE, compress="deflate")
    with serve(tmp_path) as server:
        assert locate_file(f"{server.url}/a.tif")[0] == locate_file(path)[0]


def test_every_sidecar_is_among_the_files(tmp_path):
    path = write_tif(tmp_path / "a.tif", CUBE, **GRID)
    add_overviews(path, [2], "nearest", external=True)
    write_tif(tmp_path / "a.tif.msk", MASK.astype("uint8"), tags={"INTERNAL_MASK_FLAGS_1": "2"})
    texts = {
        "a.tif.aux.xml": '<PAMDataset><Metadata><MDI key="a">b</MDI></Metadata></PAMDataset>',
        "a.TFW": "30\n0\n0\n-30\n15\n15\n",
        "a.prj": 'LOCAL_CS["x"]',
        "a.IMD": 'version = "AA";\nEND;\n',
        "a.RPB": 'satId = "QB02";\nEND;\n',
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    assert sorted(RasterScene(path).files) == sorted(map(str, tmp_path.iterdir()))


@pytest.mark.parametrize(("layout", "axes"), [("bil", (1, 0, 2)), ("BIP", (1, 2, 0)), ("BSQ", (0, 1, 2))])
@pytest.mark.parametrize(("letter", "dtype"), [("I", "<i2"), ("M", ">i2")])
def test_an_esri_file_is_raw(tmp_path, layout, axes, letter, dtype):
    path = tmp_path / "a.bil"
    path.write_bytes(b"head" + CUBE.transpose(axes).astype(dtype).tobytes() + b"tail")
    header = f"NROWS 45\nNCOLS 70\nNBANDS 5\nNBITS 16\nPIXELTYPE SIGNEDINT\nSKIPBYTES 4\nLAYOUT {layout}\n"
    path.with_suffix(".hdr").write_text(f"{header}BYTEORDER {letter}\n")
    placement, cube, scene = locate_file(path)
    raw.fill(punch(path, tmp_path / "b", placement), placement, scene, {})
    assert (cube.format, kept_bytes(path, placement)) == ("raw", 8)
    assert (tmp_path / "b").read_bytes() == path.read_bytes()
    path.with_suffix(".hdr").write_text(header)
    assert not RasterScene(path).cube_files


def places_in(value, place=()):
    """List the places of all values in nested lists and dictionaries."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [place, *(inner for key in keys for inner in places_in(value[key], (*place, key)))]


@pytest.mark.parametrize("compress", ["none", "deflate"])
def test_a_damaged_plan_is_refused_or_stays_within_bounds(tmp_path, compress):
    path = write_cog(
        tmp_path / "a.tif", CUBE[:2, :20, :20], compress=compress, mask=MASK[:20, :20], nodata=-9
    )
    placement, _, scene = locate_file(path)
    samples = ArrayScene(scene.read(), scene.meta, scene.read_mask())
    rng = np.random.default_rng(0)
    values = [0, 1, -1, 3, 32, 4000, 2**31, 2**62, 2**70, 1.5, "../x", None, True, [], [1, 2], {}]
    target = tmp_path / "out" / "b.tif"
    refusals = 0
    for *outer, last in places_in(placement.details)[1:] * 3:
        details = container = copy.deepcopy(placement.details)
        for key in outer:
            container = container[key]
        container[last] = values[rng.integers(len(values))]
        refusals += 1
        with suppress(DamagedError):
            tiff.fill(punch(path, target, placement), replace(placement, details=details), samples, {})
            refusals -= 1
        assert target.stat().st_size < 3 * path.stat().st_size
        assert list(target.parent.iterdir()) == [target]
    assert refusals > 100


def test_samples_of_another_shape_are_refused(tmp_path):
    path = write_tif(tmp_path / "a.tif", CUBE)
    for samples in (CUBE[1:], CUBE[:, 1:], CUBE.astype("int32")):
        with pytest.raises(DamagedError):
            refill(path, tmp_path / "b.tif", scene_of(samples))
