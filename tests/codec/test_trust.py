"""Stored products decode to the same bits in every release and on every machine, and hostile ones harm nothing."""

import json
import os
import platform
import sys
from pathlib import Path

import pytest

import stac_hsi_ae
from tests.codec.golden.make import all_digests, digest, open_golden
from tests.support.commands import run_python

ROOT = Path(stac_hsi_ae.__file__).parents[1]
GOLDEN = all_digests()
DECODE_ALL = """
from tests.codec.test_trust import *
print(*(digest(open_golden(name, version).read()) for version, name in GOLDEN))
"""


def python(*arguments, **variables):
    return run_python(*arguments, cwd=ROOT, env=os.environ | variables, timeout=300).stdout


@pytest.mark.parametrize(("version", "name"), GOLDEN)
def test_golden_products_decode(version, name):
    product = open_golden(name, version)
    product.check_assets()
    assert digest(product.read()) == GOLDEN[version, name]


def test_the_golden_products_of_version_2_hold_each_of_its_new_parts():
    products = [open_golden(name, version) for version, name in GOLDEN if version == 2]
    plans, layers = [product.plan for product in products], [p.layer for p in products if p.layer]
    assert any(plan.is_shared for plan in plans)
    assert any(plan.local_bounds.edges.size for plan in plans)
    assert any(product.stored_tile(0).limits for product in products)
    assert {bool(plan.transform) for plan in plans if plan.code_stage} == {True, False}
    grouped = [product.stored_tile(0).groups for product in products if product.plan.stops]
    assert {bool(groups[-1].fractions) for groups in grouped} == {True, False}
    # Only a stream with a state for each column has several runs.
    assert all(groups[-1].run for groups in grouped)
    assert {type(layer._plan.stage).__name__ for layer in layers} == {"Intervals", "Correction"}


@pytest.mark.parametrize("version", [1, 2])
def test_golden_metadata_opens(version):
    meta = open_golden("noise", version).meta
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
    refused = json.loads(python("-m", "tests.codec.fuzz", "0", "1500"))
    assert sum(refused.values()) > 1000
    new_sections = {
        "residual:b0",
        "residual:d0",
        "model:grid",
        "model:stage",
        "exact:plan",
        "exact:t0",
        "exact:seal",
    }
    assert new_sections <= set(refused)
