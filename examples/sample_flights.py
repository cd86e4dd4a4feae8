"""Write the folder flights/, with which docs/tutorial.md starts: three flight lines and a note.

The lines are strips of AVIRIS over Indian Pines (Baumgardner, Biehl and Landgrebe, doi:10.4231/R7RX991C,
CC BY 3.0). Their values, wavelengths and date are real, and their map grid is made up.
"""

from pathlib import Path

import numpy as np
import rasterio
from tensorly.datasets import load_indian_pines

GRID = rasterio.Affine(20, 0, 499_000, 0, -20, 4_482_000)

pines = load_indian_pines()
cube = np.asarray(pines.tensor, np.uint16).transpose(2, 0, 1)
wavelengths = pines.ticks[1]
folder = Path("flights")
folder.mkdir(exist_ok=True)

left = 0
for number, strip in enumerate(np.array_split(cube, 3, axis=2), start=1):
    count, height, width = strip.shape
    profile = {"count": count, "height": height, "width": width, "dtype": strip.dtype}
    profile |= {"crs": "EPSG:32616", "transform": GRID @ rasterio.Affine.translation(left, 0)}
    with rasterio.open(folder / f"line-{number}.tif", "w", **profile) as file:
        file.write(strip)
        file.update_tags(acquisition_time="1992-06-12T00:00:00Z")
        for band, nanometres in enumerate(wavelengths, start=1):
            file.update_tags(band, wavelength=f"{nanometres:.2f}", wavelength_units="nm")
    left += width
(folder / "notes.txt").write_text("Three lines, from west to east.\n")
