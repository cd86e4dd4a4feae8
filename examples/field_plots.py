"""From a STAC search to a map of a vegetation index, and to the spectra at field plots."""

import demo_api
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from pyproj import Transformer
from pystac_client import Client

from stac_hsi_ae import extract, open_archive

url = demo_api.start()  # or the URL of the API to which you published an archive
search = Client.open(url).search(bbox=(-87.1, 40.4, -86.9, 40.6), datetime="1992-06")

# The two tiles are one array, and nothing is decoded until the index is computed.
data = open_archive(search).isel(time=0)
red = data.sel(wavelength=0.66, method="nearest")
infrared = data.sel(wavelength=0.86, method="nearest")
ndvi = ((infrared - red) / (infrared + red)).compute()

spectra = extract(search, points="plots.csv", buffer=30)
bands = spectra.attrs["bands"]
print(spectra[["plot", "cover", "item", "pixels", *bands[:3]]].to_string(index=False, float_format="%.0f"))

figure, axes = plt.subplots(figsize=(5.4, 4.2), layout="constrained")
ndvi.plot.imshow(ax=axes, cmap="YlGn", robust=True, center=False, cbar_kwargs={"label": "NDVI of counts"})
to_map = Transformer.from_crs("EPSG:4326", data.odc.crs, always_xy=True)
for plot in spectra.itertuples():
    x, y = to_map.transform(plot.lon, plot.lat)
    axes.text(x, y, plot.plot, ha="center", va="center", bbox={"boxstyle": "circle,pad=0.15", "fc": "white"})
axes.set(title="Indian Pines, 12 June 1992", xlabel="Easting (m)", ylabel="Northing (m)", aspect=1)
axes.ticklabel_format(style="plain", useOffset=False)
axes.locator_params(nbins=3)
figure.savefig("field-plots-map.png", dpi=90)

figure, axes = plt.subplots(figsize=(5.4, 4.2), layout="constrained")
for _, row in spectra.iterrows():
    spectrum = pd.Series(row[bands].to_numpy(float), np.array(bands, float)).sort_index()
    # The line breaks where the scene has no bands, since water vapour absorbs there.
    axes.plot(spectrum.mask(spectrum.index.diff() > 30), label=f"{row['plot']}: {row['cover']}", linewidth=1)
axes.set(title="The mean within 30 m of each plot", xlabel="Wavelength (nm)", ylabel="Counts")
axes.legend()
figure.savefig("field-plots-spectra.png", dpi=90)
print(f"NDVI from {ndvi.min():.2f} to {ndvi.max():.2f}, on {ndvi.shape[0]} x {ndvi.shape[1]} pixels")
