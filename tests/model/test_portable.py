import io
import json
import pickle
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stac_hsi_ae import DamagedError, HsiAeError
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.model.training import fit_pixels
from tests.support.spectra import QUICK, curved


@pytest.fixture(scope="module")
def model():
    trained = fit_pixels(curved(), n_components=2, **QUICK).model
    return replace(trained, wavelengths=(None, *np.linspace(0.4, 2.4, 19)), nodata=float("nan"))


def with_member(data, name, content, compression=zipfile.ZIP_STORED):
    if isinstance(content, np.ndarray):
        np.save(buffer := io.BytesIO(), content)
        content = buffer.getvalue()
    with (
        zipfile.ZipFile(io.BytesIO(data)) as old,
        zipfile.ZipFile(out := io.BytesIO(), "w", compression) as new,
    ):
        for member in old.namelist():
            new.writestr(member, content if member == name else old.read(member))
    return out.getvalue()


@pytest.mark.parametrize("options", [{"hidden": 0}, QUICK, {"recipe": "paper", "max_iter": 1}])
def test_a_model_read_from_its_bytes_gives_the_same_codes_and_bytes(options):
    model = fit_pixels(curved(), n_components=2, **options).model
    again = Model.from_bytes(model.to_bytes())
    assert again.to_bytes() == model.to_bytes()
    np.testing.assert_allclose(again.transform(curved()), model.transform(curved()), rtol=1e-12, atol=1e-9)


def test_the_file_is_plain_npz_with_strict_json(model):
    with np.load(io.BytesIO(model.to_bytes())) as arrays:
        np.testing.assert_array_equal(arrays["decoder_linear"], model.decoder.linear)
        assert json.loads(arrays["model.json"], parse_constant=pytest.fail)["version"] == 1
    again = Model.from_bytes(model.to_bytes())
    assert again.wavelengths == model.wavelengths and np.isnan(again.nodata)


def test_band_first_integers_give_the_codes_of_their_floats(model):
    block = np.rint(curved()).astype(np.uint16).T.copy()
    np.testing.assert_allclose(model.transform(block.T), model.transform(block.T.astype(float)), atol=0.01)


@given(st.data())
def test_a_changed_or_cut_file_is_refused_or_reads_the_same(model, data):
    whole = model.to_bytes()
    at, flip = data.draw(st.integers(0, len(whole) - 1)), data.draw(st.integers(1, 255))
    with pytest.raises(DamagedError):
        Model.from_bytes(whole[:at])
    try:
        again = Model.from_bytes(whole[:at] + bytes([whole[at] ^ flip]) + whole[at + 1 :])
    except HsiAeError:
        return
    assert again.to_bytes() == whole


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("live.npy", np.arange(1, 21)),
        ("live.npy", np.zeros(20, int)),
        ("fill.npy", np.array([print], dtype=object)),
        ("decoder_bias.npy", np.zeros(19)),
        ("encoder_linear.npy", np.full((20, 2), np.nan)),
        ("loadings.npy", np.zeros((20, 4000))),
        ("model.json", "[]"),
        ("model.json", "[" * 100_000),
    ],
    ids=range(8),
)
def test_members_that_do_not_fit_together_are_refused(model, name, content):
    with pytest.raises(DamagedError):
        Model.from_bytes(with_member(model.to_bytes(), name, content))


def test_pickles_compressed_members_and_later_versions_are_refused(model):
    with pytest.raises(DamagedError, match="not a stac-hsi-ae model"):
        Model.from_bytes(pickle.dumps(model))
    with pytest.raises(DamagedError, match="compressed"):
        Model.from_bytes(with_member(model.to_bytes(), "", "", zipfile.ZIP_DEFLATED))
    header = json.dumps({"format": "stac-hsi-ae model", "version": 2})
    with pytest.raises(HsiAeError, match=r"version 2 .* upgrade"):
        Model.from_bytes(with_member(model.to_bytes(), "model.json", header))


def test_another_number_of_bands_is_refused(model):
    with pytest.raises(HsiAeError, match=r"20 bands, but the array has shape \(3, 21\)"):
        model.transform(np.zeros((3, 21)))
