import os
from pathlib import Path

import pytest
from hypothesis import settings

from stac_hsi_ae.engine import NO_JAVA, has_java

# Nothing that a test starts may look beyond this machine.
os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    AWS_EC2_METADATA_DISABLED="true",
    SPARK_LOCAL_IP="127.0.0.1",
)

pytest_plugins = [
    "tests.support.archives",
    "tests.support.commands",
    "tests.support.managing",
    "tests.support.servers",
    "tests.support.tracking",
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    # In CI a missing Java must fail, or Spark could go untested unnoticed.
    if item.get_closest_marker("spark") and not os.environ.get("CI") and not has_java():
        pytest.skip(NO_JAVA)


@pytest.fixture(scope="session")
def shared():
    """The folder of real scenes and published Items that lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the reference data is not beside the checkout, in ../shared")
    return folder
