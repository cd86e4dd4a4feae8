import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stac_hsi_ae import decode, encode, evaluate, open_scene
from stac_hsi_ae.quality.levels import measure_levels
from stac_hsi_ae.quality.metrics import compare
from stac_hsi_ae.quality.sample import ComparisonSample
from stac_hsi_ae.quality.verdict import judge
from stac_hsi_ae.sources.opening import open_product
from tests.support.commands import command
from tests.support.products import product_of
from tests.support.scenes import counts, mixtures, scene_of, write_tif

LAKE = np.s_[:, :, :10]
TARGET = (40, 30)
NODATA = -9999


def with_shot_noise(signal, seed=0):
    """Give the counts and the standard deviation of each."""
    noise = np.sqrt(signal + 4)
    return np.rint(np.random.default_rng(seed).normal(signal, noise)).astype(np.int16), noise


def lake_signal(height=56, width=64):
    signal = mixtures(64, height, width, noise=0)
    signal[LAKE] /= 100
    return signal


def measured(source, decoded=None, tile=(64, 128), nodata=None):
    """Give the levels and the judgement of any two arrays."""
    product = scene_of(source if decoded is None else decoded, nodata).replace(block_shape=tile)
    sample = ComparisonSample(source.shape, source.dtype, tile)
    totals = compare(scene_of(source, nodata), product, sample=sample)
    levels = measure_levels(sample.random(), sample.darkest(), totals.max_error > 0, source.dtype.kind != "f")
    return levels, judge(levels, totals.largest, totals.validity_changes, None)


def jittered(cube, by):
    return cube + np.random.default_rng(1).integers(-by, by + 1, cube.shape).astype(cube.dtype)


@pytest.fixture(scope="module")
def lake():
    """A scene with shot noise, a dark lake, a target of one pixel, and flags in its last band."""
    signal = lake_signal()
    signal[20:23, *TARGET] += 1200
    flags = np.random.default_rng(0).choice([0, 1, 4, 64], (1, *signal.shape[1:]))
    return np.concatenate([with_shot_noise(signal)[0], flags], dtype=np.int16)


@pytest.fixture(scope="module")
def default_product(lake, tmp_path_factory):
    return product_of(lake, tmp_path_factory.mktemp("default"))


def test_the_default_passes_and_a_lossless_product_is_exact(lake, default_product, tmp_path):
    result = evaluate(default_product, lake)
    assert (result["grade"], result["findings"]) == ("negligible", [])
    assert 0.2 < result["error_over_noise"] < 0.36
    assert f"at most {result['error_over_noise']:.2f} of its noise" in result["verdict"]
    assert result["band_noise"][-1] is None and None not in result["band_noise"][:-1]
    assert evaluate(product_of(lake, tmp_path, lossless=True), lake)["grade"] == "exact"


def test_a_lossy_product_is_not_exact_for_equalling_its_own_decoded_values(default_product):
    result = evaluate(default_product, decode(default_product))
    assert (result["grade"], result["within_bound"]) == ("unknown", None)
    assert "own lossy values" in result["verdict"]


def test_a_bound_that_suits_the_land_harms_the_lake(lake, tmp_path):
    source = write_tif(tmp_path / "lake.tif", lake[:-1])
    item = product_of(source, tmp_path / "out", max_error=20)
    result = evaluate(item, report=tmp_path / "r.html")
    assert (result["grade"], result["within_bound"]) == ("harmful", True)
    darkest, *_, brightest = result["by_brightness"]
    assert darkest["error_over_noise"] > 1.2 and brightest["error_over_noise"] < 0.25

    brightness = lake[:-1].mean(axis=0)
    is_darkest = brightness.ravel().argsort(kind="stable")[:256]
    errors = (decode(item) - lake[:-1]).reshape(64, -1)[:, is_darkest]
    by_band = [np.sqrt(np.mean(errors**2, axis=1)), errors.mean(axis=1)]
    assert [darkest["rmse"], darkest["bias"]] == pytest.approx(np.median(by_band, axis=1))
    assert brightness[*result["darkest_pixel"]] == brightness.min()
    page = (tmp_path / "r.html").read_text()
    assert "The product does harm." in page
    assert "Darkest pixel: row {}, column {}".format(*result["darkest_pixel"]) in page
    printed = command("evaluate", item, status=0).stdout
    assert "The product does harm." in printed
    assert re.search(rf"the darkest 256 pixels .* {darkest['error_over_noise']:.2f} ", printed)


