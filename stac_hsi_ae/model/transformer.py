"""What SparkAutoencoder and SparkPCA share: a portable Model behind scikit-learn's interface."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from stac_hsi_ae.engine import Blocks, Engine, open_engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.blocks import distribute_array, valid_blocks
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.model.sampling import checked
from stac_hsi_ae.pixels.bands import BandStatistics
from stac_hsi_ae.pixels.blocks import Pixels

# Integers stay as they are, so that a large cube is not copied.
_DTYPES = [np.float64, np.float32, np.uint8, np.int8, np.uint16, np.int16, np.uint32, np.int32]


class ModelTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    model_: Model
    master: str | None
    nodata: float | None
    n_components: Any

    def transform(self, X: Any) -> Any:
        """Codes (n_pixels, n_components). Missing samples are estimated from the rest of their pixel."""
        check_is_fitted(self)
        if _is_spark_frame(X):
            return self._frame(X).transformed(self.model_.transform, list(self.get_feature_names_out()))
        return self.model_.transform(self._array(X, reset=False))

    def inverse_transform(self, X: Any) -> Any:
        """Pixels (n_pixels, n_bands) from codes. Bands that were constant or dead come back so."""
        check_is_fitted(self)
        if _is_spark_frame(X):
            from stac_hsi_ae.engine.frames import PixelFrame

            names = getattr(self, "feature_names_in_", [f"x{band}" for band in range(self.model_.n_bands)])
            return PixelFrame(X).transformed(self.model_.inverse_transform, list(names))
        return self.model_.inverse_transform(check_array(X, dtype=[np.float64, np.float32]))

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the mean squared error of reconstructing the valid samples of the live bands."""
        check_is_fitted(self)
        model = self.model_
        if _is_spark_frame(X):
            with self._frame(X).blocks(_block_maker(model.nodata)) as blocks:
                totals = blocks.sum(lambda block: model.squared_error(block.values, block.valid))
        else:
            totals = model.squared_error(self._array(X, reset=False))
        if totals is None or not totals[1]:
            raise HsiAeError("there is no valid sample to score")
        return float(-totals[0] / totals[1])

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model as arrays and JSON, for ``load_model`` and ``encode --model``."""
        check_is_fitted(self)
        self.model_.save(path, overwrite=overwrite)

    def _adopt(self, model: Model) -> Self:
        self.model_, self.n_features_in_, self.n_components_ = model, model.n_bands, model.n_components
        return self

    @contextmanager
    def _blocks(self, X: Any, reset: bool = True) -> Iterator[tuple[Engine, Blocks, BandStatistics]]:
        if not _is_spark_frame(X):
            pixels = self._array(X, reset=reset)
            with (
                open_engine(self.master) as engine,
                distribute_array(engine, pixels, None, self.nodata) as blocks,
            ):
                yield engine, blocks, self._survey(blocks)
            return
        frame = self._frame(X, reset)
        with frame.blocks(_block_maker(self.nodata)) as blocks:
            yield frame.engine, blocks, self._survey(blocks)

    def _survey(self, blocks: Blocks) -> BandStatistics:
        survey = checked(blocks.sum(BandStatistics.of))
        usable = np.count_nonzero(survey.counts)
        if isinstance(self.n_components, int | np.integer) and self.n_components > usable:
            raise HsiAeError(
                f"n_components={self.n_components} exceeds the bands that hold data (n_features={usable})"
            )
        return survey

    def _array(self, X: Any, reset: bool) -> np.ndarray:
        if np.ma.isMaskedArray(X):
            X = np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)
        return validate_data(self, X, reset=reset, dtype=_DTYPES, ensure_all_finite=False)

    def _frame(self, X: Any, reset: bool = False) -> Any:
        from stac_hsi_ae.engine.frames import PixelFrame

        frame = PixelFrame(X)
        known: Sequence[str] | None = getattr(self, "feature_names_in_", None)
        if reset:
            self.__dict__.pop("feature_names_in_", None)
            if frame.names:
                self.feature_names_in_ = np.array(frame.names, dtype=object)
        elif frame.names and known is not None and frame.names != list(known):
            raise HsiAeError(
                "the DataFrame's numeric columns are not those that were fitted, in the same order"
            )
        return frame

    @property
    def _n_features_out(self) -> int:
        return self.model_.n_components

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _is_spark_frame(X: Any) -> bool:
    return "pyspark.sql" in sys.modules and isinstance(X, sys.modules["pyspark.sql"].DataFrame)


def _block_maker(nodata: float | None) -> Callable[[np.ndarray, np.ndarray], Iterator[Pixels]]:
    """A lambda is sent by value, so executors need not import this module, and with it scikit-learn."""
    return lambda pixels, numbers: valid_blocks(Pixels(pixels, None, numbers), nodata)
