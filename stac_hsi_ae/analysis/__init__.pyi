from .accuracy import Accuracy, cross_validated_accuracy
from .agreement import external_measures
from .clustering import MixtureClusterer
from .comparison import Comparison, compare_reductions, friedman_nemenyi
from .dbn import DeepBeliefUnmixer
from .manifold import LandmarkIsomap, LandmarkLLE
from .mesma import Mesma, MesmaResult
from .metric import MahalanobisMetric
from .rbm import RBMStack
from .reductions import Reduction
from .regression import RegressionUnmixer
from .svm import MultipleKernelSVC
from .unmixing import LeastSquaresUnmixer, ProbabilityUnmixer, SparseUnmixer, Unmixer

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