def test_codes_alone_lose_the_target_and_are_biased_in_the_dark(lake, tmp_path):
    result = evaluate(product_of(lake[:-1], tmp_path, codes_only=True, components=4), lake[:-1])
    assert result["grade"] == "harmful"
    assert result["by_brightness"][0]["bias_over_noise"] > 0.5
    assert any("darkest 256 pixels, the median band is biased" in text for text in result["findings"])
    land = lake[:-1, :, 10:]
    result = evaluate(product_of(land, tmp_path / "land", codes_only=True, components=7), land)
    assert any(re.match("At row 40, column 20, band 2[123] is off", text) for text in result["findings"])


def test_an_rmse_below_the_noise_of_the_scene_harms_the_lake(lake, tmp_path):
    result = evaluate(product_of(lake[:-1], tmp_path, rmse=30), lake[:-1])
    assert result["rmse"] < 0.6 * np.median(result["band_noise"])
    assert result["grade"] == "harmful"
    assert re.search("darkest 256 pixels|percentiles 0 to", result["verdict"])


def test_a_changed_flag_band_is_harm(lake, tmp_path):
    result = evaluate(product_of(lake, tmp_path, max_error=2), lake)
    assert (result["grade"], len(result["findings"])) == ("harmful", 1)
    assert "It changes band 65," in result["verdict"]


def test_a_changed_map_of_many_classes_is_harm():
    cube = counts(64, 48, 48)
    cube[5] = np.kron(np.arange(36).reshape(6, 6), np.ones((8, 8)))
    changed = cube.copy()
    changed[5, 9, 9] += 1
    assert "It changes band 6," in measured(cube, changed)[1].verdict


def test_one_lost_sample_or_a_small_pond_is_found_in_a_scene_far_larger_than_the_sample():
    signal = mixtures(48, 256, 256, noise=0)
    signal[:, 100:118, 60:78] /= 100
    signal[7, 201, 133] += 900
    cube = with_shot_noise(signal)[0]
    assert measured(cube, jittered(cube, 1))[1].grade == "negligible"
    assert "harm. In the darkest 256 pixels" in measured(cube, jittered(cube, 15))[1].verdict
    lost = jittered(cube, 1)
    lost[7, 201, 133] -= 900
    assert "harm. At row 201, column 133, band 8 " in measured(cube, lost)[1].verdict


@pytest.mark.parametrize(
    ("rmse", "bias", "bands", "grade", "words"),
    [
        (0.3, 0, np.s_[:], "negligible", "well within"),
        (0.6, 0, np.s_[:], "noticeable", "median band's RMSE"),
        (1.3, 0, np.s_[:], "harmful", "median band's RMSE"),
        (0, 0.3, np.s_[:], "noticeable", "biased"),
        (0, -0.7, np.s_[:], "harmful", "biased"),
        (1.5, 0, 9, "noticeable", "with exceptions"),
        (2.3, 0, 9, "harmful", "RMSE of band 10"),
    ],
)
def test_each_kind_of_error_is_graded_by_its_size(rmse, bias, bands, grade, words):
    cube = mixtures(120, 48, 48, noise=10)
    signs = np.random.default_rng(1).choice([-1, 1], cube.shape)
    errors = 0.1 * signs
    errors[bands] = 10 * (rmse * signs[bands] + bias)
    judgement = measured(cube, cube + errors)[1]
    assert judgement.grade == grade
    assert words in judgement.verdict


def test_each_sample_is_held_to_the_bound_of_its_level_which_the_product_stores(lake, default_product):
    product = open_product(default_product)
    decoded = product.read()
    bounds = product.error_bounds(decoded)[0]
    moved = lake.copy()
    moved[0, 0, 0] = decoded[0, 0, 0] + bounds[0, 0]
    assert evaluate(default_product, moved)["within_bound"] is True
    moved[0, 0, 0] += 1
    result = evaluate(default_product, moved)
    assert result["band_max_error"][0] <= result["bound"][0]
    assert (result["within_bound"], result["grade"]) == (False, "harmful")


