"""A scikit-learn scorer of the whole round trip from pixels to codes and back."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.pipelines import steps_of
from stac_hsi_ae.pixels.validity import valid_samples


def reconstruction_score(estimator: BaseEstimator, X: ArrayLike, y: object = None) -> float:
    """Score how well a transformer or a whole Pipeline gives pixels back, so that higher is better.

    Pass it as ``scoring`` to ``GridSearchCV`` or ``cross_val_score``. A Pipeline's own ``score`` is that of its
    last step, which cannot see what earlier steps dropped, and so favours the model that drops most.

    Parameters
    ----------
    estimator : estimator
        A fitted transformer, Pipeline or search with ``transform`` and ``inverse_transform``.
    X : array-like of shape (n_pixels, n_bands)
        Pixels as stored. NaN, infinity, what a masked array masks, and the ``nodata`` of the first step that
        has one are missing samples.
    y : None
        Ignored.

    Returns
    -------
    float
        Minus the mean squared error over all valid samples, in the units of ``X``.

    Raises
    ------
    HsiAeError
        If a step cannot be inverted, or no sample is valid.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.decomposition import PCA
    >>> from sklearn.model_selection import GridSearchCV
    >>> from sklearn.pipeline import make_pipeline
    >>> from stac_hsi_ae import SparkAutoencoder, reconstruction_score
    >>> pixels = np.random.default_rng(0).normal(0, [9, 7, 5, 3, 1, 1], (300, 6))
    >>> pipeline = make_pipeline(PCA(), SparkAutoencoder(hidden=0))
    >>> search = GridSearchCV(pipeline, {"pca__n_components": [1, 5]}, scoring=reconstruction_score)
    >>> search.fit(pixels).best_params_
    {'pca__n_components': 5}
    """
    steps = steps_of(estimator)
    for step in steps:
        if not hasattr(step, "inverse_transform"):
            raise HsiAeError(
                f"{type(step).__name__} has no inverse_transform, so it gives no pixels to score"
            )
    nodata = next((step.nodata for step in steps if getattr(step, "nodata", None) is not None), None)
    unmasked = ~np.ma.getmaskarray(X) if isinstance(X, np.ma.MaskedArray) else None
    pixels = check_array(X, ensure_all_finite=False)
    valid = valid_samples(pixels, nodata, unmasked)
    if valid is not None and not valid.any():
        raise HsiAeError("there is no valid sample to score")

    decoded = np.asarray(estimator.inverse_transform(estimator.transform(X)))
    if valid is not None:
        decoded, pixels = decoded[valid], pixels[valid]
    errors = np.subtract(decoded, pixels, dtype=np.float64)
    return -float(np.vdot(errors, errors)) / errors.size
