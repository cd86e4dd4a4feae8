import shutil
import zipfile

from tests.support import PROJECT


def test_the_wheel_holds_every_file_of_the_package(python, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        PROJECT / "stac_hsi_ae", source / "stac_hsi_ae", ignore=shutil.ignore_patterns("__pycache__")
    )
    expected = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(PROJECT / name, source)
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
