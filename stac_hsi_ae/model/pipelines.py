"""Folds a fitted scikit-learn Pipeline of scalers and PCA, ending in an autoencoder, into one Model."""

import warnings
from typing import Any

import numpy as np
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.utils.validation import check_is_fitted

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.missing import loadings_of
from stac_hsi_ae.model.pca import SparkPCA
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.model.transformer import ModelTransformer

_SCALERS = (StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler)
_PCAS = (PCA, IncrementalPCA, SparkPCA)


def fold(estimator: Any) -> Model:
    """The Model of a fitted SparkAutoencoder or SparkPCA, a Pipeline ending in one, or a search for one."""
    *front, last = _steps(estimator) or [None]
    if not isinstance(last, ModelTransformer):
        raise HsiAeError(
            "a model is a fitted SparkAutoencoder, a Pipeline that ends in one, a saved model or an MLflow "
            f"model URI, not {type(last).__name__}"
        )
    for step in front:
        if not isinstance(step, _SCALERS + _PCAS) or getattr(step, "clip", False):
            raise HsiAeError(
                f"only scalers that do not clip, and PCA, can precede the autoencoder, not {step!r}"
            )
    for step in (*front, last):
        try:
            check_is_fitted(step)
        except NotFittedError:
            raise HsiAeError(f"the model's {type(step).__name__} is not fitted; call fit first") from None
    model = last.model_
    for step in reversed(front):
        model = _preceded(model, step)
    return model


def _steps(estimator: Any) -> list[Any]:
    estimator = getattr(estimator, "best_estimator_", estimator)
    if isinstance(estimator, Pipeline):
        return [step for _, part in estimator.steps for step in _steps(part)]
    return [] if estimator is None or estimator == "passthrough" else [estimator]


def _preceded(model: Model, step: Any) -> Model:
    """``model`` after the affine ``step``, whose matrices are found by probing it around the mean."""
    # NaN stands for a dead band, and PCA refuses it.
    mean = np.nan_to_num(model.fill)
    rotates = isinstance(step, _PCAS)
    # A constant band has only rounding error in the components.
    live = np.flatnonzero(np.abs(step.components_).max(axis=0) > 1e-7) if rotates else model.live
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        fill, back = _probe(step.inverse_transform, mean, model.live)
        centre, into = _probe(step.transform, np.nan_to_num(fill), live)
    back, into, centre = back[:, live], into[:, model.live], centre[model.live]
    if rotates:
        axes, variances = step.components_[: len(live), live].T, step.explained_variance_[: len(live)]
        loadings = loadings_of(axes, variances, step.noise_variance_)
    else:
        # The loadings count in standard deviations of the noise, which a scaler stretches too.
        loadings = back.T @ model.loadings / np.median(np.diag(back))
    if model.nodata is not None and not isinstance(step, SparkPCA):
        raise HsiAeError(
            f"{type(step).__name__} treats nodata as data; mark missing samples with NaN instead"
        )
    return Model(
        model.encoder.after(into, centre).single().after(None, -fill[live]),
        model.decoder.before(back, fill[live] - mean[model.live] @ back).single(),
        len(fill),
        live,
        fill,
        loadings.astype(np.float32),
        nodata=getattr(step, "nodata", None),
    )


def _probe(function: Any, point: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The value of an affine function at ``point``, and its slopes along ``columns``."""
    stride = np.abs(point[columns]).max() + 1
    points = np.tile(point, (1 + len(columns), 1))
    points[1 + np.arange(len(columns)), columns] += stride
    values = np.asarray(function(points), np.float64)
    return values[0], (values[1:] - values[0]) / stride
