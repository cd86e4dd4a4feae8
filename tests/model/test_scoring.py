import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from stac_hsi_ae import HsiAeError, SparkAutoencoder, SparkPCA, reconstruction_score
from tests.support.spectra import QUICK, curved, mse


def test_a_search_over_the_pca_pipeline_picks_the_best_model_only_with_the_scorer():
    pixels, new = curved(600, bands=70), curved(600, bands=70, seed=1)
    pipeline = make_pipeline(PCA(), SparkAutoencoder(3, **QUICK))
    grid = {"pca__n_components": [3, 60]}
    best = GridSearchCV(pipeline, grid, cv=2, scoring=reconstruction_score).fit(pixels)
    blind = GridSearchCV(pipeline, grid, cv=2).fit(pixels)
    assert (best.best_params_["pca__n_components"], blind.best_params_["pca__n_components"]) == (60, 3)
    assert mse(best, new) < 0.5 * mse(blind, new)
    assert reconstruction_score(best, new) == pytest.approx(-mse(best, new))


def test_the_score_is_in_the_units_of_the_pixels_for_integers_and_pandas():
    pixels = np.rint(curved(300)).astype(np.uint16)
    pipeline = make_pipeline(StandardScaler(), PCA(2))
    expected = -mse(pipeline.fit(pixels), pixels)
    assert reconstruction_score(pipeline, pixels) == pytest.approx(expected)
    frame = pd.DataFrame(pixels).add_prefix("band")
    assert reconstruction_score(pipeline.fit(frame), frame) == pytest.approx(expected)


@pytest.mark.parametrize("marker", ["nan", "nodata", "mask"])
def test_missing_samples_are_not_scored(marker):
    clean = curved(300)
    gaps = np.random.default_rng(0).random(clean.shape) < 0.05
    gaps[7], gaps[:, 3] = True, True
    pixels = np.where(gaps, np.nan if marker == "nan" else -9999, clean)
    if marker == "mask":
        pixels = np.ma.array(pixels, mask=gaps)
    first = SparkPCA(8, nodata=-9999 if marker == "nodata" else None)
    pipeline = make_pipeline(make_pipeline("passthrough", first), SparkAutoencoder(2, hidden=0)).fit(pixels)
    errors = pipeline.inverse_transform(pipeline.transform(pixels)) - clean
    assert reconstruction_score(pipeline, pixels) == pytest.approx(-np.mean(errors[~gaps] ** 2))
    with pytest.raises(HsiAeError, match="no valid sample"):
        reconstruction_score(pipeline, pixels[7:8])


def test_a_step_without_a_way_back_is_named():
    with pytest.raises(HsiAeError, match="Normalizer has no inverse_transform"):
        reconstruction_score(make_pipeline(Normalizer(), PCA(2)).fit(curved(50)), curved(50))
