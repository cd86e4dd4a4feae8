"""Small scenes that share their noise and their correction stage through the model."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from stac_hsi_ae import DamagedError, copy, decode, encode, open_scene
from stac_hsi_ae.codec.fit.pooled_noise import PooledNoise
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.product.sampling import sample_scene
from stac_hsi_ae.product.shared_model import SharedModel
from tests.codec import reference
from tests.support.products import asset, product_of, same_bits
from tests.support.scenes import mixtures, scene_of

pytestmark = pytest.mark.filterwarnings(
    "error::RuntimeWarning", "ignore::rasterio.errors.NotGeoreferencedWarning"
)

NOISE, SIDE, N_POOLED = 20, 12, 10
SIGNAL = mixtures(60, SIDE, 12 * SIDE, noise=0)


def plot(number, noise=NOISE):
    """One of twelve plots, each too small to measure its own noise."""
    signal = SIGNAL[:, :, number * SIDE : (number + 1) * SIDE]
    return np.rint(np.random.default_rng(number).normal(signal, noise)).astype(np.int16)


def rmse(item, cube):
    """Of each band."""
    return np.sqrt(np.mean((decode(item).astype(float) - cube) ** 2, axis=(1, 2)))


@pytest.fixture(scope="module")
def pooled(tmp_path_factory):
    return encode([plot(number) for number in range(N_POOLED)], tmp_path_factory.mktemp("pool") / "archive")


@pytest.fixture
def archive(pooled, tmp_path):
    return shutil.copytree(Path(pooled.collection).parent, tmp_path / "archive")


@pytest.fixture(scope="module")
def noise(pooled):
    return SharedModel.read(*(str(asset(Path(pooled.items[0]), key)) for key in ("model", "encoder"))).noise


def test_plots_get_half_of_the_noise_that_they_could_not_measure_alone(pooled, tmp_path):
    for number, item in enumerate(pooled.items):
        assert 0.2 < np.median(rmse(item, plot(number))) / NOISE < 0.33
    alone = product_of(plot(0), tmp_path)
    assert not rmse(alone, plot(0)).any()
    together, apart = (asset(Path(item), "residual").stat().st_size for item in (pooled.items[0], alone))
    assert together < 0.55 * apart


def test_a_later_plot_uses_the_pool_and_decodes_when_copied_alone(pooled, archive, tmp_path):
    later = encode(plot(11), archive).scenes[0]
    assert later.fields["model"] == pooled.scenes[0].fields["model"]
    assert open_scene(later.item)._plan.is_shared
    assert 0.2 < np.median(rmse(later.item, plot(11))) / NOISE < 0.33
    expected = decode(later.item)
    copy(archive, tmp_path / "one", ids=[later.id])
    shutil.rmtree(archive)
    np.testing.assert_array_equal(decode(tmp_path / "one"), expected)


def test_plots_pool_their_noise_under_a_model_that_has_none(tmp_path):
    first = encode(np.concatenate([plot(10), plot(11)], axis=2), tmp_path, lossless=True).scenes[0]
    result = encode([plot(number) for number in range(6)], tmp_path)
    assert {scene.fields["model"] for scene in result.scenes} == {first.fields["model"]}
    assert 0.2 < np.median(rmse(result.items[0], plot(0))) / NOISE < 0.33


@pytest.mark.parametrize("share", [0.01, 0.3, 0.6, 0.75, 0.9, 1, 3])
def test_the_bound_is_never_much_above_half_of_a_plots_own_noise(noise, share):
    for number in (10, 11):
        bounds = sample_scene(scene_of(plot(number, share * NOISE)), Request(), noise).error_bounds.bounds
        assert np.median(bounds) <= 0.6 * min(share, 1) * NOISE


def test_a_dark_part_with_less_noise_lowers_the_bound(noise):
    brightness = SIGNAL[:, :, -SIDE:].mean(axis=0)
    cube = plot(11, np.where(brightness <= np.quantile(brightness, 1 / 6), NOISE / 5, NOISE))
    assert np.median(sample_scene(scene_of(cube), Request(), noise).error_bounds.bounds) <= 0.6 * NOISE / 5


def test_the_offsets_of_detectors_do_not_pass_for_the_pools_noise(noise):
    offsets = np.random.default_rng(0).normal(0, NOISE, (60, 1, SIDE)).astype(np.int16)
    assert not sample_scene(scene_of(plot(11, 2) + offsets), Request(), noise).error_bounds.bounds.any()


def test_a_plots_own_flags_quiet_bands_and_saturation_are_exact_in_both_decoders(archive):
    cube = plot(11)
    cube[59] = 3000 + 30 * np.random.default_rng(0).integers(4, size=(SIDE, SIDE))
    cube[40:44] = plot(11, noise=1)[40:44]
    cube[57] = np.minimum(cube[57], np.quantile(cube[57], 0.8))
    item = product_of(cube, archive)
    product = open_scene(item)
    decoded, _ = reference.decode(*(asset(item, key) for key in ("codes", "model", "residual")))
    assert product._plan.is_shared and same_bits(decoded, product.read())
    changed = decoded != cube
    assert not changed[[40, 41, 42, 43, 59]].any() and changed[10].any()
    assert not changed[57][cube[57] == cube[57].max()].any()
    bounds = reference.bounds(asset(item, "model"), asset(item, "residual"), decoded)
    assert (bounds == product.error_bounds(decoded)).all() and (np.abs(decoded - cube) <= bounds).all()


def test_flags_of_many_values_do_not_pass_for_the_pools_noise(noise):
    cube = plot(11)
    first, second = 2 ** np.random.default_rng(0).integers(7, size=(2, SIDE, SIDE))
    cube[30] = first + second * cube[30].std() / 16
    bounds = sample_scene(scene_of(cube), Request(), noise).error_bounds.bounds
    assert not bounds[30] and bounds[10] and bounds[50]


@pytest.mark.parametrize("options", [{"lossless": True}, {"max_error": 7}, {"max_error": 200}])
def test_the_shared_stage_keeps_any_other_bound(archive, options):
    errors = decode(product_of(plot(11), archive, **options)) - plot(11)
    assert np.abs(errors).max() <= options.get("max_error", 0)


def test_pooled_noise_is_read_as_it_was_written(noise):
    again = PooledNoise.from_bytes(noise.to_bytes(), 60)
    assert again.to_bytes() == noise.to_bytes() and len(again.curves) == 60
    assert np.median([curve.typical for curve in again.curves.values()]) == pytest.approx(NOISE, rel=0.15)


def test_a_damaged_stage_is_blamed_on_the_model(pooled, archive):
    item = archive / Path(pooled.items[0]).relative_to(Path(pooled.collection).parent)
    model = asset(item, "model")
    data = bytearray(model.read_bytes())
    data[-1] ^= 1
    model.write_bytes(data)
    with pytest.raises(DamagedError, match=r"the model asset .* section stage fails its checksum"):
        decode(item)
