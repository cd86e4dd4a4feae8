import inspect
import re

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator

from stac_hsi_ae import HsiAeError, analysis
from tests.support import fields

ESTIMATORS = [
    analysis.LandmarkIsomap(2),
    analysis.LandmarkLLE(2),
    analysis.RBMStack(epochs=2),
    analysis.Reduction(),
    analysis.MixtureClusterer(2, n_init=1),
    analysis.MahalanobisMetric(),
    analysis.MultipleKernelSVC(),
    analysis.MultipleKernelSVC(
        metric="euclidean", kernel="polynomial", weights="alignment", quasiconformal=True, probability=False
    ),
    analysis.LeastSquaresUnmixer(),
    analysis.SparseUnmixer(),
    analysis.ProbabilityUnmixer(analysis.MultipleKernelSVC()),
    analysis.Mesma(max_classes=2),
    analysis.RegressionUnmixer(n_mixtures=60),
    analysis.DeepBeliefUnmixer(n_mixtures=60, epochs=1, max_iter=5),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_every_estimator_passes_scikit_learns_checks(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 30
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_every_parameter_is_checked(estimator):
    for name in estimator.get_params(deep=False):
        with pytest.raises(HsiAeError, match=f"`{name}` of {type(estimator).__name__} must be .*, not 'odd'"):
            clone(estimator).set_params(**{name: "odd"}).fit(*fields.library())


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (analysis.MixtureClusterer(0), "an integer of 1 or more, not 0"),
        (analysis.MixtureClusterer(2.0), "an integer of 1 or more, not 2.0"),
        (analysis.Reduction("pca", 1.5), "or a share between 0 and 1, not 1.5"),
        (analysis.Reduction("pca", 0.0), "or a share between 0 and 1, not 0.0"),
        (analysis.Reduction("tsne"), "one of 'none', 'pca', .*, not 'tsne'"),
        (analysis.Reduction(random_state=-1), "an integer from 0 to .*, not -1"),
        (analysis.MultipleKernelSVC(C=0), "above 0, not 0"),
        (analysis.MultipleKernelSVC(C=np.nan), "above 0, not nan"),
        (analysis.MultipleKernelSVC(C=np.inf), "above 0, not inf"),
        (analysis.SparseUnmixer(alpha=1), "below 1, not 1"),
        (analysis.RBMStack((4, 0)), "a sequence of integers of 1 or more"),
        (analysis.Mesma(shade_range=(0.8, 0)), "the lower one first"),
        (analysis.ProbabilityUnmixer(LinearSVC()), "with fit and predict_proba"),
    ],
    ids=str,
)
def test_a_parameter_outside_its_range_is_refused_with_that_range(estimator, message):
    with pytest.raises(HsiAeError, match=message):
        estimator.fit(*fields.library())


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_every_parameter_and_fitted_attribute_is_documented(estimator):
    fitted = clone(estimator).fit(*fields.library())
    names = {name for name in vars(fitted) if not name.startswith("_")}
    assert names <= set(re.findall(r"^(\w+) : ", inspect.getdoc(fitted), re.MULTILINE))
