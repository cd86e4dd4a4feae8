import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA

from stac_hsi_ae import HsiAeError, SparkAutoencoder
from stac_hsi_ae.engine import ThreadEngine
from stac_hsi_ae.model import checkpoint, descent, sampling, training
from stac_hsi_ae.model.blocks import distribute_array
from stac_hsi_ae.model.training import fit_pixels
from tests.support.spectra import QUICK, curved, mse

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("warmup_steps", [0, 600])
def test_training_beats_pca_on_new_pixels(warmup_steps):
    result = fit_pixels(curved(), n_components=2, hidden=32, max_iter=60, warmup_steps=warmup_steps)
    new = curved(seed=1)
    assert mse(result.model, new) < 0.1 * mse(PCA(2).fit(curved()), new)
    assert result.test_mse == pytest.approx(mse(result.model, new), rel=0.5)


def test_reported_errors_are_those_of_the_model():
    pixels = curved(bands=80)
    result = fit_pixels(pixels, n_components=2, train_share=1, tol=0, weight_decay=0, **QUICK)
    assert result.train_mse == pytest.approx(mse(result.model, pixels), rel=1e-6)
    assert result.loss_curve[-1] == pytest.approx(result.train_mse, rel=1e-3)
    assert result.pca_mse == pytest.approx(mse(PCA(2).fit(pixels), pixels), rel=1e-5)
    assert (len(result.loss_curve), result.n_iter) == (6, 5)
    assert (np.diff(result.loss_curve) < 0).all()


def test_no_hidden_units_gives_pca():
    pixels = curved()
    model = fit_pixels(pixels, n_components=3, hidden=0, train_share=1).model
    np.testing.assert_allclose(model.transform(pixels), PCA(3).fit_transform(pixels), atol=1e-3)


def test_pure_noise_ends_no_worse_than_pca():
    noise = np.random.default_rng(0).normal(size=(2600, 40))
    result = fit_pixels(noise[:600], n_components=10, max_iter=10, weight_decay=0)
    assert mse(result.model, noise[600:]) < 1.03 * mse(PCA(10).fit(noise[:600]), noise[600:])


def test_a_spiked_pixel_does_not_derail_the_warm_up():
    pixels = curved(4000, bands=40, noise=5)
    pixels[[10, 20, 30], [5, 15, 25]] += [30_000, 20_000, 10_000]
    result = fit_pixels(pixels, n_components=6, hidden=64, max_iter=0, warmup_steps=500, train_share=1)
    new = curved(bands=40, noise=5, seed=1)
    assert mse(result.model, new) < 0.05 * mse(PCA(6).fit(pixels), new)


def test_a_seed_gives_the_same_bytes_on_any_number_of_threads():
    def trained(threads, seed):
        with ThreadEngine(threads) as engine:
            return fit_pixels(curved(9000), n_components=2, engine=engine, random_state=seed, **QUICK).model

    assert trained(1, 3).to_bytes() == trained(3, 3).to_bytes() != trained(3, 4).to_bytes()


def test_the_papers_recipe_has_its_layers_and_scaling():
    pixels = curved(600, bands=70)
    result = fit_pixels(pixels, recipe="paper", max_iter=30)
    encoder, decoder = result.model.encoder, result.model.decoder
    assert (encoder.hidden_weights.shape, decoder.hidden_weights.shape) == ((70, 140), (60, 140))
    assert not encoder.linear.any() and not decoder.linear.any() and result.model.transform(pixels).min() == 0
    assert result.n_train == pytest.approx(480, abs=30) and result.n_iter == 30

    result = fit_pixels(pixels, recipe="paper", max_iter=30, train_share=1)
    errors = (result.model.inverse_transform(result.model.transform(pixels)) - pixels) / np.ptp(
        pixels, axis=0
    )
    assert result.loss_curve[-1] == pytest.approx(np.mean(errors**2), rel=1e-3)
    assert result.loss_curve[-1] < 0.1 * result.loss_curve[0]


def test_beyond_the_drivers_sample_every_pixel_is_trained_on(monkeypatch):
    monkeypatch.setattr(sampling, "TRAIN_SAMPLE", 500)
    pixels = curved(9000)
    result = fit_pixels(pixels, n_components=2, train_share=1, tol=0, **QUICK)
    assert result.n_train == 9000
    assert min(result.loss_curve, key=lambda loss: abs(loss - mse(result.model, pixels))) == pytest.approx(
        mse(result.model, pixels), rel=1e-3
    )
    np.testing.assert_allclose(result.model.fill, pixels.mean(axis=0))


def test_held_out_pixels_repeat_no_training_pixel():
    pixels = curved(1000)
    pixels[500:800] = pixels[:300]
    with ThreadEngine(1) as engine, distribute_array(engine, pixels, None, None) as blocks:
        sample = sampling.draw_driver_sample(blocks, 1000, sampling.TrainTestSplit(0.8, seed=0))
    assert 80 < len(sample.test) < 1000 - len(sample.train)
    assert not np.isin(sample.test.values[:, 0], sample.train.values[:, 0]).any()


