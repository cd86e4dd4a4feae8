"""The autoencoder as a scikit-learn transformer."""

import os
from dataclasses import fields
from numbers import Integral
from typing import Self

import numpy as np
from sklearn.utils import Tags, check_random_state

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.checkpoint import checkpointing
from stac_hsi_ae.model.options import TrainingOptions
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.model.scaling import ScalingLike
from stac_hsi_ae.model.training import TrainResult, fit_blocks
from stac_hsi_ae.model.transformer import ModelTransformer, Table


class SparkAutoencoder(ModelTransformer):
    """Nonlinear dimensionality reduction of pixels, trained on Spark or on threads.

    It takes arrays, pandas DataFrames and Spark DataFrames. NaN, infinity, ``nodata`` and what a masked
    array masks are missing samples. A parameter that is None is chosen by the recipe and the data.

    Parameters
    ----------
    n_components : int or float, optional
        The number of codes, or the share of the variance that as many principal components must hold. By
        default it is the share 0.99, but from 4 to 32 codes. The paper's recipe has 60.
    recipe : {"default", "paper"}, default="default"
        The default network starts as PCA, learns a correction, and keeps the weights that are best on
        held-out pixels. The paper's (Haut et al., 2019) is a plain stack of ReLU layers on bands scaled
        to [0, 1], and starts from random weights.
    scaling : "noise" or array-like of shape (n_bands,), optional
        Divide each band by its noise first, so that bright, noisy bands do not take the codes. That makes
        them better features, and raises the MSE in stored units. "noise" estimates it by regression across
        the bands, and leaves them as they are where it cannot, as with principal components. An array
        gives each band's standard deviation; 0 or NaN stands for the median of the others.
    rmse : float, optional
        Train for rate and distortion together: for the fewest bits at this RMSE, in stored units or, with
        ``scaling``, in those of the scaled bands. ``fit`` then needs the image's ``width``. It trains on all
        pixels, by default with 3 to 20 codes, 32 hidden units, 2,000 warm-up steps and 10 iterations.
    hidden : int, optional
        The width of the decoder's hidden layer; the encoder's has a quarter of it. 0 gives PCA. By default
        it is 256, or 128 with more than 16 codes. The paper's recipe has 140 in both layers.
    max_iter : int, optional
        The most L-BFGS iterations over all training pixels. By default it is 100, falling to 8 on large
        inputs. The paper's recipe has 400.
    warmup_steps : int, optional
        The steps on batches of 256 pixels that the driver takes first. By default there are 2,000 to
        4,000, or 20 times ``max_iter`` if that is given. The paper's recipe has none.
    train_share : float, optional
        The share of pixels to train on; the others are held out. By default it is 0.9. The paper's recipe
        has 0.8.
    weight_decay : float, optional
        The penalty on the weights into and out of hidden units, weighed against the sum of squared errors.
        By default it is 2. The paper's recipe has 0.
    tol : float, optional
        Training stops once five iterations lower the held-out MSE by less than this share. By default it
        is 0.001. The paper's recipe has 0, which never stops early.
    nodata : float, optional
        A value that marks missing samples.
    master : str, optional
        A Spark master, such as ``"local[*]"``. Without one, an active session is used, or else threads.
    warm_start : bool, default=False
        Whether ``fit`` goes on from the weights of the previous call.
    checkpoint : str or path-like, optional
        A file that is written between iterations and removed at the end. The same ``fit`` resumes from it
        if it was cut short.
    progress : bool, optional
        Whether to show progress bars. By default they show on a terminal.
    random_state : int, RandomState or None, default=0
        Decides the first weights, the batches and the held-out pixels.

    Attributes
    ----------
    model_ : Model
        The weights as plain arrays.
    n_components_ : int
        The number of codes.
    n_features_in_ : int
        The number of bands.
    feature_names_in_ : ndarray of str of shape (n_bands,)
        The names of the bands, if they were the columns of a DataFrame.
    scale_ : ndarray of shape (n_bands,)
        What each band is divided by: its noise under ``scaling``, and otherwise 1.
    n_iter_ : int
        The number of L-BFGS iterations, at least 1.
    loss_curve_, test_curve_ : list of float
        The training and the held-out MSE before the first iteration and after each, of the scaled bands.
    train_mse_, test_mse_ : float
        The final MSE in stored units, on up to about 16,000 training and held-out pixels.
    pca_mse_ : float
        The MSE of PCA with as many components and the same scaling, on the same held-out pixels.
    timings_ : dict of str to float
        The seconds of each phase, and of them all as ``fit``.
    result_ : TrainResult
        All of these and more, as ``train`` returns them.

    Examples
    --------
    Spectra with one absorption feature that moves lie on a curve, which one code can follow:

    >>> import numpy as np
    >>> from stac_hsi_ae import SparkAutoencoder
    >>> centres = np.random.default_rng(0).uniform(8, 12, (1000, 1))
    >>> pixels = 1 - np.exp(-(((np.arange(20) - centres) / 3) ** 2))
    >>> model = SparkAutoencoder(n_components=1, hidden=16, max_iter=10)
    >>> codes = model.fit_transform(pixels)
    >>> codes.shape, model.inverse_transform(codes).shape
    ((1000, 1), (1000, 20))
    >>> model.test_mse_ < model.pca_mse_ / 10
    True
    """

    result_: TrainResult

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        recipe: str = "default",
        scaling: ScalingLike = None,
        rmse: float | None = None,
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
        self.scaling = scaling
        self.rmse = rmse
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
        """Make a fitted estimator from a model's weights.

        Parameters
        ----------
        model : Model
            The weights, such as the ``model`` of a ``TrainResult``.

        Returns
        -------
        SparkAutoencoder
            An estimator that transforms as the model does. It has no record of the training.
        """
        return cls(model.n_components, nodata=model.nodata)._set_model(model)

    def fit(self, X: Table, y: object = None, width: int | None = None) -> Self:
        """Train the network.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_bands), or Spark DataFrame
            Pixels as stored.
        y : None
            Ignored.
        width : int, optional
            The number of columns of the image whose pixels ``X`` lists row by row. Only ``rmse`` uses it, since
            a code's bits depend on its neighbours.

        Returns
        -------
        SparkAutoencoder
            This estimator, fitted.
        """
        options = self._training_options()
        is_warm = self.warm_start and hasattr(self, "model_")
        if is_warm and not hasattr(self, "result_"):
            raise HsiAeError("a loaded model holds no state of training to warm-start from")
        if options.rmse and width is None:
            raise HsiAeError(
                "with `rmse`, give `fit` the `width` of the image whose pixels X lists row by row"
            )
        with (
            checkpointing(self.checkpoint) as checkpoint,
            self._distribute(X, not is_warm, width if options.rmse else None) as (engine, blocks, statistics),
        ):
            result = fit_blocks(
                engine,
                blocks,
                options,
                statistics=statistics,
                nodata=self.nodata,
                progress=self.progress,
                warm_start=self.result_ if is_warm else None,
                checkpoint=checkpoint,
            )
        self.result_ = result
        # As elsewhere in scikit-learn, finding that there is nothing to improve counts as an iteration.
        self.n_iter_ = max(result.n_iter, 1)
        self.loss_curve_ = result.loss_curve
        self.test_curve_ = result.test_curve
        self.train_mse_ = result.train_mse
        self.test_mse_ = result.test_mse
        self.pca_mse_ = result.pca_mse
        self.scale_ = result.scale
        self.timings_ = result.timings
        return self._set_model(result.model)

    def _training_options(self) -> TrainingOptions:
        values = {field.name: getattr(self, field.name) for field in fields(TrainingOptions)}
        if not isinstance(self.random_state, Integral):
            values["random_state"] = check_random_state(self.random_state).randint(2**31)
        return TrainingOptions(**values)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
