"""Writes the golden products of a new format version: python -m tests.codec.golden.make

Those of released versions are never written again, since every later release must decode them as they are.
"""

import hashlib
import json
import shutil
import tempfile
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from rasterio import Affine
from rasterio.crs import CRS

from stac_hsi_ae import decode
from stac_hsi_ae.codec.container import FORMAT_VERSION
from stac_hsi_ae.codec.entropy import model as entropy
from stac_hsi_ae.codec.fit import planner
from stac_hsi_ae.product.reader import NEEDED, Product
from stac_hsi_ae.scene.metadata import Band
from tests.codec.shot_noise import shot_noise
from tests.support.products import asset, product_of
from tests.support.scenes import counts, mixtures, scene_of

FOLDER = Path(__file__).parent


def _awkward():
    """Two tiles, with nodata, a dead band, a mask, repeats and a wild sample."""
    cube = counts(33, 66, 14)
    cube[:, :, 5], cube[:, 9] = cube[:, :, 4], cube[:, 8]
    cube[7], cube[:, :3, :4], cube[20, 30, 7], cube[11, 40, 9] = -99, -99, -99, 32767
    scene = scene_of(cube, -99, np.random.default_rng(0).random(cube.shape[1:]) < 0.99)
    bands = tuple(Band(f"b{band}", 0.4 + band / 100, 0.01, scale=1e-4) for band in range(33))
    place = {"crs": CRS.from_epsg(32633), "transform": Affine(30, 0, 365_000, 0, -30, 5_807_000)}
    return scene.replace(meta=replace(scene.meta, bands=bands, tags={"sensor": "generated"}, **place))


def _clipped(dtype, bands=26):
    """Noise that grows with the signal, between a floor and saturation."""
    return np.clip(shot_noise(bands, 24, 24)[0], 130, 6000).astype(dtype)


def _plots():
    """Scenes that are too small to repay a correction stage of their own."""
    return np.split(counts(40, 12, 120, noise=20), 10, axis=2)


def _floats():
    cube = (mixtures(6, 20, 21) / 3000 - 1.3).astype(np.float32)
    cube[0, 0, :4] = np.nan, np.inf, -0.0, 1e-30
    return cube


CASES = {
    "lossless": (_awkward, {"lossless": True}),
    "lossless-gaps": (lambda: (counts(5, 60, 60) // 40 * 3).astype(np.uint16), {"lossless": True}),
    "lossless-floats": (_floats, {"lossless": True}),
    "max-error": (lambda: counts(90, 40, 40, noise=2), {"max_error": 12}),
    "max-error-floats": (_floats, {"max_error": [1e-3, 1e-7, 0, 0.1, 1e-5, 1e-3]}),
    "noise": (_awkward, {}),
    "rmse": (_awkward, {"rmse": 7}),
    "codes-only": (lambda: mixtures(12, 20, 21), {"codes_only": True}),
    "steps": (lambda: _clipped("uint16"), {}),
    "steps-floats": (lambda: _clipped("float32"), {}),
    "groups": (lambda: _clipped("int16", bands=64), {}),
    "groups-floats": (lambda: (mixtures(64, 6, 12) / 7).astype(np.float32), {"lossless": True}),
    "shared-stage": (_plots, {}),
    "codes-alone": (lambda: counts(30, 24, 40, noise=20), {"rmse": 25}),
    "exact": (lambda: _clipped("int16"), {"noise": 1, "keep_exact": True}),
    "exact-floats": (_floats, {"max_error": 1e-3, "keep_exact": True}),
    "exact-rmse": (lambda: counts(12, 20, 21), {"rmse": 30, "keep_exact": True}),
}


def hrefs_of(name, version):
    """The files of a product, with its exact layer if it has one."""
    return {path.name: str(path) for path in (FOLDER / f"v{version}" / name).iterdir()}


def open_golden(name, version):
    hrefs = hrefs_of(name, version)
    return Product(hrefs, name, exact="exact" in hrefs)


def all_digests():
    """The digest of each product's samples, by version and name."""
    return {
        (int(path.parent.name[1:]), name): expected
        for path in sorted(FOLDER.glob("v*/digests.json"))
        for name, expected in json.loads(path.read_text()).items()
    }


@contextmanager
def as_if_large():
    """Give a small product the states for each column and the groups of bands that a large one has."""
    with (
        patch.object(planner, "_LEAST_GROUPED_BYTES", 0),
        patch.object(entropy, "NONZERO_PER_COLUMN_STATE", 1),
    ):
        yield


def digest(samples):
    return hashlib.sha256(samples.astype(samples.dtype.newbyteorder("<")).tobytes()).hexdigest()


if __name__ == "__main__":
    digests = {}
    for name, (make, options) in CASES.items():
        target = FOLDER / f"v{FORMAT_VERSION}" / name
        target.mkdir(parents=True)
        with tempfile.TemporaryDirectory() as folder, as_if_large() if "groups" in name else nullcontext():
            item = product_of(make(), folder, **options)
            digests[name] = digest(decode(item))
            for key in (*NEEDED, "exact") if "keep_exact" in options else NEEDED:
                shutil.copyfile(asset(item, key), target / key)
    (FOLDER / f"v{FORMAT_VERSION}" / "digests.json").write_text(json.dumps(digests, indent=2) + "\n")
