import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import procrustes
from scipy.stats import spearmanr
from sklearn.datasets import make_s_curve
from sklearn.manifold import Isomap
from sklearn.metrics import cohen_kappa_score, rand_score

from stac_hsi_ae import HsiAeError, analysis
from stac_hsi_ae.analysis.reductions import REDUCTIONS
from tests.support import fields

PIXELS, CLASSES = fields.cube().reshape(24, -1).T[::3], fields.truth().ravel()[::3]


def test_landmark_isomap_gives_the_embedding_of_full_isomap():
    points, _ = make_s_curve(700, random_state=0)
    ours = analysis.LandmarkIsomap(2, n_landmarks=60).fit_transform(points)
    assert procrustes(Isomap(n_neighbors=10).fit_transform(points), ours)[2] < 0.005


@pytest.mark.parametrize("embedding", [analysis.LandmarkIsomap, analysis.LandmarkLLE])
def test_pixels_beyond_the_sample_are_placed_along_the_manifold(embedding):
    points, along = make_s_curve(3000, random_state=0)
    found = embedding(2, max_samples=900).fit_transform(points)
    assert max(abs(spearmanr(axis, along)[0]) for axis in found.T) > 0.98


def test_isomap_joins_a_graph_that_is_in_pieces_and_full_of_repeats():
    line = np.r_[np.arange(30.0), 100 + np.arange(30.0), 300 + np.arange(30.0)].repeat(20)
    found = analysis.LandmarkIsomap(1, n_neighbors=3).fit_transform(line[:, None]).ravel()
    assert np.abs(found - found[0]) == pytest.approx(line, abs=1e-6)


@pytest.mark.parametrize(("share", "expected"), [(0.5, 1), (0.95, 3), (0.999, 4)])
def test_a_share_keeps_the_fewest_dimensions_that_hold_it(share, expected):
    pixels = np.random.default_rng(0).normal(size=(4000, 5)) * np.sqrt([60, 30, 8, 2, 0.01])
    assert analysis.Reduction("pca", share).fit(pixels).n_components_ == expected


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_every_reduction_lets_plain_fields_be_found(reduction):
    clusterer = analysis.MixtureClusterer(4, reduction=reduction, n_components=3, n_init=3)
    assert analysis.external_measures(CLASSES, clusterer.fit_predict(PIXELS))["kappa"] > 0.95


def test_adjacency_joins_the_parts_of_an_uneven_field():
    rng = np.random.default_rng(0)
    classes = np.repeat([0, 1, 2], 300)
    # The first field is two far-apart kinds of pixel, mixed on the ground; the other two look alike.
    centres = np.where(classes == 0, rng.choice([-20, 20], 900), 3 * classes)
    pixels = (centres + rng.normal(0, 0.3, 900))[:, None]
    adjacent = np.column_stack([np.arange(899), np.arange(1, 900)])
    kappas = [
        analysis.external_measures(classes, analysis.MixtureClusterer(3).fit_predict(pixels, adjacent=pairs))[
            "kappa"
        ]
        for pairs in (adjacent, None)
    ]
    assert kappas[0] > 0.99 and kappas[1] < 0.6


def test_the_five_measures_match_a_worked_example():
    classes, clusters = [0, 0, 0, 1, 1, 1], [7, 7, 3, 3, 3, 3]
    expected = {"rand": 10 / 15, "jaccard": 4 / 9, "kappa": 2 / 3, "entropy": 0.540852, "purity": 5 / 6}
    assert analysis.external_measures(classes, clusters) == pytest.approx(expected, abs=1e-6)
    assert expected["kappa"] == pytest.approx(cohen_kappa_score(classes, [0, 0, 1, 1, 1, 1]))


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5)), min_size=2, max_size=40))
def test_measures_are_bounded_and_perfect_for_renamed_classes(pairs):
    classes, clusters = np.array(pairs).T
    found = analysis.external_measures(classes, clusters)
    assert found["rand"] == pytest.approx(rand_score(classes, clusters))
    assert 0 <= found["jaccard"] <= 1 and found["kappa"] <= 1 + 1e-12 and 0 <= found["entropy"] <= 2 + 1e-12
    perfect = {"rand": 1, "jaccard": 1, "kappa": 1, "entropy": 0, "purity": 1}
    assert analysis.external_measures(classes, 9 - classes) == pytest.approx(perfect)


def test_nemenyis_critical_difference_is_the_tabulated_one():
    scores = np.random.default_rng(0).normal(0, 0.01, (14, 4)) + np.array([0.9, 0.5, 0.5, 0.1])
    found = analysis.friedman_nemenyi(scores, "abcd")
    assert found.critical_difference == pytest.approx(2.569 * np.sqrt(4 * 5 / (6 * 14)), abs=1e-3)
    assert ("a", "d") in found.differences and not {("b", "c"), ("c", "b")} & set(found.differences)
    assert ("d", "a") in analysis.friedman_nemenyi(scores, "abcd", higher_is_better=False).differences


def test_equal_reductions_show_no_difference_and_one_block_is_refused():
    blocks = [(PIXELS[start::3], CLASSES[start::3]) for start in range(3)]
    found = analysis.compare_reductions(blocks, ("none", "pca", "isomap"), n_init=2)
    assert found.scores.shape == (3, 3) and found.differences == [] and "no difference" in str(found)
    with pytest.raises(HsiAeError, match="2 or more blocks"):
        analysis.friedman_nemenyi([[1, 2, 3]], "abc")
