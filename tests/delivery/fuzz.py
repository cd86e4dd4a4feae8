"""Restores changed records whose checksums are right: python -m tests.delivery.fuzz SEED COUNT [CASE...]

Only a clean refusal or files of about the stated size may come out, all inside the output, and one that is
called identical must be so. Memory and the size of files are capped, and the caller caps the time.
"""

import gzip
import logging
import resource
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import scipy.io
import zstandard

from stac_hsi_ae import HsiAeError
from stac_hsi_ae.archive.restore import restore
from stac_hsi_ae.archive.restoring.results import RestoreError
from stac_hsi_ae.codec.container import ORIGINAL
from tests.codec.fuzz import scramble, sections_of
from tests.delivery.forgery import edited_item, edited_listing, edited_sections, files_in
from tests.support.products import asset, product_of
from tests.support.scenes import GRID, open_raster, small_cube, write_envi, write_tif

EXTREMES = (
    0,
    1,
    -1,
    7,
    2**31,
    2**40,
    2**63,
    1e999,
    0.5,
    None,
    True,
    [],
    [0],
    [[]],
    {},
    "",
    "x",
    "raw",
    "tiff",
)
PATHS = (
    "../out.txt",
    "a/../../b",
    "..\\c",
    "C:\\d",
    "C:e",
    ".",
    "f/",
    "s.HDR",
    "s.img/g",
    "\0",
    "\ud800",
    "h" * 300,
)
MEMORY_BYTES = 2 << 30
FILE_BYTES = 1 << 30


def envi(folder):
    write_envi(folder / "ang20200101t120000_rdn_loc", small_cube(1, 3))
    return write_envi(
        folder / "ang20200101t120000_rdn_img", small_cube(), interleave="bil", big=True, offset=9
    )


def npy(folder):
    np.save(folder / "s.npy", np.asfortranarray(small_cube()))
    return folder / "s.npy"


def tiff(**options):
    return lambda folder: write_tif(folder / "s.tif", small_cube(), **GRID, **options)


def with_overviews(folder):
    path = tiff(compress="lzw", predictor=2, mask=small_cube()[0] % 5 > 0)(folder)
    with open_raster(path, "r+") as dataset:
        dataset.build_overviews([2, 4])
    return path


def jpeg2000(folder):
    return write_tif(
        folder / "s.jp2", small_cube(), driver="JP2OpenJPEG", reversible=True, quality=100, **GRID
    )


def gzipped(folder):
    header = write_envi(folder / "s.img", small_cube(), "file compression = 1", offset=9)
    (folder / "s.img").write_bytes(gzip.compress((folder / "s.img").read_bytes(), mtime=0))
    return header


def matlab(**options):
    def write(folder):
        scipy.io.savemat(folder / "s.mat", {"cube": small_cube(), "note": "text"}, **options)
        return folder / "s.mat"

    return write


def netcdf(folder):
    with scipy.io.netcdf_file(folder / "s.nc", "w") as file:
        for name, length in {"band": None, "y": 20, "x": 24}.items():
            file.createDimension(name, length)
        file.createVariable("cube", "i2", ("band", "y", "x"))[:] = small_cube()
        file.createVariable("height", "f8", ("y", "x"))[:] = np.sqrt(small_cube(1)[0])
    return folder / "s.nc"


def band_files(folder):
    for number, band in enumerate(small_cube(bands=4), 1):
        write_tif(folder / f"s_B{number}.tif", band, **GRID)
    return folder


def hdf5(**options):
    noise = {"compression": "gzip"} if options else {}

    def write(folder):
        with h5py.File(folder / "s.h5", "w") as file:
            file.create_dataset("reflectance", data=small_cube(), **options).attrs["units"] = "1"
            file["wavelength"] = np.linspace(400, 900, 12)
            file.create_dataset("noise", data=np.random.default_rng(0).random((80, 80)), **noise)
        return folder / "s.h5"

    return write


CASES = {
    "envi": envi,
    "npy": npy,
    "tiff": tiff(),
    "tiff-deflate": tiff(compress="deflate", tiled=True, blockxsize=16, blockysize=16),
    "tiff-overviews": with_overviews,
    "jpeg2000": jpeg2000,
    "gzip": gzipped,
    "matlab": matlab(),
    "matlab-deflate": matlab(do_compression=True),
    "netcdf": netcdf,
    "band-files": band_files,
    "hdf5": hdf5(),
    "hdf5-gzip": hdf5(chunks=(4, 8, 8), compression="gzip"),
}


