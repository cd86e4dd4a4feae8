"""PCA from the autoencoder's moments pass, for pixels that do not fit one machine."""

from typing import Any, Self

import numpy as np

from stac_hsi_ae.model.moments import principal_axes
from stac_hsi_ae.model.portable import Perceptron
from stac_hsi_ae.model.recipes import assemble
from stac_hsi_ae.model.sampling import Split, draw_sample
from stac_hsi_ae.model.settings import check_components
from stac_hsi_ae.model.transformer import ModelTransformer


class SparkPCA(ModelTransformer):
    """scikit-learn's PCA for arrays and Spark DataFrames, on Spark or on threads, with missing samples.

    Parameters
    ----------
    n_components : int, float or None
        A count, or the share of variance to hold. None keeps all.
    whiten : bool
        Whether to scale the scores to unit variance.
    nodata, master
        As for ``SparkAutoencoder``.

    Attributes
    ----------
    components_ : array (n_components, n_bands)
    mean_ : array (n_bands,)
    explained_variance_, explained_variance_ratio_, singular_values_ : array (n_components,)
    noise_variance_ : float
    n_components_, n_features_in_, n_samples_ : int
    """

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        whiten: bool = False,
        nodata: float | None = None,
        master: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.nodata = nodata
        self.master = master

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the principal axes of the pixels ``X``; ``y`` is ignored."""
        wanted = check_components(self.n_components)
        with self._blocks(X) as (_, blocks, survey):
            everything, live = Split(1.0, seed=0), np.flatnonzero(survey.counts)
            sample = draw_sample(blocks, survey.n_pixels, everything)
            principal = principal_axes(blocks, survey, live, sample, everything)
        count, centring = principal.count, principal.centring
        k = principal.n_components(wanted or min(count, len(live)))
        axes, degrees = principal.axes[:, :k], max(count - 1, 1)
        variances = principal.variances * (count / degrees * centring.unit * centring.unit)

        self.n_samples_ = count
        self.components_ = np.zeros((k, len(survey.counts)))
        self.components_[:, live] = axes.T
        self.explained_variance_ = variances[:k]
        self.explained_variance_ratio_ = principal.variances[:k] / (principal.variances.sum() or 1)
        self.singular_values_ = np.sqrt(variances[:k] * degrees)
        self.noise_variance_ = float(variances[k:count].mean()) if k < min(count, len(live)) else 0.0

        sizes = np.ones(k)
        if self.whiten:
            # An axis with only rounding error is not blown up.
            sizes = np.sqrt(np.maximum(variances[:k], 1e-14 * variances[0] or 1))
        encoder = Perceptron.affine(axes / sizes, np.zeros(k)).after(None, -centring.centre)
        model = assemble(
            encoder, Perceptron.affine((axes * sizes).T, centring.centre), centring, survey, self.nodata
        )
        self.mean_ = model.fill
        return self._adopt(model)
