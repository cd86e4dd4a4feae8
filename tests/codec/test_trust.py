"""Stored products decode to the same bits in every release and on every machine, and hostile ones harm nothing."""

import json
import os
import platform
import sys
from pathlib import Path

import pytest

import stac_hsi_ae
from stac_hsi_ae.product.reader import Product
from tests.codec.golden.make import FOLDER, digest, hrefs_of
from tests.support.commands import run_python

ROOT = Path(stac_hsi_ae.__file__).parents[1]
GOLDEN = {
    (int(path.parent.name[1:]), name): expected
    for path in sorted(FOLDER.glob("v*/digests.json"))
    for name, expected in json.loads(path.read_text()).items()
}
DECODE_ALL = """
from tests.codec.test_trust import *
print(*(digest(Product(hrefs_of(name, version), name).read()) for version, name in GOLDEN))
"""


def python(*arguments, **variables):
    return run_python(*arguments, cwd=ROOT, env=os.environ | variables, timeout=300).stdout


@pytest.mark.parametrize(("version", "name"), GOLDEN)
def test_golden_products_decode(version, name):
    product = Product(hrefs_of(name, version), name)
    product.check_assets()
    assert digest(product.read()) == GOLDEN[version, name]


def test_golden_metadata_opens():
    meta = Product(hrefs_of("noise", 1), "noise").meta
    assert (meta.crs.to_epsg(), meta.transform.c, meta.nodata, meta.has_mask) == (32633, 365_000, -99, True)
    assert (meta.bands[10].name, meta.bands[10].wavelength, meta.bands[10].scale) == ("b10", 0.5, 1e-4)
    assert meta.tags == {"sensor": "generated"}


@pytest.mark.parametrize(
    "variables",
    [
        {"OPENBLAS_CORETYPE": "Prescott", "OPENBLAS_NUM_THREADS": "1"},
        {"OPENBLAS_CORETYPE": "Sandybridge", "OPENBLAS_NUM_THREADS": "3"},
        {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
    ],
    ids=lambda variables: next(iter(variables.values())),
)
def test_other_processors_decode_the_same_bits(variables):
    if "OPENBLAS_CORETYPE" in variables and platform.machine() != "x86_64":
        pytest.skip("these BLAS kernels are for x86-64")
    assert python("-c", DECODE_ALL, **variables).split() == list(GOLDEN.values())


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is set the Linux way")
def test_fuzzed_products_are_refused_or_right():
    refused = int(python("-m", "tests.codec.fuzz", "0", "1500").split()[0])
    assert refused > 1000
