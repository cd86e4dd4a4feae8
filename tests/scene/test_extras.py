from stac_hsi_ae import encode
from tests.support.commands import run_python
from tests.support.scenes import numbered_cube

WITHOUT_THE_EXTRA = """
import sys

sys.modules.update(dict.fromkeys(["xarray", "dask", "odc", "zarr", "h5netcdf"]))
from stac_hsi_ae import HsiAeError, as_scene, decode, open_archive, open_scene

print(as_scene(decode("archive")).shape[0])
for call, *arguments in (
    (open_archive, "archive"),
    (decode, "archive", "out.nc"),
    (decode, "archive", "out.zarr"),
    (open_scene, "store.zarr"),
):
    try:
        call(*arguments)
    except HsiAeError as error:
        print(error)
"""


def test_what_needs_the_extra_names_it(tmp_path):
    encode(numbered_cube(7), tmp_path / "archive", lossless=True)
    (tmp_path / "store.zarr").mkdir()
    (tmp_path / "store.zarr" / "zarr.json").write_text("{}")
    bands, *messages = run_python("-c", WITHOUT_THE_EXTRA, cwd=tmp_path).stdout.splitlines()
    assert bands == "7"
    assert [message.partition(": ")[2] for message in messages] == ["pip install 'stac-hsi-ae[xarray]'"] * 4
    assert not list(tmp_path.glob("*out*"))
