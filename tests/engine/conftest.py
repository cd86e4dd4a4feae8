import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.scenes import write_source
from tests.support.spectra import curved_cube


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """An interpreter with this one's libraries but without this package."""
    home = tmp_path_factory.mktemp("bare")
    venv.create(home, symlinks=True)
    packages = next(home.glob("lib/*/site-packages"))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "stac_hsi_ae" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    python = home / "bin/python"
    assert subprocess.run(
        [python, "-I", "-c", "import stac_hsi_ae"], cwd=home, capture_output=True
    ).returncode
    return str(python)


@pytest.fixture(scope="session")
def scene(tmp_path_factory):
    """The path and the samples of a scene whose top rows are empty and whose band 3 is dead."""
    data = curved_cube(100, 140)
    data[:, :30], data[3] = -9999, -9999
    return write_source(tmp_path_factory.mktemp("scene") / "field.tif", data, nodata=-9999), data
