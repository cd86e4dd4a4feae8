"""``estimate`` against real encodes."""

import inspect
import json
import os
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stac_hsi_ae import HsiAeError, encode, estimate, info, open_scene
from stac_hsi_ae.archive.estimating.results import Estimate
from stac_hsi_ae.archive.estimating.spreading import spread_order
from stac_hsi_ae.archive.estimating.stand_in import read_stand_in
from stac_hsi_ae.cli import encode as cli_encode
from stac_hsi_ae.cli import estimate as cli_estimate
from stac_hsi_ae.product import rate_model
from tests.support.commands import command
from tests.support.scenes import counts, small_cube, write_envi, write_source, write_tif
from tests.support.servers import serve

NODATA = -9999


def error_of(sources, tmp_path, **options):
    """The estimate's bytes over the real ones, less 1."""
    expected = estimate(sources, **options)
    assert expected["scenes_sampled"] < 20
    encode(sources, tmp_path / "out", **options)
    real = info(tmp_path / "out")
    assert (expected["scenes"], expected["source_bytes"]) == (real["scenes"], real["source_bytes"])
    return expected["archive_bytes"] / real["archive_bytes"] - 1


def bytes_read():
    """The bytes that this process has read so far, from sources and from temporary files alike."""
    return int(Path("/proc/self/io").read_text().split()[1])


