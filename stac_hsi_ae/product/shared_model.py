"""The model that a Collection's products share: training one for the codec, and rounding it for storage."""

import hashlib
import io
import math
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.codec.decoder import Decoder
from stac_hsi_ae.codec.fit.decoder import round_decoder
from stac_hsi_ae.codec.fit.grid import choose_grid
from stac_hsi_ae.codec.fit.planner import Planner
from stac_hsi_ae.codec.fit.pooled_noise import PooledNoise
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.codec.fit.sample import SceneSample
from stac_hsi_ae.codec.fit.sizing import decoder_resolution, estimate_bits, hidden_width
from stac_hsi_ae.codec.grid import CodeGrid
from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.model.training import TrainResult, fit_pixels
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
_HIDDEN_BITS_REFITTED = 6  # the resolution of hidden weights, where the output layer is refitted to them
_HIDDEN_BITS_GIVEN = 10  # where it is not refitted
_ENCODER_ID_DIGITS = 16  # hex digits of the encoder's SHA-256 in its file name
_NOISE_MEMBER = "noise.bin"  # of the encoder's .npz, which readers of the autoencoder pass over
# Codes of one byte span this multiple of the sample's range where they can, which leaves room for later scenes.
_BYTE_HEADROOM = 1.5
# Scenes of up to this many pixels share a correction stage. Larger ones repay one that is fitted to each.
_MOST_PIXELS_TO_SHARE = 4096


@dataclass(frozen=True, eq=False)
class SharedModel:
    """A model in the two forms that a Collection stores.

    Attributes
    ----------
    model : Model
        The whole autoencoder, which adding scenes and searching need.
    decoder : Decoder
        Its decoder with rounded weights, which decoding needs. It is the ``model`` asset.
    noise : PooledNoise or None
        The noise for scenes that are too small to measure their own.
    encoder_file : bytes
        The ``encoder`` asset: the autoencoder, and the noise of the scenes that it was made on.
    picture_means : ndarray of shape (n_bands,), or None
        The band means by which thumbnails are stretched. They are not stored.
    """

    model: Model
    decoder: Decoder
    noise: PooledNoise | None
    encoder_file: bytes = field(repr=False)
    picture_means: np.ndarray | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, model: Model, decoder: Decoder, noise: PooledNoise | None = None) -> "SharedModel":
        """Serialise a new model, once for all the workers that it is sent to."""
        file = io.BytesIO(model.to_bytes())
        if noise:
            with zipfile.ZipFile(file, "a") as archive:
                archive.writestr(zipfile.ZipInfo(_NOISE_MEMBER), noise.to_bytes())
        return cls(model, Decoder.from_bytes(decoder.data), noise, file.getvalue())

    @classmethod
    def read(cls, model_href: str, encoder_href: str) -> "SharedModel":
        """Read the two assets, and raise DamagedError if one is damaged or they do not fit together."""
        with naming("model", model_href):
            decoder = Decoder.from_bytes(read_model_file(model_href))
        with naming("encoder", encoder_href):
            encoder_file = read_model_file(encoder_href)
            model = Model.from_bytes(encoder_file)
            if (model.n_bands, model.n_components) != (decoder.n_bands, decoder.n_components):
                raise DamagedError(f"it does not belong to {storage.file_name(model_href)}")
            return cls(model, decoder, _read_noise(encoder_file, model.n_bands), encoder_file)

    @property
    def id(self) -> str:
        """The id that Items record as ``hsi_ae:model``."""
        return model_id(self.decoder)

    @property
    def grid(self) -> CodeGrid:
        """The quantiser of the codes. A model of version 1 must be given one before it encodes."""
        assert self.decoder.grid is not None
        return self.decoder.grid

    def files(self) -> dict[str, tuple[str, bytes]]:
        """Give each asset's file name, which is made of its hash, and its content, by the asset's key."""
        encoder_id = hashlib.sha256(self.encoder_file).hexdigest()[:_ENCODER_ID_DIGITS]
        return {
            "model": (f"{self.id}.hsm", self.decoder.data),
            "encoder": (f"{encoder_id}.npz", self.encoder_file),
        }


class _Rounded(NamedTuple):
    """A model with its rounded decoder, the grid of its codes, and the codes of the sample."""

    model: Model
    decoder: Decoder
    grid: CodeGrid
    encoded: EncodedSample


