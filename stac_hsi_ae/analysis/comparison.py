"""Whether one reduction clusters better than another: Friedman's test, and Nemenyi's after it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy import stats

from stac_hsi_ae.analysis.agreement import MEASURES, external_measures
from stac_hsi_ae.analysis.clustering import MixtureClusterer
from stac_hsi_ae.errors import HsiAeError


@dataclass(frozen=True, eq=False)
class Comparison:
    """``scores`` is (n_blocks, n_methods). Rank 1 is the best; ``pairwise`` holds Nemenyi's p-values."""

    methods: tuple[str, ...]
    scores: np.ndarray
    mean_ranks: np.ndarray
    p_value: float
    pairwise: np.ndarray
    critical_difference: float
    alpha: float

    @property
    def differences(self) -> list[tuple[str, str]]:
        """The (better, worse) pairs that both tests find at the level ``alpha``."""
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
    scores: Any, methods: Sequence[str], *, higher_is_better: bool = True, alpha: float = 0.05
) -> Comparison:
    """Test ``scores`` (n_blocks, n_methods), whose blocks must be independent of each other."""
    scores = np.asarray(scores, np.float64)
    if scores.ndim != 2 or len(scores) < 2 or not 3 <= len(methods) == scores.shape[1]:
        raise HsiAeError("Friedman's test needs a score for each of 3 or more methods in 2 or more blocks")
    blocks, count = scores.shape
    ranks = stats.rankdata(-scores if higher_is_better else scores, axis=1).mean(axis=0)
    p_value = stats.friedmanchisquare(*scores.T).pvalue if np.ptp(scores, axis=1).any() else 1.0
    error = np.sqrt(count * (count + 1) / (12 * blocks))
    spread = stats.studentized_range(count, np.inf)
    pairwise = spread.sf(np.abs(ranks[:, None] - ranks) / error)
    critical = float(spread.isf(alpha) * error)
    return Comparison(tuple(methods), scores, ranks, float(p_value), pairwise, critical, alpha)


def compare_reductions(
    blocks: Iterable[tuple[np.ndarray, np.ndarray]],
    reductions: Sequence[str] = ("none", "pca", "isomap", "lle"),
    *,
    measure: str = "kappa",
    alpha: float = 0.05,
    **options: Any,
) -> Comparison:
    """Cluster each block of (pixels, classes) after each reduction, and test one measure across the blocks.

    A block is a scene, or one of several disjoint samples of a scene, in which case the result holds for that
    scene only. Each gets as many clusters as it has classes. ``options`` go to ``MixtureClusterer``.
    """
    if measure not in MEASURES:
        raise HsiAeError(f"the measures are {', '.join(MEASURES)}, not {measure!r}")

    def score(pixels: np.ndarray, classes: np.ndarray, reduction: str) -> float:
        clusterer = MixtureClusterer(len(np.unique(classes)), reduction=reduction, **options)
        return external_measures(classes, clusterer.fit_predict(pixels))[measure]

    scores = [[score(*block, reduction) for reduction in reductions] for block in blocks]
    return friedman_nemenyi(scores, reductions, higher_is_better=measure != "entropy", alpha=alpha)
