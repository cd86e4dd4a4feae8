"""A program that fills the cache with the entropy coder's kernels, while a first encode compiles its others."""

import numpy as np

from stac_hsi_ae.codec.entropy.model import NONZERO_PER_COLUMN_STATE, EntropyModel


def warm_up() -> None:
    """Code a stream of each kind and decode it, in the order in which an encode needs their kernels."""
    model = EntropyModel.unfitted(n_planes=1, n_quantisers=1)
    heights = 1, NONZERO_PER_COLUMN_STATE
    planes = [np.ones((1, height, 1), np.int32) for height in heights]
    streams = [model.encode(indices, indices == 0) for indices in planes]
    for indices, runs in zip(planes, streams, strict=True):
        model.decode(runs, indices == 0)


if __name__ == "__main__":
    warm_up()
