"""The warm-up of the entropy coder."""

from unittest.mock import Mock

from stac_hsi_ae.codec.entropy import columns, rans
from stac_hsi_ae.codec.entropy.warm_up import warm_up


def test_the_warm_up_reaches_both_directions_of_both_coders(monkeypatch):
    kernels = []
    for module in (rans, columns):
        for name in ("encode", "decode"):
            kernels.append(Mock(wraps=getattr(module, name)))
            monkeypatch.setattr(module, name, kernels[-1])
    warm_up()
    assert [kernel.call_count for kernel in kernels] == [1, 1, 1, 1]
