"""The warm-ups of the entropy coder and of the predictor."""

from unittest.mock import Mock

import numba

from stac_hsi_ae import decode
from stac_hsi_ae.codec.entropy import columns, rans
from stac_hsi_ae.codec.entropy.warm_up import warm_up
from stac_hsi_ae.codec.stages import scan
from stac_hsi_ae.codec.stages import warm_up as predictor_warm_up
from tests.support.products import product_of
from tests.support.scenes import counts


def test_the_warm_up_reaches_both_directions_of_both_coders(monkeypatch):
    kernels = []
    for module in (rans, columns):
        for name in ("encode", "decode"):
            kernels.append(Mock(wraps=getattr(module, name)))
            monkeypatch.setattr(module, name, kernels[-1])
    warm_up()
    assert [kernel.call_count for kernel in kernels] == [1, 1, 1, 1]


def test_the_predictors_warm_up_compiles_for_the_types_that_a_decode_has(tmp_path, monkeypatch):
    item = product_of(counts(), tmp_path, max_error=1)
    monkeypatch.setattr(scan, "_scan", Mock(wraps=scan._scan))
    decode(item)
    predictor_warm_up.warm_up()
    *_, of_decode, of_warm_up = (list(map(numba.typeof, call.args)) for call in scan._scan.call_args_list)
    assert of_warm_up == of_decode
