"""Choosing the tiles on which an exact layer is planned."""

from collections.abc import Callable

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.codec.exact_layer import LayerPlan
from stac_hsi_ae.codec.fit.exact_layer import fit_layer
from stac_hsi_ae.codec.plan import Plan
from stac_hsi_ae.codec.verbatim import bits_of
from stac_hsi_ae.product.format import Tiling
from stac_hsi_ae.product.sampling import GOLDEN_RATIO_FRACTION, whole_scene_pixels
from stac_hsi_ae.scene.base import Scene


def plan_layer(
    scene: Scene, tiling: Tiling, decode: Callable[[Window], np.ndarray], plan: Plan, bounds: np.ndarray
) -> LayerPlan:
    """Plan a scene's exact layer on all tiles of a small scene, or on a few from all over a large one.

    Parameters
    ----------
    scene : Scene
        The source.
    tiling : Tiling
        How the residual cuts it into tiles.
    decode : callable
        Gives the samples (band, row, column) that the tile in a window decodes to.
    plan : Plan
        The residual's plan.
    bounds : ndarray of shape (n_bands,)
        The largest error that the residual leaves in each band, or infinity.
    """
    windows = [window for _, window in tiling]
    order = np.argsort((np.arange(len(windows)) + 1) * GOLDEN_RATIO_FRACTION % 1).tolist()
    width = windows[0].width
    pairs: list[np.ndarray] = []
    n_changed = 0
    while order and n_changed < whole_scene_pixels(scene.shape[0]):
        window = windows[order.pop()]
        pair = np.array([scene.read(window), decode(window)])
        changed = int((bits_of(pair[0]) != bits_of(pair[1])).any(axis=0).sum())
        if changed or not pairs:
            # The padding is the same in both, so the fit skips it.
            pairs.append(np.pad(pair, [(0, 0), (0, 0), (0, 0), (0, width - window.width)]))
            n_changed += changed
    samples, decoded = np.concatenate(pairs, axis=2)
    return fit_layer(samples, decoded, plan, bounds, share=1 - len(order) / len(windows))
