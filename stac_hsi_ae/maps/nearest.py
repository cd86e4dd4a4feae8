"""The pixels of one product that are nearest to a spectrum, found from its codes."""

from dataclasses import dataclass

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.model.portable import Perceptron
from stac_hsi_ae.scene.base import Scene

# For each pixel that is asked for, this many are decoded to correct the linear view of the decoder.
_SHORTLIST = 20


@dataclass(frozen=True, eq=False)
class Query:
    """A spectrum as one model sees it: its ``code``, and its values ``target`` on the ``bands`` compared."""

    code: np.ndarray
    bands: np.ndarray
    target: np.ndarray
    decoder: Perceptron

    def metric(self) -> np.ndarray:
        """The matrix that turns small differences from ``code`` into vectors as long as the spectra's."""
        decoder = self.decoder
        active = self.code @ decoder.hidden_weights + decoder.hidden_bias > 0
        jacobian = (decoder.linear + (decoder.hidden_weights * active) @ decoder.output_weights)[
            :, self.bands
        ]
        return np.linalg.qr(jacobian.T).R

    def distances(self, codes: np.ndarray) -> np.ndarray:
        """The root mean square difference from what each of the codes (n, k) decodes to."""
        return np.sqrt(((self.decoder(codes)[:, self.bands] - self.target) ** 2).mean(axis=1))


def nearest_in(codes: Scene, window: Window, query: Query, count: int) -> list[tuple[float, int, int]]:
    """Up to ``count`` of (distance, row, column) in one window of a product's codes, the nearest first."""
    block = codes.read(window)
    block = block.reshape(len(block), -1)
    metric = query.metric()
    # Scaled to 1 first, so that the squares of huge or tiny values fit float32.
    metric = (metric / (np.abs(metric).max() or 1)).astype(np.float32)
    offsets = metric @ (block - query.code.astype(np.float32)[:, None])
    rough = np.einsum("ij,ij->j", offsets, offsets)
    listed = np.arange(len(rough))
    if len(rough) > _SHORTLIST * count:
        listed = np.sort(np.argpartition(rough, _SHORTLIST * count)[: _SHORTLIST * count])
    listed = listed[~np.isnan(rough[listed])]
    distances = query.distances(block[:, listed].T.astype(np.float64))
    best = np.argsort(distances, kind="stable")[:count]
    rows, columns = np.divmod(listed[best], window.width)
    found = distances[best].tolist(), (rows + window.row_off).tolist(), (columns + window.col_off).tolist()
    return list(zip(*found, strict=True))
