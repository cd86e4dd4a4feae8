"""Quick estimates by which the encoder sizes its network."""

import os
import numpy as np

from stac_hsi_ae.codec.study import Study

Array = np.ndarray


def decoder_resolution(study: Study, errors: Array) -> float:
    """The step for ``round_decoder`` at which a weight's last bit saves about one bit of the residual."""
    some = errors[:: len(errors) // 2048 + 1].astype(np.float64)
    scale = np.abs(some).max() + 1e-300
    missed = float(np.sqrt(np.mean((some / scale) ** 2)) * scale)
    floor = float(np.median(np.maximum(study.noise, study.resolution / np.sqrt(12))))
    size = min(missed, floor) if floor and study.request.mode != "codes-only" else missed
    return (
        float(os.environ.get("DQ", 1))
        * max(size, float(study.lattice.units.min()) / 16)
        * np.sqrt(12 * study.share)
    )


def estimate_size():
    pass
