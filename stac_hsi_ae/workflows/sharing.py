"""Which model a scene is encoded with: scenes with the same bands share one, so that their codes compare."""

import posixpath

from stac_hsi_ae.catalog.archive import Archive
from stac_hsi_ae.catalog.collection import shared_models
from stac_hsi_ae.codec.request import Request
from stac_hsi_ae.engine import Engine
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.workflows.models import check_bands
from stac_hsi_ae.workflows.shared_model import SharedModel, prepare_model


class Models:
    def __init__(self, request: Request, given: Model | None, components: int | None, engine: Engine) -> None:
        self._request, self._given, self._components, self._engine = request, given, components, engine
        self._known: list[SharedModel] = []

    def adopt(self, archive: Archive) -> None:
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

    def choose(self, scene: Scene) -> SharedModel:
        if self._given:
            check_bands(self._given, scene)
        if (self._components or 0) > scene.shape[0]:
            raise HsiAeError(
                f"{self._components} components are more than the {scene.shape[0]} bands of {scene.name}"
            )
        for shared in self._known:
            if self._components in (None, shared.model.n_components) and _has_bands_of(shared.model, scene):
                return shared
        shared = prepare_model(
            scene, self._request, model=self._given, components=self._components, engine=self._engine
        )
        self._known.append(shared)
        return shared


def _has_bands_of(model: Model, scene: Scene) -> bool:
    # A model without wavelengths is accepted when it is asked for, but is no evidence of the same bands.
    if any(model.wavelengths or ()) != any(band.wavelength for band in scene.meta.bands):
        return False
    try:
        check_bands(model, scene)
    except HsiAeError:
        return False
    return True
