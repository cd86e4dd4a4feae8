"""What SparkAutoencoder and SparkPCA share: a portable Model behind scikit-learn's interface."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Self, TypeAlias, TypeGuard, overload

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from stac_hsi_ae.engine import Blocks, Engine, open_engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.blocks import distribute_array, numbered_blocks
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.model.training import check_trainable
from stac_hsi_ae.pixels.bands import BandStatistics

if TYPE_CHECKING:
    from stac_hsi_ae.engine.frames import PixelFrame, SparkFrame

# An array, a pandas DataFrame or a Spark DataFrame, with a row for each pixel.
Table: TypeAlias = "ArrayLike | SparkFrame"

# Integers stay as they are, so that a large cube is not copied. Any other type becomes the first of these.
_DTYPES = [np.float64, np.float32, np.uint8, np.int8, np.uint16, np.int16, np.uint32, np.int32]


class ModelTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The base of the transformers whose ``fit`` gives a Model."""

    n_components: int | float | None
    nodata: float | None
    master: str | None

    model_: Model
    n_components_: int
    n_features_in_: int

    @overload
    def transform(self, X: "SparkFrame") -> "SparkFrame": ...  # type: ignore[overload-overlap]
    @overload
    def transform(self, X: ArrayLike) -> np.ndarray: ...
    def transform(self, X: Table) -> "np.ndarray | SparkFrame":
        """Turn pixels into codes. Missing samples are estimated from the rest of their pixel.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_bands), or Spark DataFrame
            Pixels as stored.

        Returns
        -------
        ndarray of shape (n_pixels, n_components), or Spark DataFrame
            The codes. A Spark DataFrame is transformed lazily, and keeps its other columns.
        """
        check_is_fitted(self)
        if _is_spark_frame(X):
            names = list(self.get_feature_names_out())
            return self._validate_frame(X, reset=False).transformed(self.model_.transform, names)
        return self.model_.transform(self._validate_array(X, reset=False))

    @overload
    def inverse_transform(self, X: "SparkFrame") -> "SparkFrame": ...  # type: ignore[overload-overlap]
    @overload
    def inverse_transform(self, X: ArrayLike) -> np.ndarray: ...
    def inverse_transform(self, X: Table) -> "np.ndarray | SparkFrame":
        """Turn codes back into pixels.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_components), or Spark DataFrame
            The codes.

        Returns
        -------
        ndarray of shape (n_pixels, n_bands), or Spark DataFrame
            Pixels in stored units. A band that was constant comes back as its value, and one that had no
            valid sample as ``nodata`` or, without that, as zero.
        """
        check_is_fitted(self)
        if _is_spark_frame(X):
            names = getattr(self, "feature_names_in_", [f"x{band}" for band in range(self.model_.n_bands)])
            return _pixel_frame(X).transformed(self.model_.inverse_transform, list(names))
        return self.model_.inverse_transform(check_array(X, dtype=[np.float64, np.float32]))

    def score(self, X: Table, y: object = None) -> float:
        """Score the reconstruction of pixels, so that higher is better.

        In a Pipeline this sees only the last step. Search over one with ``scoring=reconstruction_score``.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_bands), or Spark DataFrame
            Pixels as stored.
        y : None
            Ignored.

        Returns
        -------
        float
            Minus the mean squared error over the valid samples of the live bands.
        """
        check_is_fitted(self)
        model = self.model_
        if _is_spark_frame(X):
            frame = self._validate_frame(X, reset=False)
            with frame.blocks(partial(numbered_blocks, nodata=model.nodata)) as blocks:
                totals = blocks.sum(lambda block: model.squared_error(block.values, block.valid))
        else:
            totals = model.squared_error(self._validate_array(X, reset=False))
        squared_error, n_samples = (0, 0) if totals is None else totals
        if not n_samples:
            raise HsiAeError("there is no valid sample to score")
        return float(-squared_error / n_samples)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model as an .npz file of arrays and JSON, for ``load_model`` and ``encode``.

        Parameters
        ----------
        path : str or path-like
            The path or URL of the file.
        overwrite : bool, default=False
            Whether to replace a file that is there. A file of an archive is never replaced.
        """
        check_is_fitted(self)
        self.model_.save(path, overwrite=overwrite)

    def _set_model(self, model: Model) -> Self:
        self.model_ = model
        self.n_features_in_ = model.n_bands
        self.n_components_ = model.n_components
        return self

    @contextmanager
    def _distribute(
        self, X: Table, reset: bool = True, width: int | None = None
    ) -> Iterator[tuple[Engine, Blocks, BandStatistics]]:
        """Check the pixels to fit, hand them to an engine, and measure their bands."""
        engine: Engine
        with ExitStack() as stack:
            if _is_spark_frame(X):
                if width is not None:
                    raise HsiAeError("a Spark DataFrame's rows have no neighbours; use `train` on the scenes")
                frame = self._validate_frame(X, reset)
                engine = frame.engine
                blocks = stack.enter_context(frame.blocks(partial(numbered_blocks, nodata=self.nodata)))
            else:
                pixels = self._validate_array(X, reset)
                engine = stack.enter_context(open_engine(self.master))
                blocks = stack.enter_context(distribute_array(engine, pixels, None, self.nodata, width))
            statistics = check_trainable(blocks.sum(BandStatistics.of))
            n_usable = np.count_nonzero(statistics.counts)
            if isinstance(self.n_components, int | np.integer) and self.n_components > n_usable:
                raise HsiAeError(
                    f"n_components={self.n_components} exceeds the bands that hold data (n_features={n_usable})"
                )
            yield engine, blocks, statistics

    def _validate_array(self, X: Table, reset: bool) -> np.ndarray:
        if isinstance(X, np.ma.MaskedArray):
            X = np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)
        return validate_data(self, X, reset=reset, dtype=_DTYPES, ensure_all_finite=False)

    def _validate_frame(self, X: "SparkFrame", reset: bool) -> "PixelFrame":
        """Record or check the names of the bands' columns, as ``validate_data`` does for pandas."""
        frame = _pixel_frame(X)
        names, fitted_names = frame.band_names, getattr(self, "feature_names_in_", None)
        if reset:
            if names:
                self.feature_names_in_ = np.array(names, dtype=object)
            elif fitted_names is not None:
                del self.feature_names_in_
        elif names and fitted_names is not None and names != list(fitted_names):
            raise HsiAeError(
                "the DataFrame's numeric columns are not those that were fitted, in the same order"
            )
        return frame

    @property
    def _n_features_out(self) -> int:
        """The number of codes, under the name that ``ClassNamePrefixFeaturesOutMixin`` documents."""
        return self.model_.n_components

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _is_spark_frame(X: object) -> TypeGuard["SparkFrame"]:
    # There can be none in a process that has not imported pyspark, which is slow to import.
    return "pyspark.sql" in sys.modules and isinstance(X, sys.modules["pyspark.sql"].DataFrame)


def _pixel_frame(X: "SparkFrame") -> "PixelFrame":
    from stac_hsi_ae.engine.frames import PixelFrame

    return PixelFrame(X)