def test_an_archive_counts_its_grades_and_lists_harm_before_larger_errors(lake, tmp_path):
    land = write_tif(tmp_path / "land.tif", lake[:-1, :, 10:])
    encode(land, tmp_path / "out", max_error=25)
    encode(write_tif(tmp_path / "lake.tif", lake[:-1]), tmp_path / "out", max_error=20)
    outcome = command("evaluate", tmp_path / "out", "--json", "--report", tmp_path / "r.html", status=0)
    result = json.loads(outcome.stdout)
    assert [(item["id"], item["grade"]) for item in result["items"]] == [
        ("lake", "harmful"),
        ("land", "negligible"),
    ]
    assert result["grade"] == "harmful"
    assert result["verdict"] == "Of 2 products, the error is harmful in 1, well within the noise in 1."
    assert "lake: The product does harm." in (tmp_path / "r.html").read_text()
    land.unlink()
    printed = command("evaluate", tmp_path / "out", status=0).stdout
    assert "not measured in 1" in printed and "lake: The product does harm." in printed


@pytest.mark.parametrize("scale", [1, 1e-200, 1e100])
def test_white_noise_is_measured_in_each_band_under_far_stronger_texture(scale):
    sigmas = np.geomspace(4, 16, 150)
    noise = sigmas[:, None, None] * np.random.default_rng(0).standard_normal((150, 64, 64))
    levels, _ = measured(scale * (mixtures(150, 64, 64, noise=0) + noise))
    ratios = levels.band_noise / scale / sigmas
    # The bands at both ends have adjacent ones on one side only.
    np.testing.assert_allclose(ratios[1:-1], 1, rtol=0.12)
    np.testing.assert_allclose(ratios[[0, -1]], 1, rtol=0.3)


def test_shot_noise_is_measured_at_each_brightness():
    cube, noise = with_shot_noise(lake_signal(64, 64))
    levels, _ = measured(cube)
    brightness = cube.mean(axis=0)
    for (low, _, high), found in zip(levels.brightness, levels.noise, strict=True):
        true = np.sqrt(np.mean(noise[:, (brightness >= low) & (brightness <= high)] ** 2, axis=1))
        assert np.median(found / true) == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("n_water", [250, 254, 600, 660, 676, 1360])
def test_a_little_land_in_a_level_of_water_raises_no_alarm(n_water):
    signal = mixtures(64, 64, 64, noise=0)
    signal.reshape(64, -1)[:, :n_water] /= 300
    cube, noise = with_shot_noise(signal)
    errors = noise * np.random.default_rng(2).uniform(-0.5, 0.5, cube.shape)
    levels, judgement = measured(cube.astype(float), cube + errors)
    assert judgement.grade == "negligible"
    # Nor does the land beside a narrow water lend it its noise.
    assert levels.rows()[0]["error_over_noise"] == pytest.approx(0.29, abs=0.04)


@pytest.mark.parametrize("fault", ["offsets", "stripes", "repeats", "spikes", "gaps", "border"])
def test_faults_of_a_scene_are_not_taken_for_noise(fault):
    cube, rng = counts(120, 48, 48), np.random.default_rng(0)
    if fault == "offsets":
        cube += rng.integers(-200, 200, (120, 1, 48), np.int16)
    elif fault == "stripes":
        cube += rng.integers(-200, 200, (120, 48, 1), np.int16)
    elif fault == "repeats":
        cube = cube[:, :24, :24].repeat(3, axis=1).repeat(3, axis=2)
    elif fault == "spikes":
        cube[rng.random(cube.shape) < 0.002] += 300
    elif fault == "gaps":
        cube[rng.random(cube.shape) < 0.02] = cube[7] = NODATA
    else:
        cube[:, :12] = 0
    levels, _ = measured(cube, nodata=NODATA)
    assert np.nanmedian(levels.noise, axis=1) == pytest.approx(8, rel=0.3 if fault == "spikes" else 0.15)
    assert levels.brightness.min() > 1000


