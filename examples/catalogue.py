"""Encode two scenes into a STAC Collection, pick an Item by its fields, and decode it."""

import numpy as np
import pystac
from tensorly.datasets import load_indian_pines

from stac_hsi_ae import decode, encode
from stac_hsi_ae.catalog.extension import HsiAeExtension
from stac_hsi_ae.scene.base import ArrayScene

cube = load_indian_pines().tensor.astype(np.uint16).transpose(2, 0, 1)
halves = {"north": cube[:, :72], "south": cube[:, 72:]}
scenes = [ArrayScene(half, name=name) for name, half in halves.items()]  # or paths, Items, a search

result = encode(scenes, "archive", max_error=20, datetime="1992-06-12")

items = pystac.Collection.from_file(result.collection).get_items()
best = max(items, key=lambda item: HsiAeExtension.ext(item).ratio)
error = np.abs(decode(best).astype(int) - halves[best.id]).max()
print(f"{best.id}: {HsiAeExtension.ext(best).ratio:.1f}:1, largest error {error}")
