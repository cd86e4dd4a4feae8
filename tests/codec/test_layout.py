"""The frozen format does not depend on the encoder's choices."""

import pkgutil

from stac_hsi_ae import codec
from tests.support.commands import run_python

FIT = "stac_hsi_ae.codec.fit"


def test_the_format_imports_nothing_that_fits_it():
    modules = [module.name for module in pkgutil.walk_packages(codec.__path__, f"{codec.__name__}.")]
    frozen = [name for name in modules if not name.startswith(FIT)]
    imported = run_python("-c", f"import sys, {', '.join(frozen)}; print(*sys.modules)").stdout.split()
    assert "stac_hsi_ae.codec.stages.transform" in imported
    assert FIT not in imported
