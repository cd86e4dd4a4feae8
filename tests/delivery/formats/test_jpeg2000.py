"""Leaving the codestream out of JPEG 2000 files, and writing it again."""

import struct
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest

from stac_hsi_ae.delivery.formats import jpeg2000
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.scene.formats.gdal.reader import RasterScene
from tests.support.scenes import GRID, counts, scene_of, write_tif
from tests.support.tiffs import locate_file, punch, refill

CUBE = counts(5, 70, 90)
LAST_BOX = struct.pack(">I4s", 16, b"xml ") + b"<a>b</a>"


def write_jp2(path, samples, **options):
    return write_tif(path, samples, driver="JP2OpenJPEG", **{"reversible": True, "quality": 100, **options})


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("int16", GRID),
        ("uint16", {"nbits": 13, "blockxsize": 32, "blockysize": 64, "progression": "RPCL"}),
        ("uint8", {"codec": "J2K", "resolutions": 3, "codeblock_width": 16}),
    ],
)
def test_what_gdal_wrote_comes_back_with_its_bytes(tmp_path, dtype, options):
    path = write_jp2(tmp_path / "a.jp2", CUBE.astype(dtype), **options)
    placement = refill(path, tmp_path / "b.jp2")
    assert (tmp_path / "b.jp2").read_bytes() == path.read_bytes()
    assert path.stat().st_size - placement.holes[0][1] < 3000
    assert not placement.is_exact


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 20, 9), (4, 33, 200), (7, 64, 64)])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16"])
def test_another_encoder_s_noise_reads_the_same(tmp_path, shape, dtype):
    limits = np.iinfo(dtype)
    samples = np.random.default_rng(0).integers(limits.min, limits.max, shape, dtype, endpoint=True)
    path = tmp_path / "a.jp2"
    path.write_bytes(imagecodecs.jpeg2k_encode(np.moveaxis(samples, 0, -1), reversible=True, planar=False))
    assert refill(path, tmp_path / "b.jp2").holes
    np.testing.assert_array_equal(RasterScene(tmp_path / "b.jp2").read(), samples)


@pytest.mark.parametrize("divisor", [1, 256])
def test_boxes_and_comments_stay_when_the_codestream_changes_size(tmp_path, divisor):
    path = write_jp2(tmp_path / "a.jp2", CUBE // 16, comment="a note", **GRID)
    path.write_bytes(path.read_bytes() + LAST_BOX)
    refill(path, tmp_path / "b.jp2", scene_of(CUBE // divisor))
    expected = write_jp2(tmp_path / "c.jp2", CUBE // divisor, comment="a note", **GRID)
    assert (tmp_path / "b.jp2").read_bytes() == expected.read_bytes() + LAST_BOX


def test_lossy_samples_are_held_to_the_bits_of_the_file(tmp_path):
    path = write_jp2(tmp_path / "a.jp2", CUBE.clip(0, 2047).astype("uint16"), nbits=11)
    refill(path, tmp_path / "b.jp2", scene_of(CUBE.astype("uint16")))
    np.testing.assert_array_equal(RasterScene(tmp_path / "b.jp2").read(), CUBE.clip(0, 2047))


def test_tiles_too_large_for_memory_are_divided(tmp_path, monkeypatch):
    monkeypatch.setattr(jpeg2000, "_MAX_TILE_SAMPLES", 10_000)
    refill(write_jp2(tmp_path / "a.jp2", CUBE), tmp_path / "b.jp2")
    scene = RasterScene(tmp_path / "b.jp2")
    assert scene.block_shape == (35, 45)
    np.testing.assert_array_equal(scene.read(), CUBE)


@pytest.mark.parametrize("options", [{"reversible": False}, {"quality": 20}])
def test_a_lossy_file_is_kept_whole(tmp_path, caplog, options):
    path = write_jp2(tmp_path / "a.jp2", CUBE, **options)
    placement = refill(path, tmp_path / "b.jp2", scene_of(CUBE + 1))
    assert (placement.holes, placement.is_exact) == ([], True)
    assert (tmp_path / "b.jp2").read_bytes() == path.read_bytes()
    assert "it is lossy" in caplog.text


@pytest.mark.parametrize("key", ["bits", "tile", "resolutions", "code_block", "progression", "comments"])
@pytest.mark.parametrize("value", [None, -1, 2**70, [0, 0], ["x" * 70_000, "\u20ac"], 1.5])
def test_damaged_details_are_refused(tmp_path, key, value):
    path = write_jp2(tmp_path / "a.jp2", CUBE[:1, :8, :8])
    placement, _, scene = locate_file(path)
    damaged = replace(placement, details=placement.details | {key: value})
    with pytest.raises(DamagedError):
        jpeg2000.fill(punch(path, tmp_path / "b.jp2", placement), damaged, scene, {})