def prepare_model(
    scene: Scene,
    request: Request,
    *,
    model: Model | None = None,
    components: int | None = None,
    pooled_for: Scene | None = None,
    is_successor: bool = False,
) -> tuple[SharedModel, EncodedSample]:
    """Round a given model for storage, or else train the one that makes the scene's product smallest.

    Parameters
    ----------
    scene : Scene
        The scene on whose sample the model is trained and rounded, and its grid is chosen.
    request : Request
        The error that is asked for.
    model : Model, optional
        The user's model.
    components : int, optional
        The number of codes of a model that is trained here.
    pooled_for : Scene, optional
        If ``scene`` is a pool of several, the one of them that is to be encoded.
    is_successor : bool, default=False
        Whether the archive has a model of these bands already, which does not suit. The codes are then
        wider than bytes, so that no third model is needed for their range alone.

    Returns
    -------
    SharedModel
        The model.
    EncodedSample
        The scene's sample with that model's codes, for ``write_product``.
    """
    sample = sample_scene(scene, request, is_pool=pooled_for is not None)
    if model is None:
        byte_headrooms = () if is_successor else _byte_headrooms(sample, is_pool=pooled_for is not None)
        model, decoder, grid, encoded = _train_smallest(scene, sample, components, byte_headrooms)
    else:
        encoded = EncodedSample.of(sample, model)
        decoder = _round_decoder(model, encoded, refit=False)
        # No other model can take over from a given one, so its codes are never bytes.
        grid = choose_grid(sample, decoder, encoded.codes)
    correction = None
    if sample.is_bounded and pooled_for and math.prod(pooled_for.shape[1:]) <= _MOST_PIXELS_TO_SHARE:
        correction = Planner(sample, decoder, grid, encoded.stored_codes(grid)).correction()
    decoder = replace(decoder, grid=grid, correction=correction)
    return SharedModel.of(model, decoder, sample.pooled_noise()), encoded


def _byte_headrooms(sample: SceneSample, is_pool: bool) -> tuple[float, ...]:
    """List the multiples of their range that the codes may span as bytes, for ``choose_grid``.

    Bytes are smaller than wider codes, but pixels outside the sample may leave their range.
    """
    if is_pool and not sample.is_bounded:  # The codes are then much of each product.
        return (_BYTE_HEADROOM,)
    return (_BYTE_HEADROOM, 1) if sample.is_whole_scene else ()


def _train_smallest(
    scene: Scene, sample: SceneSample, components: int | None, byte_headrooms: Sequence[float]
) -> _Rounded:
    """Train a network, and where there is a residual also a linear model, and take the one that is smaller."""
    train = partial(_train, scene, sample, byte_headrooms)
    if sample.request.mode == "codes-only":
        if components is None:
            # Without a number of codes, training chooses one from the data.
            chosen = _fit(sample, components=None, hidden=0, iterations=0).model.n_components
            components = max(chosen, LEAST_COMPONENTS)
        return train(components, hidden_width(sample), _ITERATIONS_CODES_ONLY)

    n_codes = components or LEAST_COMPONENTS
    if not len(sample.coded):  # Every band is constant, so a network has nothing to learn.
        return train(n_codes, hidden=0, iterations=_ITERATIONS)

    def train_and_measure(hidden: int) -> tuple[_Rounded, float]:
        rounded = train(n_codes, hidden, _ITERATIONS)
        return rounded, estimate_bits(sample, rounded.decoder, rounded.grid, rounded.encoded.codes)

    (network, network_bits), (linear, linear_bits) = map_threads(train_and_measure, (hidden_width(sample), 0))
    return linear if linear_bits < _MAX_LINEAR_SIZE * network_bits else network


def _train(
    scene: Scene,
    sample: SceneSample,
    byte_headrooms: Sequence[float],
    components: int,
    hidden: int,
    iterations: int,
) -> _Rounded:
    """Train a model and round its decoder, which then serves in both of the model's assets."""
    result = _fit(sample, components, hidden, iterations)
    model = replace(result.model, wavelengths=wavelengths_of(scene), nodata=scene.meta.nodata)
    encoded = EncodedSample.of(sample, model)
    decoder = _round_decoder(model, encoded, refit=True)
    grid = choose_grid(sample, decoder, encoded.codes, result.scale, byte_headrooms)
    return _Rounded(replace(model, decoder=as_perceptron(decoder, model.live)), decoder, grid, encoded)


def _fit(sample: SceneSample, components: int | None, hidden: int, iterations: int) -> TrainResult:
    values, usable = sample.pixels
    if not len(values):  # Even a constant scene needs a model, so one pixel of zeros stands in.
        values, usable = np.zeros((1, values.shape[1])), None
    # Under a bound the residual settles the error, so the codes can be made for use as features.
    scaling = "noise" if sample.is_bounded else None
    return fit_pixels(
        values, usable, n_components=components, hidden=hidden, max_iter=iterations, scaling=scaling
    )


def _read_noise(encoder_file: bytes, n_bands: int) -> PooledNoise | None:
    """Read the noise from a file that ``Model.from_bytes`` has accepted, if it holds any."""
    with zipfile.ZipFile(io.BytesIO(encoder_file)) as archive:
        if _NOISE_MEMBER not in archive.namelist():
            return None
        try:
            return PooledNoise.from_bytes(archive.read(_NOISE_MEMBER), n_bands)
        except (zipfile.BadZipFile, EOFError, RuntimeError) as error:
            raise DamagedError(f"its noise cannot be read ({error})") from error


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
