"""A classifier's accuracy on random folds and on spatial blocks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from sklearn.base import BaseEstimator, clone

from stac_hsi_ae.analysis.scaling import safe_divisor

# The indices of the training pixels and of the test pixels.
Split = tuple[np.ndarray, np.ndarray]

# By default this many blocks span the longer side of the labelled area, so that each of five folds has some.
_BLOCKS_PER_SIDE = 5


@dataclass(frozen=True, eq=False)
class Accuracy:
    """A confusion matrix of held-out pixels, and the usual figures that follow from it.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
        The classes in sorted order.
    confusion : ndarray of int of shape (n_classes, n_classes)
        The number of pixels by true class (row) and predicted class (column).
    """

    classes: np.ndarray
    confusion: np.ndarray

    @property
    def overall(self) -> float:
        """The share of all pixels that got their true class."""
        return float(self.confusion.trace() / self.confusion.sum())

    @property
    def recall(self) -> np.ndarray:
        """The producer's accuracy of each class, of shape (n_classes,); 0 for one that was never tested."""
        return self.confusion.diagonal() / safe_divisor(self.confusion.sum(axis=1))

    @property
    def precision(self) -> np.ndarray:
        """The user's accuracy of each class, of shape (n_classes,); 0 for one that was never predicted."""
        return self.confusion.diagonal() / safe_divisor(self.confusion.sum(axis=0))

    @property
    def kappa(self) -> float:
        """Cohen's kappa: 0 for the agreement that chance gives, and 1 for complete agreement."""
        shares = self.confusion / self.confusion.sum()
        chance = shares.sum(axis=0) @ shares.sum(axis=1)
        return float((self.overall - chance) / safe_divisor(1 - chance))


def cross_validated_accuracy(
    classifier: BaseEstimator,
    X: ArrayLike,
    y: ArrayLike,
    positions: ArrayLike | None = None,
    *,
    folds: int = 5,
    block: int | None = None,
    buffer: int = 2,
    random_state: int | None = 0,
    map: Callable[[Callable[[Split], np.ndarray], list[Split]], Iterable[np.ndarray]] = map,
) -> Accuracy | None:
    """Measure a classifier's accuracy on random folds, or on spatial blocks with a buffer.

    Neighbouring pixels are nearly copies of each other, so random folds overstate the accuracy. Spatial
    blocks say what to expect away from the labels.

    Parameters
    ----------
    classifier : estimator
        A scikit-learn classifier. A clone of it is fitted for each fold.
    X : array-like of shape (n_pixels, n_bands)
        The labelled pixels.
    y : array-like of shape (n_pixels,)
        Their classes.
    positions : array-like of int of shape (n_pixels, 2), optional
        The row and column of each pixel. With them the folds are made of square blocks; without them the
        folds are random and stratified by class.
    folds : int, default=5
        The number of folds.
    block : int, optional
        The side of a block, in pixels. By default five blocks span the longer side of the labelled area.
    buffer : int, default=2
        With blocks, no training pixel lies within this many rows and columns of a test pixel.
    random_state : int or None, default=0
        The seed that assigns pixels or blocks to folds.
    map : callable, default=map
        Runs the folds. It is called like the built-in ``map``, and may work in parallel.

    Returns
    -------
    Accuracy or None
        The result over all folds that leave two classes or more to train on. None if no fold does.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from stac_hsi_ae.analysis import MultipleKernelSVC, cross_validated_accuracy
    >>> pixels, classes = make_blobs(60, n_features=8, centers=2, random_state=0)
    >>> accuracy = cross_validated_accuracy(MultipleKernelSVC(probability=False), pixels, classes)
    >>> accuracy.confusion.tolist()
    [[30, 0], [0, 30]]
    """
    rng = np.random.default_rng(random_state)
    classes, class_index = np.unique(np.asarray(y), return_inverse=True)
    if positions is None:
        splits = random_splits(class_index, folds, rng)
    else:
        splits = block_splits(np.asarray(positions), folds, rng, block, buffer)
    usable = [(train, test) for train, test in splits if len(test) and len(np.unique(class_index[train])) > 1]
    if not usable:
        return None
    predictions = map(partial(_predict_held_out, classifier, np.asarray(X), class_index), usable)
    confusion = np.zeros((len(classes), len(classes)), int)
    for (_, test), predicted in zip(usable, predictions, strict=True):
        np.add.at(confusion, (class_index[test], predicted), 1)
    return Accuracy(classes, confusion)


def random_splits(classes: np.ndarray, folds: int, rng: np.random.Generator) -> Iterator[Split]:
    """Yield stratified splits. Unlike ``StratifiedKFold``, this takes classes of any size."""
    shuffled_by_class = np.lexsort((rng.permutation(len(classes)), classes))
    for fold in range(folds):
        held_out = slice(fold, None, folds)
        yield np.delete(shuffled_by_class, held_out), shuffled_by_class[held_out]


def block_splits(
    positions: np.ndarray, folds: int, rng: np.random.Generator, block: int | None = None, buffer: int = 2
) -> Iterator[Split]:
    """Yield splits that hold out whole square blocks, as ``cross_validated_accuracy`` describes."""
    block = block or int(np.ptp(positions, axis=0).max()) // _BLOCKS_PER_SIDE + 1
    block_positions = (positions - positions.min(axis=0)) // block
    blocks, block_of_pixel = np.unique(block_positions, axis=0, return_inverse=True)
    fold_of_block = rng.permutation(len(blocks)) % folds
    fold_of_pixel = fold_of_block[block_of_pixel]
    for fold in np.unique(fold_of_pixel):
        test = np.flatnonzero(fold_of_pixel == fold)
        # The maximum norm counts rows or columns, whichever are more.
        distances, _ = KDTree(positions[test]).query(positions, p=np.inf, distance_upper_bound=buffer + 1)
        yield np.flatnonzero(distances > buffer), test


def _predict_held_out(classifier: BaseEstimator, X: np.ndarray, y: np.ndarray, split: Split) -> np.ndarray:
    train, test = split
    return clone(classifier).fit(X[train], y[train]).predict(X[test])
