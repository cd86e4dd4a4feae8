"""The kernels' narrow types give what the second decoder gives, at the ends of every range of the format."""

import numba
import numpy as np
import pytest

from stac_hsi_ae.codec.entropy import columns, contexts, model
from stac_hsi_ae.codec.entropy.tables import COLUMN_PRECISION
from stac_hsi_ae.codec.stages import parameters
from stac_hsi_ae.codec.stages.gaps import Gaps
from stac_hsi_ae.codec.stages.prediction import MAX_GAIN, MAX_SHIFT, Correction, Predictor
from stac_hsi_ae.codec.stages.steps import StepTable
from tests.codec import reference

N_PLANES, HEIGHT, WIDTH = SHAPE = 24, 5, 40


def of_every_size(rng, bits, shape):
    """Signed integers whose bit lengths are evenly spread."""
    return (rng.integers(-(2**bits), 2**bits, shape) >> rng.integers(0, bits, shape)).astype(np.int32)


def random_correction(rng):
    own = np.zeros((N_PLANES, parameters.N_PARAMETERS), np.int32)
    own[:, parameters.STEP] = 2 * rng.integers(0, 9, N_PLANES) + 1
    own[:, parameters.SHIFT] = rng.integers(0, MAX_SHIFT + 1, N_PLANES)
    own[:, parameters.GAIN] = rng.integers(0, MAX_GAIN + 1, N_PLANES)
    own[:, parameters.TAPS :] = rng.integers(-9, 10, (N_PLANES, 7)) * (rng.random((N_PLANES, 7)) < 0.3)
    weights = np.tril(of_every_size(rng, 14, (N_PLANES, N_PLANES)), -1)
    entropy = model.EntropyModel.unfitted(N_PLANES, 1)
    entropy.parameters[:, contexts.SCALE] = rng.integers(0, 60, N_PLANES)
    entropy.parameters[:, contexts.SLOPE] = 40
    entropy.parameters[:, contexts.BIAS] = -200  # The largest mixes then fall among the contexts.
    entropy.parameters[:, contexts.MIX :] = rng.integers(0, 5, (N_PLANES, contexts.N_FEATURES))
    return Correction(Predictor(own, weights, Gaps.none(N_PLANES), StepTable.none(N_PLANES)), entropy)


@pytest.mark.parametrize("has_column_states", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_any_gain_shift_and_activity_decode_alike(monkeypatch, seed, has_column_states):
    monkeypatch.setattr(model, "NONZERO_PER_COLUMN_STATE", 1 if has_column_states else 10**6)
    rng = np.random.default_rng(seed)
    correction = random_correction(rng)
    wanted, base = of_every_size(rng, 23, SHAPE), of_every_size(rng, 27, SHAPE)
    skip, repeats = rng.random(SHAPE) < 0.01, np.zeros((HEIGHT, WIDTH), np.int32)
    encoded, decoded = base.copy(), base.copy()

    runs = correction.encode(wanted, encoded, skip, repeats)
    correction.decode(runs, decoded, skip, repeats)

    expected = reference.Correction(*correction.to_parts(), N_PLANES).levels(*runs, base, skip, repeats)
    assert np.array_equal(encoded, expected)
    assert np.array_equal(decoded, expected)


@numba.njit
def quotients(states, frequencies):
    return [columns._quotient(states[i], frequencies[i]) for i in range(len(states))]


def test_the_quotient_from_floats_is_exact_on_both_sides_of_every_frequencys_multiples():
    frequencies = np.repeat(np.arange(1, 2**COLUMN_PRECISION + 1, dtype=np.int32), 30)
    expected = np.random.default_rng(0).integers(0, 2**20, len(frequencies))
    expected[::3] = 2**20 - 1
    for remainders in (0, frequencies // 2, frequencies - 1):
        states = (expected * frequencies + remainders).astype(np.uint32)
        assert quotients(states, frequencies) == expected.tolist()
