"""The units of a bound that the user gives, and the check that it was meant for this scene."""

import numpy as np

from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.pixels.bands import BandStatistics
from stac_hsi_ae.pixels.blocks import Block
from stac_hsi_ae.pixels.validity import undeclared_fill
from stac_hsi_ae.scene.base import Scene


def band_scales(scene: Scene) -> np.ndarray:
    """Give the size of each band's stored unit in physical units. It is 1 for a band without a usable scale."""
    scales = np.abs([band.scale or 1.0 for band in scene.meta.bands])
    return np.where(np.isfinite(scales), scales, 1.0)


def refuse_wide_bound(scene: Scene, sample: Block, request: Request) -> None:
    """Refuse a ``max_error`` or ``rmse`` that is wider than the whole range of most live bands.

    Such a bound allows those bands to be erased, and is nearly always meant for other units.
    """
    if request.mode == "max-error":
        name, bounds = "max_error", request.bounds(scene.shape[0])
    elif request.mode == "rmse":
        name, bounds = "rmse", np.full(scene.shape[0], request.rmse)
    else:
        return
    pixels, border = sample.pixels(), undeclared_fill(sample.samples).ravel()
    statistics = BandStatistics.of(pixels[~border] if border.any() else pixels)
    live, scales = statistics.live(), band_scales(scene)
    with np.errstate(over="ignore"):
        spreads = (statistics.high - statistics.low) * (scales if request.units == "physical" else 1)
    too_wide = live & (bounds > spreads)
    if 2 * too_wide.sum() <= live.sum():
        return
    advice = "give a smaller one"
    if np.any(scales != 1):
        other = "stored" if request.units == "physical" else "physical"
        advice += f", or `units='{other}'` if it is in those"
    raise HsiAeError(
        f"`{name}` of {np.median(bounds[too_wide]):g} in {request.units} units is wider than the spread of "
        f"{scene.name}, whose bands span about {np.median(spreads[too_wide]):.3g} in those units; {advice}"
    )
