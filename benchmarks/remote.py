"""The requests and bytes that a scene of 105 MB takes from a web server on this machine, in each layout.

Every request counts, also those for a file's size and for headers that do not exist. Nothing is timed.
"""

import tempfile
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import encode, open_scene
from tests.storage.layouts import LAYOUTS
from tests.support.scenes import counts
from tests.support.servers import serve

WINDOW = Window(200, 200, 8, 8)


def measure(name: str, cube: np.ndarray) -> list[str]:
    """Give the cells of one layout's row."""
    with tempfile.TemporaryDirectory() as folder, serve(Path(folder)) as server:
        path = Path(folder, name)
        LAYOUTS[name](path, cube)

        def traffic() -> list[str]:
            cells = [str(len(server.requests)), f"{server.sent / 1e6:.1f}"]
            server.requests.clear()
            server.sent = 0
            return cells

        # With different queries they are different files, so the second finds nothing cached.
        encode(f"{server.url}/{name}?encode", Path(folder, "archive"))
        encoding = traffic()
        open_scene(f"{server.url}/{name}?window").read(WINDOW)
        return [f"`{name}`", f"{path.stat().st_size / 1e6:.1f}", *encoding, *traffic()]


def main() -> None:
    noise = np.random.default_rng(0).integers(-5, 5, (200, 512, 512), np.int16)
    cube = np.tile(counts(200, 128, 128), (1, 4, 4)) + noise
    print("| Layout | File, MB | Encode: requests | MB | Open and read 8 x 8 pixels: requests | MB |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in LAYOUTS:
        print(f"| {' | '.join(measure(name, cube))} |", flush=True)


if __name__ == "__main__":
    main()
