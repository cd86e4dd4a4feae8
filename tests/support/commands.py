"""Running the command line in this process, and Python in another."""

import subprocess
import sys

import pytest
from click.testing import CliRunner

from stac_hsi_ae.cli import main


def command(*arguments, status=None):
    """Run ``stac-hsi-ae`` and give click's result. ``status`` is the exit status to insist on."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert status in (None, result.exit_code), result.output
    return result


def run_python(*arguments, status=0, **options):
    """Run this interpreter and give the finished process. ``options`` are those of ``subprocess.run``."""
    process = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert process.returncode == status, process.stdout + process.stderr
    return process


@pytest.fixture
def python(tmp_path):
    """``run_python`` in the test's folder, giving all that was printed."""

    def run(*arguments, status=0, cwd=tmp_path):
        process = run_python(*arguments, status=status, cwd=cwd)
        return process.stdout + process.stderr

    return run
