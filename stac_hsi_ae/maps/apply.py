"""Any fitted estimator, applied to every pixel of a scene."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from stac_hsi_ae import storage
from stac_hsi_ae.analysis.mesma import Mesma
from stac_hsi_ae.analysis.unmixing import without_shade
from stac_hsi_ae.engine import Engine, open_engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.features import Inputs, view
from stac_hsi_ae.maps.layers import Layer, class_layer
from stac_hsi_ae.maps.sampling import random_pixels
from stac_hsi_ae.maps.writer import Function, Job, MapResult
from stac_hsi_ae.scene.base import Scene


def apply(
    estimator: Any,
    source: Any,
    output: storage.Href,
    *,
    on: str | None = None,
    probabilities: bool = False,
    names: Mapping[Any, str] | None = None,
    colors: Mapping[Any, Sequence[int]] | None = None,
    master: str | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **opening: Any,
) -> MapResult:
    """Write what a fitted estimator predicts, or else transforms, for each pixel as a COG with a STAC Item.

    Your own estimator gets (n_pixels, n_bands) values as stored or, with ``on="codes"``, a product's codes.
    One from ``classify``, ``cluster`` or ``unmix`` gets what it was fitted on, and refuses other bands or the
    codes of another model. ``names`` and ``colors`` (red, green, blue) are by class. ``opening`` holds the
    options of ``open_scene``.
    """
    job = Job("apply", source, output, overwrite, progress, **opening)
    with open_engine(master) as engine:
        inputs = getattr(estimator, "inputs_", None)
        if inputs is None:
            inputs, probe = _inputs_as_stored(estimator, job.scene, on or "spectra", engine, progress)
        else:
            if on is not None and (on == "spectra") != (inputs.on == "spectra"):
                raise HsiAeError(f"the estimator was not fitted on {on}")
            inputs.check(job.scene)
            probe = np.ones((1, len(inputs.bands)))
        try:
            function, layers = outputs_of(estimator, probe, probabilities, names, colors)
        except NotFittedError:
            raise HsiAeError(f"{type(estimator).__name__} is not fitted; call its fit method first") from None
        return job.write(estimator, inputs, function, layers, engine, {})


def _inputs_as_stored(
    estimator: Any, scene: Scene, on: str, engine: Engine, progress: bool | None
) -> tuple[Inputs, np.ndarray]:
    """The features for an estimator that was fitted elsewhere, and those of a few pixels."""
    viewed = view(scene, on)
    expected = getattr(estimator, "n_features_in_", viewed.shape[0])
    if expected != viewed.shape[0]:
        raise HsiAeError(
            f"the estimator takes {expected} features but {scene.name} has {viewed.shape[0]} "
            + ("codes" if on == "codes" else "bands; pick them with `bands`, or pass `on='codes'`")
        )
    sample = random_pixels(viewed, 2000, engine, progress=progress)
    inputs = Inputs.of(scene, on, sample.live_bands(viewed), as_stored=True)
    return inputs, inputs.prepare(viewed, sample.samples, sample.valid)[0][:16]


def outputs_of(
    estimator: Any,
    probe: np.ndarray,
    probabilities: bool = False,
    names: Mapping[Any, str] | None = None,
    colors: Mapping[Any, Sequence[int]] | None = None,
) -> tuple[Function, list[Layer]]:
    """What to run on the pixels and which layers it fills, judged by what it gives for ``probe``."""
    if isinstance(estimator, Mesma):
        bands = list(estimator.get_feature_names_out())
        details = [Layer("models", bands, "int32", -2), Layer("shade", ["shade"]), Layer("rmse", ["rmse"])]
        return partial(_mesma, estimator), [Layer("data", bands), *details]
    method = next((name for name in ("predict", "transform") if hasattr(estimator, name)), None)
    if method is None:
        raise HsiAeError(f"{type(estimator).__name__} can neither predict nor transform new pixels")
    found = np.asarray(getattr(estimator, method)(probe)).reshape(len(probe), -1)
    classes = _classes(estimator) if method == "predict" and found.shape[1] == 1 else None
    if probabilities and (classes is None or not hasattr(estimator, "predict_proba")):
        raise HsiAeError(f"{type(estimator).__name__} gives no class probabilities")
    if classes is not None:
        own_names, own_colors = getattr(estimator, "legend_", (None, None))
        layers = [class_layer(classes, names or own_names, colors or own_colors)]
        if probabilities:
            layers.append(Layer("probabilities", [each.name for each in layers[0].classes]))
        values = np.array([each.value for each in layers[0].classes])
        return partial(_classified, estimator, classes, values, probabilities), layers
    if found.dtype.kind not in "biuf":
        raise HsiAeError(f"{type(estimator).__name__} gives {found.dtype} values but lists no classes_")
    layer = Layer("data", [f"{method}_{number}" for number in range(1, found.shape[1] + 1)])
    if method == "transform" and hasattr(_last_step(estimator), "get_feature_names_out"):
        layer = replace(layer, names=[str(name) for name in _last_step(estimator).get_feature_names_out()])
    return partial(_called, estimator, method), [layer]


def _last_step(estimator: Any) -> Any:
    return _last_step(estimator.steps[-1][1]) if hasattr(estimator, "steps") else estimator


def _classes(estimator: Any) -> np.ndarray | None:
    """What a classifier, a clusterer or a mixture can predict."""
    last = _last_step(estimator)
    if hasattr(last, "classes_"):
        return np.asarray(last.classes_)
    if hasattr(last, "covariances_") and hasattr(last, "weights_"):
        return np.arange(len(last.weights_))
    if hasattr(last, "labels_"):
        count = max(np.max(last.labels_) + 1, getattr(last, "n_clusters", None) or 0)
        return np.arange(min(np.min(last.labels_), 0), count)
    return None


def _called(estimator: Any, method: str, features: np.ndarray) -> list[np.ndarray]:
    return [np.asarray(getattr(estimator, method)(features))]


def _classified(
    estimator: Any, classes: np.ndarray, values: np.ndarray, probabilities: bool, features: np.ndarray
) -> list[np.ndarray]:
    order = np.argsort(classes)
    found = values[order[np.searchsorted(classes, np.ravel(estimator.predict(features)), sorter=order)]]
    return [found, estimator.predict_proba(features)] if probabilities else [found]


def _mesma(estimator: Mesma, features: np.ndarray) -> list[np.ndarray]:
    found = estimator.unmix(features)
    return [without_shade(found.fractions), found.models, found.shade, found.rmse]
