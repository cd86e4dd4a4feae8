import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stac_hsi_ae.analysis.detection import Detector, Moments, spectral_angles

METHODS = ["ace", "mf", "rx"]


def background(seed=0, n_bands=6, n_pixels=1500):
    rng = np.random.default_rng(seed)
    return 1000 + rng.normal(0, 20, (n_bands, n_bands)) @ rng.normal(size=(n_bands, n_pixels))


def textbook(method, pixels, mean, covariance, signature):
    centred, inverse = pixels - mean[:, None], np.linalg.inv(covariance)
    along, length = signature @ inverse @ centred, signature @ inverse @ signature
    squares = np.einsum("ip,ij,jp->p", centred, inverse, centred)
    return {"mf": along / length, "rx": squares, "ace": along**2 / length / squares}[method]


def scores(method, pixels, signature, valid=None):
    return Detector(method, Moments.of(pixels), signature, pixels.dtype)(pixels, valid)


@given(st.integers(1, 1499), st.sampled_from([0, 1e9]))
def test_the_moments_of_two_parts_add_up_to_those_of_the_whole(cut, level):
    pixels = background() + level
    moments = Moments.of(pixels[:, :cut]) + Moments.of(pixels[:, cut:])
    assert moments.mean == pytest.approx(pixels.mean(axis=1), rel=1e-12)
    np.testing.assert_allclose(moments.scatter / 1499, np.cov(pixels), rtol=1e-6)


@given(st.sampled_from(METHODS), st.integers(0, 100))
def test_each_pixel_gets_the_textbook_score_of_its_valid_bands(method, seed):
    pixels, rng = background(seed), np.random.default_rng(seed)
    signature, valid = rng.normal(0, 50, 6), rng.random((6, 20)) > 0.2
    valid[:2] = True
    detector = Detector(method, Moments.of(pixels), signature, pixels.dtype)
    found = detector(np.where(valid, pixels[:, :20], np.nan), valid)
    mean, covariance = pixels.mean(axis=1), np.cov(pixels)
    for index, bands in enumerate(valid.T):
        part = covariance[np.ix_(bands, bands)]
        expected = textbook(method, pixels[bands, index, None], mean[bands], part, signature[bands])
        assert found[index] == pytest.approx(expected[0], rel=1e-5, abs=1e-8)


@pytest.mark.parametrize("method", METHODS)
def test_constant_repeated_and_tiny_bands_change_no_score(method):
    pixels, signature = background(), np.array([50.0, -20, 0, 10, 30, 5])
    mixing = np.vstack([np.diag([1, 1, 1e-9, 1, 1, 1]), np.zeros(6), np.eye(6)[0], np.full(6, 0.5)])
    singular = mixing @ pixels
    singular[6] = 0.1
    expected = textbook(method, pixels, pixels.mean(axis=1), np.cov(pixels), signature)
    np.testing.assert_allclose(scores(method, singular, mixing @ signature), expected, atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_a_background_of_one_spectrum_scores_zero(method):
    assert not scores(method, np.full((6, 50), 0.1), np.ones(6)).any()


def test_an_anomaly_stands_out_among_fewer_pixels_than_bands():
    rng = np.random.default_rng(0)
    pixels = rng.normal(0, 20, (60, 3)) @ rng.normal(size=(3, 40)) + rng.normal(size=(60, 40))
    pixels[:, 7] += rng.normal(0, 10, 60)
    found = scores("rx", pixels, np.zeros(60))  # A pseudo-inverse would give all pixels one score.
    assert found[7] > 1.5 * np.delete(found, 7).max()


def test_a_signature_in_missing_bands_alone_scores_zero():
    valid = np.ones((6, 1500), bool)
    valid[2, 0] = False
    assert scores("mf", background().astype("float32"), np.eye(6)[2], valid)[0] == 0


def test_float32_suits_only_backgrounds_that_it_can_measure():
    pixels = background()
    assert Moments.of(pixels).suits_float32
    for unsuited in (pixels * 1e20, pixels * 1e-20, np.vstack([pixels, pixels[0] + 1e-4 * pixels[1, ::-1]])):
        assert not Moments.of(unsuited).suits_float32


def test_angles_are_physical_and_leave_out_missing_bands():
    pixels = np.array([[1, 0, 0], [1, 1, -9999], [0, -0.5, 0], [-1, -1, 0]]).T
    angles = spectral_angles(
        pixels, pixels != -9999, np.array([1.0, 1, 0]), np.array([1, 2, 1]), np.eye(3)[1]
    )
    np.testing.assert_allclose(angles, [0, np.arctan(3) - np.pi / 4, np.nan, np.pi], atol=1e-7)
