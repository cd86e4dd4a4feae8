"""Products whose codes go through the entropy coder."""

import json
from unittest.mock import Mock

import numpy as np
import odc.stac
import pystac
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st

from stac_hsi_ae import HsiAeError, decode, encode, open_scene, similar, train, verify
from stac_hsi_ae.codec.fit import code_context
from stac_hsi_ae.codec.fit.code_context import Quantised, first_stage, refit_gains, refit_linear
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.codec.fit.water_filling import rmse_at, water_level
from stac_hsi_ae.codec.stages.codes.stage import CODE_PARTS, CodeStage
from stac_hsi_ae.codec.verbatim import copy_repeats
from stac_hsi_ae.product import rate_model, sampling
from stac_hsi_ae.product.rate_control import write_to_rmse
from tests.support.products import asset, product_of, same_bits
from tests.support.scenes import counts, mixtures, scene_of, write_source
from tests.support.validation import validate

CUBE = counts(40, 70, 140)


@pytest.fixture(scope="module", autouse=True)
def short_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rate_model, "_WARMUP_STEPS", 200)
        patch.setattr(rate_model, "_LINEAR_WARMUP_STEPS", 50)
        yield


@pytest.fixture(scope="module")
def item(tmp_path_factory):
    folder = tmp_path_factory.mktemp("coded")
    cube = CUBE.copy()
    cube[:, :8, :8] = -99
    return product_of(write_source(folder / "scene.tif", cube, nodata=-99), folder / "archive", rmse=40)


def rmse(decoded, cube):
    return np.sqrt(np.mean((decoded.astype(float) - cube) ** 2))


def fields_of(source, folder, **options):
    return encode(source, folder, **options).scenes[0].fields


@settings(max_examples=25, deadline=None)
@given(st.integers(1, 4), st.integers(1, 12), st.integers(1, 12), st.floats(-2, 7), st.integers(0, 10**6))
def test_any_codes_decode_to_what_the_encoder_had_and_lie_near_their_targets(
    n_codes, height, width, size, seed
):
    rng = np.random.default_rng(seed)
    pixels = np.arange(height * width).reshape(height, width)
    repeats = np.where(rng.random(pixels.shape) < 0.2, rng.integers(pixels + 1), 0).astype(np.int32)
    skip = (repeats > 0) | (rng.random(pixels.shape) < 0.1)
    targets = np.clip(rng.standard_t(3, (n_codes, height, width)).cumsum(axis=2) * 10**size, -1e5, 1e5)
    copy_repeats(targets, repeats)
    stage = first_stage(targets, skip)
    for refit in (refit_linear, refit_gains):
        stage = refit(Quantised.of(stage, targets, skip, repeats))
    data, codes = stage.encode(targets, skip, repeats)
    assert np.array_equal(CodeStage.from_bytes(stage.to_bytes(), n_codes).decode(data, skip, repeats), codes)
    assert np.abs(codes / CODE_PARTS - targets)[:, ~skip].max(initial=0) < 4


@given(st.lists(st.floats(1e-3, 1e3), min_size=1, max_size=9), st.floats(0.01, 0.99))
def test_the_water_level_gives_its_rmse(variances, share):
    variances = np.sort(variances)[::-1]
    target = share * np.sqrt(variances.mean())
    assert rmse_at(variances, water_level(variances, target)) == pytest.approx(target)


def test_the_learned_context_follows_an_edge_that_an_earlier_code_shows():
    rng = np.random.default_rng(0)
    # Each half is striped in another direction, so no fixed taps suit both.
    stripes = np.broadcast_to(rng.normal(0, 30, (6, 64, 1)), (6, 64, 64))
    targets, skip = np.concatenate([stripes, stripes.transpose(0, 2, 1)], axis=2), np.zeros((64, 128), bool)
    targets = targets + rng.normal(0, 5, targets.shape)
    repeats, sizes = np.zeros(skip.shape, np.int32), []
    stage = first_stage(targets, skip)
    for refit in (refit_linear, refit_linear, refit_gains, refit_gains, refit_gains):
        stage = refit(Quantised.of(stage, targets, skip, repeats))
        sizes.append(len(stage.encode(targets, skip, repeats)[0]))
    assert sizes[-1] < 0.97 * sizes[1]


