"""``rio hsi-ae``: the same commands, under rasterio's."""

import copy

from stac_hsi_ae.cli import main

command = copy.copy(main)
command.name = "hsi-ae"
