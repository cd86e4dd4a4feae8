"""Which model a scene is encoded with. Scenes with the same bands share one, so that their codes compare."""

import posixpath
from collections.abc import Iterable

from stac_hsi_ae.catalog.collection import shared_models
from stac_hsi_ae.catalog.writer import ArchiveWriter
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.product.sampling import EncodedSample, pool_scenes
from stac_hsi_ae.product.shared_model import SharedModel, prepare_model
from stac_hsi_ae.scene.bands import compare_bands, wavelengths_of
from stac_hsi_ae.scene.base import Scene


class ModelChooser:
    """Chooses the model for each scene of one run, and remembers it for the scenes that follow.

    Parameters
    ----------
    request : Request
        The error that is asked for.
    given : Model or None
        The user's model, with which every scene must then be encoded.
    components : int or None
        The number of codes that the user asked for.
    """

    def __init__(self, request: Request, given: Model | None, components: int | None) -> None:
        self._request = request
        self._given = given
        self._components = components
        self._candidates: list[SharedModel] = []

    def reuse_models_of(self, archive: ArchiveWriter) -> None:
        """Make the models of an archive candidates, the latest first."""
        for assets in reversed(shared_models(archive.collection)):
            model_href = archive.store.href(posixpath.normpath(assets["model"]["href"]))
            encoder_href = archive.store.href(posixpath.normpath(assets["encoder"]["href"]))
            try:
                shared = SharedModel.read(model_href, encoder_href)
            except (DamagedError, FileNotFoundError):
                continue  # New scenes can do without it, and ``verify`` reports it.
            if self._given is None or self._given.to_bytes() == shared.model.to_bytes():
                self._candidates.append(shared)

    def choose(self, scene: Scene, others: Iterable[Scene]) -> tuple[SharedModel, EncodedSample | None]:
        """Take the first candidate that suits a scene, or else prepare a new one.

        Parameters
        ----------
        scene : Scene
            The scene to encode.
        others : iterable of Scene
            Scenes of the same batch to train on. It is iterated only if a model is trained.

        Returns
        -------
        SharedModel
            The model.
        EncodedSample or None
            The scene's sample, if it was drawn on the way, so that writing need not draw it again.
        """
        if self._given is not None:
            compare_bands("the model", self._given.n_bands, self._given.wavelengths, scene)
        if self._components is not None and self._components > scene.shape[0]:
            raise HsiAeError(
                f"{self._components} components are more than the {scene.shape[0]} bands of {scene.name}"
            )
        for shared in self._candidates:
            if self._components in (None, shared.model.n_components) and _has_bands_of(shared.model, scene):
                return shared, None
        training_scene = pool_scenes(scene, others) if self._given is None else scene
        shared, encoded_sample = prepare_model(
            training_scene, self._request, model=self._given, components=self._components
        )
        self._candidates.append(shared)
        return shared, encoded_sample if training_scene is scene else None


def _has_bands_of(model: Model, scene: Scene) -> bool:
    """Tell whether a model was trained on the bands that a scene has."""
    # ``compare_bands`` passes over unknown wavelengths. That suits a model that the user asked for, but
    # wavelengths on only one side are no evidence of the same bands.
    if any(model.wavelengths or ()) != bool(wavelengths_of(scene)):
        return False
    try:
        compare_bands("the model", model.n_bands, model.wavelengths, scene)
    except HsiAeError:
        return False
    return True