@pytest.mark.parametrize("target", [12, 100, 350])
def test_the_rmse_lands_within_two_percent_of_any_target(tmp_path, target):
    assert 0.98 * target <= rmse(decode(product_of(CUBE, tmp_path, rmse=target)), CUBE) <= target


def test_the_rmse_lands_as_well_from_a_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "_MAX_VALUES_OF_WHOLE_SCENE", 0)
    monkeypatch.setattr(sampling, "_VALUES_IN_PATCHES", 0)
    assert 0.98 * 60 <= rmse(decode(product_of(CUBE, tmp_path, rmse=60)), CUBE) <= 60


def test_the_network_makes_curved_spectra_smaller_than_a_linear_model_does(tmp_path, monkeypatch):
    rows, columns = np.mgrid[:70, :70]
    centres = 20 + 6 * np.sin(rows / 3) * np.cos(columns / 5)
    cube = np.rint(5000 - 3000 * np.exp(-(((np.arange(40)[:, None, None] - centres) / 5) ** 2))).astype("i2")
    cube = scene_of(cube + np.random.default_rng(0).integers(-9, 10, cube.shape, "i2"))
    network = fields_of(cube, tmp_path / "network", rmse=30)["size"]
    monkeypatch.setattr(rate_model, "hidden_width", lambda sample: 0)
    assert network < 0.96 * fields_of(cube, tmp_path / "linear", rmse=30)["size"]


def test_the_codes_asset_is_a_reduced_copy_in_the_right_place(item):
    document, full = json.loads(item.read_text()), open_scene(item).codes.read()
    described = document["assets"]["codes"]
    with rasterio.open(asset(item, "codes")) as cog:
        assert cog.shape == (9, 18) == tuple(described["proj:shape"]) and cog.count == 3
        assert cog.transform == open_scene(item).meta.transform @ rasterio.Affine.scale(8)
        assert described["proj:transform"] == list(cog.transform)[:6]
        stored = cog.read(masked=True)[:, :, :17]
    scales = np.reshape([band["raster:scale"] for band in described["bands"]], (3, 1, 1))
    middles = full[:3, 4::8, 4::8]
    assert np.array_equal(stored.mask, np.isnan(middles)) and stored.mask[:, 0, 0].all()
    assert (np.abs(stored * scales - middles) < 1.2 * scales).all()


def test_the_item_is_valid(item, shared):
    validate(item, shared)


def test_the_full_codes_serve_the_decoder_and_the_search(item):
    product = open_scene(item)
    codes = product.codes.read()
    assert codes.shape == (product.fields["components"], 70, 140) and np.isnan(codes[:, :8, :8]).all()
    spectra = product.decoder(codes[:, 8:].reshape(len(codes), -1).T).T.reshape(40, 62, 140)
    assert rmse(spectra, CUBE[:, 8:]) < 42
    best = similar(item, pixel=("scene", 66, 131), count=3)["features"][0]["properties"]
    assert (best["row"], best["column"]) == (66, 131)
    assert len(verify(item)) == 1


def test_a_vrt_is_refused_with_the_way_out(item, tmp_path):
    with pytest.raises(HsiAeError, match=r"decode to a \.tif"):
        decode(item, tmp_path / "scene.vrt")


def test_a_wide_bound_takes_the_code_stage_and_holds_while_a_narrow_one_keeps_the_cog(tmp_path):
    wide, narrow = (product_of(CUBE, tmp_path / str(bound), max_error=bound) for bound in (200, 3))
    assert np.abs(decode(wide).astype(int) - CUBE).max() <= 200
    assert (
        open_scene(wide).size < 0.8 * fields_of(CUBE, tmp_path / "cog", max_error=200, components=4)["size"]
    )
    with rasterio.open(asset(narrow, "codes")) as cog:
        assert cog.shape == (70, 140)


def test_a_collection_shares_a_model_only_between_like_targets(tmp_path):
    requests = [{}, {"rmse": 40}, {"rmse": 45}, {"rmse": 200}, {"lossless": True}]
    models = [
        fields_of(write_source(tmp_path / f"{n}.tif", counts() + n), tmp_path / "archive", **options)["model"]
        for n, options in enumerate(requests)
    ]
    assert models[1] == models[2] and models[0] == models[4] and len(set(models)) == 3


