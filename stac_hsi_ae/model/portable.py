"""A trained model as plain arrays: what is saved, shipped and handed to the codec.

A logged MLflow model carries this module and the three that it imports, so they may need only NumPy.
"""

import io
import json
import math
import os
import zipfile
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.model.imputation import MAX_RANK, impute
from stac_hsi_ae.pixels.validity import valid_samples

FORMAT = "stac-hsi-ae model"
FORMAT_VERSION = 1
# These limits bound the memory that reading a model from someone else can take.
MAX_BANDS = 4096
MAX_HIDDEN = 4096
MAX_MODEL_BYTES = 256 << 20
_MAX_HEADER_BYTES = 1 << 20

_PIXELS_AT_ONCE = 512  # the products of this many pixels stay in the processor's cache
_FLOAT32_RANGE = (1e-18, 1e18)  # the product of two such magnitudes is still a normal float32
_WEIGHTS = ("linear", "bias", "hidden_weights", "hidden_bias", "output_weights")
# What zipfile, NumPy and json raise on bytes that are not a model.
_MALFORMED = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    OSError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
)


@dataclass(frozen=True, eq=False)
class Perceptron:
    """A network with one hidden layer and a linear path around it.

    It computes ``x @ linear + bias + relu(x @ hidden_weights + hidden_bias) @ output_weights``.

    Attributes
    ----------
    linear : ndarray of shape (n_inputs, n_outputs)
    bias : ndarray of shape (n_outputs,)
    hidden_weights : ndarray of shape (n_inputs, n_hidden)
        There may be no hidden units.
    hidden_bias : ndarray of shape (n_hidden,)
    output_weights : ndarray of shape (n_hidden, n_outputs)
    rectified : bool
        Whether a last ReLU follows.
    """

    linear: np.ndarray
    bias: np.ndarray
    hidden_weights: np.ndarray
    hidden_bias: np.ndarray
    output_weights: np.ndarray
    rectified: bool = False

    @classmethod
    def affine(cls, linear: np.ndarray, bias: np.ndarray) -> "Perceptron":
        """Make the perceptron ``x @ linear + bias``, which has no hidden units."""
        empty = np.zeros(0, linear.dtype)
        return cls(linear, bias, empty.reshape(len(linear), 0), empty, empty.reshape(0, len(bias)))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Map (n, n_inputs) to (n, n_outputs), in float32 where that type holds ``x`` and the weights."""
        dtype = np.result_type(x, self.linear, self.hidden_weights, self.output_weights)
        x = x.astype(dtype, copy=False)
        y = x @ self.linear
        if len(self.hidden_bias):
            hidden = x @ self.hidden_weights
            hidden += self.hidden_bias.astype(dtype)
            y += np.maximum(hidden, 0, out=hidden) @ self.output_weights
        y += self.bias.astype(dtype)
        return np.maximum(y, 0, out=y) if self.rectified else y

    def prepend_affine(self, matrix: np.ndarray | None, offset: np.ndarray) -> "Perceptron":
        """Make the perceptron ``x -> self(x @ matrix + offset)``. A matrix of None is the identity."""
        offset = offset.astype(np.float64)
        return replace(
            self,
            linear=self.linear if matrix is None else matrix @ self.linear,
            bias=self.bias + offset @ self.linear,
            hidden_weights=self.hidden_weights if matrix is None else matrix @ self.hidden_weights,
            hidden_bias=self.hidden_bias + offset @ self.hidden_weights,
        )

    def append_affine(self, matrix: np.ndarray, offset: np.ndarray) -> "Perceptron":
        """Make the perceptron ``x -> self(x) @ matrix + offset``. This one must not be rectified."""
        return replace(
            self,
            linear=self.linear @ matrix,
            bias=self.bias @ matrix + offset,
            output_weights=self.output_weights @ matrix,
        )

    def to_float32(self) -> "Perceptron":
        """Round the matrices to float32, unless their magnitudes come near that type's limits."""
        smallest, largest = _FLOAT32_RANGE
        matrices = (self.linear, self.hidden_weights, self.output_weights)
        if not all(smallest < np.abs(matrix).max() < largest for matrix in matrices if matrix.any()):
            return self
        linear, hidden_weights, output_weights = (matrix.astype(np.float32) for matrix in matrices)
        return replace(self, linear=linear, hidden_weights=hidden_weights, output_weights=output_weights)


