"""Which model a scene is encoded with. Scenes that one model suits share it, so that their codes compare."""

import posixpath
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from operator import itemgetter

import numpy as np

from stac_hsi_ae.catalog import listing
from stac_hsi_ae.catalog.collection import MODEL_ID, shared_models
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.catalog.writer import ArchiveWriter
from stac_hsi_ae.codec.fit.noise import fewest_pixels
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.codec.grid import CodeGrid
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.product.model_preparation import prepare_model
from stac_hsi_ae.product.rate_model import serves
from stac_hsi_ae.product.sampling import EncodedSample, pool_scenes, probe_scene, sample_scene
from stac_hsi_ae.product.shared_model import SharedModel
from stac_hsi_ae.product.suitability import Probe, repay_a_model
from stac_hsi_ae.scene.bands import compare_bands, wavelengths_of
from stac_hsi_ae.scene.base import Scene

_ITEM_LINK = ("item", ".json")  # the relation and the suffix of a Collection's link to one of its Items

# Models whose means differ by more than this factor hold other units, and cannot share a stretch.
_MAX_BRIGHTNESS_RATIO = 10

# Each job carries the models that it may choose from. A scene that none of so many suits goes back to the driver.
_MOST_OFFERED = 8

# Opens some scenes of the batch, the first time that it is called.
_Batch = Callable[[], list[Scene]]


@dataclass(frozen=True)
class Offer:
    """The models from which a worker may choose for itself, as ``ModelChooser`` would.

    Attributes
    ----------
    models : tuple of SharedModel
        In the order to try them.
    rules : _Rules or None
        Which of them a scene may have. Without rules, the driver has chosen the only one.
    noise_is_settled : frozenset of str
        The ids of those whose noise has been tried on a small scene of this run.
    """

    models: tuple[SharedModel, ...]
    rules: "_Rules | None" = None
    noise_is_settled: frozenset[str] = frozenset()

    @classmethod
    def of(cls, model: SharedModel) -> "Offer":
        """Offer the model that the driver has chosen for a scene."""
        return cls((model,))

    def first_suitable(self, scene: Scene) -> tuple[int | None, Probe | None]:
        """Give the position of the scene's model or, where the driver must decide, None and a probe for it."""
        if self.rules is None:
            return 0, None
        probe = probe_scene(scene)
        for number, shared in enumerate(self.models):
            if self.rules.allow(shared.model, scene) and (self.rules.is_given or _suits(shared, probe)):
                lacks_noise = self.rules.needs_pooled_noise(scene) and shared.id not in self.noise_is_settled
                # The driver gives a model its pictures' means when it first chooses it.
                if lacks_noise or shared.picture_means is None:
                    break
                return number, None
        return None, probe


