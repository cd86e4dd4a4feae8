"""What each mode gives on scenes like real ones."""

import json

import numpy as np
import pytest
import rasterio
from rasterio.windows import Window

from stac_hsi_ae import HsiAeError, SparkAutoencoder, decode, info, load_model, open_scene
from stac_hsi_ae.codec import container
from stac_hsi_ae.product import sampling
from tests.support.products import asset, product_of, same_bits
from tests.support.scenes import counts, mixtures, scene_of, write_tif


def size_of(cube, folder, **options):
    item = product_of(cube, folder, **options)
    assert np.abs(decode(item).astype(float) - cube).max() <= options.get("max_error", 0)
    return info(item)["size"]


@pytest.fixture
def sampled(monkeypatch):
    """Small scenes are planned from a sample, as large ones are."""
    monkeypatch.setattr(sampling, "_MAX_VALUES_OF_WHOLE_SCENE", 0)
    monkeypatch.setattr(sampling, "_VALUES_IN_PATCHES", 0)


def test_the_default_bound_is_half_of_each_bands_noise(tmp_path):
    noise = np.linspace(5, 30, 120)
    cube = np.rint(mixtures(120, 64, 64, noise[:, None, None])).astype(np.int16)
    item = product_of(cube, tmp_path)
    bounds = np.array(json.loads(item.read_text())["properties"]["hsi_ae:band_max_errors"])
    assert np.array_equal(bounds, np.floor(bounds))
    assert np.median((bounds + 0.5) / noise) == pytest.approx(0.5, abs=0.08)
    assert np.all(np.abs(decode(item) - cube).max(axis=(1, 2)) <= bounds)


def test_signal_that_one_band_holds_is_not_taken_for_noise(tmp_path):
    cube = counts(60)
    cube[30] = np.add.outer(np.arange(48) * 20, np.arange(56))
    assert info(product_of(cube, tmp_path))["max_error"][30] == 0


@pytest.mark.parametrize("shape", [(7, 48, 56), (100, 10, 12)])
def test_the_default_is_lossless_with_few_bands_or_pixels(tmp_path, shape):
    cube = counts(*shape)
    assert same_bits(decode(product_of(cube, tmp_path)), cube)


def test_a_faint_rare_absorption_survives_the_default(tmp_path):
    cube = counts(80, 64, 64)
    marked = cube.copy()
    marked[50:55, 9, :20] = cube[50:55, 9, :20] * 0.95
    depth = (cube - decode(product_of(marked, tmp_path)))[50:55, 9, :20].sum()
    assert depth > 0.9 * (cube - marked).sum()


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
@pytest.mark.parametrize("target", [0.6, 5, 12])
def test_rmse_comes_within_two_percent(tmp_path, dtype, target):
    cube = mixtures().astype(dtype)
    errors = decode(product_of(cube, tmp_path, rmse=target)) - cube.astype(float)
    assert 0.98 * target <= np.sqrt(np.mean(errors**2)) <= target


def test_rmse_holds_where_the_sample_misleads(tmp_path, sampled):
    cube = counts(40, 200, 200)
    cube[:, 150:153] += np.random.default_rng(0).integers(-900, 900, (40, 3, 200))
    errors = decode(product_of(cube, tmp_path, rmse=6)) - cube.astype(float)
    assert 0.98 * 6 <= np.sqrt(np.mean(errors**2)) <= 6


@pytest.mark.parametrize("bound", [0, 0.5, 30])
def test_bounds_hold_for_values_that_the_sample_lacked(tmp_path, sampled, bound):
    cube = 2 * counts(24, 200, 200).astype(np.float32)
    cube[5] = 7
    cube[:, 199, ::3] = (
        np.random.default_rng(0).standard_normal((24, 67)) * 10.0 ** np.arange(-4, 20)[:, None]
    )
    assert np.abs(decode(product_of(cube, tmp_path, max_error=bound)) - cube.astype(float)).max() <= bound


