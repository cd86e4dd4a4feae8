"""A decoder written from docs/format.md alone gives the bits that the package gives."""

from dataclasses import replace

import numpy as np
import pytest
import rasterio

from stac_hsi_ae import decode, open_scene
from stac_hsi_ae.codec.fit import coded_planner
from stac_hsi_ae.codec.fit.code_context import refit_tables
from tests.codec import reference, reference_entropy, reference_exact
from tests.codec.golden.make import all_digests, digest, hrefs_of
from tests.codec.shot_noise import shot_noise
from tests.support.products import asset, product_of, same_bits
from tests.support.scenes import counts, mixtures, scene_of

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

GOLDEN = all_digests()


def decoded_alike(item):
    samples, _ = reference.decode(*(asset(item, key) for key in ("codes", "model", "residual")))
    assert same_bits(samples, decode(item))
    return samples


def calls_of(monkeypatch, owner, name):
    """A list that grows by the arguments of each call."""
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or method(*arguments))
    return calls


@pytest.mark.parametrize(("version", "name"), GOLDEN)
def test_golden_products_decode_to_their_digests(version, name):
    hrefs = hrefs_of(name, version)
    samples, _ = (reference_exact if "exact" in hrefs else reference).decode(**hrefs)
    assert digest(samples) == GOLDEN[version, name]


@pytest.mark.parametrize("max_error", [0, 300_000])
@pytest.mark.parametrize(
    ("dtype", "scale"), [("int32", 5e5), ("uint32", 5e5), ("int64", 1e11), ("float64", 1e3 / 7)]
)
def test_wide_types_with_large_values_decode_alike(tmp_path, dtype, scale, max_error):
    cube = ((mixtures(8, 20, 21) - (0 if dtype == "uint32" else 3500)) * scale).astype(dtype)
    samples = decoded_alike(product_of(cube, tmp_path, max_error=max_error))
    assert abs(samples.astype(float) - cube).max() <= max_error


def test_codes_of_32_bits_decode_alike(tmp_path):
    item = product_of((mixtures(3, 20, 21) * 1000).astype(np.int32), tmp_path, lossless=True)
    with rasterio.open(asset(item, "codes")) as codes:
        assert codes.dtypes[0] == "int32"
    decoded_alike(item)


def test_escaped_tokens_decode_alike(tmp_path, monkeypatch):
    escapes = calls_of(monkeypatch, reference_entropy.Stream, "escaped_token")
    cube = counts(12, 40, 40, noise=1)
    cube.flat[::1777] += 2000
    assert same_bits(decoded_alike(product_of(cube, tmp_path, lossless=True)), cube)
    assert escapes


def test_repeats_and_holes_under_the_code_and_transform_stages_decode_alike(tmp_path, monkeypatch):
    transforms = calls_of(monkeypatch, reference.Transform, "scores")
    cube = counts(30, 24, 140, noise=2)
    cube[:, :, 5], cube[:, 9], cube[:, 15, 1:] = cube[:, :, 4], cube[:, 8], cube[:, 14, :-1]
    cube[:, :3, :4], cube[3, 20, 20] = -99, -99
    decoded_alike(product_of(scene_of(cube, -99), tmp_path, rmse=5, components=3))
    assert any(repeats.any() for *_, repeats in transforms)


@pytest.mark.parametrize("shape", [(1, 30), (30, 1), (2, 2)])
def test_a_code_stage_at_the_edges_of_a_tile_decodes_alike(tmp_path, shape):
    decoded_alike(product_of(scene_of(counts(12, *shape)), tmp_path, rmse=5))


def test_every_weight_of_the_learned_context_acts_alike(tmp_path, monkeypatch):
    def with_random_weights(quantised):
        stage, rng = refit_tables(quantised), np.random.default_rng(0)
        names = ("taps", "earlier", "spreads", "gains", "smoothing")
        fitted = {name: getattr(stage.context, name) for name in names}
        changed = {name: value + rng.choice([-2, -1, 1, 2], value.shape) for name, value in fitted.items()}
        return replace(stage, context=replace(stage.context, **changed))

    monkeypatch.setattr(coded_planner, "_REFITS", (with_random_weights,))
    decoded_alike(product_of(counts(12, 20, 24), tmp_path, rmse=10))


@pytest.mark.parametrize(("dtype", "nodata"), [("uint8", 100), ("uint8", 255), ("int32", 100)])
def test_samples_step_around_nodata_alike(tmp_path, dtype, nodata):
    cube = np.clip(mixtures(8, 20, 21, noise=100) / 10 - 200, 0, 254).astype(dtype)
    decoded_alike(product_of(scene_of(cube, nodata), tmp_path, max_error=9))


@pytest.mark.parametrize("dtype", ["uint16", "int32", "float32"])
def test_rising_steps_and_limits_decode_alike(tmp_path, dtype):
    cube = np.clip(shot_noise(30, 30, 40)[0], 130, 6000).astype(dtype)
    cube[:, 3, :4], cube[:, 9] = 0, cube[:, 8]
    item = product_of(scene_of(cube, 0), tmp_path)
    samples = decoded_alike(item)
    bounds = reference.bounds(asset(item, "model"), asset(item, "residual"), samples)
    assert np.array_equal(bounds, open_scene(item).error_bounds(samples))
    assert len(np.unique(bounds[0])) >= 3


def test_the_mask_band_is_the_sources(tmp_path):
    mask = np.random.default_rng(0).random((20, 21)) < 0.8
    item = product_of(scene_of(counts(8, 20, 21), mask=mask), tmp_path, max_error=3)
    _, decoded = reference.decode(*(asset(item, key) for key in ("codes", "model", "residual")))
    assert np.array_equal(decoded, mask)
