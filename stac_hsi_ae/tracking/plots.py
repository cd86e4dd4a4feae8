"""The plots of a tracked training run."""

import numpy as np
from matplotlib.figure import Figure

from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.model.training import TrainResult
from stac_hsi_ae.pixels.sampling import subsample, uniform_draws
from stac_hsi_ae.scene.base import Scene

_BRIGHTNESS_QUANTILES = (0.1, 0.5, 0.9, 1.0)  # the sampled pixels that are drawn
# The sample is kept small, since a plot is no reason to read a whole scene.
_SAMPLED_CHUNKS = 4
_CHUNK_BYTES = 4 << 20
_PIXELS_PER_CHUNK = 1000


def loss_figure(result: TrainResult) -> Figure:
    """Draw the training and the held-out error by iteration."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(result.loss_curve, marker=".", label="training")
    if result.bits_curve is None:
        axes.plot(result.test_curve, marker=".", label="held out")
    axes.set(xlabel="L-BFGS iteration", ylabel="MSE")
    axes.set_title(f"{result.model.n_components} codes: {result.summary}", fontsize="medium")
    if result.parameters["recipe"] == "paper":  # from random weights, the error falls by orders of magnitude
        axes.set(yscale="log", ylabel="MSE of scaled pixels")
    elif result.bits_curve is not None:
        axes.set(ylabel="MSE plus the price of the bits")
    elif result.parameters["scaling"] != "none":
        axes.set(ylabel="MSE in units of the noise")
    axes.legend()
    return figure


def spectra_figure(model: Model, scene: Scene) -> Figure:
    """Draw pixels from dark to bright with their reconstructions, and below them the errors."""
    pixels = _dark_to_bright(_sample_pixels(scene))
    restored = model.inverse_transform(model.transform(pixels)).astype(float)
    unused_bands = np.setdiff1d(np.arange(model.n_bands), model.live)
    pixels[:, unused_bands] = restored[:, unused_bands] = np.nan
    wavelengths = scene.meta.wavelengths
    x = np.arange(1, model.n_bands + 1) if wavelengths is None else wavelengths

    figure = Figure(figsize=(8, 5.5), layout="constrained")
    spectra, errors = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    for number, (original, decoded) in enumerate(zip(pixels, restored, strict=True)):
        spectra.plot(x, original, f"C{number}", linewidth=2, alpha=0.6)
        spectra.plot(x, decoded, "k--", linewidth=0.7)
        errors.plot(x, decoded - original, f"C{number}", linewidth=0.7)
    spectra.legend(["original", "reconstructed"])
    spectra.set_title(scene.name, parse_math=False)
    spectra.set_ylabel("stored value")
    errors.set(xlabel="band" if wavelengths is None else "wavelength (µm)", ylabel="error")
    return figure


def _sample_pixels(scene: Scene) -> np.ndarray:
    """Draw pixels from a few random chunks that hold data, as (n_pixels, n_bands) with NaN where missing."""
    windows = scene.chunks(max_bytes=_CHUNK_BYTES)
    rng = np.random.default_rng(0)
    parts = []
    for index in np.argsort(uniform_draws(np.arange(len(windows)), seed=0)):
        pixels = scene.read_pixels(windows[index]).without_empty()
        if not len(pixels):
            continue
        pixels = pixels[subsample(len(pixels), _PIXELS_PER_CHUNK, rng)]
        values = pixels.values.astype(float)
        if pixels.valid is not None:
            values[~pixels.valid] = np.nan
        parts.append(values)
        if len(parts) == _SAMPLED_CHUNKS:
            break
    return np.concatenate(parts) if parts else np.empty((0, scene.shape[0]))


def _dark_to_bright(pixels: np.ndarray) -> np.ndarray:
    if not len(pixels):
        return pixels
    order = np.argsort(np.nanmean(pixels, axis=1))
    ranks = [int(quantile * (len(order) - 1)) for quantile in _BRIGHTNESS_QUANTILES]
    return pixels[order[ranks]]