def flight_line(fill, bands=40, height=2400, width=384):
    """A slanting strip in a frame of ``fill``, too large to be read whole."""
    rng = np.random.default_rng(0)
    cube = np.tile(counts(bands, 96, width, noise=0), (1, height // 96, 1))
    cube += rng.integers(-12, 13, cube.shape, "int16")
    rows, columns = np.ogrid[:height, :width]
    cube[:, np.abs(columns - rows * width / height) > width / 5] = fill
    return cube


def test_the_usual_modes_stand_side_by_side_and_the_default_leads(tmp_path):
    source = write_source(tmp_path / "x.tif", counts())
    result = estimate(source)
    assert set(result) == Estimate.__required_keys__
    assert list(result["modes"]) == ["noise", "lossless", "codes-only"]
    assert result["modes"]["noise"].items() <= result.items()
    for mode, options in {
        "noise": {},
        "lossless": {"lossless": True},
        "codes-only": {"codes_only": True},
    }.items():
        encode(source, tmp_path / mode, **options)
        real = info(tmp_path / mode)
        assert result["modes"][mode]["archive_bytes"] == pytest.approx(real["archive_bytes"], rel=0.02)
        assert result["modes"][mode]["max_error"] == real["measured_max_error"]
        assert result["modes"][mode]["seconds"] > 0
    assert list(estimate(source, max_error=3)["modes"]) == ["max-error"]


def test_it_takes_every_option_of_encode_that_shapes_a_product(tmp_path):
    others = inspect.signature(encode).parameters.keys() - inspect.signature(estimate).parameters.keys()
    assert others == {"output", "overwrite"}
    flags = [
        {flag for option in each.command.params for flag in option.opts}
        for each in (cli_encode, cli_estimate)
    ]
    assert flags[0] == flags[1]
    source = write_source(tmp_path / "x.tif", counts())
    assert list(estimate(source, noise=2)["modes"]) == ["noise"]
    assert abs(error_of(source, tmp_path, noise=2)) < 0.02


def test_companions_and_kept_bytes_count(tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "in").mkdir()
    cube = tmp_path / "in/ang20200101t120000_rdn.img"
    write_envi(cube, small_cube())
    write_envi(tmp_path / "in/ang20200101t120000_loc.img", rng.random((3, 200, 240)))
    with cube.open("ab") as file:
        file.write(rng.integers(16, size=3 << 20, dtype="uint8").tobytes())
    with h5py.File(tmp_path / "in/other.h5", "w") as file:
        file["reflectance"] = counts(20, 30, 30).transpose(1, 2, 0)
        file["wavelength"] = np.linspace(400, 900, 20)
        file["elevation"] = rng.random((300, 300))
    assert abs(error_of(tmp_path / "in", tmp_path, lossless=True)) < 0.03


def test_a_product_as_the_source_keeps_its_record(tmp_path):
    source = write_envi(tmp_path / "x.img", small_cube())
    with source.with_suffix(".img").open("ab") as file:
        file.write(np.random.default_rng(0).bytes(50_000))
    encode(source, tmp_path / "first", lossless=True)
    expected = estimate(tmp_path / "first", max_error=5)
    encode(tmp_path / "first", tmp_path / "second", max_error=5)
    assert expected["archive_bytes"] == pytest.approx(info(tmp_path / "second")["archive_bytes"], rel=0.03)
    assert expected["not_kept"] == {}


def test_few_scenes_of_each_kind_and_size_stand_for_many(tmp_path):
    for number in range(40):
        write_source(tmp_path / f"in/plot{number}.tif", small_cube(number))
    for number in range(3):
        write_source(tmp_path / f"in/field{number}.tif", counts(30, 100, 100, seed=number, noise=40))
    write_source(tmp_path / "in/float.tif", small_cube(bands=20).astype("float32") / 7)
    assert abs(error_of(tmp_path / "in", tmp_path, max_error=2)) < 0.08


def test_more_scenes_are_drawn_where_they_vary():
    def sampled(noises):
        cubes = [counts(16, 64, 64, seed=number, noise=noise) for number, noise in enumerate(noises)]
        return estimate(cubes, max_error=8)["scenes_sampled"]

    assert sampled([30] * 40) == 12
    assert sampled([1, 600] * 20) > 16


def test_sets_of_bands_beyond_those_drawn_get_their_models(tmp_path, monkeypatch):
    monkeypatch.setattr("stac_hsi_ae.archive.estimating.survey._MAX_STRATA", 1)
    monkeypatch.setattr("stac_hsi_ae.archive.estimating.strata._FIRST_BYTES", 1)
    for number in range(10):
        write_source(
            tmp_path / f"in/{number}.tif", small_cube(number), range(400 + 20 * number, 520 + 20 * number, 10)
        )
    assert abs(error_of(tmp_path / "in", tmp_path, lossless=True)) < 0.03


def test_a_small_share_of_many_scenes_is_read_in_all_modes_together(tmp_path):
    cube = counts(32, 96, 128)
    with serve(tmp_path) as server:
        for number in range(80):
            write_envi(tmp_path / f"{number}.img", cube)
        result = estimate([f"{server.url}/{number}.img" for number in range(80)])
    assert result["source_bytes"] == sum(path.stat().st_size for path in tmp_path.iterdir())
    assert server.sent < 0.2 * result["source_bytes"]


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="needs the system's count of bytes read")
@pytest.mark.parametrize("layout", ["bip", "bil", "tiles"])
def test_patches_stand_for_a_large_scene_with_borders(tmp_path, layout):
    cube = flight_line(0 if layout == "bil" else NODATA)
    if layout == "tiles":
        blocks = {"tiled": True, "blockxsize": 128, "blockysize": 128, "interleave": "band"}
        source = write_tif(tmp_path / "line.tif", cube, nodata=NODATA, **blocks)
    else:
        source = write_envi(tmp_path / "line.img", cube, f"data ignore value = {NODATA}", interleave=layout)
    assert abs(error_of(source, tmp_path, max_error=3)) < 0.1
    before = bytes_read()
    estimate(source, max_error=3)
    assert bytes_read() - before < 0.6 * cube.nbytes  # Half of that is the temporary archive, read back.
    before = bytes_read()
    read_stand_in(open_scene(source))
    assert bytes_read() - before < 0.25 * cube.nbytes


@pytest.mark.parametrize("blocks", [{}, {"tiled": True, "interleave": "band"}])
def test_the_codes_of_patches_are_stored_as_those_of_a_large_scene(tmp_path, blocks):
    source = write_tif(tmp_path / "line.tif", flight_line(NODATA, bands=24), nodata=NODATA, **blocks)
    assert abs(error_of(source, tmp_path, codes_only=True, components=6)) < 0.1


def test_a_small_field_in_a_large_frame_is_found(tmp_path):
    frame = np.zeros((40, 1024, 512), "int16")
    frame[:, 700:790, 130:200] = counts(40, 90, 70)
    assert (
        abs(
            error_of(
                write_tif(tmp_path / "x.tif", frame, nodata=0, interleave="band"), tmp_path, lossless=True
            )
        )
        < 0.15
    )


def test_what_would_be_left_out_or_fail_is_named_and_nothing_is_written(tmp_path, monkeypatch):
    folder, scratch = tmp_path / "in", tmp_path / "scratch"
    good = write_source(folder / "good.tif")
    write_source(folder / "empty.tif", np.zeros((5, 9, 9), "int16"), nodata=0)
    (folder / "broken.tif").write_bytes(b"no raster")
    (folder / "notes.zip").write_bytes(b"PK")
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    before = sorted(tmp_path.rglob("*"))
    words = ["estimate", folder, "-o", tmp_path / "out", "--lossless", "--bands", "1-4"]
    result = json.loads(command(*words, "--json", status=0).stdout)
    assert (result["scenes"], result["source_bytes"]) == (1, good.stat().st_size)
    assert result["left_out"] == [str(folder / "notes.zip")]
    assert sorted(map(os.path.basename, result["failures"])) == ["broken.tif", "empty.tif"]
    assert "8 bands that were not chosen" in result["not_kept"][str(good)]
    text = command(*words, status=0).stdout
    for part in (f"{result['archive_bytes']:,}", "Left out:", "notes.zip", "Would fail:", "no valid sample"):
        assert part in text
    assert sorted(tmp_path.rglob("*")) == before


def test_options_that_suit_no_source_are_refused(tmp_path):
    for number in range(20):
        write_source(tmp_path / f"{number}.tif", small_cube(number))
    with pytest.raises(HsiAeError, match=r"20 of 20 scenes failed:\n.*has 2 values but the scene has 12"):
        estimate(tmp_path, max_error=[1, 2])
    with pytest.raises(TypeError, match="unexpected keyword argument 'band'"):
        estimate(tmp_path, band=1)
    command("estimate", tmp_path, "--lossless", "--rmse", 1, status=2)


@given(count=st.integers(1, 2000), drawn=st.integers(1, 50))
def test_any_first_few_draws_leave_no_wide_gap(count, drawn):
    order = spread_order(count)
    assert sorted(order) == list(range(count))
    gaps = np.diff([0, *sorted(order[:drawn]), count])
    assert gaps.max() <= 2 * count / min(drawn, count) + 3


def test_a_reduced_codes_asset_is_not_scaled_like_a_full_one(tmp_path, monkeypatch):
    monkeypatch.setattr(rate_model, "_WARMUP_STEPS", 50)
    monkeypatch.setattr(rate_model, "_LINEAR_WARMUP_STEPS", 20)
    source = write_source(tmp_path / "line.tif", flight_line(NODATA), nodata=NODATA)
    assert abs(error_of(source, tmp_path, rmse=200)) < 0.07
