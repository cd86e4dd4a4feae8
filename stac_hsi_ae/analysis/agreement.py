"""How well clusters agree with classes."""

from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.stats import entropy
from sklearn.metrics.cluster import contingency_matrix, pair_confusion_matrix

MEASURES = ("rand", "jaccard", "kappa", "entropy", "purity")


def external_measures(classes: ArrayLike, clusters: ArrayLike) -> dict[str, float]:
    """Measure how well clusters agree with known classes.

    Parameters
    ----------
    classes : array-like of shape (n_pixels,)
        The true class of each pixel.
    clusters : array-like of shape (n_pixels,)
        The cluster of each pixel.

    Returns
    -------
    dict of str to float
        ``rand``
            The share of pairs of pixels that are together in both groupings or apart in both.
        ``jaccard``
            The share of pairs that are together in both, among those that are together in either.
        ``kappa``
            Cohen's kappa, after the Hungarian method has matched clusters to classes. The pixels of a
            cluster that is left without a class count as wrong.
        ``entropy``
            The mean entropy of the classes within a cluster, in bits. Here alone, lower is better.
        ``purity``
            The share of pixels that are of their cluster's commonest class.

    Examples
    --------
    >>> from stac_hsi_ae.analysis import external_measures
    >>> external_measures(["soil", "soil", "grass", "grass"], [1, 1, 0, 0])
    {'rand': 1.0, 'jaccard': 1.0, 'kappa': 1.0, 'entropy': 0.0, 'purity': 1.0}
    """
    table = contingency_matrix(classes, clusters)
    shares = table / table.sum()
    rows, columns = linear_sum_assignment(table, maximize=True)
    chance = shares.sum(axis=1)[rows] @ shares.sum(axis=0)[columns]
    (apart, only_same_cluster), (only_same_class, together) = pair_confusion_matrix(classes, clusters)
    disputed = only_same_cluster + only_same_class
    return {
        "rand": _ratio(apart + together, apart + together + disputed),
        "jaccard": _ratio(together, together + disputed),
        "kappa": _ratio(shares[rows, columns].sum() - chance, 1 - chance),
        "entropy": float(shares.sum(axis=0) @ entropy(table, base=2, axis=0)),
        "purity": float(shares.max(axis=0).sum()),
    }


def _ratio(part: float, whole: float) -> float:
    """Divide, taking 0 / 0 as 1: with nothing to disagree about, agreement is complete."""
    return float(part / whole) if whole else 1.0
