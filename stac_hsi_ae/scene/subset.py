"""A part of a scene as a scene of its own."""

from collections.abc import Sequence

import numpy as np
import xxhash
from rasterio.windows import Window

from stac_hsi_ae.scene import windows
from stac_hsi_ae.scene.base import Scene


class Subset(Scene):
    """A window and some bands of another scene, with the georeferencing moved to match.

    Parameters
    ----------
    scene : Scene
        The scene to read from.
    window : rasterio.windows.Window, optional
        Whole pixels inside ``scene``. By default, all of it.
    bands : sequence of int, optional
        Band indices of ``scene``, counted from 0. By default, all bands.
    """

    def __init__(
        self, scene: Scene, window: Window | None = None, bands: Sequence[int] | None = None
    ) -> None:
        self._scene = scene
        self._window = scene.checked_window(window)
        self._bands = scene.checked_bands(bands)
        not_kept = list(scene.not_kept)
        if dropped := scene.shape[0] - len(set(self._bands)):
            not_kept.append(f"{dropped} bands that were not chosen")
        indices = {band: index for index, band in enumerate(self._bands)}
        is_whole = self._window == scene.checked_window(None)
        super().__init__(
            scene.meta.window(self._window, self._bands),
            scene.name,
            scene.href,
            files=scene.files,
            cube_files=[cube.renumbered(indices) for cube in scene.cube_files] if is_whole else (),
            companion_files=dict(scene.companion_files),
            not_kept=not_kept,
            block_shape=scene.block_shape,
        )

    @property
    def whole(self) -> Scene:
        """The scene that this is a part of."""
        return self._scene

    def inherited_error(self) -> np.ndarray | None:
        """Give the other scene's inherited error for the chosen bands."""
        errors = self._scene.inherited_error()
        return None if errors is None else errors[self._bands]

    def fingerprint(self) -> str:
        """Combine the other scene's fingerprint with the window and the bands."""
        return xxhash.xxh3_128_hexdigest(f"{self._scene.fingerprint()} {self._window} {self._bands}".encode())

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        chosen = [self._bands[band] for band in bands]
        return self._scene.read(windows.absolute_window(window, self._window), chosen)

    def _read_mask(self, window: Window) -> np.ndarray | None:
        return self._scene.read_mask(windows.absolute_window(window, self._window))

    def _extracted_companions(self) -> dict[str, str]:
        return self._scene._extracted_companions()
