import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, RobustScaler, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from stac_hsi_ae import HsiAeError, SparkAutoencoder, SparkPCA, load_model, reconstruction_score
from stac_hsi_ae.model.loading import as_model
from tests.support.spectra import QUICK, curved, mse


@pytest.mark.parametrize(
    "estimator",
    [
        SparkAutoencoder(),
        SparkAutoencoder(1, hidden=4, max_iter=2),
        SparkPCA(),
        SparkAutoencoder(scaling="noise"),
    ],
    ids=["default", "one-code", "pca", "noise"],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks_all_pass(estimator):
    statuses = [result["status"] for result in check_estimator(estimator)]
    assert statuses.count("passed") > 40 and set(statuses) <= {"passed", "skipped"}


def test_a_grid_search_over_the_pca_pipeline_finds_the_better_size():
    pixels = curved(600, bands=70)
    pipeline = make_pipeline(PCA(60), SparkAutoencoder(**QUICK))
    search = GridSearchCV(
        pipeline, {"sparkautoencoder__n_components": [1, 4]}, cv=2, scoring=reconstruction_score
    ).fit(pixels)
    assert search.transform(pixels).shape == (600, 4)
    assert mse(as_model(search), pixels) == pytest.approx(mse(search.best_estimator_, pixels), rel=1e-3)


def test_components_can_be_a_share_of_variance_or_left_to_the_data():
    pixels = curved(noise=40)
    for share in (0.5, 0.9, 0.97):
        fitted = SparkAutoencoder(share, hidden=0, train_share=1).fit(pixels)
        assert fitted.n_components_ == PCA(share).fit(pixels).n_components_
    assert (
        SparkAutoencoder(hidden=0, train_share=1).fit(pixels).n_components_
        == PCA(0.99).fit(pixels).n_components_
    )
    assert SparkAutoencoder(hidden=0).fit(pixels[:, :1] * np.arange(9)).n_components_ == 4
    with pytest.raises(HsiAeError, match="n_components=21 exceeds"):
        SparkAutoencoder(21).fit(pixels)


def test_pandas_names_go_in_and_out():
    frame = pd.DataFrame(curved(), index=np.arange(2000) + 7).add_prefix("band")
    model = SparkAutoencoder(2, **QUICK).set_output(transform="pandas")
    codes = model.fit_transform(frame)
    assert list(codes.columns) == ["sparkautoencoder0", "sparkautoencoder1"] and codes.index[0] == 7
    assert model.score(frame) == pytest.approx(
        -np.mean((model.inverse_transform(codes) - frame.to_numpy()) ** 2)
    )


def test_a_warm_start_goes_on_from_the_last_weights_even_after_pickling():
    model = SparkAutoencoder(2, warm_start=True, tol=0, **QUICK).fit(curved())
    first = model.loss_curve_
    model = pickle.loads(pickle.dumps(model)).fit(curved())
    assert model.loss_curve_[0] == pytest.approx(first[-1]) and model.loss_curve_[-1] < first[-1]
    with pytest.raises(HsiAeError, match="cannot change n_components"):
        model.set_params(n_components=3).fit(curved())


def test_nan_nodata_and_masked_arrays_all_mean_missing():
    pixels = np.rint(curved())
    gaps = np.random.default_rng(0).random(pixels.shape) < 0.02
    with_nan = SparkAutoencoder(2, **QUICK).fit_transform(np.where(gaps, np.nan, pixels))
    with_nodata = SparkAutoencoder(2, nodata=-1, **QUICK).fit_transform(np.where(gaps, -1, pixels))
    masked = SparkAutoencoder(2, **QUICK).fit_transform(np.ma.array(np.where(gaps, 0, pixels), mask=gaps))
    np.testing.assert_array_equal(with_nan, with_nodata)
    np.testing.assert_array_equal(with_nan, masked)


def test_progress_shows_when_asked_for_and_not_in_a_log(capsys):
    model = SparkAutoencoder(2, **QUICK).fit(curved())
    assert capsys.readouterr().err == ""
    assert model.timings_["fit"] >= model.timings_["warmup"] + model.timings_["iterations"] > 0
    model.set_params(progress=True).fit(curved())
    assert "Training" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("components", "whiten", "n"), [(5, False, 70_000), (0.99, True, 500), (4, False, 12)]
)
def test_spark_pca_agrees_with_scikit_learn(components, whiten, n):
    pixels = curved(n)
    ours, theirs = SparkPCA(components, whiten=whiten).fit(pixels), PCA(components, whiten=whiten).fit(pixels)
    for name in (
        "components_",
        "mean_",
        "explained_variance_",
        "explained_variance_ratio_",
        "singular_values_",
    ):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-6, atol=1e-8)
    assert ours.noise_variance_ == pytest.approx(theirs.noise_variance_)
    codes = theirs.transform(pixels)
    np.testing.assert_allclose(ours.transform(pixels), codes, atol=1e-5)
    np.testing.assert_allclose(ours.inverse_transform(codes), theirs.inverse_transform(codes))


@pytest.mark.parametrize(
    ("front", "options"),
    [
        ([StandardScaler(), PCA(10, whiten=True)], {}),
        ([RobustScaler(), "passthrough", make_pipeline(MaxAbsScaler(), SparkPCA(8))], {}),
        ([PCA(10), MinMaxScaler()], {"recipe": "paper"}),
    ],
)
def test_a_pipeline_folds_into_one_model_with_the_same_results(front, options):
    pixels = curved()
    pixels[:, 4] = -32768
    pipeline = make_pipeline(*front, SparkAutoencoder(3, **QUICK, **options)).fit(pixels)
    model, codes = as_model(pipeline), pipeline.transform(pixels)
    assert 4 not in model.live
    np.testing.assert_allclose(model.transform(pixels), codes, atol=1e-4 * np.abs(codes).max())
    np.testing.assert_allclose(model.inverse_transform(codes), pipeline.inverse_transform(codes), atol=0.01)
    pixels[:, 9] = np.nan
    assert np.abs(model.transform(pixels) - codes).mean() < 0.02 * np.abs(codes).max()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_pipeline_with_a_band_of_nan_folds():
    pixels = curved()
    pixels[:, 4] = np.nan
    pipeline = make_pipeline(StandardScaler(), SparkAutoencoder(3, **QUICK)).fit(pixels)
    np.testing.assert_allclose(as_model(pipeline).transform(pixels), pipeline.transform(pixels), atol=1e-3)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (SparkAutoencoder(), "not fitted"),
        (PCA(), "not PCA"),
        (make_pipeline(Normalizer(), SparkAutoencoder()), "not Normalizer"),
        (make_pipeline(MinMaxScaler(clip=True), SparkAutoencoder()), "do not clip"),
        ("nowhere.npz", "no model at nowhere.npz"),
    ],
)
def test_what_is_no_model_is_refused(model, message):
    with pytest.raises(HsiAeError, match=message):
        as_model(model)


def test_a_saved_estimator_loads_and_is_not_overwritten(tmp_path):
    model = SparkAutoencoder(2, **QUICK).fit(curved())
    model.save(tmp_path / "model.npz")
    assert load_model(tmp_path / "model.npz").score(curved()) == pytest.approx(model.score(curved()))
    with pytest.raises(HsiAeError, match="exists"):
        model.save(tmp_path / "model.npz")
