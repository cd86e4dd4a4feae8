"""What keeping the originals costs in bytes and in time: python -m benchmarks.originals [bytes|time]"""

import sys
import tempfile
from pathlib import Path

import stac_hsi_ae
from benchmarks.commands import OURS, timed
from benchmarks.scenes import DATA, SCRATCH, load, paper_size, path
from stac_hsi_ae.catalog.documents import read_document
from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.writers import write_scene

MOST_SHARE = 0.01
# Sources as they were delivered. Houston's and Paris's files are left out, since they hold further images.
DELIVERIES = (
    "aviris-gatorsense",
    "aviris-ng",
    "berlin-unmixing/cube.tif",
    "emit-envi",
    "emit-raw",
    "enmap-potsdam/enmap_potsdam_tile_96_96.tif",
    "jasper-ridge/jasperRidge2_R198.mat",
    "landsat5-tm",
    "neon-h5",
    "neon-plots",
    "salinas-a/SalinasA_corrected.mat",
    "sandiego",
)


def kept_bytes(folder: Path) -> None:
    pines = write_scene(ArrayScene(load("indian-pines")), folder / "indian-pines.tif")
    print(
        f"| Source | Product, bytes | `original`, bytes | Share (target {MOST_SHARE:.0%}) |\n|---|--:|--:|--:|"
    )
    for number, source in enumerate([pines, *map(path, DELIVERIES)]):
        items = [read_document(item) for item in stac_hsi_ae.encode(source, folder / str(number)).items]
        product = sum(item.properties["hsi_ae:size"] for item in items)
        kept = sum(item.assets["original"]["file:size"] for item in items)
        name = source.stem if source == pines else source.relative_to(DATA).parts[0]
        print(f"| `{name}` | {product:,} | {kept:,} | {kept / product:.2%} |", flush=True)


def times(folder: Path) -> None:
    source, archive = paper_size(), folder / "archive"
    commands = {
        "decode": ("decode", archive, "-o", folder / "decoded.tif", "--overwrite"),
        "restore": ("restore", archive, "-o", folder / "restored"),
        "verify": ("verify", archive),
        "verify --source": ("verify", archive, "--source", source),
    }
    print("| Mode |", *(f"`{name}` |" for name in ("encode", *commands)), "\n|---|---|---|---|---|---|")
    for name, mode in {"Default": [], "Lossless": ["--lossless"]}.items():
        costs = [timed(OURS, "encode", source, "-o", archive, "--overwrite", *mode)]
        costs += [timed(OURS, *words) for words in commands.values()]
        print(f"| {name} |", *(f"{cost.seconds:.1f} s, {cost.megabytes} MB |" for cost in costs), flush=True)
        for file in [folder / "decoded.tif", *(folder / "restored").iterdir()]:
            file.unlink()


if __name__ == "__main__":
    SCRATCH.mkdir(parents=True, exist_ok=True)
    # The times come first, since a child process starts with its parent's peak of memory.
    for part in sys.argv[1:] or ("time", "bytes"):
        with tempfile.TemporaryDirectory(dir=SCRATCH) as scratch:
            {"bytes": kept_bytes, "time": times}[part](Path(scratch))