@pytest.mark.parametrize("seed", range(2))
def test_sparse_integers_far_from_zero_are_encoded(tmp_path, seed):
    cube = np.iinfo(np.int32).min + counts(26, 66, 130).astype(np.int32) // 50
    cube[:, np.random.default_rng(seed).random((66, 130)) < 0.99] = 0
    assert same_bits(decode(product_of(scene_of(cube, 0), tmp_path, lossless=True)), cube)


def test_a_frame_of_zeros_does_not_hide_the_scene_from_the_sample(tmp_path, sampled):
    cube = np.zeros((24, 600, 600), np.int16)
    cube[:, 300:348, 400:456] = counts(24)
    sizes = [info(product_of(scene_of(cube, nodata), tmp_path / str(nodata)))["size"] for nodata in (None, 0)]
    assert sizes[0] < 1.1 * sizes[1]


def test_a_large_scene_of_zeros_is_encoded(tmp_path, sampled):
    assert not decode(product_of(np.zeros((24, 100, 100), np.int16), tmp_path)).any()


def test_a_lone_valid_corner_is_found_by_the_sample(tmp_path, sampled):
    cube = np.full((24, 300, 300), -1, np.int16)
    cube[:, -5:, -7:] = counts(24, 5, 7)
    assert same_bits(decode(product_of(scene_of(cube, -1), tmp_path, lossless=True)), cube)


def test_large_errors_bring_in_the_transform_stage(tmp_path):
    plans = {
        bound: open_scene(
            product_of(counts(120, 64, 64, noise=3), tmp_path / str(bound), max_error=bound, components=4)
        ).plan
        for bound in (1, 20)
    }
    assert plans[1].transform is None
    assert plans[20].transform is not None


@pytest.mark.parametrize("floats", [lambda cube: cube, lambda cube: cube / 10_000])
def test_floats_made_from_counts_are_as_small_as_the_counts(tmp_path, floats):
    cube = counts(40, 100, 100)
    as_floats = size_of(floats(cube).astype(np.float32), tmp_path / "floats", lossless=True)
    assert as_floats < 1.03 * size_of(cube, tmp_path / "counts", lossless=True)


def test_values_that_a_band_never_takes_cost_nothing(tmp_path):
    cube = counts(40, 100, 100) // 4
    stretched = size_of(np.rint(cube * 2.7).astype(np.int16), tmp_path / "stretched", lossless=True)
    assert stretched < 1.15 * size_of(cube, tmp_path / "plain", lossless=True)


def test_repeated_pixels_cost_little(tmp_path):
    cube = counts(100)
    doubled = size_of(np.repeat(cube, 2, axis=2), tmp_path / "doubled", max_error=2)
    assert doubled < 1.2 * size_of(cube, tmp_path / "plain", max_error=2)


@pytest.mark.parametrize("options", [{"max_error": 0.1}, {"rmse": 0.02}, {"codes_only": True}])
def test_a_band_of_a_second_fill_comes_back_exactly(tmp_path, options):
    cube = (mixtures() / 10_000).astype(np.float32)
    cube[10:13] = -0.01
    assert same_bits(decode(product_of(cube, tmp_path, **options))[10:13], cube[10:13])


def test_stored_codes_add_at_most_a_tenth_to_the_models_error(tmp_path):
    cube = counts(60, 64, 64)
    item = product_of(cube, tmp_path, max_error=5)
    model, pixels = load_model(asset(item, "encoder")), cube.reshape(60, -1).T
    with pytest.warns(rasterio.errors.NotGeoreferencedWarning), rasterio.open(asset(item, "codes")) as cog:
        stored = cog.read().reshape(cog.count, -1).T * cog.scales + cog.offsets
    exact, rounded = (
        np.mean((model.inverse_transform(c) - pixels) ** 2) for c in (model.transform(pixels), stored)
    )
    assert stored.shape[1] >= 4
    assert rounded <= 1.1 * exact


def test_a_given_model_loses_at_most_a_tenth_to_storage(tmp_path):
    cube = counts(60)
    pixels = cube.reshape(60, -1).T
    model = SparkAutoencoder(5, max_iter=5, random_state=0).fit(pixels)
    own = np.mean((model.inverse_transform(model.transform(pixels)) - pixels) ** 2)
    assert info(product_of(cube, tmp_path, model=model, codes_only=True))["measured_rmse"] ** 2 <= 1.1 * own


