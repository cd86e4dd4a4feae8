"""A trained model as plain arrays: what is saved, shipped and handed to the codec."""

import io
import json
import math
import os
import zipfile
import zlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.model.missing import RANK, impute
from stac_hsi_ae.pixels.validity import valid_samples
from stac_hsi_ae.storage import staged

FORMAT = "stac-hsi-ae model"
FORMAT_VERSION = 1
MAX_BANDS = 4096
MAX_HIDDEN = 4096
MAX_MODEL_BYTES = 256 << 20
_MAX_HEADER_BYTES = 1 << 20
# The products of this many pixels stay in the processor's cache.
_PIXELS_AT_ONCE = 512
_WEIGHTS = ("linear", "bias", "hidden_weights", "hidden_bias", "output_weights")


@dataclass(frozen=True, eq=False)
class Perceptron:
    """``x @ linear + bias + relu(x @ hidden_weights + hidden_bias) @ output_weights``.

    The shapes are (i, o), (o,), (i, h), (h,) and (h, o); h may be 0. If ``rectified``, a last ReLU follows.
    """

    linear: np.ndarray
    bias: np.ndarray
    hidden_weights: np.ndarray
    hidden_bias: np.ndarray
    output_weights: np.ndarray
    rectified: bool = False

    @classmethod
    def affine(cls, linear: np.ndarray, bias: np.ndarray) -> "Perceptron":
        empty = np.zeros(0, linear.dtype)
        return cls(linear, bias, empty.reshape(len(linear), 0), empty, empty.reshape(0, len(bias)))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Map (n, i) to (n, o), in float32 where that type holds both ``x`` and the weights."""
        dtype = np.result_type(x, self.linear, self.hidden_weights, self.output_weights)
        x = x.astype(dtype, copy=False)
        y = x @ self.linear
        if len(self.hidden_bias):
            hidden = x @ self.hidden_weights
            hidden += self.hidden_bias.astype(dtype)
            y += np.maximum(hidden, 0, out=hidden) @ self.output_weights
        y += self.bias.astype(dtype)
        return np.maximum(y, 0, out=y) if self.rectified else y

    def after(self, matrix: np.ndarray | None, offset: np.ndarray) -> "Perceptron":
        """The mapping ``x -> self(x @ matrix + offset)``; None stands for the identity."""
        offset = offset.astype(np.float64)
        return replace(
            self,
            linear=self.linear if matrix is None else matrix @ self.linear,
            bias=self.bias + offset @ self.linear,
            hidden_weights=self.hidden_weights if matrix is None else matrix @ self.hidden_weights,
            hidden_bias=self.hidden_bias + offset @ self.hidden_weights,
        )

    def before(self, matrix: np.ndarray, offset: np.ndarray) -> "Perceptron":
        """The mapping ``x -> self(x) @ matrix + offset``, of one that is not rectified."""
        return replace(
            self,
            linear=self.linear @ matrix,
            bias=self.bias @ matrix + offset,
            output_weights=self.output_weights @ matrix,
        )

    def single(self) -> "Perceptron":
        """With its matrices rounded to float32, unless their magnitudes come near that type's limits."""
        matrices = (self.linear, self.hidden_weights, self.output_weights)
        if not all(1e-18 < np.abs(matrix).max() < 1e18 for matrix in matrices if matrix.any()):
            return self
        linear, hidden_weights, output_weights = (matrix.astype(np.float32) for matrix in matrices)
        return replace(self, linear=linear, hidden_weights=hidden_weights, output_weights=output_weights)


