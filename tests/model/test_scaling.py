import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

from stac_hsi_ae import HsiAeError, SparkAutoencoder, SparkPCA, load_model
from stac_hsi_ae.model import sampling
from stac_hsi_ae.model.loading import as_model
from stac_hsi_ae.model.training import fit_pixels
from tests.support.spectra import QUICK, curved, mse

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

# Every tenth band has more noise than the whole spectrum has signal.
NOISE = np.where(np.arange(60) % 10, np.linspace(10, 30, 60), 3000)
CLEAN = curved(bands=60, noise=0)
PIXELS = curved(bands=60, noise=NOISE)


def test_the_noise_is_found_and_the_codes_hold_the_signal():
    scaled = SparkAutoencoder(4, scaling="noise", **QUICK).fit(PIXELS)
    np.testing.assert_allclose(scaled.scale_, NOISE, rtol=0.2)
    plain = SparkAutoencoder(4, **QUICK).fit(PIXELS)
    assert (plain.scale_ == 1).all()
    errors = [model.inverse_transform(model.transform(PIXELS)) - CLEAN for model in (scaled, plain)]
    assert np.abs(errors[0]).mean() < 0.1 * np.abs(errors[1]).mean()


@pytest.mark.parametrize("whiten", [False, True])
def test_pca_under_a_given_noise_is_that_of_the_divided_bands(whiten):
    ours = SparkPCA(4, scaling=NOISE, whiten=whiten).fit(PIXELS)
    theirs = PCA(4, whiten=whiten).fit(PIXELS / NOISE)
    codes = theirs.transform(PIXELS / NOISE)
    np.testing.assert_allclose(ours.transform(PIXELS), codes, atol=1e-6)
    np.testing.assert_allclose(ours.inverse_transform(codes), theirs.inverse_transform(codes) * NOISE)
    np.testing.assert_allclose(ours.explained_variance_, theirs.explained_variance_)
    linear = fit_pixels(PIXELS, n_components=4, scaling=NOISE, hidden=0, train_share=1)
    assert linear.pca_mse == pytest.approx(mse(ours, PIXELS), rel=1e-5)
    np.testing.assert_allclose(
        linear.model.transform(PIXELS), PCA(4).fit_transform(PIXELS / NOISE), atol=1e-3
    )


def test_errors_and_saved_models_are_in_stored_units_and_the_curves_in_noise(tmp_path):
    model = SparkAutoencoder(2, scaling=NOISE, train_share=1, weight_decay=0, **QUICK).fit(PIXELS)
    model.save(tmp_path / "model.npz")
    loaded = load_model(tmp_path / "model.npz")
    assert model.train_mse_ == pytest.approx(mse(loaded, PIXELS)) == pytest.approx(-model.score(PIXELS))
    errors = (loaded.inverse_transform(loaded.transform(PIXELS)) - PIXELS) / NOISE
    assert model.loss_curve_[-1] == pytest.approx(np.mean(errors**2), rel=1e-3)


def test_the_units_of_the_bands_do_not_change_the_codes(monkeypatch):
    codes = SparkPCA(4, scaling="noise").fit_transform(PIXELS)
    monkeypatch.setattr(sampling, "TRAIN_SAMPLE", 500)
    other_units = PIXELS * np.geomspace(1e-6, 1e6, 60)
    np.testing.assert_allclose(SparkPCA(4, scaling="noise").fit_transform(other_units), codes, atol=1e-5)


def test_copied_constant_dead_and_gappy_bands_do_not_seem_clean():
    pixels = PIXELS.copy()
    pixels[:, 2], pixels[:, 12] = pixels[:, 1], (pixels[:, 11] + pixels[:, 13]) / 2
    pixels[:, 22], pixels[:, 32], pixels[200:, 42] = 0.1, np.nan, np.nan
    ratios = SparkPCA(4, scaling="noise").fit(pixels).scale_ / NOISE
    # The errors of imputation count as noise, since the codes suffer from them too.
    assert np.delete(ratios, 32).min() > 0.7 and np.delete(ratios, 42).max() < 3


@pytest.mark.parametrize(
    "pixels",
    [PIXELS[:40], PIXELS[:, :1], CLEAN[:, :3] @ PIXELS[:3], PCA(10).fit_transform(PIXELS)],
    ids=["few-pixels", "one-band", "noiseless", "principal-components"],
)
def test_where_noise_cannot_be_told_from_signal_the_bands_stay_as_they_are(pixels):
    np.testing.assert_array_equal(fit_pixels(pixels, scaling="noise", hidden=0).scale, 1)


def test_an_unknown_noise_is_the_median_of_the_others():
    assert list(SparkPCA(1, scaling=[1, 0, 3, np.nan]).fit(PIXELS[:, :4]).scale_) == [1, 2, 3, 2]


@given(st.integers(1, 60), st.integers(1, 6), st.integers(1, 9), st.floats(0, 0.7), st.integers(0, 999))
def test_any_small_input_gives_finite_codes_and_pixels(n, bands, levels, missing, seed):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(levels, size=(n, 2)) @ rng.integers(3, size=(2, bands))
    valid = rng.random((n, bands)) >= missing
    valid[0, 0] = True
    model = fit_pixels(pixels, valid, n_components=6, scaling="noise", hidden=4, max_iter=2).model
    again = model.inverse_transform(model.transform(pixels, valid))
    np.testing.assert_allclose(again[valid], pixels[valid], atol=0.01)


def test_a_pipeline_that_starts_with_a_scaled_pca_folds():
    pixels = curved(bands=60, noise=np.linspace(1, 30, 60))
    pipeline = make_pipeline(SparkPCA(10, scaling="noise"), SparkAutoencoder(3, **QUICK)).fit(pixels)
    pixels[::2, 9] = np.nan
    np.testing.assert_allclose(as_model(pipeline).transform(pixels), pipeline.transform(pixels), atol=0.01)


def test_a_warm_start_keeps_its_scale():
    model = SparkAutoencoder(2, scaling="noise", warm_start=True, **QUICK).fit(PIXELS)
    scale = model.scale_
    np.testing.assert_array_equal(model.fit(PIXELS[:900]).scale_, scale)
    with pytest.raises(HsiAeError, match=r"cannot change .* the scaling"):
        model.set_params(scaling=None).fit(PIXELS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"scaling": bad}, "must be None, 'noise' or") for bad in ("std", True, -NOISE, [NOISE], {})),
        ({"scaling": NOISE[:5]}, "noise of 5 bands, but the pixels have 60"),
        ({"scaling": "noise", "recipe": "paper"}, "leave out `scaling`"),
    ],
)
def test_a_bad_scaling_is_refused(options, message):
    with pytest.raises(HsiAeError, match=message):
        SparkAutoencoder(**options).fit(PIXELS)
