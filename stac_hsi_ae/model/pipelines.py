"""Folding a fitted scikit-learn Pipeline of scalers and PCA, ending in an autoencoder, into one Model."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.utils.validation import check_is_fitted

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.imputation import imputation_loadings
from stac_hsi_ae.model.pca import SparkPCA
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.model.transformer import ModelTransformer

_SCALERS = (StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler)
_PCAS = (PCA, IncrementalPCA, SparkPCA)
_ROUNDING_ERROR = 1e-7  # a constant band has no more than this in any principal axis


def fold_estimator(estimator: object) -> Model:
    """Get the Model of a fitted SparkAutoencoder or SparkPCA, of a Pipeline ending in one, or of a search for one."""
    steps = steps_of(estimator)
    last = steps.pop() if steps else None
    if not isinstance(last, ModelTransformer):
        raise HsiAeError(
            "a model is a fitted SparkAutoencoder, a Pipeline that ends in one, a saved model or an MLflow "
            f"model URI, not {type(last).__name__}"
        )
    for step in steps:
        if not isinstance(step, _SCALERS + _PCAS) or getattr(step, "clip", False):
            raise HsiAeError(
                f"only scalers that do not clip, and PCA, can precede the autoencoder, not {step!r}"
            )
    for step in (*steps, last):
        try:
            check_is_fitted(step)
        except NotFittedError:
            raise HsiAeError(f"the model's {type(step).__name__} is not fitted; call fit first") from None
    model = last.model_
    for step in reversed(steps):
        model = _prepend_step(model, step)
    return model


def steps_of(estimator: Any) -> list[Any]:
    """List the transformers that an estimator applies, looking into searches and nested Pipelines."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    if isinstance(estimator, Pipeline):
        return [step for _, part in estimator.steps for step in steps_of(part)]
    return [] if estimator is None or estimator == "passthrough" else [estimator]


def _prepend_step(model: Model, step: Any) -> Model:
    """Make a model of the step's inputs. The step is affine, so probing it around the mean gives its matrices."""
    if model.nodata is not None and not isinstance(step, SparkPCA):
        raise HsiAeError(
            f"{type(step).__name__} treats nodata as data; mark missing samples with NaN instead"
        )
    # NaN stands for a dead band, and PCA refuses it.
    mean = np.nan_to_num(model.fill)
    is_pca = isinstance(step, _PCAS)
    live = np.flatnonzero(np.abs(step.components_).max(axis=0) > _ROUNDING_ERROR) if is_pca else model.live
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        fill, backward = _value_and_slopes(step.inverse_transform, mean, model.live)
        centre, forward = _value_and_slopes(step.transform, np.nan_to_num(fill), live)
    backward, forward, centre = backward[:, live], forward[:, model.live], centre[model.live]

    if isinstance(step, SparkPCA):
        # Its axes may be those of scaled bands, while its own loadings are always in stored units.
        loadings = step.model_.loadings[np.isin(step.model_.live, live)]
    elif is_pca:
        axes, variances = step.components_[: len(live), live].T, step.explained_variance_[: len(live)]
        loadings = imputation_loadings(axes, variances, step.noise_variance_)
    else:
        # The loadings count in standard deviations of the noise, which a scaler stretches too.
        loadings = backward.T @ model.loadings / np.median(np.diag(backward))
    encoder = model.encoder.prepend_affine(forward, centre).to_float32().prepend_affine(None, -fill[live])
    decoder = model.decoder.append_affine(backward, fill[live] - mean[model.live] @ backward).to_float32()
    nodata = getattr(step, "nodata", None)
    return Model(encoder, decoder, len(fill), live, fill, loadings.astype(np.float32), nodata=nodata)


def _value_and_slopes(
    function: Callable[[np.ndarray], np.ndarray], point: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give the value of an affine function at ``point``, and its slopes along the given input columns."""
    stride = np.abs(point[columns]).max() + 1  # a short one would be lost in the rounding of the point
    points = np.tile(point, (1 + len(columns), 1))
    points[1 + np.arange(len(columns)), columns] += stride
    values = np.asarray(function(points), np.float64)
    return values[0], (values[1:] - values[0]) / stride
