"""The plots of a tracked training run."""

import numpy as np
from matplotlib.figure import Figure

from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.model.training import TrainResult
from stac_hsi_ae.scene.base import Scene

_BRIGHTNESS = (0.1, 0.5, 0.9, 1.0)


def loss_figure(fit: TrainResult) -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(fit.loss_curve, marker=".", label="training")
    axes.plot(fit.test_curve, marker=".", label="held out")
    title = (
        f"{fit.model.n_components} codes: held-out MSE {fit.test_mse:.4g}, against {fit.pca_mse:.4g} for PCA"
    )
    axes.set(xlabel="L-BFGS iteration", ylabel="MSE", title=title)
    if fit.parameters["recipe"] == "paper":  # from random weights, so over orders of magnitude
        axes.set(yscale="log", ylabel="MSE of scaled pixels")
    axes.legend()
    return figure


def spectra_figure(model: Model, scene: Scene) -> Figure:
    """Pixels from dark to brightest, and below them what the codes miss."""
    pixels = _pixels(scene)
    restored = model.inverse_transform(model.transform(pixels)).astype(float)
    unused = np.setdiff1d(np.arange(model.n_bands), model.live)
    pixels[:, unused] = restored[:, unused] = np.nan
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


def _pixels(scene: Scene) -> np.ndarray:
    """(pixel, band) with NaN where missing, from the most central chunk that has data."""
    windows = scene.chunks(max_bytes=4 << 20)
    for index in sorted(range(len(windows)), key=lambda index: abs(2 * index - len(windows))):
        read = scene.read_block(windows[index])
        block, valid = read.samples, read.valid
        pixels = np.where(True if valid is None else valid, block, np.nan).reshape(len(block), -1).T
        pixels = pixels[~np.isnan(pixels).all(axis=1)]
        if len(pixels):
            order = np.argsort(np.nanmean(pixels, axis=1))
            return pixels[order[[int(q * (len(order) - 1)) for q in _BRIGHTNESS]]]
    return pixels
