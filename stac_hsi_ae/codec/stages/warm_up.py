"""A program that fills the cache with the predictor's kernel, while a first decode compiles the entropy coder's."""

import numpy as np

from stac_hsi_ae.codec.stages.gaps import Gaps
from stac_hsi_ae.codec.stages.parameters import N_PARAMETERS
from stac_hsi_ae.codec.stages.prediction import Predictor
from stac_hsi_ae.codec.stages.steps import StepTable


def warm_up() -> None:
    """Restore a tile of one sample."""
    parameters, weights = np.ones((1, N_PARAMETERS), np.int32), np.zeros((1, 1), np.int32)
    indices, base = np.zeros((2, 1, 1, 1), np.int32)
    predictor = Predictor(parameters, weights, Gaps.none(1), StepTable.none(1))
    predictor.restore(indices, base, skip=np.zeros((1, 1, 1), bool), repeats=np.zeros((1, 1), np.int32))


if __name__ == "__main__":
    warm_up()
