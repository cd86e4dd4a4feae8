import pytest
from sklearn.utils.estimator_checks import check_estimator

from stac_hsi_ae import analysis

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