@dataclass(frozen=True)
class _Rules:
    """What the user's options demand of a scene's model. ``is_given`` says that the user gave the model."""

    request: Request
    components: int | None
    is_given: bool

    def allow(self, model: Model, scene: Scene) -> bool:
        if self.is_given:
            return _compares(model, scene)
        has_codes = self.components in (None, model.n_components)
        if self.components and model.rmse and self.request.mode != "rmse":
            return False  # Naming the codes asks for them in the COG.
        return has_codes and _has_bands_of(model, scene) and serves(model, self.request, scene)

    def needs_pooled_noise(self, scene: Scene) -> bool:
        n_bands, height, width = scene.shape
        return self.request.mode == "noise" and height * width < fewest_pixels(n_bands)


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
        self._rules = _Rules(request, components, given is not None)
        self._candidates: list[SharedModel] = []
        self._stored: list[Model] = []  # those of the archive, the oldest first
        # By a model's id, the scene that this run made it for.
        self._made_for: dict[str, Probe] = {}
        self._batch_probes: list[Probe] = []
        # The ids of the models whose noise has been tried on a small scene of this run.
        self._noise_is_settled: set[str] = set()

    def reuse_models_of(self, archive: ArchiveWriter) -> None:
        """Make the models of an archive candidates, the latest first."""
        for assets in reversed(shared_models(archive.collection)):
            model_href = archive.store.href(posixpath.normpath(assets["model"]["href"]))
            encoder_href = archive.store.href(posixpath.normpath(assets["encoder"]["href"]))
            try:
                shared = SharedModel.read(model_href, encoder_href)
            except (DamagedError, FileNotFoundError):
                continue  # New scenes can do without it, and ``verify`` reports it.
            self._stored.insert(0, shared.model)
            if self._given is not None and self._given.to_bytes() != shared.model.to_bytes():
                continue
            if grid := shared.decoder.grid or _latest_grid(archive, shared):
                self._candidates.append(replace(shared, decoder=replace(shared.decoder, grid=grid)))

    def offer(self) -> Offer:
        """Give the first candidates. Later ones only ever follow them, so a worker's choice stays right."""
        return Offer(tuple(self._candidates[:_MOST_OFFERED]), self._rules, frozenset(self._noise_is_settled))

    def choose(
        self, scene: Scene, others: Iterable[Scene], probe: Probe | None = None
    ) -> tuple[SharedModel, EncodedSample | None]:
        """Take the first candidate that suits a scene, or else prepare a new one.

        Parameters
        ----------
        scene : Scene
            The scene to encode.
        others : iterable of Scene
            Scenes of the same batch to train on. It is iterated only where no model serves as it is.
        probe : Probe, optional
            The scene's ``probe_scene``, if a worker has drawn it.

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
        batch = cache(lambda: list(others))
        candidates = [shared for shared in self._candidates if self._rules.allow(shared.model, scene)]
        if candidates:
            found: SharedModel | None = candidates[0]
            if not self._given:
                found = self._suitable(candidates, probe or probe_scene(scene), batch)
            if found:
                return self._with_picture_means(self._with_noise(found, scene, batch), scene), None

        pool = pool_scenes(scene, batch())
        shared, encoded = prepare_model(
            pool,
            self._request,
            model=self._given,
            components=self._components,
            pooled_for=None if pool is scene else scene,
            is_successor=bool(candidates),
        )
        self._candidates.append(shared)
        shared = self._with_picture_means(shared, scene)
        if pool is scene:
            self._made_for[shared.id] = Probe.of(encoded.sample.tile.block)
            return shared, encoded
        self._made_for[shared.id] = probe or probe_scene(scene)
        self._noise_is_settled.add(shared.id)
        return shared, None

    def _with_picture_means(self, shared: SharedModel, scene: Scene) -> SharedModel:
        """Add the means of the oldest model of like scenes, so that their thumbnails share one stretch."""
        if shared.picture_means is not None:
            return shared
        own = shared.model
        for model in (*self._stored, *(each.model for each in self._candidates)):
            if _has_bands_of(model, scene):
                low, high = sorted(np.abs(each.fill[each.live]).mean() for each in (model, own))
                if high <= _MAX_BRIGHTNESS_RATIO * low:
                    return self._renew(shared, replace(shared, picture_means=model.fill))
        return self._renew(shared, replace(shared, picture_means=own.fill))

    def _suitable(self, candidates: list[SharedModel], probe: Probe, batch: _Batch) -> SharedModel | None:
        """Find the first model that suits a scene. Where a new one would not pay, the least bad will do."""
        usable = []
        for shared in candidates:
            if probe.can_use(shared.model, shared.grid):
                misfit = probe.misfit(shared.model, shared.grid)
                if misfit <= 1:
                    return shared
                usable.append((misfit, shared))
        if not usable:
            return None
        _, least_bad = min(usable, key=itemgetter(0))
        # Training on much the same scenes again would give much the same model.
        was_tried = any(
            probe.is_like(self._made_for[each.id]) for _, each in usable if each.id in self._made_for
        )
        return least_bad if was_tried or not self._would_repay_a_model(probe, batch) else None

    def _would_repay_a_model(self, probe: Probe, batch: _Batch) -> bool:
        """Tell whether a scene repays a model, alone or with those of its batch that are like it."""
        if repay_a_model([probe]):
            return True
        if not self._batch_probes:
            for other in batch():
                with suppress(HsiAeError, OSError):  # It fails in its own turn.
                    self._batch_probes.append(probe_scene(other))
        return repay_a_model([other for other in self._batch_probes if probe.is_like(other)])

    def _with_noise(self, shared: SharedModel, scene: Scene, batch: _Batch) -> SharedModel:
        """Give a model the noise of this run's small scenes, if it has none that serves the first of them."""
        if not self._rules.needs_pooled_noise(scene) or shared.id in self._noise_is_settled or not batch():
            return shared
        self._noise_is_settled.add(shared.id)
        if sample_scene(scene, self._request, shared.noise).curves:
            return shared
        noise = sample_scene(pool_scenes(scene, batch()), self._request).pooled_noise()
        return self._renew(shared, replace(shared, noise=noise or shared.noise))

    def _renew(self, shared: SharedModel, renewed: SharedModel) -> SharedModel:
        self._candidates = [renewed if each is shared else each for each in self._candidates]
        return renewed


def _suits(shared: SharedModel, probe: Probe) -> bool:
    return probe.can_use(shared.model, shared.grid) and probe.misfit(shared.model, shared.grid) <= 1


def _latest_grid(archive: ArchiveWriter, shared: SharedModel) -> CodeGrid | None:
    """Read the grid of the latest Item of a model that has none of its own, as those of version 1 have not."""
    for link in reversed(archive.collection["links"]):
        item_id, suffix = posixpath.splitext(posixpath.basename(str(link.get("href"))))
        found = listing.read_item(archive.store, item_id) if (link.get("rel"), suffix) == _ITEM_LINK else None
        if found and found.data and found.data["properties"][MODEL_ID] == shared.id:
            with suppress(KeyError, TypeError, ValueError, IndexError, ArithmeticError, DamagedError):
                return _grid_of(found.data["assets"]["codes"]["bands"], shared.decoder.n_components)
    return None


def _grid_of(bands: list[Json], n_components: int) -> CodeGrid:
    """Rebuild a grid from the Band objects of a codes asset, and raise an error if they do not describe one."""
    steps = [float(band.get("raster:scale", 1)) for band in bands]
    origins = [round(band.get("raster:offset", 0) / step) for band, step in zip(bands, steps, strict=True)]
    grid = CodeGrid(np.array(steps), np.array(origins), np.dtype(bands[0]["data_type"]))
    return CodeGrid.from_bytes(grid.to_bytes(), n_components)  # which checks every number


def _has_bands_of(model: Model, scene: Scene) -> bool:
    """Tell whether a model was trained on the bands that a scene has."""
    # ``compare_bands`` passes over unknown wavelengths. That suits a model that the user asked for, but
    # wavelengths on only one side are no evidence of the same bands.
    if any(model.wavelengths or ()) != bool(wavelengths_of(scene)):
        return False
    return _compares(model, scene)


def _compares(model: Model, scene: Scene) -> bool:
    try:
        compare_bands("the model", model.n_bands, model.wavelengths, scene)
    except HsiAeError:
        return False
    return True
