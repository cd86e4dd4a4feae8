"""Draw the pictures of docs/tutorial.md into docs/pictures: python -m docs.scripts.pictures"""

import runpy
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from stac_hsi_ae import decode, encode, evaluate, open_archive, open_scene

DOCS = Path(__file__).resolve().parents[1]
LINES = ("line-1", "line-2", "line-3")
# The indices of the bands near 860, 650 and 550 nm, which show plants in red.
FALSE_COLOUR = [49, 25, 15]
# The row and the column of the pixel whose spectrum is drawn. It lies in a field of the first line.
PIXEL = (70, 24)


def save(figure: Figure, name: str) -> None:
    """Write a figure where the tutorial finds it."""
    figure.savefig(DOCS / "pictures" / f"tutorial-{name}.png", dpi=100, pil_kwargs={"optimize": True})


def draw_lines() -> None:
    """Show the three sources in false colour."""
    images = [open_scene(f"flights/{line}.tif").read(bands=FALSE_COLOUR).transpose(1, 2, 0) for line in LINES]
    low, high = np.percentile(np.hstack(images), [2, 98], axis=(0, 1))
    figure = Figure((4.2, 3.7), layout="constrained")
    for axes, line, image in zip(figure.subplots(1, 3), LINES, images, strict=True):
        axes.imshow(np.clip((image - low) / (high - low), 0, 1), interpolation="nearest")
        axes.set_title(f"{line}.tif")
        axes.set_axis_off()
    save(figure, "lines")


def draw_error() -> None:
    """Show one spectrum before and after, and each band's error beside its noise."""
    source, item = open_scene("flights/line-1.tif"), "archive/line-1/line-1.json"
    nanometres = [1000 * band.wavelength for band in source.meta.bands]
    result = evaluate(item)
    figure = Figure((9, 3.2), layout="constrained")
    spectrum, errors = figure.subplots(1, 2)
    spectrum.plot(nanometres, source.read()[:, *PIXEL], color="silver", linewidth=4, label="Source")
    spectrum.plot(nanometres, decode(item)[:, *PIXEL], linewidth=1, label="Decoded")
    spectrum.set(title="One pixel", ylabel="Stored value")
    errors.semilogy(nanometres, np.array(result["band_noise"], float), ".", color="grey", label="Noise")
    errors.semilogy(nanometres, result["band_rmse"], ".", label="Error (RMSE)")
    errors.set(title="Each band of the whole line", ylabel="Stored units")
    errors.yaxis.set_major_formatter("{x:g}")
    for axes in (spectrum, errors):
        axes.set_xlabel("Wavelength, nm")
        axes.legend()
    save(figure, "error")


def draw_index() -> None:
    """Show the vegetation index that the tutorial computes from the archive."""
    cube = open_archive("archive").isel(time=0)
    red, infrared = (cube.sel(wavelength=centre, method="nearest") for centre in (0.65, 0.86))
    figure = Figure((4.6, 3.7), layout="constrained")
    axes = figure.subplots()
    shown = axes.imshow((infrared - red) / (infrared + red), cmap="YlGn", interpolation="nearest")
    axes.set_axis_off()
    figure.colorbar(shown, label="NDVI")
    save(figure, "ndvi")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        runpy.run_path(str(DOCS.parent / "examples" / "sample_flights.py"))
        encode("flights", "archive")
        draw_lines()
        draw_error()
        draw_index()
