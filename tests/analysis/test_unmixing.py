from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime, nnls
from sklearn.linear_model import LinearRegression, LogisticRegression

from stac_hsi_ae import HsiAeError, analysis
from stac_hsi_ae.analysis.active_set import solve_nonnegative
from stac_hsi_ae.analysis.dbn import cross_entropy
from stac_hsi_ae.analysis.regression import nearest_fractions
from tests.support import fields


@pytest.mark.parametrize(
    ("unmixer", "limit"),
    [
        (analysis.RegressionUnmixer(n_mixtures=2000), 0.04),
        (analysis.RegressionUnmixer(LinearRegression(), n_mixtures=2000), 0.05),
        (analysis.DeepBeliefUnmixer(n_mixtures=2000), 0.05),
        (analysis.LeastSquaresUnmixer(), 0.01),
        (analysis.SparseUnmixer(), 0.01),
        (analysis.Mesma(max_classes=4, fusion=0, shade_range=(-0.1, 0.8)), 0.01),
        (analysis.ProbabilityUnmixer(), 0.15),
    ],
    ids=lambda value: type(value).__name__,
)
def test_known_fractions_are_recovered(unmixer, limit):
    pixels, fractions = fields.mixtures()
    found = unmixer.fit(*fields.library()).transform(pixels)
    assert np.abs(found - fractions).mean() < limit
    assert found.min() >= 0 and found.sum(axis=1) == pytest.approx(1)
    assert list(unmixer.get_feature_names_out()) == list(fields.NAMES)


@pytest.mark.parametrize("unmixer", [analysis.LeastSquaresUnmixer(), analysis.SparseUnmixer()], ids=str)
def test_shade_does_not_change_the_fractions(unmixer):
    pixels, fractions = fields.mixtures()
    assert np.abs(unmixer.fit(*fields.library()).transform(0.4 * pixels) - fractions).mean() < 0.01


def test_dark_water_does_not_stand_in_for_shade_and_is_still_found():
    rng = np.random.default_rng(0)
    land, water = fields.SPECTRA[:2], np.geomspace(600, 20, 24)
    shares = rng.dirichlet([1, 1], 200)
    noise = rng.normal(0, 100, (200, 24))
    # The sky lights shade, which gives it a little of the blue of water.
    shaded = 0.4 * shares @ land + 0.1 * water + noise
    shore = 0.1 * shares @ land + 0.9 * water + 0.1 * noise
    unmixer = analysis.LeastSquaresUnmixer().fit([*land, water], ["a", "b", "water"])
    assert unmixer.transform(shaded)[:, 2].mean() < 0.04
    assert unmixer.transform(shore)[:, 2] == pytest.approx(0.9, abs=0.03)
    exact = unmixer.transform([0.5 * land[0] + 0.02 * water, water])
    np.testing.assert_allclose(exact, [[0.5 / 0.52, 0, 0.02 / 0.52], [0, 0, 1]], atol=1e-5)


def test_the_scene_decides_between_spectra_that_look_alike():
    spectra = np.vstack([fields.SPECTRA[:2], fields.SPECTRA[:2].mean(axis=0)])
    share = np.random.default_rng(0).random((500, 1)) ** 4
    pixels = np.vstack([share, 1 - share]) * (spectra[0] - spectra[1]) + spectra[1]
    unmixer = analysis.RegressionUnmixer(n_mixtures=1500)
    absent = [
        unmixer.fit(spectra, list("abc"), seen).transform(pixels)[:, 2].mean() for seen in (pixels, None)
    ]
    assert absent[0] < 0.7 * absent[1]


@given(st.integers(0, 10_000), st.integers(1, 30), st.integers(1, 12))
def test_the_active_set_solver_fits_as_well_as_scipys(seed, spectra, bands):
    rng = np.random.default_rng(seed)
    library = rng.random((spectra, bands))[rng.integers(spectra, size=spectra)]  # with repeats
    pixels = rng.normal(0.5, 0.5, (4, bands))
    found = solve_nonnegative(library @ library.T, pixels @ library.T)
    assert found.min() >= 0
    expected = [nnls(library.T, pixel)[1] for pixel in pixels]
    assert np.linalg.norm(found @ library - pixels, axis=1) == pytest.approx(expected, abs=1e-5)