@pytest.mark.parametrize("options", [{"rmse": 40}, {"components": 6}, {"recipe": "paper", "components": 6}])
def test_any_given_model_meets_the_target(tmp_path, options):
    model = train(counts(), hidden=8, max_iter=3, **options)
    assert 0.98 * 40 <= rmse(decode(product_of(counts(), tmp_path, rmse=40, model=model)), counts()) <= 40


def test_a_given_model_is_as_good_after_a_wide_target_as_in_a_new_archive(tmp_path):
    model = train(counts(), components=6, hidden=8, max_iter=3)
    first, second = (write_source(tmp_path / f"{n}.tif", counts() + n) for n in range(2))
    encode(first, tmp_path / "used", rmse=300, model=model)
    after, new = (
        fields_of(second, tmp_path / name, codes_only=True, model=model) for name in ("used", "new")
    )
    assert after["measured_rmse"] < 1.05 * new["measured_rmse"]


def test_odc_stac_loads_the_reduced_copy(item):
    loaded = odc.stac.load([pystac.Item.from_file(str(item))], ["codes.1"])
    with rasterio.open(asset(item, "codes")) as cog:
        assert np.array_equal(loaded["codes.1"][0], cog.read(1))


@pytest.mark.parametrize("unit", [1e-20, 1e20])
def test_floats_of_any_magnitude_take_about_the_same_bytes(tmp_path, unit):
    usual, scaled = (
        fields_of(scene_of(mixtures() * factor), tmp_path / str(factor), rmse=40 * factor)
        for factor in (1, unit)
    )
    assert scaled["size"] == pytest.approx(usual["size"], rel=0.1)
    assert 0.98 * 40 <= scaled["measured_rmse"] / unit <= 40


def test_an_exact_layer_makes_it_lossless(tmp_path):
    assert same_bits(decode(product_of(counts(), tmp_path, rmse=100, keep_exact=True)), counts())


@pytest.mark.parametrize("keep_exact", [False, True])
def test_a_fire_outside_the_sample_costs_only_its_own_samples(tmp_path, monkeypatch, keep_exact):
    monkeypatch.setattr(sampling, "_MAX_VALUES_OF_WHOLE_SCENE", 0)
    monkeypatch.setattr(sampling, "_VALUES_IN_PATCHES", 0)
    calm = counts(20, 160, 192).astype("float32")
    burning = calm.copy()
    burning[10:, 100:102, 101:103] = 3e5
    assert sampling.sample_scene(scene_of(burning), Request(rmse=60)).tile.block.samples.max() < 1e5
    item = product_of(burning, tmp_path / "burning", rmse=60, keep_exact=keep_exact)
    assert 0.98 * 60 <= rmse(decode(item, exact=False), burning) <= 60
    if keep_exact:
        assert same_bits(decode(item), burning)
    else:
        assert open_scene(item).size < 1.1 * fields_of(calm, tmp_path / "calm", rmse=60)["size"]


def test_a_target_far_below_one_count_takes_about_the_bytes_of_a_lossless_product(tmp_path):
    cube = counts(30, 40, 40)
    lossless = fields_of(cube, tmp_path / "lossless", lossless=True)["size"]
    assert fields_of(cube, tmp_path / "fine", rmse=1e-6)["size"] < 1.1 * lossless


def test_fitting_records_no_more_values_than_it_fits_on(monkeypatch):
    targets = np.random.default_rng(0).normal(0, 9, (3, 20, 30))
    skip, repeats = targets[0] > 9, np.zeros((20, 30), np.int32)
    stage = first_stage(targets, skip)
    every = Quantised.of(stage, targets, skip, repeats).record
    monkeypatch.setattr(code_context, "_MOST_SAMPLES", len(every) // 7 + 1)
    assert len(every) == 3 * np.count_nonzero(~skip)
    assert np.array_equal(Quantised.of(stage, targets, skip, repeats).record, every[::7])


def test_the_search_goes_on_where_the_rmse_jitters():
    factors = []

    def write(factor):
        factors.append(factor)
        return {1: 97.0, 2: 130.0, 3: 96.0}.get(len(set(factors)), 99.8)

    plan = Mock(coarser=lambda factor: factor)
    planner = Mock(for_rmse=lambda aim: (plan, aim))
    assert write_to_rmse(100, planner, lambda given: write(1 if given is plan else given), True)
    assert len(factors) == len(set(factors)) == 4
