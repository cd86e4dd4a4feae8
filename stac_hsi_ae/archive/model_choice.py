"""Which model a scene is encoded with: scenes with the same bands share one, so that their codes compare."""

import posixpath
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.catalog.collection import shared_models
from stac_hsi_ae.catalog.writer import ArchiveWriter
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.product.shared_model import SharedModel, prepare_model
from stac_hsi_ae.scene.bands import compare_bands, wavelengths_of
from stac_hsi_ae.scene.base import ArrayScene, Scene

_SIDE = 96  # of the part of each scene in a pooled sample


class Models:
    def __init__(self, request: Request, given: Model | None, components: int | None) -> None:
        self._request, self._given, self._components = request, given, components
        self._known: list[SharedModel] = []

    def adopt(self, archive: ArchiveWriter) -> None:
        """Reuse the Collection's models. One that is damaged is passed over; ``verify`` reports it."""
        for assets in reversed(shared_models(archive.collection)):
            hrefs = (
                archive.store.href(posixpath.normpath(assets[key]["href"])) for key in ("model", "encoder")
            )
            try:
                shared = SharedModel.read(*hrefs)
            except (DamagedError, FileNotFoundError):
                continue
            if self._given is None or self._given.to_bytes() == shared.model.to_bytes():
                self._known.append(shared)

    def choose(self, scene: Scene, others: Iterable[Scene]) -> SharedModel:
        """``others`` are opened only when a model must be trained."""
        if self._given:
            compare_bands("the model", self._given.n_bands, self._given.wavelengths, scene)
        if (self._components or 0) > scene.shape[0]:
            raise HsiAeError(
                f"{self._components} components are more than the {scene.shape[0]} bands of {scene.name}"
            )
        for shared in self._known:
            if self._components in (None, shared.model.n_components) and _has_bands_of(shared.model, scene):
                return shared
        sample = scene if self._given else _pooled(scene, others)
        shared = prepare_model(sample, self._request, model=self._given, components=self._components)
        self._known.append(shared)
        return shared


def _pooled(scene: Scene, others: Iterable[Scene]) -> Scene:
    """The middles of a batch's like scenes, one below another: one small scene shows few materials."""
    width, blocks, masks = min(scene.meta.width, _SIDE), [], []
    for other in others:
        meta, height = other.meta, min(other.meta.height, _SIDE)
        if (meta.dtype, str(meta.nodata)) != (scene.meta.dtype, str(scene.meta.nodata)) or meta.width < width:
            continue
        with suppress(HsiAeError, OSError):  # it fails in its own turn
            compare_bands(scene.name, scene.shape[0], wavelengths_of(scene), other)
            window = Window((meta.width - width) // 2, (meta.height - height) // 2, width, height)
            block, mask = other.read(window), other.read_mask(window)
            valid = other.block_of(block, mask).valid
            if valid is None or valid.any():
                blocks.append(block)
                masks.append(np.ones((height, width), bool) if mask is None else mask)
    if len(blocks) < 2:
        return scene
    samples, mask = np.concatenate(blocks, axis=1), np.concatenate(masks)
    meta = replace(scene.meta, height=len(mask), width=width)
    return ArrayScene(samples, meta, None if mask.all() else mask, scene.name)


def _has_bands_of(model: Model, scene: Scene) -> bool:
    # A model without wavelengths is accepted when it is asked for, but is no evidence of the same bands.
    if any(model.wavelengths or ()) != bool(wavelengths_of(scene)):
        return False
    try:
        compare_bands("the model", model.n_bands, model.wavelengths, scene)
    except HsiAeError:
        return False
    return True
