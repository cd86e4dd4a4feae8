"""The model that a Collection's products share, and the encoder's choice of its size."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.codec.decoder import Decoder, round_decoder
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.codec.fit.sample import SceneSample
from stac_hsi_ae.codec.fit.sizing import decoder_resolution, estimate_bits, hidden_width
from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.model.portable import MAX_MODEL_BYTES, Model
from stac_hsi_ae.model.training import fit_pixels
from stac_hsi_ae.product.assets import float_decoder, model_id, naming, read_asset
from stac_hsi_ae.product.sampling import study_scene
from stac_hsi_ae.scene.bands import wavelengths_of
from stac_hsi_ae.scene.base import Scene

# Codes must be useful alone. With a residual, every further code makes the product larger: a COG codes it worse.
LEAST_COMPONENTS = 4
_ROUNDING_MAY_ADD = 0.003  # to the MSE of a model that the user gave
_ITERATIONS = 15
_ITERATIONS_CODES_ONLY = 60
_LINEAR_MUST_SAVE = 0.99  # the network's codes say more, so a tie goes to it


@dataclass(frozen=True)
class SharedModel:
    """``decoder`` is what products need. ``model`` also encodes, to add scenes and to search."""

    model: Model
    decoder: Decoder

    @cached_property
    def _encoder_data(self) -> bytes:
        return self.model.to_bytes()

    @property
    def id(self) -> str:
        return model_id(self.decoder)

    def files(self) -> dict[str, tuple[str, bytes]]:
        """By asset key: a file name made of the content's hash, and the content."""
        encoder_id = hashlib.sha256(self._encoder_data).hexdigest()[:16]
        return {
            "model": (f"{self.id}.hsm", self.decoder.data),
            "encoder": (f"{encoder_id}.npz", self._encoder_data),
        }

    @classmethod
    def read(cls, model_href: str, encoder_href: str) -> "SharedModel":
        with naming("model", model_href):
            decoder = Decoder.from_bytes(read_asset(model_href, MAX_MODEL_BYTES))
        with naming("encoder", encoder_href):
            model = Model.from_bytes(read_asset(encoder_href, MAX_MODEL_BYTES))
            if (model.n_bands, model.n_components) != (decoder.n_bands, decoder.n_components):
                raise DamagedError(f"it does not belong to {storage.file_name(model_href)}")
        return cls(model, decoder)


def sample_codes(model: Model, study: SceneSample) -> np.ndarray:
    """Float codes (pixel, code) of the sample's coded pixels."""
    return model.transform(*study.pixels).astype(np.float64)


def _share(model: Model, study: SceneSample, refit: bool) -> SharedModel:
    """Round the decoder. One that the user gave keeps its function; our own is first refitted to the sample."""
    codes, mapping, (values, usable) = sample_codes(model, study), model.decoder, study.pixels
    if not len(codes):
        codes, values, usable = np.zeros((1, model.n_components)), model.fill[None], None
    hidden = np.vstack([mapping.hidden_bias, mapping.hidden_weights]).astype(np.float64)
    output = np.zeros((1 + model.n_components + hidden.shape[1], model.n_bands))
    output[:, model.live] = np.vstack([mapping.bias, mapping.linear, mapping.output_weights])
    errors = np.zeros(values.shape, np.result_type(values, np.float32))
    with np.errstate(invalid="ignore", over="ignore"):
        errors[:, model.live] = values[:, model.live] - mapping(codes.astype(errors.dtype))
    if usable is not None:
        errors[~usable] = 0
    step = decoder_resolution(study, errors)
    if not refit:
        # Each row of weights adds one pixel's worth of error, and a given model may have many rows.
        step *= min(1, np.sqrt(_ROUNDING_MAY_ADD * len(codes) / len(output)))
    decoder = round_decoder(hidden, output, codes, step, 6 if refit else 10, errors if refit else None)
    return SharedModel(
        replace(model, decoder=float_decoder(decoder, model.live)) if refit else model, decoder
    )


def _train(scene: Scene, study: SceneSample, components: int | None, hidden: int, iterations: int) -> Model:
    values, usable = study.pixels
    if not len(values):
        values, usable = np.zeros((1, values.shape[1])), None
    model = fit_pixels(values, usable, n_components=components, hidden=hidden, max_iter=iterations).model
    return replace(model, wavelengths=wavelengths_of(scene), nodata=scene.meta.nodata)


def prepare_model(
    scene: Scene, request: Request, *, model: Model | None = None, components: int | None = None
) -> SharedModel:
    """Round the given model for storage, or train on the scene's sample the one that makes it smallest."""
    study = study_scene(scene, request, keep=True)
    if model is not None:
        return _share(model, study, refit=False)
    if request.mode == "codes-only":
        components = components or max(_train(scene, study, None, 0, 0).n_components, LEAST_COMPONENTS)
        return _share(
            _train(scene, study, components, hidden_width(study), _ITERATIONS_CODES_ONLY), study, refit=True
        )

    def candidate(hidden: int) -> tuple[SharedModel, float]:
        shared = _share(
            _train(scene, study, components or LEAST_COMPONENTS, hidden, _ITERATIONS), study, refit=True
        )
        codes = sample_codes(shared.model, study)
        return shared, estimate_bits(study, shared.decoder, codes) if len(codes) else hidden

    (network, network_bits), (linear, linear_bits) = map_threads(candidate, (hidden_width(study), 0))
    return linear if linear_bits < _LINEAR_MUST_SAVE * network_bits else network
