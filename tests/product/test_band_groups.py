"""Long streams have a state for each column, and come in groups of bands after which a reader may stop."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stac_hsi_ae import DamagedError, decode, open_scene, storage
from stac_hsi_ae.codec import packing
from stac_hsi_ae.codec.entropy import model as entropy_model
from stac_hsi_ae.codec.fit.entropy import fit_entropy_model
from tests.codec import reference
from tests.codec.golden.make import as_if_large
from tests.codec.shot_noise import shot_noise
from tests.support.products import asset, product_of, same_bits
from tests.support.scenes import counts, scene_of

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

STOPS = (10, 18, 35)  # of 70 bands


@pytest.fixture
def grouped():
    with as_if_large():
        yield


def awkward(dtype):
    cube = (shot_noise(70, 20, 23)[0] / (7 if dtype == "float32" else 1)).astype(dtype)
    cube[:, :, 5], cube[:, 9] = cube[:, :, 4], cube[:, 8]
    cube[7], cube[:, :3, :4], cube[40, 15, 7], cube[[3, 60], 12, 9] = -99, -99, -99, 32000
    return scene_of(cube, -99, np.random.default_rng(0).random(cube.shape[1:]) < 0.98)


@pytest.mark.parametrize("options", [{}, {"lossless": True}, {"keep_exact": True}], ids=str)
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_the_first_bands_are_those_of_a_whole_decode(tmp_path, grouped, dtype, options):
    item = product_of(awkward(dtype), tmp_path, **options)
    assert open_scene(item).plan.stops == STOPS
    whole = decode(item)
    for bands in ([1], [10, 3], [11], [18, 19], [35], [36, 2], [70]):
        assert same_bits(decode(item, bands=bands), whole[np.subtract(bands, 1)])
    second, _ = reference.decode(*(asset(item, key) for key in ("codes", "model", "residual")))
    assert same_bits(second, decode(item, exact=False))


def test_later_bands_are_read_after_earlier_ones_of_the_same_tile(tmp_path, grouped):
    scene = awkward("int16")
    product = open_scene(product_of(scene, tmp_path, lossless=True))
    for bands in ([0], [20], [69], [1]):
        assert same_bits(product.read(bands=bands), scene.read(bands=bands))


def test_visible_bands_need_a_fraction_of_the_bytes(tmp_path, monkeypatch):
    item = product_of(counts(70, 64, 128, noise=30), tmp_path, lossless=True)
    residual, read_bytes, fetched = asset(item, "residual"), storage.read_bytes, []

    def counting(href, *span):
        data = read_bytes(href, *span)
        fetched.append(len(data) * (str(href) == str(residual)))
        return data

    monkeypatch.setattr(storage, "read_bytes", counting)
    decode(item, bands=[9, 6, 3])
    assert 0.1 < sum(fetched) / residual.stat().st_size < 0.2


def test_damage_to_a_later_group_is_found_when_that_is_read(tmp_path, grouped):
    scene = awkward("int16")
    item = product_of(scene, tmp_path, lossless=True)
    last_run = open_scene(item).stored_tile(0).groups[-1].run
    residual = asset(item, "residual")
    residual.write_bytes(residual.read_bytes().replace(last_run, last_run[::-1]))
    assert same_bits(decode(item, bands=[35]), scene.read(bands=[34]))
    with pytest.raises(DamagedError, match="section d0 fails"):
        decode(item, bands=[36])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 40), st.floats(-2, 8), st.sets(st.integers(1, 5)))
def test_any_planes_come_back_from_their_own_runs(seed, width, log_size, stops):
    rng, stops = np.random.default_rng(seed), sorted(stops)
    skip = rng.random((6, 5, width)) < rng.choice([0, 0.3])
    # The tails are heavy, and the model is fitted on other indices, so that some tokens need an escape.
    draws = np.clip(rng.standard_cauchy((2, *skip.shape)) * 10**log_size, 1 - 2**29, 2**29 - 1)
    fitted_on, indices = draws.astype(np.int32) * ~skip
    indices[0, 0], skip[0, 0] = 1, False
    model = fit_entropy_model(fitted_on, skip, n_quantisers=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(entropy_model, "NONZERO_PER_COLUMN_STATE", 1)
        runs = model.encode(indices, skip, stops)
    assert len(packing.split(runs[0], 3)[2]) == 4 * width
    for n_runs, stop in enumerate([*stops, 6], 1):
        assert np.array_equal(model.decode(runs[:n_runs], skip[:stop]), indices[:stop])
