"""The other compressors, from imagecodecs, each at the best of the settings that we know.

Every size is of a stream that was decoded and checked against the bound.
"""

import lzma
from collections.abc import Callable
from functools import cache
from itertools import permutations

import imagecodecs
import numpy as np

AXIS_ORDERS = tuple(permutations(range(3)))


def sz3(values: np.ndarray, bound: float) -> tuple[bytes, Callable[[], np.ndarray]]:
    data = imagecodecs.sz3_encode(values, mode="abs", abs=bound)
    return data, lambda: imagecodecs.sz3_decode(data, values.shape, values.dtype)


def sperr(values: np.ndarray, bound: float) -> tuple[bytes, Callable[[], np.ndarray]]:
    data = imagecodecs.sperr_encode(values, bound, "pwe")
    return data, lambda: imagecodecs.sperr_decode(data)


def float_bound(max_error: int) -> float:
    """Both work on floats. Rounding their output to integers earns them almost half a unit of bound."""
    return max_error + 0.498


def bounded_point(peer: Callable, cube: np.ndarray, max_error: int) -> tuple[int, float]:
    """The (bytes, RMSE) of the smallest stream over all six orders of the axes."""
    points = []
    for order in AXIS_ORDERS:
        values = np.ascontiguousarray(cube.transpose(order), np.float32)
        data, decode = peer(values, float_bound(max_error))
        errors = np.rint(decode()).reshape(values.shape) - values
        if np.abs(errors).max() <= max_error:
            points.append((len(data), float(np.sqrt(np.mean(errors**2, dtype=float)))))
    return min(points)


def jpegxl_size(cube: np.ndarray, max_error: int) -> int:
    """Lossless JPEG XL at effort 9 on the differences between quantised bands: one tall image, or channels."""
    levels = np.floor_divide(cube.astype(np.int32) + max_error, 2 * max_error + 1)
    differences = np.diff(levels, axis=0, prepend=0)
    differences = (differences - differences.min()).astype(np.uint16)
    layouts = (
        (differences.reshape(-1, cube.shape[2]), {}),
        (differences, {"planar": True, "photometric": "gray"}),
    )
    sizes = []
    for image, options in layouts:
        data = imagecodecs.jpegxl_encode(image, lossless=True, effort=9, numthreads=1, **options)
        assert np.array_equal(imagecodecs.jpegxl_decode(data).reshape(image.shape), image)
        sizes.append(len(data))
    return min(sizes)


def _stored_basis(axes: np.ndarray, bits: int) -> tuple[np.ndarray, int]:
    """The axes rounded to multiples of 2 ** -bits, and their bytes as differences under LZMA."""
    integers = np.ascontiguousarray(np.rint(axes * 2**bits), np.int16)
    sizes = []
    for values in (integers, np.diff(integers, axis=1, prepend=np.int16(0))):
        planes = ((values << 1) ^ (values >> 15)).view(np.uint8).reshape(-1, 2).T
        sizes.append(
            len(lzma.compress(planes.tobytes(), lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA2}]))
        )
    return integers / 2**bits, min(sizes)


def klt_jpeg2000(cube: np.ndarray, size: int) -> tuple[int, float]:
    """The (bytes, RMSE) near ``size`` bytes with the best count of components, basis precision and wavelet depth.

    The components go into one code stream, so that the rate is allocated across them by distortion.
    """
    pixels = cube.reshape(len(cube), -1).astype(np.float64)
    mean = np.rint(pixels.mean(axis=1, keepdims=True))
    centred = pixels - mean
    axes = np.linalg.eigh(centred @ centred.T)[1].T[::-1]
    psnr = 65.0  # what the encoder takes in place of a size; each search starts where the last one ended

    @cache
    def trial(count: int, bits: int, resolutions: int | None) -> tuple[int, float]:
        nonlocal psnr
        basis, side = _stored_basis(axes[:count], bits)
        side += 2 * len(cube)
        scores = np.linalg.pinv(basis.T) @ centred
        gain = 32767 / np.abs(scores).max()
        image = np.rint(scores * gain).astype(np.int16).reshape(count, *cube.shape[1:])
        options = {"codecformat": "j2k", "planar": True, "mct": False, "reversible": False}
        for _ in range(8):
            data = imagecodecs.jpeg2k_encode(image, psnr, resolutions=resolutions, numthreads=1, **options)
            missing = size - side - len(data)
            if abs(missing) < 0.003 * size:
                break
            psnr += float(np.clip(6.02 * 8 * missing / image.size, -6, 6))
        decoded = imagecodecs.jpeg2k_decode(data, planar=True).reshape(count, -1) / gain
        restored = np.clip(np.rint(basis.T @ decoded + mean), cube.min(), cube.max())
        return len(data) + side, float(np.sqrt(np.mean((restored - pixels) ** 2)))

    def badness(*settings: int | None) -> float:
        found, rmse = trial(*settings)
        return rmse * (found / size) ** 0.5

    bits_a_pixel = 8 * size / cube[0].size
    counts = {min(len(cube), max(2, round(bits_a_pixel * 0.2 * 1.25**power))) for power in range(8)}
    count = min(sorted(counts), key=lambda count: badness(count, 9, 2))
    bits = min((7, 8, 9, 10, 11), key=lambda bits: badness(count, bits, 2))
    return trial(count, bits, min((1, 2, 3, None), key=lambda depth: badness(count, bits, depth)))
