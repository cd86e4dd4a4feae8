"""Training to a bucket."""

import pytest

from stac_hsi_ae import load_model, storage, train
from stac_hsi_ae.model import checkpoint
from stac_hsi_ae.model.portable import Model
from tests.support.spectra import QUICK, curved_cube


def test_a_model_at_a_url_has_a_checkpoint_only_where_one_is_named(prefix, monkeypatch):
    def fail(model):
        raise KeyboardInterrupt

    output, state = f"{prefix}/model.npz", f"{prefix}/state"
    monkeypatch.setattr(checkpoint, "INTERVAL_SECONDS", 0)
    for named in (None, state):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Model, "to_bytes", fail)
            train(curved_cube(), output, components=2, checkpoint=named, **QUICK)
    assert storage.exists(state) and not storage.exists(f"{output}.checkpoint")

    monkeypatch.delattr("stac_hsi_ae.model.training.warm_up")  # only a resumed run can do without
    result = train(curved_cube(), output, components=2, checkpoint=state, **QUICK)
    assert load_model(output).model_.to_bytes() == result.model.to_bytes()
    assert not storage.exists(state)
