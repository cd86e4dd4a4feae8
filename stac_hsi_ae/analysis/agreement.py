"""How well clusters agree with classes."""

from typing import Any

from scipy.optimize import linear_sum_assignment
from scipy.stats import entropy
from sklearn.metrics.cluster import contingency_matrix, pair_confusion_matrix

MEASURES = ("rand", "jaccard", "kappa", "entropy", "purity")


def external_measures(classes: Any, clusters: Any) -> dict[str, float]:
    """The five ``MEASURES``. Entropy is that of the classes within a cluster, in bits; lower is better.

    Kappa is Cohen's, after Hungarian matching; pixels of a cluster that is left without a class are wrong.
    """
    table = contingency_matrix(classes, clusters)
    shares = table / table.sum()
    rows, columns = linear_sum_assignment(table, maximize=True)
    chance = shares.sum(axis=1)[rows] @ shares.sum(axis=0)[columns]
    (apart, only_cluster), (only_class, together) = pair_confusion_matrix(classes, clusters)
    disputed = only_cluster + only_class
    return {
        "rand": _ratio(apart + together, apart + together + disputed),
        "jaccard": _ratio(together, together + disputed),
        "kappa": _ratio(shares[rows, columns].sum() - chance, 1 - chance),
        "entropy": float(shares.sum(axis=0) @ entropy(table, base=2, axis=0)),
        "purity": float(shares.max(axis=0).sum()),
    }


def _ratio(part: float, whole: float) -> float:
    """With nothing to disagree about, agreement is complete."""
    return float(part / whole) if whole else 1.0
