"""PCA from the autoencoder's pass for the moments, for pixels that do not fit one machine."""

from typing import Self

import numpy as np

from stac_hsi_ae.model.moments import find_principal_axes
from stac_hsi_ae.model.options import check_components
from stac_hsi_ae.model.portable import Perceptron
from stac_hsi_ae.model.recipes import assemble_model
from stac_hsi_ae.model.sampling import TrainTestSplit, draw_driver_sample
from stac_hsi_ae.model.scaling import ScalingLike, check_scaling
from stac_hsi_ae.model.transformer import ModelTransformer, Table

# Relative to the largest variance. An axis with less holds only rounding error, which whitening must not blow up.
_LEAST_WHITENED_VARIANCE = 1e-14


class SparkPCA(ModelTransformer):
    """Principal component analysis of pixels with missing samples, on Spark or on threads.

    It has the attributes of scikit-learn's ``PCA``, and takes arrays, pandas DataFrames and Spark
    DataFrames. NaN, infinity, ``nodata`` and what a masked array masks are missing samples.

    Parameters
    ----------
    n_components : int, float or None, default=None
        The number of components, or the share of the variance that they must hold. None keeps all.
    scaling : "noise" or array-like of shape (n_bands,), optional
        Divide each band by its noise first, so that bright, noisy bands do not take the axes. That makes
        them better features, and raises the MSE in stored units. "noise" estimates it by regression across
        the bands, and leaves them as they are where it cannot, as with principal components. An array
        gives each band's standard deviation; 0 or NaN stands for the median of the others.
        The axes, variances and scores are then those of the scaled bands.
    whiten : bool, default=False
        Whether to scale the scores to unit variance.
    nodata : float, optional
        A value that marks missing samples.
    master : str, optional
        A Spark master, such as ``"local[*]"``. Without one, an active session is used, or else threads.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_bands)
        The principal axes, by falling variance. They are zero in bands without a valid sample.
    mean_ : ndarray of shape (n_bands,)
        The mean of each band.
    scale_ : ndarray of shape (n_bands,)
        What each band is divided by: its noise under ``scaling``, and otherwise 1.
    explained_variance_ : ndarray of shape (n_components,)
        The variance along each axis, with ``n_samples_ - 1`` degrees of freedom.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        The same as a share of the total variance.
    singular_values_ : ndarray of shape (n_components,)
        The singular values of the centred pixels.
    noise_variance_ : float
        The mean variance along the axes that are not kept.
    n_components_ : int
        The number of components.
    n_features_in_ : int
        The number of bands.
    feature_names_in_ : ndarray of str of shape (n_bands,)
        The names of the bands, if they were the columns of a DataFrame.
    n_samples_ : int
        The number of pixels with a valid sample.
    model_ : Model
        The transform as plain arrays.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae import SparkPCA
    >>> pixels = np.outer(np.arange(100.0), [1, 2, 2])
    >>> SparkPCA(1).fit(pixels).components_.round(2)
    array([[0.33, 0.67, 0.67]])
    """

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        scaling: ScalingLike = None,
        whiten: bool = False,
        nodata: float | None = None,
        master: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.scaling = scaling
        self.whiten = whiten
        self.nodata = nodata
        self.master = master

    def fit(self, X: Table, y: object = None) -> Self:
        """Find the principal axes.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_bands), or Spark DataFrame
            Pixels as stored.
        y : None
            Ignored.

        Returns
        -------
        SparkPCA
            This estimator, fitted.
        """
        wanted = check_components(self.n_components)
        scaling = check_scaling(self.scaling)
        with self._distribute(X) as (_, blocks, statistics):
            all_pixels = TrainTestSplit(train_share=1.0, seed=0)
            # Constant bands stay in, as in scikit-learn, so that there can be as many components as bands.
            bands = np.flatnonzero(statistics.counts)
            sample = draw_driver_sample(blocks, statistics.n_pixels, all_pixels)
            principal = find_principal_axes(blocks, statistics, bands, sample, all_pixels, scaling)
        n_pixels, centring = principal.n_pixels, principal.centring
        max_rank = min(n_pixels, len(bands))
        n_kept = principal.count_components(wanted or max_rank)
        axes = principal.axes[:, :n_kept]
        degrees_of_freedom = max(n_pixels - 1, 1)
        variances = principal.variances * (n_pixels / degrees_of_freedom * principal.unit * principal.unit)

        self.n_samples_ = n_pixels
        self.scale_ = principal.scale_of_all(len(statistics.counts))
        self.components_ = np.zeros((n_kept, len(statistics.counts)))
        self.components_[:, bands] = axes.T
        self.explained_variance_ = variances[:n_kept]
        self.explained_variance_ratio_ = principal.variances[:n_kept] / (principal.variances.sum() or 1)
        self.singular_values_ = np.sqrt(variances[:n_kept] * degrees_of_freedom)
        self.noise_variance_ = float(variances[n_kept:n_pixels].mean()) if n_kept < max_rank else 0.0

        score_units = np.ones(n_kept)
        if self.whiten:
            least_variance = _LEAST_WHITENED_VARIANCE * variances[0] or 1  # all may be constant
            score_units = np.sqrt(np.maximum(variances[:n_kept], least_variance))
        encoder = Perceptron.affine(axes / principal.scale[:, None] / score_units, np.zeros(n_kept))
        encoder = encoder.prepend_affine(None, -centring.centre)
        decoder = Perceptron.affine((axes * score_units).T * principal.scale, centring.centre)
        model = assemble_model(encoder, decoder, centring, statistics, self.nodata)
        self.mean_ = model.fill
        return self._set_model(model)
