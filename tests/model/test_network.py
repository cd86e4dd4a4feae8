import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stac_hsi_ae.model.lbfgs import Iterate, advance
from stac_hsi_ae.model.network import WORKSPACE_PIXELS, Network, loss_and_gradient, losses


@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(1, 4), st.booleans())
def test_gradient_matches_finite_differences(seed, hidden, codes, residual):
    rng = np.random.default_rng(seed)
    network = Network(5, hidden, codes, hidden + 1, residual)
    weights, pixels = rng.normal(size=network.size), rng.normal(size=(5, 9))
    loss, *gradient = loss_and_gradient(network, weights, pixels)
    differences = [
        (losses(network, weights + step, pixels) - losses(network, weights - step, pixels)).sum() / 2e-7
        for step in 1e-7 * np.eye(network.size)
    ]
    assert loss == pytest.approx(losses(network, weights, pixels).sum())
    np.testing.assert_allclose(gradient, differences, rtol=1e-4, atol=1e-6 * loss)


@given(st.lists(st.integers(0, 2 * WORKSPACE_PIXELS + 7), max_size=5), st.booleans())
def test_loss_and_gradient_add_up_over_any_blocks(cuts, residual):
    rng = np.random.default_rng(0)
    network = Network(6, 4, 2, 8, residual)
    weights = rng.normal(size=network.size)
    pixels = rng.normal(size=(6, 2 * WORKSPACE_PIXELS + 7)).astype(np.float32)
    parts = sum(loss_and_gradient(network, weights, part) for part in np.split(pixels, sorted(cuts), axis=1))
    exact = loss_and_gradient(network, weights, pixels.astype(np.float64))
    np.testing.assert_allclose(parts, exact, atol=1e-5 * np.abs(exact).max())


def minimise(objective, start, iterations, precondition=None):
    now = Iterate(start, *objective(start))
    for _ in range(iterations):
        now = advance(objective, now, precondition) or now
    return now.position


def test_lbfgs_finds_the_minimum_of_a_curved_valley():
    from scipy.optimize import rosen, rosen_der

    found = minimise(lambda x: (rosen(x), rosen_der(x)), np.zeros(6), 150)
    np.testing.assert_allclose(found, 1, atol=1e-4)


def test_lbfgs_with_the_true_curvature_needs_two_iterations():
    curvature = np.logspace(0, 6, 50)
    found = minimise(lambda x: (curvature @ x**2 / 2, curvature * x), np.ones(50), 2, lambda v: v / curvature)
    np.testing.assert_allclose(found, 0, atol=1e-9)