def pick(choices, rng):
    return choices[rng.integers(len(choices))]


def mutate_json(value, rng):
    """Change, drop or repeat one member, at any depth."""
    key = pick(list(value) if isinstance(value, dict) else range(len(value)), rng)
    member, chance = value[key], rng.random()
    if isinstance(member, dict | list) and member and chance < 0.9:
        mutate_json(member, rng)
    elif rng.random() < 0.1:
        del value[key]
    elif isinstance(value, list) and rng.random() < 0.2:
        value.append(member)
    elif key == "path":
        value[key] = pick(PATHS, rng)
    elif isinstance(member, bool):
        value[key] = not member
    elif isinstance(member, int) and chance < 0.6:
        value[key] = member + int(pick((-2, -1, 1, 2, 1000), rng))
    else:
        value[key] = pick(EXTREMES, rng)


def change(item, rng):
    """Change one part of a product, and name it."""
    target = pick(("list", "list", "list", "kept", "kept", "kept", "frame", "file", "item"), rng)
    if target == "list":
        with edited_listing(item) as listing:
            mutate_json(listing if rng.random() < 0.05 else listing["files"], rng)
    elif target == "kept" and "b0" in sections_of(asset(item, "original"), ORIGINAL):
        with edited_sections(item) as sections:
            kept = np.frombuffer(zstandard.decompress(sections["b0"]), np.uint8).copy()
            # Headers lie at the start, and most of their zeros are padding.
            places = np.flatnonzero(kept)
            for _ in range(pick((1, 1, 2, 8), rng)):
                place = places[int(len(places) * rng.random() ** 2)] + rng.integers(-1, 3)
                kept[place % len(kept)] = pick((0, 1, 0x7F, 0xFF, rng.integers(256)), rng)
            sections["b0"] = zstandard.compress(kept.tobytes())
    elif target == "frame":
        with edited_sections(item) as sections:
            name = pick(list(sections), rng)
            sections[name] = scramble(sections[name], rng)
    elif target == "file":
        path = asset(item, "original")
        path.write_bytes(scramble(path.read_bytes(), rng))
    else:
        with edited_item(item) as data:
            part = pick(("assets", "assets", "properties", "links"), rng)
            mutate_json(data[part], rng)
    return target


def make_archives(folder, names):
    """Encode each case without loss and with, and give the folder of its source by its Item."""
    sources = {}
    for name in names:
        source = folder / name / "source"
        source.mkdir(parents=True)
        main = CASES[name](source)
        axes = {"axes": "band,row,column"} if name.startswith(("npy", "hdf5", "matlab", "netcdf")) else {}
        for label, mode in {"lossless": {"lossless": True}, "lossy": {"max_error": 3}}.items():
            sources[product_of(main, folder / name / label, **mode, **axes)] = source
    return sources


def try_one(item, source, folder, rng):
    """Restore a changed copy of a product, and tell whether that was refused."""
    archive = shutil.copytree(item.parents[1], folder / "archive")
    changed = archive / item.relative_to(item.parents[1])
    label = (item.parents[2].name, item.parents[1].name, change(changed, rng))
    before = files_in(folder)
    try:
        result = restore(changed, folder / "deep/out")
    except RestoreError as error:
        result = error.result
    except HsiAeError:
        return True
    after = files_in(folder)
    assert {path: content for path, content in after.items() if not path.startswith("deep/out/")} == before, (
        label
    )
    assert not any("unexpected" in error for each in result.items for error in each.errors), (label, result)
    originals = files_in(source).values()
    for file in result.files:
        content = after[f"deep/out/{file.path}"]
        assert file.status != "identical" or content in originals, label
        assert len(content) <= 10 * max(map(len, originals)) + 100_000, (label, len(content))
    return bool(result.failures)


def main(seed, count, names):
    logging.disable(logging.WARNING)
    refused = 0
    with tempfile.TemporaryDirectory() as temporary:
        sources = make_archives(Path(temporary), names)
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + MEMORY_BYTES,) * 2)
        resource.setrlimit(resource.RLIMIT_FSIZE, (FILE_BYTES,) * 2)
        signal.signal(
            signal.SIGXFSZ, signal.SIG_DFL
        )  # Python would turn it into an error, which is a refusal.
        for number in range(count):
            rng = np.random.default_rng([seed, number])
            item = pick(list(sources), rng)
            with tempfile.TemporaryDirectory() as folder:
                refused += try_one(item, sources[item], Path(folder), rng)
    print(f"{refused} of {count} refused")


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:] or CASES)