@given(st.lists(st.floats(-3, 3), min_size=1, max_size=8))
def test_no_valid_fractions_are_nearer_than_the_nearest(values):
    estimate = np.array(values)
    (found,) = nearest_fractions(estimate[None])
    others = np.random.default_rng(0).dirichlet(np.full(len(values), 0.3), 200)
    assert found.min() >= 0 and found.sum() == pytest.approx(1)
    assert np.linalg.norm(found - estimate) <= np.linalg.norm(others - estimate, axis=1).min() + 1e-9


def one_by_one(pixel, spectra, classes, size):
    """The least RMSE and the rows of an allowed model of that many classes."""
    best = np.inf, ()
    for rows in combinations(range(len(spectra)), size):
        if len(set(classes[list(rows)])) == size:
            fractions = np.linalg.lstsq(spectra[list(rows)].T, pixel)[0]
            rmse = np.sqrt(np.mean((fractions @ spectra[list(rows)] - pixel) ** 2))
            if (
                fractions.min() >= -0.05
                and fractions.max() <= 1.05
                and 0.2 <= fractions.sum() <= 1
                and rmse <= 0.025
            ):
                best = min(best, (rmse, rows))
    return best


def test_mesma_picks_what_trying_each_model_picks():
    spectra, classes = fields.library(each=2)
    pixels = 0.8 * fields.mixtures(300)[0]
    found = analysis.Mesma().fit(spectra, classes).unmix(pixels)
    for at in range(0, 300, 7):
        levels = [(np.inf, ())] + [
            one_by_one(pixels[at] / 1e4, spectra / 1e4, classes, size) for size in (1, 2, 3)
        ]
        rmse, rows = min(levels[size] for size in (1, 2, 3) if levels[size][0] + 0.007 <= levels[size - 1][0])
        assert tuple(row for row in found.models[at] if row >= 0) == rows
        assert found.rmse[at] == pytest.approx(rmse if rows else np.nan, nan_ok=True)
    assert np.nanmedian(found.shade) == pytest.approx(0.2, abs=0.02)
    assert len(set((found.models >= 0).sum(axis=1))) >= 3


def test_mesma_finds_its_own_spectra_and_leaves_strangers_unmodelled():
    spectra, classes = fields.library()
    found = analysis.Mesma().fit(spectra, classes).unmix(np.vstack([spectra, np.resize([0, 9000], 24)]))
    assert list(found.models.max(axis=1)) == [*range(16), -1]
    assert np.isnan(found.fractions[-1]).all()


def test_mesma_refuses_more_models_than_it_can_hold():
    with pytest.raises(HsiAeError, match=r"32,240,800 models.*`max_classes`"):
        analysis.Mesma().fit(*fields.library(each=200))


def test_the_dbns_gradient_is_that_of_its_loss():
    rng = np.random.default_rng(0)
    inputs, fractions, weights = rng.normal(size=(9, 3)), rng.dirichlet([1, 1], 9), rng.normal(size=39)

    def evaluate(flat):
        layers = [flat[:16].reshape(4, 4), flat[16:31].reshape(5, 3), flat[31:].reshape(4, 2)]
        return cross_entropy(layers, inputs, fractions)

    assert evaluate(weights)[1] == pytest.approx(approx_fprime(weights, lambda w: evaluate(w)[0]), abs=1e-5)


@pytest.mark.parametrize("n_pixels", [100, 1000])
def test_the_rbm_reduction_keeps_what_brightness_outweighs(n_pixels):
    rng = np.random.default_rng(0)
    shapes = np.cos(np.outer(np.arange(6), np.linspace(0, np.pi, 100)))
    causes = rng.normal(size=(n_pixels + 500, 6))
    pixels = causes * [100, 30, 10, 6, 5, 4] @ shapes + rng.normal(size=(len(causes), 100))
    features = analysis.Reduction("rbm", 10).fit(pixels[:n_pixels]).transform(pixels)
    assert LinearRegression().fit(features, causes).score(features, causes) > 0.8


def test_contrastive_divergence_learns_features_that_tell_classes_apart():
    pixels, classes = fields.cube().reshape(24, -1).T, fields.truth().ravel()
    scores = []
    for rate in (0.1, 1e-9):
        features = analysis.RBMStack(learning_rate=rate).fit_transform(pixels)
        scores.append(
            LogisticRegression(C=1e-2).fit(features, classes).predict_proba(features).max(axis=1).mean()
        )
    assert scores[0] > 0.7 and scores[1] < 0.3
