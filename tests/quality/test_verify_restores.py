"""Whatever ``verify`` clears, ``restore`` gives back, for generated deliveries of every format."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stac_hsi_ae import VerifyError, encode, open_scene, restore, verify
from tests.delivery.forgery import files_in
from tests.support.containers import assert_same_container, container_deliveries
from tests.support.scenes import ENVI_ORDERS, GRID, counts, write_envi, write_tif
from tests.support.tiffs import assert_same_tiff, tiff_deliveries

BOUND = 3


def write_flight_line(folder, samples, *, tail, has_companions, has_sidecar, **options):
    path = folder / "ang20200101t120000_rdn_img"
    write_envi(path, samples, "; a comment\nunknown key = {é}", **options)
    with path.open("ab") as file:
        file.write(tail)
    if has_companions:
        write_envi(folder / "ang20200101t120000_rdn_loc", samples[:2] / 7)
    if has_sidecar:
        Path(f"{path}.aux.xml").write_text("<PAMDataset></PAMDataset>")


def write_npy(folder, samples, *, order, big, tail):
    with (folder / "scene.npy").open("wb") as file:
        np.save(file, np.array(samples, samples.dtype.newbyteorder("<>"[big]), order=order))
        file.write(tail)


def write_bands(folder, samples, *, suffix, has_metadata):
    options = {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100} if suffix == "jp2" else {}
    if suffix == "TIF":
        options["compress"] = "lzw"
    for number, band in enumerate(samples.astype("uint16"), 1):
        write_tif(folder / f"LC08_B{number}.{suffix}", band, **GRID, **options)
    if has_metadata:
        (folder / "LC08_MTL.txt").write_text("DATE_ACQUIRED = 2014-04-19\n")


def writers(write, **options):
    return st.builds(partial, st.just(write), **options)


TAILS = st.sampled_from([b"", b"trailing bytes"])
DELIVERIES = st.sampled_from(
    [
        tiff_deliveries(),
        container_deliveries(),
        writers(
            write_flight_line,
            interleave=st.sampled_from(list(ENVI_ORDERS)),
            big=st.booleans(),
            offset=st.sampled_from([0, 37]),
            tail=TAILS,
            has_companions=st.booleans(),
            has_sidecar=st.booleans(),
        ),
        tiff_deliveries(),
        container_deliveries(),
        writers(write_npy, order=st.sampled_from("CF"), big=st.booleans(), tail=TAILS),
        writers(write_bands, suffix=st.sampled_from(["tif", "TIF", "jp2"]), has_metadata=st.booleans()),
    ]
).flatmap(lambda strategy: strategy)
# What happens to a file after encoding, and two shares that choose the file and a byte of it.
EVENTS = st.tuples(
    st.sampled_from(["change", "append", "remove", "copy", "add beside", "add sidecar"]),
    st.floats(0, 1, exclude_max=True),
    st.floats(0, 1, exclude_max=True),
)


def apply_event(folder, event, file_share, byte_share):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    if not files:
        return
    path = files[int(file_share * len(files))]
    content = bytearray(path.read_bytes())
    if event == "change":
        content[int(byte_share * len(content))] ^= 1
        path.write_bytes(content)
    elif event == "append":
        path.write_bytes(content + b" ")
    elif event == "remove":
        path.unlink()
    elif event == "copy":
        (folder / "copies").mkdir(exist_ok=True)
        (folder / "copies" / path.name).write_bytes(content)
    else:
        path.with_name(f"{path.name}.aux.xml" if event == "add sidecar" else "notes.txt").write_text("new")


def assert_given_back(original, restored, max_error, open_options):
    if restored.read_bytes() == original.read_bytes():
        return
    if original.suffix.lower() == ".tif":
        assert_same_tiff(original, restored, max_error=max_error)
    elif original.suffix in (".h5", ".mat", ".nc"):
        assert_same_container(original, restored, max_error)
    else:
        before, after = open_scene(original, **open_options), open_scene(restored, **open_options)
        assert after.meta == before.meta
        assert np.abs(after.read().astype(float) - before.read()).max() <= max_error
        (cube,) = before.cube_files
        if cube.format == "raw":
            samples = np.s_[cube.offset : cube.offset + before.meta.nbytes]
            rest = [np.delete(np.fromfile(path, "u1"), samples) for path in (original, restored)]
            np.testing.assert_array_equal(*rest)


@settings(max_examples=60)
@given(
    DELIVERIES,
    st.sampled_from(["int16", "float32"]),
    st.sampled_from([0, BOUND]),
    st.lists(EVENTS, max_size=3),
)
def test_whatever_verify_clears_restore_gives_back(write, dtype, max_error, events):
    with tempfile.TemporaryDirectory() as temporary:
        source, delivered, archive, restored = (Path(temporary, name) for name in "sdar")
        source.mkdir()
        write(source, counts(5, 21, 37).astype(dtype))
        shutil.copytree(source, delivered)
        options = {"axes": "band,row,column"} if (source / "scene.npy").exists() else {}
        encode(source, archive, max_error=max_error, **options)
        (verdict,) = verify(archive, source=source)
        assert verdict.removable == sorted(map(str, source.iterdir()))

        for event in events:
            apply_event(source, *event)
        try:
            verdicts = verify(archive, source=source)
        except VerifyError as error:
            verdicts = error.verdicts
        removable = set(verdicts[0].removable)
        present = {str(source / name): content for name, content in files_in(source).items()}
        assert sorted([*removable, *(verdict.item for verdict in verdicts[1:])]) == sorted(present)
        names = {content: name for name, content in files_in(delivered).items()}
        if all(content in names for content in present.values()):
            assert removable == present.keys()

        shutil.rmtree(source)
        restore(archive, restored)
        for name in {names[present[path]] for path in removable}:
            assert_given_back(delivered / name, restored / name, max_error, options)
