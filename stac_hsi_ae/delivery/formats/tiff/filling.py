"""Writing the blocks of a TIFF again."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from stac_hsi_ae.delivery.formats.tiff.plain import write_blocks
from stac_hsi_ae.delivery.formats.tiff.plan import FRAME_BYTES, Plan
from stac_hsi_ae.delivery.formats.tiff.structure import read_at
from stac_hsi_ae.delivery.placement import Placement
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.scene.base import Scene


def fill(path: Path, placement: Placement, samples: Scene, companions: Mapping[str, str]) -> None:
    """Write the blocks."""
    plan = Plan.from_details(placement.details, samples.meta, path.stat().st_size)
    page = plan.pages[0]
    if page.grid is None or len(plan.pages) > 1 or page.compression or page.resampling:
        raise DamagedError("the layout of a TIFF is unknown")
    sizes = page.grid.sizes()
    lengths = sizes[plan.order] + 2 * plan.frame_bytes
    room = np.diff(plan.room).ravel()
    if not np.isin(room.cumsum(), lengths.cumsum()).all() or room.sum() != lengths.sum():
        raise DamagedError("the room for the blocks is not of their size")
    places = lengths.cumsum() - lengths
    runs = np.searchsorted(room.cumsum(), places, "right")
    offsets = np.zeros(len(sizes), np.int64)
    offsets[plan.order] = places + (plan.room[:, 1] - room.cumsum())[runs] + plan.frame_bytes
    with path.open("r+b") as file:
        for number in plan.padded.tolist():
            file.seek(offsets[number])
            file.write(plan.padding * (sizes[number] // len(plan.padding)))
        write_blocks(file, page.grid, offsets, samples)
        if plan.frame_bytes:
            for offset, size in zip(offsets[plan.order].tolist(), sizes[plan.order].tolist(), strict=True):
                file.seek(offset - FRAME_BYTES)
                file.write(size.to_bytes(FRAME_BYTES, "little"))
                file.write(read_at(file, offset + size - FRAME_BYTES, FRAME_BYTES))
        for table, values in ((page.offsets, offsets), (page.counts, sizes)):
            dtype = f"{plan.byte_order}u{table.width}"
            old = np.frombuffer(read_at(file, table.position, table.nbytes), dtype)
            file.seek(table.position)
            file.write(np.where((old == 0) & (offsets > 0), values, old).astype(dtype).tobytes())
