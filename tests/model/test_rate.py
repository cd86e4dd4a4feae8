"""Training for rate and distortion together."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stac_hsi_ae import HsiAeError, SparkAutoencoder, load_model, train
from stac_hsi_ae.model import checkpoint, training
from stac_hsi_ae.model.network import Network, loss_and_gradient, losses
from stac_hsi_ae.model.patches import PATCH_PIXELS, lay_out
from stac_hsi_ae.model.portable import Model
from tests.support.scenes import counts
from tests.support.spectra import pixels_of

QUICK = {"rmse": 30, "hidden": 8, "warmup_steps": 100, "max_iter": 4}


@settings(max_examples=5)
@given(st.integers(0, 10**6), st.integers(1, 3))
def test_the_gradient_with_a_rate_term_matches_finite_differences(seed, codes):
    rng = np.random.default_rng(seed)
    network = Network(4, 2, codes, 3, residual=True, has_rate=True)
    patches = lay_out(rng.normal(size=(4, 99)), np.ones((9, 11), bool), codes).astype(np.float64)
    weights = rng.normal(size=network.size) / 2
    loss, *gradient = loss_and_gradient(network, weights, patches)
    differences = [
        (losses(network, weights + step, patches) - losses(network, weights - step, patches)).sum() / 2e-7
        for step in 1e-7 * np.eye(network.size)
    ]
    np.testing.assert_allclose(gradient, differences, rtol=1e-3, atol=1e-5 * loss)


@given(st.integers(1, 40), st.integers(1, 40), st.integers(0, 10**6))
def test_each_pixel_that_has_all_its_neighbours_counts_once(height, width, seed):
    filled = np.random.default_rng(seed).random((height, width)) < 0.97
    numbers = 1.0 + np.flatnonzero(filled)
    patches = lay_out(numbers[None], filled, noise_rows=2)
    neighbours = [(0, 0), (0, -1), (0, -2), (-1, 0), (-1, -1), (-1, 1), (-2, 0)]
    expected = [
        1 + y * width + x
        for y in range(2, height)
        for x in range(2, width - 1)
        if all(filled[y + dy, x + dx] for dy, dx in neighbours)
    ]
    assert patches.shape[1] % PATCH_PIXELS == 0 and sorted(patches[0, patches[-1] > 0]) == expected


def test_the_bits_are_those_that_theory_gives_for_white_noise():
    # An axis of variance 64 takes 3 bits at an error of 1.
    cube = np.random.default_rng(0).normal(0, 8, (3, 60, 60))
    result = train(cube, **QUICK | {"rmse": 1})
    assert result.bits_curve[-1] == pytest.approx(9, abs=0.2)
    assert result.mse_curve[-1] == pytest.approx(1, rel=0.1)


def test_training_lowers_bits_and_error_together_and_l_bfgs_goes_on_from_the_warm_up(tmp_path):
    cube = counts()
    start = train(cube, **QUICK | {"warmup_steps": 1, "max_iter": 1})
    result = train(cube, tmp_path / "model.npz", **QUICK)
    assert result.test_curve[-1] < 0.95 * start.test_curve[0]
    assert result.n_iter == 4 and np.all(np.diff(result.loss_curve) < 0)
    assert load_model(tmp_path / "model.npz").model_.rmse == 30
    estimator = SparkAutoencoder(**QUICK).fit(pixels_of(cube), width=cube.shape[2])
    assert estimator.result_.bits_curve == pytest.approx(result.bits_curve, rel=1e-3)


def test_a_larger_rmse_takes_fewer_codes_and_bits():
    fine, coarse = (train(counts(), **QUICK | {"rmse": rmse}) for rmse in (10, 200))
    assert fine.model.n_components > coarse.model.n_components
    assert fine.bits_curve[-1] > 2 * coarse.bits_curve[-1]


@pytest.mark.parametrize("shape", [(12, 1, 80), (12, 80, 2), (1, 20, 20)])
def test_an_image_without_neighbours_or_bands_to_spare_gives_a_model(shape):
    cube = counts(*shape)
    model = train(cube, **QUICK).model
    errors = model.inverse_transform(model.transform(pixels_of(cube))) - pixels_of(cube)
    assert np.sqrt(np.mean(errors**2)) < 60


def test_a_run_with_a_rate_term_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    expected = train(counts(), **QUICK)
    monkeypatch.setattr(checkpoint, "INTERVAL_SECONDS", 0)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Model, "to_bytes", lambda model: 1 / 0)
        train(counts(), tmp_path / "model.npz", **QUICK)
    monkeypatch.delattr(training, "warm_up")
    assert train(counts(), tmp_path / "model.npz", **QUICK).bits_curve == expected.bits_curve


@pytest.mark.parametrize(
    ("options", "width", "message"),
    [
        ({}, None, "`width` of the image"),
        ({}, 55, "whole rows"),
        ({"rmse": 0}, 56, "above 0"),
        ({"train_share": 0.5}, 56, "leave out `train_share`"),
        ({"recipe": "paper"}, 56, "default `recipe`"),
    ],
)
def test_what_a_rate_term_cannot_do_is_refused(options, width, message):
    with pytest.raises(HsiAeError, match=message):
        SparkAutoencoder(**QUICK | options).fit(pixels_of(counts()), width=width)
