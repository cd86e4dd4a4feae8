"""Scikit-learn estimators that reduce, cluster, classify and unmix pixels.

They take arrays of shape (n_pixels, n_bands) without missing values. ``stac_hsi_ae.apply`` runs a fitted
one over a whole scene.
"""

from stac_hsi_ae.analysis.accuracy import Accuracy, cross_validated_accuracy
from stac_hsi_ae.analysis.agreement import external_measures
from stac_hsi_ae.analysis.clustering import MixtureClusterer
from stac_hsi_ae.analysis.comparison import Comparison, compare_reductions, friedman_nemenyi
from stac_hsi_ae.analysis.dbn import DeepBeliefUnmixer
from stac_hsi_ae.analysis.manifold import LandmarkIsomap, LandmarkLLE
from stac_hsi_ae.analysis.mesma import Mesma, MesmaResult
from stac_hsi_ae.analysis.metric import MahalanobisMetric
from stac_hsi_ae.analysis.rbm import RBMStack
from stac_hsi_ae.analysis.reductions import Reduction
from stac_hsi_ae.analysis.regression import RegressionUnmixer
from stac_hsi_ae.analysis.svm import MultipleKernelSVC
from stac_hsi_ae.analysis.unmixing import LeastSquaresUnmixer, ProbabilityUnmixer, SparseUnmixer, Unmixer

__all__ = [
    "Accuracy",
    "Comparison",
    "DeepBeliefUnmixer",
    "LandmarkIsomap",
    "LandmarkLLE",
    "LeastSquaresUnmixer",
    "MahalanobisMetric",
    "Mesma",
    "MesmaResult",
    "MixtureClusterer",
    "MultipleKernelSVC",
    "ProbabilityUnmixer",
    "RBMStack",
    "Reduction",
    "RegressionUnmixer",
    "SparseUnmixer",
    "Unmixer",
    "compare_reductions",
    "cross_validated_accuracy",
    "external_measures",
    "friedman_nemenyi",
]
