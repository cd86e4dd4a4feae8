"""The autoencoder as a scikit-learn transformer."""

import os
from dataclasses import fields
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags, check_random_state

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.model.settings import Options
from stac_hsi_ae.model.training import TrainResult, fit_blocks
from stac_hsi_ae.model.transformer import ModelTransformer


class SparkAutoencoder(ModelTransformer):
    """Nonlinear dimensionality reduction of pixels (n_pixels, n_bands), trained on Spark or on threads.

    The input is an array, a pandas DataFrame or a Spark DataFrame. NaN, infinity and ``nodata`` are missing
    samples. Where a default depends on the recipe, the paper's is in brackets.

    Parameters
    ----------
    n_components : int, float or None
        The number of codes, or the share of variance that as many principal components must hold.
        None takes the share 0.99, but from 4 to 32 codes [60].
    recipe : "default" or "paper"
        The default network starts as PCA, learns a correction and keeps its best weights on held-out pixels.
        The paper's is a plain stack of ReLU layers on min-max scaled bands, from random weights.
    hidden : int or None
        The decoder's hidden width: 256, or 128 with more than 16 codes [140]. The encoder's is a quarter
        of it [the same]. 0 gives PCA.
    max_iter : int or None
        The most L-BFGS iterations over all training pixels: 100, falling to 8 on large inputs [400].
    warmup_steps : int or None
        Steps on batches of 256 pixels that come first, on the driver: 2,000 to 4,000, or 20 times
        ``max_iter`` if that is given [0].
    train_share : float or None
        The share of pixels to train on, 0.9 [0.8]. The others are held out.
    weight_decay : float or None
        The penalty on the weights into and out of hidden units, as against the sum of squared errors, 2 [0].
    tol : float or None
        Stop once five iterations lower the held-out MSE by less than this share, 0.001 [0: never].
    nodata : float or None
        A value that marks missing samples.
    master : str or None
        A Spark master, such as "local[*]". Without one, an active session is used, or else threads.
    warm_start : bool
        Whether ``fit`` goes on from the weights of the previous call.
    checkpoint : path or None
        A file that is written between iterations, from which the same ``fit`` resumes if it was cut short.
    progress : bool or None
        Whether to show progress bars. None shows them on a terminal.
    random_state : int, RandomState or None
        Decides the first weights, the batches and the held-out pixels.

    Attributes
    ----------
    model_ : Model
        The weights as plain arrays.
    n_components_, n_features_in_, n_iter_ : int
    loss_curve_, test_curve_ : list of float
        The training and held-out MSE before the first iteration and after each.
    train_mse_, test_mse_, pca_mse_ : float
        The final errors, and that of PCA with as many components on the same held-out pixels.
    timings_ : dict
        Seconds by phase.
    fit_ : TrainResult
        All of these and more, as ``train`` returns them.
    """

    fit_: TrainResult

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        recipe: str = "default",
        hidden: int | None = None,
        max_iter: int | None = None,
        warmup_steps: int | None = None,
        train_share: float | None = None,
        weight_decay: float | None = None,
        tol: float | None = None,
        nodata: float | None = None,
        master: str | None = None,
        warm_start: bool = False,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_components = n_components
        self.recipe = recipe
        self.hidden = hidden
        self.max_iter = max_iter
        self.warmup_steps = warmup_steps
        self.train_share = train_share
        self.weight_decay = weight_decay
        self.tol = tol
        self.nodata = nodata
        self.master = master
        self.warm_start = warm_start
        self.checkpoint = checkpoint
        self.progress = progress
        self.random_state = random_state

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """An estimator that transforms as ``model`` does. It has no record of the training."""
        return cls(model.n_components, nodata=model.nodata)._adopt(model)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train on the pixels ``X``; ``y`` is ignored."""
        chosen = {field.name: getattr(self, field.name) for field in fields(Options)}
        if not isinstance(self.random_state, Integral):
            chosen["random_state"] = check_random_state(self.random_state).randint(2**31)
        options = Options(**chosen)
        resuming = self.warm_start and hasattr(self, "model_")
        if resuming and not hasattr(self, "fit_"):
            raise HsiAeError("a loaded model holds no state of training to warm-start from")
        with self._blocks(X, reset=not resuming) as (engine, blocks, survey):
            fit = fit_blocks(
                engine,
                blocks,
                options,
                survey=survey,
                nodata=self.nodata,
                progress=self.progress,
                start=self.fit_ if resuming else None,
                checkpoint=self.checkpoint,
            )
        self.fit_ = fit
        # As elsewhere in scikit-learn, finding that there is nothing to improve counts as an iteration.
        self.n_iter_ = max(fit.n_iter, 1)
        self.loss_curve_, self.test_curve_, self.timings_ = fit.loss_curve, fit.test_curve, fit.timings
        self.train_mse_, self.test_mse_, self.pca_mse_ = fit.train_mse, fit.test_mse, fit.pca_mse
        return self._adopt(fit.model)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
