"""The autoencoder as a stage of a ``pyspark.ml`` Pipeline. Names are spelled as in MLlib."""

import base64
from typing import Self

from pyspark.ml import Estimator, Model
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.param.shared import HasInputCol, HasMaxIter, HasOutputCol, HasSeed, HasTol
from pyspark.ml.util import (
    DefaultParamsReadable,
    DefaultParamsReader,
    DefaultParamsWritable,
    DefaultParamsWriter,
)
from pyspark.sql import DataFrame

from stac_hsi_ae.engine.frames import FEATURES, PixelFrame, holds_pixels
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model import portable
from stac_hsi_ae.model.autoencoder import SparkAutoencoder
from stac_hsi_ae.model.loading import ModelSource, as_model
from stac_hsi_ae.model.scaling import ScalingLike, check_scaling

__all__ = ["Autoencoder", "AutoencoderModel"]

# SparkAutoencoder's name for each Param of training.
_ESTIMATOR_NAMES = {
    "k": "n_components",
    "scaling": "scaling",
    "hidden": "hidden",
    "maxIter": "max_iter",
    "tol": "tol",
    "nodata": "nodata",
    "seed": "random_state",
}
_WEIGHTS_KEY = "weights"  # holds the saved model as base64, in the JSON metadata of a fitted stage


class _AutoencoderParams(HasInputCol, HasOutputCol, HasMaxIter, HasTol, HasSeed):
    """The Params that the stage and its fitted model share."""

    k = Param(Params._dummy(), "k", "the number of codes", TypeConverters.toInt)
    scaling = Param(Params._dummy(), "scaling", "'noise', or each band's noise, to divide by", check_scaling)
    hidden = Param(Params._dummy(), "hidden", "the width of the decoder's hidden layer", TypeConverters.toInt)
    nodata = Param(Params._dummy(), "nodata", "a value that marks missing samples", TypeConverters.toFloat)

    def __init__(self) -> None:
        super().__init__()
        # MLlib's own default seed is a hash that changes from one process to the next.
        self._setDefault(inputCol=FEATURES, outputCol="codes", seed=0)

    def getK(self) -> int:
        """Give the number of codes."""
        return self.getOrDefault(self.k)

    def setInputCol(self, value: str) -> Self:
        """Name the column of pixels."""
        return self._set(inputCol=value)

    def setOutputCol(self, value: str) -> Self:
        """Name the column of codes."""
        return self._set(outputCol=value)

    def _pixels_as_output(self, dataset: DataFrame) -> PixelFrame:
        """Add the output column as a copy of the pixels, for the codes to replace."""
        name = self.getOutputCol()
        # Spark ignores the case of names, and would replace the column.
        if name.lower() in map(str.lower, dataset.columns):
            raise HsiAeError(f"the DataFrame already has a column {name}; choose another `outputCol`")
        pixels = dataset.select(self.getInputCol())
        if not holds_pixels(pixels.schema[0].dataType):
            raise HsiAeError(f"`inputCol` must hold vectors or arrays of numbers, not {pixels.dtypes[0][1]}")
        return PixelFrame(dataset.withColumn(name, dataset[self.getInputCol()]), name)


class Autoencoder(Estimator, _AutoencoderParams, DefaultParamsReadable, DefaultParamsWritable):
    """``SparkAutoencoder`` as a ``pyspark.ml`` Estimator, to stand where MLlib's ``PCA`` would.

    An option that is None is chosen from the data, as ``SparkAutoencoder`` describes.

    Parameters
    ----------
    k : int, optional
        The number of codes.
    inputCol : str, default="features"
        The column of pixels, as ML vectors or arrays of numbers. Null, NaN and infinity are missing samples.
    outputCol : str, default="codes"
        The column of ML vectors that the fitted model adds.
    scaling : "noise" or array-like of shape (n_bands,), optional
        Divide each band by its noise first, which makes the codes better features.
    hidden : int, optional
        The width of the decoder's hidden layer. 0 gives PCA.
    maxIter : int, optional
        The most L-BFGS iterations over all training pixels.
    tol : float, optional
        Training stops once five iterations lower the held-out MSE by less than this share.
    nodata : float, optional
        A value that marks missing samples.
    seed : int, default=0
        Decides the first weights, the batches and the held-out pixels.

    Examples
    --------
    This needs Java::

        stages = [Autoencoder(k=8, scaling="noise"), KMeans(k=5, featuresCol="codes")]
        fitted = Pipeline(stages=stages).fit(pixel_dataframe("scene.tif"))
        fitted.save("pipeline")
    """

    def __init__(
        self,
        *,
        k: int | None = None,
        inputCol: str | None = None,
        outputCol: str | None = None,
        scaling: ScalingLike = None,
        hidden: int | None = None,
        maxIter: int | None = None,
        tol: float | None = None,
        nodata: float | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        self.setParams(k=k, inputCol=inputCol, outputCol=outputCol, scaling=scaling, hidden=hidden)
        self.setParams(maxIter=maxIter, tol=tol, nodata=nodata, seed=seed)

    def setParams(self, **params: object) -> Self:
        """Set any of the constructor's parameters. Those that are None stay as they are."""
        return self._set(**{name: value for name, value in params.items() if value is not None})

    def setK(self, value: int) -> Self:
        """Set the number of codes."""
        return self._set(k=value)

    def _fit(self, dataset: DataFrame) -> "AutoencoderModel":
        values = {param.name: value for param, value in self.extractParamMap().items()}
        options = {option: values.get(name) for name, option in _ESTIMATOR_NAMES.items()}
        self._pixels_as_output(dataset)  # refuses bad columns before the training
        estimator = SparkAutoencoder().set_params(**options).fit(dataset.select(self.getInputCol()))
        return self._copyValues(AutoencoderModel(estimator))


class AutoencoderModel(Model, _AutoencoderParams, DefaultParamsReadable, DefaultParamsWritable):
    """A fitted ``Autoencoder``, whose ``transform`` adds each pixel's codes as an ML vector.

    Parameters
    ----------
    model : fitted estimator, TrainResult, str or path-like
        Whatever ``encode`` takes as ``model``, so that one trained elsewhere can be a stage too. Only
        Spark's reader leaves it out.

    Attributes
    ----------
    model : Model
        The weights as plain arrays, with ``inverse_transform`` and ``save``. ``encode`` takes it.
    """

    model: portable.Model

    def __init__(self, model: "ModelSource | None" = None) -> None:
        super().__init__()
        if model is not None:
            self.model = as_model(model)
            self._set(k=self.model.n_components)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return self._pixels_as_output(dataset).transformed(self.model.transform, as_vectors=True)

    def write(self) -> DefaultParamsWriter:
        """Give the writer that ``save`` and a PipelineModel use."""
        return _ModelWriter(self)

    @classmethod
    def read(cls) -> DefaultParamsReader:
        """Give the reader that ``load`` and a PipelineModel use."""
        return _ModelReader(cls)


class _ModelWriter(DefaultParamsWriter):
    """Writes the weights beside the Params. As a Param of their own they would flood ``explainParams``."""

    instance: AutoencoderModel

    def saveImpl(self, path: str) -> None:
        weights = base64.b64encode(self.instance.model.to_bytes()).decode()
        self.saveMetadata(self.instance, path, self.sparkSession, {_WEIGHTS_KEY: weights})


class _ModelReader(DefaultParamsReader):
    def load(self, path: str) -> AutoencoderModel:
        stage = super().load(path)
        weights = self.loadMetadata(path, self.sparkSession)[_WEIGHTS_KEY]
        stage.model = portable.Model.from_bytes(base64.b64decode(weights))
        return stage