@dataclass(frozen=True, eq=False)
class Model:
    """A map from pixels as stored to codes and back, with every scaling and rotation folded into its weights.

    Attributes
    ----------
    encoder : Perceptron
        Maps the live bands to codes.
    decoder : Perceptron
        Maps codes to the live bands.
    n_bands : int
        The number of bands, live or not.
    live : ndarray of int of shape (n_live,)
        The indices of the live bands, rising.
    fill : ndarray of shape (n_bands,)
        The mean of each live band, and the value that each other band decodes to.
    loadings : ndarray of shape (n_live, rank)
        How the live bands vary together, from which missing samples are estimated.
    wavelengths : tuple of float or None, or None
        The centre of each band in µm, where it is known.
    nodata : float or None
        A value that marks missing samples.
    rmse : float or None
        The RMSE in stored units for which the model was trained with a rate term, if it was.
    """

    encoder: Perceptron
    decoder: Perceptron
    n_bands: int
    live: np.ndarray
    fill: np.ndarray
    loadings: np.ndarray
    wavelengths: tuple[float | None, ...] | None = None
    nodata: float | None = None
    rmse: float | None = None

    @property
    def n_components(self) -> int:
        """The number of codes."""
        return len(self.encoder.bias)

    @cached_property
    def origin(self) -> dict[str, str]:
        """Where in MLflow it was loaded from, as fields of an Item. A saved or a changed copy has none."""
        return {}

    def transform(self, pixels: np.ndarray, valid: np.ndarray | Literal[True] | None = None) -> np.ndarray:
        """Turn pixels into codes. Missing samples are estimated from the rest of their pixel.

        Parameters
        ----------
        pixels : ndarray of shape (n_pixels, n_bands)
            Values as stored.
        valid : ndarray of bool in the same shape, or True, optional
            Which samples are valid, or True for all. By default all are but NaN, infinity and the model's ``nodata``.

        Returns
        -------
        ndarray of shape (n_pixels, n_components)
            The codes, in float32 where that type holds the pixels and the weights.
        """
        _check_width(pixels, self.n_bands, "bands")
        dtype = np.result_type(pixels, self.encoder.linear)
        # Subtracting the mean first keeps float32 products accurate for bands that lie far from zero.
        centre, encoder = self._centred_encoder
        centre = centre.astype(dtype)
        codes = np.empty((len(pixels), self.n_components), dtype)
        for start in range(0, len(pixels), _PIXELS_AT_ONCE):
            rows = slice(start, start + _PIXELS_AT_ONCE)
            values = pixels[rows, self._live_index]
            if valid is None:
                known = valid_samples(values, self.nodata)
            else:
                known = None if valid is True else valid[rows, self._live_index]
            with np.errstate(over="ignore", invalid="ignore"):
                centred = values.astype(dtype)
                centred -= centre
            if known is not None and not known.all():
                impute(centred, known, self.loadings)
            codes[rows] = encoder(centred)
        return codes

    def inverse_transform(self, codes: np.ndarray) -> np.ndarray:
        """Turn codes back into pixels.

        Parameters
        ----------
        codes : ndarray of shape (n_pixels, n_components)
            The codes.

        Returns
        -------
        ndarray of shape (n_pixels, n_bands)
            Floats in stored units.
        """
        _check_width(codes, self.n_components, "codes")
        decoded = self.decoder(codes)
        if len(self.live) == self.n_bands:
            return decoded
        pixels = np.empty((len(codes), self.n_bands), decoded.dtype)
        with np.errstate(over="ignore"):
            pixels[:] = self.fill
        pixels[:, self.live] = decoded
        return pixels

    def squared_error(self, pixels: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
        """Measure how well pixels are reconstructed.

        Parameters
        ----------
        pixels, valid
            As for ``transform``.

        Returns
        -------
        ndarray of shape (2,)
            The sum of squared errors over the valid samples of the live bands, and their number.
        """
        totals = np.zeros(2)
        for start in range(0, len(pixels), _PIXELS_AT_ONCE):
            rows = slice(start, start + _PIXELS_AT_ONCE)
            known = valid_samples(pixels[rows], self.nodata) if valid is None else valid[rows]
            with np.errstate(over="ignore", invalid="ignore"):
                errors = self.decoder(self.transform(pixels[rows], known)) - pixels[rows, self._live_index]
                errors = errors.ravel() if known is None else errors[known[:, self._live_index]]
                totals += np.einsum("i,i->", errors, errors, dtype=np.float64), len(errors)
        return totals

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model as an .npz file, for ``load_model`` and ``encode``.

        Parameters
        ----------
        path : str or path-like
            The path or URL of the file.
        overwrite : bool, default=False
            Whether to replace a file that is there. A file of an archive is never replaced.
        """
        # A logged model carries neither of these.
        from stac_hsi_ae.catalog.protection import refuse_archive_file
        from stac_hsi_ae.storage import staged

        refuse_archive_file(path)
        with staged(path, overwrite) as temporary:
            temporary.write_bytes(self.to_bytes())

    @property
    def _live_index(self) -> slice | np.ndarray:
        """What selects the live bands. A slice, where all are live, spares a copy."""
        return slice(None) if len(self.live) == self.n_bands else self.live

    @cached_property
    def _centred_encoder(self) -> tuple[np.ndarray, Perceptron]:
        """The mean of the live bands, and the encoder for pixels from which it has been subtracted."""
        centre = self.fill[self.live].astype(self.encoder.linear.dtype)
        return centre, self.encoder.prepend_affine(None, centre)

    def to_bytes(self) -> bytes:
        """Serialise the model as an .npz file of arrays and one JSON member. Equal models give equal bytes."""
        header = {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "rectified": self.encoder.rectified,
            "wavelengths": self.wavelengths,
            # As text, since JSON has no NaN.
            "nodata": None if self.nodata is None else repr(float(self.nodata)),
        }
        if self.rmse is not None:
            header["rmse"] = self.rmse
        arrays = {"live": self.live.astype("<i4"), "fill": self.fill, "loadings": self.loadings}
        for part in ("encoder", "decoder"):
            arrays |= {f"{part}_{name}": getattr(getattr(self, part), name) for name in _WEIGHTS}
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(zipfile.ZipInfo("model.json"), json.dumps(header))
            for name, array in arrays.items():
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                    np.lib.format.write_array(member, np.ascontiguousarray(array), version=(1, 0))
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Model":
        """Read what ``to_bytes`` wrote. Nothing in the file is run, and its sizes are checked before use."""
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                return _read_model(archive)
        except HsiAeError:
            raise
        except _MALFORMED as error:
            raise DamagedError(f"this is not a stac-hsi-ae model, or it is damaged ({error})") from error


def _check_width(array: np.ndarray, width: int, what: str) -> None:
    if array.ndim != 2 or array.shape[1] != width:
        raise HsiAeError(f"the model takes rows of {width} {what}, but the array has shape {array.shape}")


def _read_array(archive: zipfile.ZipFile, name: str, *shape: int | range, kind: str = "f") -> np.ndarray:
    """Read one array, whose every axis must have the given size or one in the given range."""
    stream = io.BytesIO(archive.read(f"{name}.npy"))
    np.lib.format.read_magic(stream)
    found, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    allowed = [size if isinstance(size, range) else (size,) for size in shape]
    fits = all(size in sizes for size, sizes in zip(found, allowed, strict=True))
    if fortran or dtype.kind != kind or dtype.itemsize not in (4, 8) or not fits:
        raise ValueError(f"{name} is {dtype} of shape {found}")
    array = np.frombuffer(stream.read(), dtype).reshape(found)
    if name != "fill" and not np.isfinite(array).all():  # a dead band may decode to NaN
        raise ValueError(f"{name} is not finite")
    return array


def _read_perceptron(
    archive: zipfile.ZipFile, part: str, inputs: int, outputs: int, rectified: bool
) -> Perceptron:
    hidden_bias = _read_array(archive, f"{part}_hidden_bias", range(MAX_HIDDEN + 1))
    return Perceptron(
        _read_array(archive, f"{part}_linear", inputs, outputs),
        _read_array(archive, f"{part}_bias", outputs),
        _read_array(archive, f"{part}_hidden_weights", inputs, len(hidden_bias)),
        hidden_bias,
        _read_array(archive, f"{part}_output_weights", len(hidden_bias), outputs),
        rectified,
    )


def _read_model(archive: zipfile.ZipFile) -> Model:
    members = archive.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("its members are compressed")
    if sum(member.file_size for member in members) > MAX_MODEL_BYTES:
        raise HsiAeError(f"the model holds more than the limit of {MAX_MODEL_BYTES:,} bytes")
    if archive.getinfo("model.json").file_size > _MAX_HEADER_BYTES:
        raise ValueError("its header is too long")
    header = json.loads(archive.read("model.json"))
    if header["format"] != FORMAT:
        raise ValueError("it names another format")
    if header["version"] != FORMAT_VERSION:
        raise HsiAeError(
            f"the model has format version {header['version']!r:.20} and this release reads version "
            f"{FORMAT_VERSION}; upgrade stac-hsi-ae"
        )
    fill = _read_array(archive, "fill", range(1, MAX_BANDS + 1))
    live = _read_array(archive, "live", range(1, len(fill) + 1), kind="i").astype(np.intp)
    if live[0] < 0 or live[-1] >= len(fill) or (np.diff(live) <= 0).any():
        raise ValueError("its list of bands is out of order")
    if not np.isfinite(fill[live]).all():
        raise ValueError("its means are not finite")
    wavelengths = header["wavelengths"]
    if wavelengths is not None:
        wavelengths = tuple(None if value is None else float(value) for value in wavelengths)
        if len(wavelengths) != len(fill) or not all(math.isfinite(value or 0) for value in wavelengths):
            raise ValueError("its wavelengths do not match its bands")
    n_components = len(_read_array(archive, "encoder_bias", range(1, MAX_BANDS + 1)))
    return Model(
        _read_perceptron(archive, "encoder", len(live), n_components, rectified=bool(header["rectified"])),
        _read_perceptron(archive, "decoder", n_components, len(live), rectified=False),
        len(fill),
        live,
        fill,
        _read_array(archive, "loadings", len(live), range(MAX_RANK + 1)),
        wavelengths,
        None if header["nodata"] is None else float(header["nodata"]),
        float(header["rmse"]) if "rmse" in header else None,
    )