def test_water_whose_noise_is_below_one_count_is_still_judged():
    cube = counts(64, 48, 48)
    cube[LAKE] = np.rint(np.random.default_rng(0).normal(20, 0.25, cube[LAKE].shape))
    levels, judgement = measured(cube, jittered(cube, 1))
    assert np.median(levels.noise[0]) < 0.8
    assert judgement.grade == "harmful"


def test_water_that_is_clipped_at_zero_neither_hides_harm_nor_feigns_it():
    cube = counts(120, 64, 64)
    cube[LAKE] = np.random.default_rng(0).normal(100, 8, cube[LAKE].shape)
    cube[30:, :, :10] = 0
    levels, judgement = measured(cube, np.where(cube, jittered(cube, 4), 0))
    assert judgement.grade == "negligible", judgement
    assert levels.noise[0].max() < 12
    assert measured(cube, np.where(cube, cube, 20))[1].grade == "harmful"


@pytest.mark.parametrize(
    "cube",
    [counts(8, 48, 48), counts(64, 8, 8), mixtures(64, 48, 48, noise=0)],
    ids=["few bands", "few pixels", "no noise"],
)
def test_a_product_is_not_passed_where_noise_cannot_be_told_from_signal(cube):
    decoded = jittered(cube, 1) if cube.dtype.kind == "i" else cube + 1e-3
    levels, judgement = measured(cube, decoded)
    assert judgement.grade == "unknown"
    assert np.isnan(levels.band_noise).mean() > 0.9


def test_an_upper_limit_of_the_noise_still_shows_gross_harm():
    cube = counts(8, 48, 48)
    assert measured(cube, jittered(cube, 1000))[1].grade == "harmful"


@given(
    shape=st.tuples(st.integers(1, 20), st.integers(1, 40), st.integers(1, 40)),
    dtype=st.sampled_from(["uint8", "int64", "float32"]),
    n_values=st.sampled_from([1, 2, 200]),
    missing=st.sampled_from([0, 0.5, 1]),
)
def test_any_cube_gets_figures_and_a_gross_error_never_passes(shape, dtype, n_values, missing):
    rng = np.random.default_rng(0)
    cube = rng.integers(n_values, size=shape).astype(dtype)
    is_missing = rng.random(shape) < missing
    cube[is_missing] = 255
    levels, judgement = measured(cube, np.where(is_missing, cube, cube.dtype.type(254)), nodata=255)
    json.dumps(levels.rows(), allow_nan=False)
    assert judgement.grade in (("exact",) if is_missing.all() else ("harmful", "unknown"))


def test_the_figures_do_not_depend_on_the_threads(monkeypatch):
    cube = counts(20, 90, 100)
    found = []
    for threads in (1, 16):
        monkeypatch.setattr("stac_hsi_ae.scene.base.thread_count", lambda threads=threads: threads)
        levels, judgement = measured(cube, jittered(cube, 400), tile=(16, 32))
        found.append((levels.rows(), judgement))
    assert found[0] == found[1]


def test_the_noise_of_raw_counts_is_that_between_frames(shared):
    cube = open_scene(shared / "data/emit-raw/emit20220305t002601_subset_raw").read()
    levels, _ = measured(cube)
    brightness = cube.mean(axis=0)[0]
    # The darkest level has too few pixels in the first row, which alone has a neighbour two rows down.
    assert np.isnan(levels.noise[0]).all()
    ratios = []
    for (low, _, high), found in zip(levels.brightness[1:], levels.noise[1:], strict=True):
        frames = cube[:, :, (brightness >= low) & (brightness <= high)]
        between_frames = np.sqrt(frames.var(axis=1, ddof=1).mean(axis=1))
        ratios.append(np.nanmedian(found / between_frames))
    assert ratios[:3] == pytest.approx([1, 1, 1], abs=0.1)
    # In the lit columns adjacent bands change together from frame to frame, which is not a band's own noise.
    assert all(0.5 < ratio < 1 for ratio in ratios[3:])
