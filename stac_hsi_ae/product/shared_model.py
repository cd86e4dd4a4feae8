"""The model that a Collection's products share: training one for the codec, and rounding it for storage."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.codec.caching import cached_property
from stac_hsi_ae.codec.decoder import Decoder
from stac_hsi_ae.codec.fit.decoder import round_decoder
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.codec.fit.sample import SceneSample
from stac_hsi_ae.codec.fit.sizing import decoder_resolution, estimate_bits, hidden_width
from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.model.training import fit_pixels
from stac_hsi_ae.product.assets import naming, read_model_file
from stac_hsi_ae.product.format import as_perceptron, model_id
from stac_hsi_ae.product.sampling import EncodedSample, sample_scene
from stac_hsi_ae.scene.bands import wavelengths_of
from stac_hsi_ae.scene.base import Scene

# The codes must be useful alone. Yet each further one makes a product with a residual larger, since a COG
# stores it less compactly than the residual would.
LEAST_COMPONENTS = 4
_ITERATIONS = 15  # of training, where the residual makes up for what the model misses
_ITERATIONS_CODES_ONLY = 60  # where nothing does
_MAX_LINEAR_SIZE = 0.99  # as a share of the size with a network, whose codes say more and so win a tie
_MAX_ADDED_MSE = 0.003  # the share that rounding may add to the MSE of a model that the user gave
_HIDDEN_BITS_REFITTED = (
    6  # the resolution of hidden weights, where refitting the output layer makes up for it
)
_HIDDEN_BITS_GIVEN = 10  # where it is not refitted
_ENCODER_ID_DIGITS = 16  # hex digits of the encoder's SHA-256 in its file name


@dataclass(frozen=True)
class SharedModel:
    """A model in the two forms that a Collection stores.

    Attributes
    ----------
    model : Model
        The whole autoencoder, which adding scenes and searching need. It is the ``encoder`` asset.
    decoder : Decoder
        Its decoder with rounded weights, which decoding needs. It is the ``model`` asset.
    """

    model: Model
    decoder: Decoder

    @classmethod
    def read(cls, model_href: str, encoder_href: str) -> "SharedModel":
        """Read the two assets, and raise DamagedError if one is damaged or they do not fit together."""
        with naming("model", model_href):
            decoder = Decoder.from_bytes(read_model_file(model_href))
        with naming("encoder", encoder_href):
            model = Model.from_bytes(read_model_file(encoder_href))
            if (model.n_bands, model.n_components) != (decoder.n_bands, decoder.n_components):
                raise DamagedError(f"it does not belong to {storage.file_name(model_href)}")
        return cls(model, decoder)

    @property
    def id(self) -> str:
        """The id that Items record as ``hsi_ae:model``."""
        return model_id(self.decoder)

    def files(self) -> dict[str, tuple[str, bytes]]:
        """Give each asset's file name, which is made of its hash, and its content, by the asset's key."""
        return {"model": (f"{self.id}.hsm", self.decoder.data), "encoder": self._encoder_file}

    @cached_property
    def _encoder_file(self) -> tuple[str, bytes]:
        data = self.model.to_bytes()
        return f"{hashlib.sha256(data).hexdigest()[:_ENCODER_ID_DIGITS]}.npz", data


def prepare_model(
    scene: Scene, request: Request, *, model: Model | None = None, components: int | None = None
) -> tuple[SharedModel, EncodedSample]:
    """Round a given model for storage, or else train the one that makes the scene's product smallest.

    Parameters
    ----------
    scene : Scene
        The scene on whose sample the model is trained and rounded.
    request : Request
        The error that is asked for.
    model : Model, optional
        The user's model.
    components : int, optional
        The number of codes of a model that is trained here.

    Returns
    -------
    SharedModel
        The model.
    EncodedSample
        The scene's sample with that model's codes, for ``write_product``.
    """
    sample = sample_scene(scene, request)
    if model is not None:
        encoded = EncodedSample.of(sample, model)
        return SharedModel(model, _round_decoder(model, encoded, refit=False)), encoded

    if request.mode == "codes-only":
        if components is None:
            # Without a number of codes, training chooses one from the data.
            chosen = _fit(scene, sample, components=None, hidden=0, iterations=0).n_components
            components = max(chosen, LEAST_COMPONENTS)
        return _train(scene, sample, components, hidden_width(sample), _ITERATIONS_CODES_ONLY)

    n_codes = components or LEAST_COMPONENTS
    if not len(sample.coded):  # Every band is constant, so a network has nothing to learn.
        return _train(scene, sample, n_codes, hidden=0, iterations=_ITERATIONS)

    def train_and_measure(hidden: int) -> tuple[tuple[SharedModel, EncodedSample], float]:
        shared, encoded = _train(scene, sample, n_codes, hidden, _ITERATIONS)
        return (shared, encoded), estimate_bits(sample, shared.decoder, encoded.codes)

    (network, network_bits), (linear, linear_bits) = map_threads(train_and_measure, (hidden_width(sample), 0))
    return linear if linear_bits < _MAX_LINEAR_SIZE * network_bits else network


def _train(
    scene: Scene, sample: SceneSample, components: int, hidden: int, iterations: int
) -> tuple[SharedModel, EncodedSample]:
    """Train a model and round its decoder, which then serves in both of the model's assets."""
    model = _fit(scene, sample, components, hidden, iterations)
    encoded = EncodedSample.of(sample, model)
    decoder = _round_decoder(model, encoded, refit=True)
    return SharedModel(replace(model, decoder=as_perceptron(decoder, model.live)), decoder), encoded


def _fit(scene: Scene, sample: SceneSample, components: int | None, hidden: int, iterations: int) -> Model:
    values, usable = sample.pixels
    if not len(values):  # Even a constant scene needs a model, so one pixel of zeros stands in.
        values, usable = np.zeros((1, values.shape[1])), None
    model = fit_pixels(values, usable, n_components=components, hidden=hidden, max_iter=iterations).model
    return replace(model, wavelengths=wavelengths_of(scene), nodata=scene.meta.nodata)


def _round_decoder(model: Model, encoded: EncodedSample, refit: bool) -> Decoder:
    """Round a model's decoder as coarsely as pays on the sample.

    With ``refit``, its output layer is also fitted to the sample anew. Without, it keeps its function.
    """
    codes, network = encoded.codes, model.decoder
    values, usable = encoded.sample.pixels
    if not len(codes):
        codes, values, usable = np.zeros((1, model.n_components)), model.fill[None], None
    # This is the layout that ``as_perceptron`` takes apart again.
    hidden = np.vstack([network.hidden_bias, network.hidden_weights]).astype(np.float64)
    output = np.zeros((1 + model.n_components + hidden.shape[1], model.n_bands))
    output[:, model.live] = np.vstack([network.bias, network.linear, network.output_weights])

    errors = np.zeros(values.shape, np.result_type(values, np.float32))
    with np.errstate(invalid="ignore", over="ignore"):
        errors[:, model.live] = values[:, model.live] - network(codes.astype(errors.dtype))
    if usable is not None:
        errors[~usable] = 0
    step = decoder_resolution(encoded.sample, errors)
    if refit:
        return round_decoder(hidden, output, codes, step, _HIDDEN_BITS_REFITTED, errors)
    # Each row of weights adds one pixel's worth of error, and a given model may have many rows.
    step *= min(1, np.sqrt(_MAX_ADDED_MSE * len(codes) / len(output)))
    return round_decoder(hidden, output, codes, step, _HIDDEN_BITS_GIVEN)
