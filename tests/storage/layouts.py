"""The layouts of files whose requests are counted: a writer of a (band, row, column) cube for each name."""

from functools import partial

import h5py
import numpy as np

from tests.support.scenes import write_envi, write_tif


def write_hdf5(path, cube, chunks=None, compression=None):
    """Write a swath as EMIT does: bands last, with a latitude and a longitude for each pixel."""
    with h5py.File(path, "w") as file:
        file.create_dataset("radiance", data=cube.transpose(1, 2, 0), chunks=chunks, compression=compression)
        file["wavelengths"] = np.linspace(400, 2400, len(cube))
        rows, columns = np.indices(cube.shape[1:]) / 1000
        for name, values in {"lat": 30 - rows, "lon": 20 + columns}.items():
            file.create_dataset(f"location/{name}", data=values, chunks=chunks and chunks[:2])


_BLOCKS = {"strips": {}, "tiles": {"tiled": True, "blockxsize": 64, "blockysize": 64}}

LAYOUTS = {
    **{f"{order}.img": partial(write_envi, interleave=order) for order in ("bsq", "bil", "bip")},
    **{
        f"{blocks}-by-{interleave}-{compress}.tif": partial(
            write_tif, interleave=interleave, compress=compress, **options
        )
        for blocks, options in _BLOCKS.items()
        for interleave in ("band", "pixel")
        for compress in ("none", "deflate")
    },
    "contiguous.h5": write_hdf5,
    "chunked.h5": partial(write_hdf5, chunks=(16, 16, 4)),
    "chunked-gzip.h5": partial(write_hdf5, chunks=(16, 16, 4), compression="gzip"),
}
