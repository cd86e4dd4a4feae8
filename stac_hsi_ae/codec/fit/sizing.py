"""Quick estimates by which the encoder sizes its network, since the network's own bytes count."""

import numpy as np

from stac_hsi_ae.codec.decoder import Decoder
from stac_hsi_ae.codec.fit.grid import choose_grid, decoder_errors
from stac_hsi_ae.codec.fit.sample import SceneSample

Array = np.ndarray

_MOST_PIXELS = 4096
_BITS_A_CODE_IN_THE_COG = 2  # beyond its entropy under a spatial predictor


def hidden_width(study: SceneSample) -> int:
    """Wider networks explain little more, and slow every decode."""
    pixels = len(study.coded) / study.share
    width = 8 if pixels < 4000 else 16 if pixels < 15_000 else 32
    return 2 * width if study.request.mode == "codes-only" else width


def decoder_resolution(study: SceneSample, errors: Array) -> float:
    """The step for ``round_decoder`` at which a weight's last bit saves about one bit of the residual."""
    some = errors[:: len(errors) // _MOST_PIXELS + 1].astype(np.float64)
    scale = np.abs(some).max() + 1e-300
    missed = float(np.sqrt(np.mean((some / scale) ** 2)) * scale)
    floor = float(np.median(np.maximum(study.noise, study.resolution / np.sqrt(12))))
    size = min(missed, floor) if floor and study.request.mode != "codes-only" else missed
    return max(size, float(study.lattice.units.min()) / 16) * np.sqrt(12 * study.share)


def estimate_bits(study: SceneSample, decoder: Decoder, codes: Array) -> float:
    """The scene's size under this decoder, were its codes and their errors Gaussian. Good only for comparisons."""
    steps = choose_grid(study, decoder, codes).steps
    stored = np.rint(codes / steps)
    stride = len(codes) // _MOST_PIXELS + 1
    errors = decoder_errors(study, decoder, stored * steps, stride) / np.maximum(
        study.resolution, study.lattice.units
    )
    variances = np.maximum(np.linalg.eigvalsh(errors.T @ errors / len(errors)), 0)
    residual = np.log2(1 + 12 * variances).sum() / 2
    own = np.log2(1 + 17 * stored.var(axis=0)).sum() / 2 + _BITS_A_CODE_IN_THE_COG * len(steps)
    return float(residual + own) * len(codes) / study.share + 8 * len(decoder.data)