@dataclass(frozen=True, eq=False)
class Model:
    """Pixels as stored to codes and back, with every scaling and rotation folded into the weights.

    ``encoder`` maps the bands ``live`` to codes, and ``decoder`` maps codes to those bands. ``fill``
    (n_bands,) holds the mean of each live band and the value that the other bands decode to. ``loadings``
    (live bands, rank) describes how the live bands vary together, to estimate missing samples.
    ``wavelengths`` are in µm.
    """

    encoder: Perceptron
    decoder: Perceptron
    n_bands: int
    live: np.ndarray
    fill: np.ndarray
    loadings: np.ndarray
    wavelengths: tuple[float | None, ...] | None = None
    nodata: float | None = None

    @property
    def n_components(self) -> int:
        return len(self.encoder.bias)

    def transform(self, pixels: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
        """Codes (n, n_components) of pixels (n, n_bands).

        Samples where ``valid`` is false are estimated from the rest of their pixel. Without ``valid``,
        so are NaN, infinity and the model's ``nodata``.
        """
        _check_width(pixels, self.n_bands, "bands")
        dtype = np.result_type(pixels, self.encoder.linear)
        # Subtracting the mean first keeps float32 products accurate for bands that lie far from zero.
        centre, encoder = self._centred
        centre = centre.astype(dtype)
        codes = np.empty((len(pixels), self.n_components), dtype)
        for start in range(0, len(pixels), _PIXELS_AT_ONCE):
            rows = slice(start, start + _PIXELS_AT_ONCE)
            values = pixels[rows, self._bands]
            known = valid_samples(values, self.nodata) if valid is None else valid[rows, self._bands]
            with np.errstate(over="ignore", invalid="ignore"):
                centred = values.astype(dtype)
                centred -= centre
            if known is not None and not known.all():
                impute(centred, known, self.loadings)
            codes[rows] = encoder(centred)
        return codes

    def inverse_transform(self, codes: np.ndarray) -> np.ndarray:
        """Pixels (n, n_bands) from codes (n, n_components)."""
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
        """The summed squared error of reconstructing the live bands' valid samples, and their number."""
        totals = np.zeros(2)
        for start in range(0, len(pixels), _PIXELS_AT_ONCE):
            rows = slice(start, start + _PIXELS_AT_ONCE)
            known = valid_samples(pixels[rows], self.nodata) if valid is None else valid[rows]
            with np.errstate(over="ignore", invalid="ignore"):
                errors = self.decoder(self.transform(pixels[rows], known)) - pixels[rows, self._bands]
                errors = errors.ravel() if known is None else errors[known[:, self._bands]]
                totals += np.einsum("i,i->", errors, errors, dtype=np.float64), len(errors)
        return totals

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        with staged(path, overwrite) as temporary:
            temporary.write_bytes(self.to_bytes())

    @property
    def _bands(self) -> slice | np.ndarray:
        return slice(None) if len(self.live) == self.n_bands else self.live

    @cached_property
    def _centred(self) -> tuple[np.ndarray, Perceptron]:
        centre = self.fill[self.live].astype(self.encoder.linear.dtype)
        return centre, self.encoder.after(None, centre)

    def to_bytes(self) -> bytes:
        """An .npz file of arrays and one JSON member. Equal models give equal bytes."""
        header = {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "rectified": self.encoder.rectified,
            "wavelengths": self.wavelengths,
            # As text, since JSON has no NaN.
            "nodata": None if self.nodata is None else repr(float(self.nodata)),
        }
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


_MALFORMED = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError),
    *(ValueError, KeyError, TypeError, OverflowError),
)


def _check_width(array: np.ndarray, width: int, what: str) -> None:
    if array.ndim != 2 or array.shape[1] != width:
        raise HsiAeError(f"the model takes rows of {width} {what}, but the array has shape {array.shape}")


def _read_array(archive: zipfile.ZipFile, name: str, *shape: int | range, kind: str = "f") -> np.ndarray:
    stream = io.BytesIO(archive.read(f"{name}.npy"))
    np.lib.format.read_magic(stream)
    found, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    allowed = [size if isinstance(size, range) else (size,) for size in shape]
    fits = all(size in sizes for size, sizes in zip(found, allowed, strict=True))
    if fortran or dtype.kind != kind or dtype.itemsize not in (4, 8) or not fits:
        raise ValueError(f"{name} is {dtype} of shape {found}")
    array = np.frombuffer(stream.read(), dtype).reshape(found)
    if name != "fill" and not np.isfinite(array).all():
        raise ValueError(f"{name} is not finite")
    return array


def _read_mapping(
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
        _read_mapping(archive, "encoder", len(live), n_components, bool(header["rectified"])),
        _read_mapping(archive, "decoder", n_components, len(live), False),
        len(fill),
        live,
        fill,
        _read_array(archive, "loadings", len(live), range(RANK + 1)),
        wavelengths,
        None if header["nodata"] is None else float(header["nodata"]),
    )
