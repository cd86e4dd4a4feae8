"""Which layers a fitted estimator fills, and how it fills a window of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from rasterio.windows import Window
from sklearn.base import BaseEstimator

from stac_hsi_ae.analysis import Mesma
from stac_hsi_ae.analysis.unmixing import without_shade
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.estimator import SceneEstimator, unwrap
from stac_hsi_ae.maps.features import FeatureExtractor
from stac_hsi_ae.maps.layers import MAIN_KEY, ClassColors, ClassNames, Layer, class_layer
from stac_hsi_ae.scene.base import Scene

# An estimator gets this many pixels in one call, which bounds the memory of its kernels and distances.
_BATCH_PIXELS = 8192
# MESMA's models are rows of the library, with -1 for a class that a model lacks, so nodata is the next value.
_MODELS_NODATA = -2


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fitted estimator, ready to be run on the windows of a scene.

    Attributes
    ----------
    estimator : estimator
        The estimator as the map's result holds it.
    extractor : FeatureExtractor
        How its features are made.
    layers : list of Layer
        What it fills, with the main layer first.
    predict : callable
        Turns features of shape (n_pixels, n_features) into an array for each layer, with a row a pixel.
    """

    estimator: BaseEstimator
    extractor: FeatureExtractor
    layers: list[Layer]
    predict: Callable[[np.ndarray], Sequence[np.ndarray]]

    @property
    def settings(self) -> dict[str, object]:
        """The estimator on one line and what it works on, for a map's lineage and for MLflow."""
        return {"estimator": " ".join(repr(unwrap(self.estimator)).split()), "on": self.extractor.on}

    def predict_window(self, raster: Scene, window: Window) -> list[np.ndarray]:
        """Compute a (band, row, column) block for each layer, with nodata where a pixel cannot be used."""
        pixels = raster.read_pixels(window)
        blocks = [
            np.full((len(layer.band_names), len(pixels)), layer.nodata, layer.dtype) for layer in self.layers
        ]
        for start in range(0, len(pixels), _BATCH_PIXELS):
            features, usable = self.extractor.extract(raster, pixels[start : start + _BATCH_PIXELS])
            if not len(features):
                continue
            for block, values in zip(blocks, self.predict(features), strict=True):
                batch = block[:, start : start + _BATCH_PIXELS]
                batch[:, usable] = np.reshape(values, (len(features), -1)).T
        return [block.reshape(-1, window.height, window.width) for block in blocks]


def layer_keys(estimator: BaseEstimator, probabilities: bool = False) -> list[str]:
    """List the keys of the layers that ``make_predictor`` will give. The estimator need not be fitted yet."""
    if isinstance(unwrap(estimator), Mesma):
        return [MAIN_KEY, "models", "shade", "rmse"]
    return [MAIN_KEY, "probabilities"] if probabilities else [MAIN_KEY]


def make_predictor(
    estimator: BaseEstimator,
    extractor: FeatureExtractor,
    probe: np.ndarray,
    probabilities: bool = False,
    names: ClassNames | None = None,
    colors: ClassColors | None = None,
) -> Predictor:
    """Work out which method of a fitted estimator to call, and which layers its answers fill.

    Parameters
    ----------
    estimator : estimator
        Its ``predict`` is used, or else its ``transform``.
    extractor : FeatureExtractor
        How its features are made.
    probe : ndarray of shape (n_pixels, n_features)
        A few features to try it on, since estimators do not state the width and type of their answers.
    probabilities : bool, default=False
        Whether to add a layer of class probabilities.
    names, colors : dict, optional
        The legend by class. Each takes the place of a ``SceneEstimator``'s own.
    """
    if isinstance(estimator, SceneEstimator):
        names = names or estimator.class_names
        colors = colors or estimator.class_colors
    inner = unwrap(estimator)
    if isinstance(inner, Mesma):
        return Predictor(estimator, extractor, _mesma_layers(inner), partial(_unmix_with_models, inner))

    kind = type(inner).__name__
    method = "predict" if hasattr(inner, "predict") else "transform"
    if not hasattr(inner, method):
        raise HsiAeError(f"{kind} can neither predict nor transform new pixels")
    answers = np.asarray(getattr(inner, method)(probe)).reshape(len(probe), -1)
    classes = _classes_of(inner) if method == "predict" and answers.shape[1] == 1 else None
    if probabilities and (classes is None or not hasattr(inner, "predict_proba")):
        raise HsiAeError(f"{kind} gives no class probabilities")

    if classes is None:
        if answers.dtype.kind not in "biuf":
            raise HsiAeError(f"{kind} gives {answers.dtype} values but lists no classes_")
        layer = Layer(MAIN_KEY, _band_names(inner, method, answers.shape[1]))
        return Predictor(estimator, extractor, [layer], partial(_call_method, inner, method))

    class_map = class_layer(classes, names or {}, colors or {})
    layers = [class_map]
    if probabilities:
        layers.append(Layer("probabilities", [entry.name for entry in class_map.legend]))
    values = np.array([entry.value for entry in class_map.legend])
    return Predictor(estimator, extractor, layers, partial(_classify, inner, classes, values, probabilities))


def _last_step(estimator: BaseEstimator) -> BaseEstimator:
    """Give the estimator at the end of a pipeline, or the estimator itself if it is none."""
    while hasattr(estimator, "steps"):
        _, estimator = estimator.steps[-1]
    return estimator


def _classes_of(estimator: BaseEstimator) -> np.ndarray | None:
    """List what a classifier, a Gaussian mixture or a clusterer can predict. Others give None."""
    last = _last_step(estimator)
    if hasattr(last, "classes_"):
        return np.asarray(last.classes_)
    if hasattr(last, "covariances_") and hasattr(last, "weights_"):
        return np.arange(len(last.weights_))
    if hasattr(last, "labels_"):
        # Some clusterers mark outliers with -1, and a cluster may have got none of the training pixels.
        lowest = min(np.min(last.labels_), 0)
        count = max(np.max(last.labels_) + 1, getattr(last, "n_clusters", None) or 0)
        return np.arange(lowest, count)
    return None


def _band_names(estimator: BaseEstimator, method: str, count: int) -> list[str]:
    last = _last_step(estimator)
    if method == "transform" and hasattr(last, "get_feature_names_out"):
        return [str(name) for name in last.get_feature_names_out()]
    return [f"{method}_{number}" for number in range(1, count + 1)]


def _mesma_layers(mesma: Mesma) -> list[Layer]:
    classes = list(mesma.get_feature_names_out())
    return [
        Layer(MAIN_KEY, classes),
        Layer("models", classes, "int32", _MODELS_NODATA),
        Layer("shade", ["shade"]),
        Layer("rmse", ["rmse"]),
    ]


def _call_method(estimator: BaseEstimator, method: str, features: np.ndarray) -> list[np.ndarray]:
    return [np.asarray(getattr(estimator, method)(features))]


def _classify(
    estimator: BaseEstimator,
    classes: np.ndarray,
    values: np.ndarray,
    probabilities: bool,
    features: np.ndarray,
) -> list[np.ndarray]:
    """Predict classes, and give each pixel the raster value that ``values`` holds for its class."""
    predicted = np.ravel(estimator.predict(features))
    order = np.argsort(classes)
    indices = order[np.searchsorted(classes, predicted, sorter=order)]
    if probabilities:
        return [values[indices], estimator.predict_proba(features)]
    return [values[indices]]


def _unmix_with_models(mesma: Mesma, features: np.ndarray) -> list[np.ndarray]:
    result = mesma.unmix(features)
    return [without_shade(result.fractions), result.models, result.shade, result.rmse]
