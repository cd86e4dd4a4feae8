import pickle

import numpy as np
import pytest

from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.metadata import Band, Metadata
from stac_hsi_ae.scene.readers import open_file
from stac_hsi_ae.scene.subset import Subset
from tests.support.scenes import numbered_cube, write_envi

CUBE = numbered_cube()


def test_replace_changes_a_copy_and_refuses_other_names():
    scene = ArrayScene(CUBE)
    changed = scene.replace(name="other", companion_files={"mask": "mask.tif"})
    assert (changed.name, changed.companions) == ("other", {"mask": "mask.tif"})
    assert (scene.name, scene.companions) == ("scene", {})
    with pytest.raises(TypeError, match="nmae"):
        scene.replace(nmae="other")


def test_a_subset_can_drop_a_companion_of_its_scene():
    subset = Subset(ArrayScene(CUBE).replace(companion_files={"mask": "mask.tif"}), bands=[1])
    assert pickle.loads(pickle.dumps(subset)).companions == {"mask": "mask.tif"}
    assert subset.replace(companion_files={}).companions == {}


def test_fingerprints_keep_the_values_that_items_have_recorded(tmp_path):
    samples = CUBE.astype("<i2")
    header = write_envi(tmp_path / "x.img", samples, "wavelength = {400, 500, 600, 700, 800}\nfwhm = {10}")
    header.write_bytes(header.read_bytes().replace(b"\r\n", b"\n"))
    assert open_file(header).fingerprint() == "eb0759ffcc4e654469296357d9f13b8d"
    assert open_file(header, bands="2-3").fingerprint() == "508795391c718f28368169fd2140e6f1"
    unstorable = Metadata(7, 9, np.dtype("int16"), [Band(wavelength=float("nan"))] * 5)
    assert ArrayScene(samples, unstorable).fingerprint() == "3ba41ee823ff7a30b178c1472e7cf7f8"
