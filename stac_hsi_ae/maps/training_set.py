"""The labelled pixels that a classifier is trained and cross-validated on."""

from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator

from stac_hsi_ae.analysis import Accuracy, cross_validated_accuracy
from stac_hsi_ae.engine import Engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.features import FeatureExtractor, feature_raster, find_live_bands
from stac_hsi_ae.maps.reference.labels import Labels
from stac_hsi_ae.maps.sampling import read_pixels_at
from stac_hsi_ae.pixels.sampling import stratified_subsample
from stac_hsi_ae.scene.base import Scene

# Pixels to train on by default. An SVM's kernel matrix grows with their square, and is 128 MB for this many.
DEFAULT_MAX_SAMPLES = 4000
# Labelled pixels to read. These are more than are kept, since many may lie on nodata.
_CANDIDATE_PIXELS = 50_000

# The two kinds of cross-validation, by their keys, as reports name them.
FOLD_NAMES = {"random": "random folds", "spatial": "spatial blocks"}


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Labelled pixels of one scene.

    Attributes
    ----------
    extractor : FeatureExtractor
        How the features were made.
    features : ndarray of shape (n_pixels, n_features)
        The features of each pixel.
    classes : ndarray of shape (n_pixels,)
        Its class.
    positions : ndarray of int of shape (n_pixels, 2)
        Its row and column.
    """

    extractor: FeatureExtractor
    features: np.ndarray
    classes: np.ndarray
    positions: np.ndarray

    def cross_validate(
        self, classifier: BaseEstimator, engine: Engine, block: int | None = None, random_state: int = 0
    ) -> dict[str, Accuracy]:
        """Score a classifier under each key of ``FOLD_NAMES`` for which the labels allow folds."""
        scores = {}
        for kind, positions in (("random", None), ("spatial", self.positions)):
            accuracy = cross_validated_accuracy(
                classifier,
                self.features,
                self.classes,
                positions,
                block=block,
                random_state=random_state,
                map=engine.map,
            )
            if accuracy is not None:
                scores[kind] = accuracy
        return scores


def read_training_set(
    scene: Scene,
    labels: Labels,
    engine: Engine,
    on: str = "spectra",
    max_samples: int = DEFAULT_MAX_SAMPLES,
    seed: int = 0,
    progress: bool | None = None,
) -> TrainingSet:
    """Read about ``max_samples`` of the usable labelled pixels at most, sparing those of rare classes."""
    raster = feature_raster(scene, on)
    rng = np.random.default_rng(seed)
    candidates = stratified_subsample(labels.classes, _CANDIDATE_PIXELS, rng)
    pixels = read_pixels_at(raster, labels.pixels[candidates], engine, progress)
    if pixels.valid is not None and not pixels.valid.any():
        raise HsiAeError(f"every labelled pixel of {scene.name} is nodata")
    extractor = FeatureExtractor.for_scene(scene, on, find_live_bands(raster, pixels))
    features, usable = extractor.extract(raster, pixels)
    classes = labels.classes[candidates][usable]
    if len(np.unique(classes)) < 2:
        raise HsiAeError(f"the labels give the valid pixels of {scene.name} one class, and it takes two")
    kept = stratified_subsample(classes, max_samples, rng)
    positions = np.column_stack(np.divmod(pixels.numbers[usable][kept], scene.meta.width))
    return TrainingSet(extractor, features[kept], classes[kept], positions)
