"""Whether one reduction clusters better than another: Friedman's test, and Nemenyi's after it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from stac_hsi_ae.analysis.agreement import MEASURES, external_measures
from stac_hsi_ae.analysis.clustering import MixtureClusterer
from stac_hsi_ae.analysis.validation import RandomStateLike
from stac_hsi_ae.errors import HsiAeError


class ClustererOptions(TypedDict, total=False):
    """The parameters of `MixtureClusterer` that are the same for every reduction that is compared."""

    n_components: float
    normalise: bool
    covariance_type: str
    n_init: int
    random_state: RandomStateLike


@dataclass(frozen=True, eq=False)
class Comparison:
    """The outcome of Friedman's and Nemenyi's tests. Printing it gives a table and the conclusion.

    Attributes
    ----------
    methods : tuple of str
        The names of the methods.
    scores : ndarray of shape (n_blocks, n_methods)
        The score of each method in each block.
    mean_ranks : ndarray of shape (n_methods,)
        Each method's mean rank over the blocks, where 1 is the best.
    p_value : float
        Friedman's p-value for the hypothesis that all methods are alike.
    pairwise : ndarray of shape (n_methods, n_methods)
        Nemenyi's p-value for each pair of methods.
    critical_difference : float
        The least difference in mean rank that Nemenyi's test finds at the level ``alpha``.
    alpha : float
        The level of significance.
    """

    methods: tuple[str, ...]
    scores: np.ndarray
    mean_ranks: np.ndarray
    p_value: float
    pairwise: np.ndarray
    critical_difference: float
    alpha: float

    @property
    def differences(self) -> list[tuple[str, str]]:
        """The (better, worse) pairs of methods that both tests find at the level ``alpha``."""
        return [
            (self.methods[better], self.methods[worse])
            for better, worse in combinations(np.argsort(self.mean_ranks), 2)
            if max(self.p_value, self.pairwise[better, worse]) < self.alpha
        ]

    def __str__(self) -> str:
        rows = zip(self.methods, self.scores.mean(axis=0), self.mean_ranks, strict=True)
        found = ", ".join(f"{better} beats {worse}" for better, worse in self.differences)
        return "\n".join(
            [
                f"{'':<12}  mean  rank",
                *(f"{method:<12} {score:5.2f} {rank:5.2f}" for method, score, rank in rows),
                f"Friedman's p = {self.p_value:.3g} over {len(self.scores)} blocks; "
                f"Nemenyi's critical difference is {self.critical_difference:.2f}",
                f"At the level {self.alpha:g}: {found or 'no difference'}",
            ]
        )


def friedman_nemenyi(
    scores: ArrayLike, methods: Sequence[str], *, higher_is_better: bool = True, alpha: float = 0.05
) -> Comparison:
    """Test whether methods differ, from their ranks in independent blocks.

    Parameters
    ----------
    scores : array-like of shape (n_blocks, n_methods)
        The scores of 3 or more methods in 2 or more blocks. Blocks must be independent of each other, as
        scenes are. Several measures of one result are not.
    methods : sequence of str
        The name of each method.
    higher_is_better : bool, default=True
        Whether the highest score gets rank 1.
    alpha : float, default=0.05
        The level of significance.

    Returns
    -------
    Comparison
        The ranks, the p-values and the pairs that differ.

    Examples
    --------
    >>> from stac_hsi_ae.analysis import friedman_nemenyi
    >>> scores = [[0.81, 0.78, 0.70], [0.66, 0.65, 0.51], [0.90, 0.84, 0.83], [0.75, 0.71, 0.62]]
    >>> friedman_nemenyi(scores, ["isomap", "pca", "lle"]).differences
    [('isomap', 'lle')]
    """
    table = np.asarray(scores, np.float64)
    n_methods = len(methods)
    if table.ndim != 2 or len(table) < 2 or n_methods < 3 or table.shape[1] != n_methods:
        raise HsiAeError("Friedman's test needs a score for each of 3 or more methods in 2 or more blocks")
    mean_ranks = stats.rankdata(-table if higher_is_better else table, axis=1).mean(axis=0)
    # Friedman's statistic is 0 / 0 where every block is a tie.
    all_tied = not np.ptp(table, axis=1).any()
    p_value = 1.0 if all_tied else float(stats.friedmanchisquare(*table.T).pvalue)
    # Nemenyi's test compares differences in mean rank, in units of this error, with the studentized range.
    standard_error = np.sqrt(n_methods * (n_methods + 1) / (12 * len(table)))
    distribution = stats.studentized_range(n_methods, np.inf)
    pairwise = distribution.sf(np.abs(mean_ranks[:, None] - mean_ranks) / standard_error)
    critical_difference = float(distribution.isf(alpha) * standard_error)
    return Comparison(tuple(methods), table, mean_ranks, p_value, pairwise, critical_difference, alpha)


def compare_reductions(
    blocks: Iterable[tuple[np.ndarray, np.ndarray]],
    reductions: Sequence[str] = ("none", "pca", "isomap", "lle"),
    *,
    measure: str = "kappa",
    alpha: float = 0.05,
    **options: Unpack[ClustererOptions],
) -> Comparison:
    """Cluster blocks of pixels after each reduction, and test whether the reductions differ.

    Parameters
    ----------
    blocks : iterable of (ndarray, ndarray)
        For each block, its pixels (n_pixels, n_bands) and their classes (n_pixels,). It gets as many
        clusters as it has classes. A block is a scene, or one of several disjoint samples of a scene, in
        which case the result holds for that scene only.
    reductions : sequence of str, default=("none", "pca", "isomap", "lle")
        Three or more of the methods of `Reduction`.
    measure : {"rand", "jaccard", "kappa", "entropy", "purity"}, default="kappa"
        Which of the `external_measures` is the score.
    alpha : float, default=0.05
        The level of significance.
    **options
        ``n_components``, ``normalise``, ``covariance_type``, ``n_init`` and ``random_state``, as for
        `MixtureClusterer`.

    Returns
    -------
    Comparison
        The scores, the ranks and the pairs of reductions that differ.
    """
    if measure not in MEASURES:
        raise HsiAeError(f"the measures are {', '.join(MEASURES)}, not {measure!r}")

    def score(pixels: np.ndarray, classes: np.ndarray, reduction: str) -> float:
        clusterer = MixtureClusterer(len(np.unique(classes)), reduction=reduction, **options)
        return external_measures(classes, clusterer.fit_predict(pixels))[measure]

    scores = [[score(pixels, classes, reduction) for reduction in reductions] for pixels, classes in blocks]
    return friedman_nemenyi(scores, reductions, higher_is_better=measure != "entropy", alpha=alpha)
