"""The model that a Collection's products share, in the two files that hold it."""

import hashlib
import io
import pickle
import zipfile
from dataclasses import dataclass, field, fields
from functools import lru_cache

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.codec.caching import cached_property
from stac_hsi_ae.codec.decoder import Decoder
from stac_hsi_ae.codec.fit.pooled_noise import PooledNoise
from stac_hsi_ae.codec.grid import CodeGrid
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.product.assets import naming, read_model_file
from stac_hsi_ae.product.format import model_id

_ENCODER_ID_DIGITS = 16  # hex digits of the encoder's SHA-256 in its file name
_MODELS_KEPT = 16  # by a worker, with what it has computed of them: more than one job is offered
_NOISE_MEMBER = "noise.bin"  # of the encoder's .npz, which readers of the autoencoder pass over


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

    def __reduce__(self) -> tuple[object, ...]:
        """Travel as bytes that are made once, and that a worker which has seen them need not unpickle again."""
        return _unpickled, (self._pickled,)

    @cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps([getattr(self, each.name) for each in fields(self)])

    @cached_property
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


@lru_cache(maxsize=_MODELS_KEPT)
def _unpickled(data: bytes) -> SharedModel:
    return SharedModel(*pickle.loads(data))


def _read_noise(encoder_file: bytes, n_bands: int) -> PooledNoise | None:
    """Read the noise from a file that ``Model.from_bytes`` has accepted, if it holds any."""
    with zipfile.ZipFile(io.BytesIO(encoder_file)) as archive:
        if _NOISE_MEMBER not in archive.namelist():
            return None
        try:
            return PooledNoise.from_bytes(archive.read(_NOISE_MEMBER), n_bands)
        except (zipfile.BadZipFile, EOFError, RuntimeError) as error:
            raise DamagedError(f"its noise cannot be read ({error})") from error