def test_dead_and_constant_bands_are_left_out_and_come_back():
    pixels = np.rint(curved()).astype(np.int16)
    pixels[:, 3], pixels[:, 7], pixels[:100] = -32768, 5, -32768
    model = fit_pixels(pixels, nodata=-32768, n_components=2, **QUICK).model
    again = model.inverse_transform(model.transform(pixels))
    assert list(model.live) == [band for band in range(20) if band not in (3, 7)]
    assert (again[:, 3] == -32768).all() and (again[:, 7] == 5).all() and again[:, 0].min() > 1000


def test_with_no_complete_pixel_the_missing_samples_are_estimated():
    pixels = curved()
    valid = np.random.default_rng(0).random(pixels.shape) > 0.1
    valid[np.arange(2000), np.arange(2000) % 20] = False
    model = fit_pixels(np.where(valid, pixels, -9999), valid, n_components=8, **QUICK).model
    again = model.inverse_transform(model.transform(np.where(valid, pixels, np.nan)))
    assert np.sqrt(np.mean((again - pixels)[~valid] ** 2)) < 0.05 * pixels.std()


@pytest.mark.parametrize(("factor", "dtype"), [(1e200, "f8"), (1e-200, "f8"), (1e34, "f4"), (1e-30, "f4")])
def test_the_magnitude_of_the_values_does_not_matter(factor, dtype):
    pixels = (curved() * factor).astype(dtype)
    model = fit_pixels(pixels, n_components=2, **QUICK).model
    errors = model.inverse_transform(model.transform(pixels).astype(np.float32)) / factor - curved()
    assert np.mean(errors**2) == pytest.approx(
        fit_pixels(curved(), n_components=2, **QUICK).train_mse, rel=0.3
    )


def test_float32_pixels_far_from_zero_lose_no_accuracy():
    pixels = np.rint(curved() + 1e7).astype(np.float32)
    model = fit_pixels(pixels, n_components=2, **QUICK).model
    np.testing.assert_allclose(model.transform(pixels), model.encoder(pixels.astype(np.float64)), atol=0.02)


@given(st.integers(1, 30), st.integers(1, 6), st.integers(1, 3), st.floats(0, 0.7), st.integers(0, 999))
def test_any_small_input_gives_finite_codes_and_pixels(n, bands, levels, missing, seed):
    rng = np.random.default_rng(seed)
    pixels, valid = rng.integers(levels, size=(n, bands), dtype=np.uint8), rng.random((n, bands)) >= missing
    valid[0, 0] = True
    result = fit_pixels(pixels, valid, n_components=4, hidden=4, max_iter=2, warmup_steps=5)
    assert result.model.n_components == min(4, valid.any(axis=0).sum())
    assert np.isfinite(result.model.inverse_transform(result.model.transform(pixels, valid))).all()
    assert result.train_mse <= result.pca_mse * 1.5 + 1e-9


@pytest.mark.parametrize(
    ("pixels", "options", "message"),
    [
        (np.full((5, 3), np.nan), {}, "no valid sample"),
        (np.zeros((0, 3)), {}, "no pixel"),
        (np.zeros((2, 5000)), {}, "limit of 4,096"),
        (curved(9), {"n_components": 0}, "count from 1"),
        (curved(9), {"n_components": 1.5}, "share of variance"),
        (curved(9), {"recipe": "best"}, "'default' or 'paper'"),
        (curved(9), {"train_share": 80}, "at most 1"),
        (curved(9), {"hidden": 10**6}, "from 0 to 4,096"),
        (curved(9), {"tol": float("nan")}, "`tol` must be"),
    ],
)
def test_bad_input_is_refused(pixels, options, message):
    with pytest.raises(HsiAeError, match=message):
        fit_pixels(pixels, **options)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_an_interrupted_run_resumes_to_the_same_bytes(tmp_path, monkeypatch, recipe):
    options = QUICK | {"n_components": 2, "max_iter": 16, "tol": 0, "recipe": recipe}
    whole = fit_pixels(curved(), **options)
    path, calls, advance = tmp_path / "run", [], descent.advance

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 13:
            raise KeyboardInterrupt
        return advance(*arguments)

    monkeypatch.setattr(checkpoint, "INTERVAL_SECONDS", 0)
    monkeypatch.setattr(descent, "advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        SparkAutoencoder(checkpoint=path, **options).fit(curved())
    monkeypatch.delattr(training, "warm_up")
    with pytest.raises(HsiAeError, match="other pixels or options"):
        SparkAutoencoder(checkpoint=path, **options).fit(curved(seed=1))
    resumed = SparkAutoencoder(checkpoint=path, **options).fit(curved()).result_
    assert (resumed.model.to_bytes(), resumed.loss_curve) == (whole.model.to_bytes(), whole.loss_curve)
    assert len(calls) == 17 and not list(tmp_path.iterdir())


def test_a_file_that_is_no_checkpoint_is_not_replaced(tmp_path):
    (path := tmp_path / "notes").write_text("mine")
    with pytest.raises(HsiAeError, match="not a training checkpoint"):
        SparkAutoencoder(checkpoint=path, **QUICK).fit(curved())
    assert path.read_text() == "mine"