def test_encoding_a_product_again_records_the_combined_bound(tmp_path):
    cube = counts()
    item = product_of(cube, tmp_path / "0", max_error=3)
    for generation, bound in enumerate((4, 5), 1):
        item = product_of(item, tmp_path / str(generation), max_error=bound)
    assert info(item)["combined_max_error"] == 12
    assert np.abs(decode(item) - cube).max() <= 12


@pytest.mark.parametrize(
    "options", [{}, {"lossless": True}, {"max_error": 7}, {"rmse": 9}, {"codes_only": True}]
)
def test_a_product_bounds_the_error_of_each_decoded_sample(tmp_path, options):
    cube = counts()
    product = open_scene(product_of(cube, tmp_path, **options))
    decoded = product.read()
    errors, bounds = np.abs(decoded - cube), product.error_bounds(decoded)
    assert np.all(errors <= bounds)
    assert errors.max() == bounds.max()


def test_a_window_reads_only_its_tiles(tmp_path, monkeypatch):
    item = product_of(counts(34, 130, 260), tmp_path, max_error=9)
    whole, read, sections = decode(item), container.Container.read_together, []
    monkeypatch.setattr(
        container.Container, "read_together", lambda self, names: sections.extend(names) or read(self, names)
    )
    assert same_bits(decode(item, window=Window(120, 70, 20, 10)), whole[:, 70:80, 120:140])
    assert sorted(name for name in sections if name[0] == "t") == ["t3", "t4"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_error": -1}, "zero or more"),
        ({"max_error": np.nan}, "finite"),
        ({"max_error": [1, 2]}, "2 values but the scene has 40 bands"),
        ({"rmse": np.inf}, "finite"),
        ({"lossless": True, "rmse": 1}, "only one of"),
    ],
)
def test_senseless_requests_are_refused(tmp_path, options, message):
    with pytest.raises(HsiAeError, match=message):
        product_of(counts(), tmp_path, **options)
    assert not list(tmp_path.rglob("*.json"))


def test_a_scene_without_a_valid_sample_is_refused(tmp_path):
    with pytest.raises(HsiAeError, match="no valid sample"):
        product_of(np.full((5, 9, 9), np.nan), tmp_path)


@pytest.mark.parametrize(("dtype", "fill"), [(np.uint16, 0), (np.float32, -9999)])
@pytest.mark.parametrize("options", [{}, {"max_error": 40}, {"rmse": 20}])
def test_a_border_that_is_not_declared_as_nodata_comes_back_exactly(tmp_path, dtype, fill, options):
    cube = mixtures().astype(dtype)
    border = np.add.outer(np.arange(48), np.arange(56)) < 30
    cube[:, border] = fill
    assert np.all(decode(product_of(cube, tmp_path, **options))[:, border] == fill)


def test_the_default_is_lossless_on_bands_that_do_not_explain_each_other(tmp_path):
    cube = np.random.default_rng(0).normal(0, 300, (40, 48, 56)).astype(np.int16)
    assert same_bits(decode(product_of(cube, tmp_path)), cube)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("options", [{"max_error": 2}, {"rmse": 1}])
def test_gdal_masks_no_valid_float_near_nodata(tmp_path, options):
    cube = np.random.default_rng(0).choice(np.float32([-3, -2, 0, 1]), (5, 60, 60))
    output = decode(product_of(scene_of(cube, -1), tmp_path, **options), tmp_path / "out.tif")
    with rasterio.open(output) as decoded:
        assert decoded.read_masks().all()


def test_an_alpha_band_is_exact_under_a_bound(tmp_path):
    samples = (counts(4, 40, 40) // 32).astype(np.uint8)
    samples[3] = np.random.default_rng(0).choice([0, 1, 128, 255], (40, 40))
    source = write_tif(tmp_path / "a.tif", samples, photometric="RGB", alpha="YES")
    errors = np.abs(decode(product_of(source, tmp_path / "out", max_error=3)).astype(int) - samples)
    assert errors.max(axis=(1, 2)).tolist() == [3, 3, 3, 0]
