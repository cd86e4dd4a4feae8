"""A classifier's accuracy on random splits and on spatial blocks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from sklearn.base import clone

from stac_hsi_ae.analysis.arrays import nonzero

Split = tuple[np.ndarray, np.ndarray]
_BLOCKS_A_SIDE = 5


@dataclass(frozen=True, eq=False)
class Accuracy:
    """``confusion`` counts held-out pixels by true class (row) and predicted class (column)."""

    classes: np.ndarray
    confusion: np.ndarray

    @property
    def overall(self) -> float:
        return float(self.confusion.trace() / self.confusion.sum())

    @property
    def recall(self) -> np.ndarray:
        """The producer's accuracy of each class."""
        return self.confusion.diagonal() / nonzero(self.confusion.sum(axis=1))

    @property
    def precision(self) -> np.ndarray:
        """The user's accuracy of each class."""
        return self.confusion.diagonal() / nonzero(self.confusion.sum(axis=0))

    @property
    def kappa(self) -> float:
        shares = self.confusion / self.confusion.sum()
        chance = shares.sum(axis=0) @ shares.sum(axis=1)
        return float((self.overall - chance) / nonzero(1 - chance))


def random_splits(classes: np.ndarray, folds: int, rng: np.random.Generator) -> Iterator[Split]:
    """Stratified (train, test) indices. Unlike scikit-learn's, they take classes of any size."""
    order = np.lexsort((rng.permutation(len(classes)), classes))
    for fold in range(folds):
        yield np.delete(order, slice(fold, None, folds)), order[fold::folds]


def block_splits(
    positions: np.ndarray, folds: int, rng: np.random.Generator, block: int | None = None, buffer: int = 2
) -> Iterator[Split]:
    """(train, test) indices that hold out whole squares of ``block`` pixels a side.

    No training pixel lies within ``buffer`` rows and columns of a test pixel. By default five squares span
    the longer side of the labelled area.
    """
    block = block or int(np.ptp(positions, axis=0).max()) // _BLOCKS_A_SIDE + 1
    _, squares = np.unique((positions - positions.min(axis=0)) // block, axis=0, return_inverse=True)
    fold_of = (rng.permutation(squares.max() + 1) % folds)[squares]
    for fold in np.unique(fold_of):
        test = np.flatnonzero(fold_of == fold)
        gaps, _ = KDTree(positions[test]).query(positions, p=np.inf, distance_upper_bound=buffer + 1)
        yield np.flatnonzero(gaps > buffer), test


def cross_validated_accuracy(
    classifier: Any,
    X: np.ndarray,
    y: np.ndarray,
    positions: np.ndarray | None = None,
    *,
    folds: int = 5,
    block: int | None = None,
    buffer: int = 2,
    random_state: int | None = 0,
    map: Callable = map,
) -> Accuracy | None:
    """Accuracy on random folds or, given (row, column) ``positions``, on buffered spatial blocks.

    Neighbours are nearly copies of each other, so random folds flatter; blocks say what to expect away from
    the labels. The result is None when no fold leaves two classes to train on. ``map`` runs the folds.
    """
    rng = np.random.default_rng(random_state)
    classes, index = np.unique(y, return_inverse=True)
    if positions is None:
        splits = random_splits(index, folds, rng)
    else:
        splits = block_splits(np.asarray(positions), folds, rng, block, buffer)
    usable = [(train, test) for train, test in splits if len(test) and len(np.unique(index[train])) > 1]
    if not usable:
        return None
    confusion = np.zeros((len(classes), len(classes)), int)
    for (_, test), found in zip(usable, map(partial(_predicted, classifier, X, index), usable), strict=True):
        np.add.at(confusion, (index[test], found), 1)
    return Accuracy(classes, confusion)


def _predicted(classifier: Any, X: np.ndarray, y: np.ndarray, split: Split) -> np.ndarray:
    train, test = split
    return clone(classifier).fit(X[train], y[train]).predict(X[test])
