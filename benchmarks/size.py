"""Bytes against the peers, and the rate-distortion plot: python -m benchmarks.size [--tuning] [--plot FILE]"""

import argparse
import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple
from unittest import mock

import imagecodecs
import numpy as np

from benchmarks import peers, scenes
from stac_hsi_ae import decode, encode, info

RATES = (0.02, 0.06, 0.2, 0.75)
BOUNDS = (5, 20)
CASES = {
    "lossless": {"max_error": 0},
    **{f"max error {bound}": {"max_error": bound} for bound in BOUNDS},
    "default": {},
}


class Encoded(NamedTuple):
    size: int  # the bytes on disk of the codes, the residual and the model
    model_size: int
    decoded: np.ndarray


def kept(key: str, compute: Callable[[], Any]) -> Any:
    """The peers' results take minutes and never change, so they are kept for each version of imagecodecs."""
    path = scenes.SCRATCH / f"{key}-{imagecodecs.__version__}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def bounded_sizes(cube: np.ndarray) -> dict[str, int]:
    sizes = {f"jpegxl {bound}": peers.jpegxl_size(cube, bound) for bound in (0, *BOUNDS)}
    for bound in BOUNDS:
        sizes[f"sz3 {bound}"] = peers.bounded_point(peers.sz3, cube, bound)[0]
        sizes[f"sperr {bound}"] = peers.bounded_point(peers.sperr, cube, bound)[0]
    return sizes


def klt_points(name: str) -> dict[float, tuple[int, float]]:
    """The bytes and the RMSE of KLT + JPEG 2000 near each rate."""
    cube = scenes.load(name)
    points = kept(
        f"klt-{name}", lambda: [peers.klt_jpeg2000(cube, int(cube.size * rate / 8)) for rate in RATES]
    )
    return dict(zip(RATES, points, strict=True))


def ours(cube: np.ndarray, **options) -> Encoded:
    with tempfile.TemporaryDirectory() as folder:
        item = Path(encode(cube, folder, axes="bsq", **options).scenes[0].item)
        assets = json.loads(item.read_text())["assets"]
        sizes = [(item.parent / assets[key]["href"]).stat().st_size for key in ("codes", "residual", "model")]
        decoded = decode(item)
    errors = decoded.astype(float) - cube
    assert np.abs(errors).max() <= options.get("max_error", np.inf)
    assert np.sqrt(np.mean(errors**2)) <= options.get("rmse", np.inf)
    return Encoded(sum(sizes), sizes[-1], decoded)


@contextmanager
def without_hidden_units() -> Iterator[None]:
    """A linear model that is given would differ in its scaling and in the type of its codes too."""
    with (
        mock.patch("stac_hsi_ae.product.model_preparation.hidden_width", return_value=0),
        mock.patch("stac_hsi_ae.product.rate_model.hidden_width", return_value=0),
    ):
        yield


def ratios(size: dict[str, int], peer: dict) -> dict[str, float]:
    found = {"Lossless, JPEG XL": size["lossless"] / peer["jpegxl 0"]}
    for bound in BOUNDS:
        science = min(peer[f"sz3 {bound}"], peer[f"sperr {bound}"])
        found[f"Max error {bound}, SZ3 or SPERR"] = size[f"max error {bound}"] / science
        found[f"Max error {bound}, best of all three"] = size[f"max error {bound}"] / min(
            science, peer[f"jpegxl {bound}"]
        )
    return found


def table(title: str, columns: dict[str, dict[str, float]]) -> None:
    print(f"\n| {title} | {' | '.join(columns)} | Geometric mean |\n|{'---|' * (len(columns) + 2)}")
    for row in next(iter(columns.values())):
        values = [column[row] for column in columns.values()]
        print(
            f"| {row} | {' | '.join(f'{value:.3f}' for value in values)} | **{geometric_mean(values):.3f}** |"
        )


def absorption_kept(cube: np.ndarray) -> float:
    """The matched filter's response to a 5% five-band absorption in 20 pixels, after the default against before."""
    rng = np.random.default_rng(0)
    pixels = cube.reshape(len(cube), -1)
    chosen, bands = (
        rng.choice(pixels.shape[1], 20, replace=False),
        slice(len(cube) * 7 // 8, len(cube) * 7 // 8 + 5),
    )
    marked = pixels.copy()
    marked[bands, chosen] = np.rint(0.95 * pixels[bands, chosen])
    signature = np.zeros(len(cube))
    signature[bands] = -pixels[bands].mean(axis=1)
    matched = np.linalg.lstsq(np.cov(pixels), signature, rcond=None)[0]
    decoded = ours(marked.reshape(cube.shape)).decoded.reshape(pixels.shape)
    before, after = (
        matched @ (each[:, chosen].astype(float) - pixels[:, chosen]) for each in (marked, decoded)
    )
    return after.mean() / before.mean()


def make_up(cube: np.ndarray) -> dict[str, float]:
    pixels = cube.reshape(len(cube), -1).T
    with tempfile.TemporaryDirectory() as folder:
        encode(cube, folder, axes="bsq")
        codes = info(folder)["assets"]["codes"]
    distinct = len(np.unique(pixels, axis=0))
    return {
        "Share of distinct pixels": distinct / len(pixels),
        "Bits a pixel in the codes": 8 * codes / len(pixels),
    }


def plot(path: Path, names: tuple[str, ...]) -> None:
    from matplotlib.figure import Figure

    figure = Figure((11, 6.2), layout="constrained")
    for axes, name in zip(figure.subplots(2, 3).flat, names, strict=False):
        cube, klt = scenes.load(name), np.array(list(klt_points(name).values()))
        curve = []
        for rmse in np.geomspace(klt[0, 1], 2, 8):
            size, _, decoded = ours(cube, rmse=rmse)
            curve.append((size, np.sqrt(np.mean((decoded.astype(float) - cube) ** 2))))
        lines = {"stac-hsi-ae --rmse": np.array(curve), "KLT + JPEG 2000": klt}
        for label, codec in (("SPERR", peers.sperr), ("SZ3", peers.sz3)):
            lines[label] = np.array([peers.bounded_point(codec, cube, bound) for bound in (5, 20, 60, 180)])
        for (label, points), marker in zip(lines.items(), "os^v", strict=True):
            axes.plot(8 * points[:, 0] / cube.size, points[:, 1], marker=marker, markersize=4, label=label)
        axes.set(title=name, xscale="log", yscale="log", xlabel="Bits a sample", ylabel="RMSE")
        axes.set_xticks([0.02, 0.06, 0.2, 0.75, 4], ["0.02", "0.06", "0.2", "0.75", "4"])
        axes.minorticks_off()
        axes.set_yticks([2, 5, 10, 20, 50, 100], ["2", "5", "10", "20", "50", "100"])
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="the scenes that constants are tuned on")
    parser.add_argument("--linear", action="store_true", help="compare with a linear model in the same codec")
    parser.add_argument(
        "--plot", type=Path, help="draw the rate-distortion plot into this file, and nothing else"
    )
    arguments = parser.parse_args()
    names = scenes.TUNING if arguments.tuning else scenes.SIX
    if arguments.plot:
        return plot(arguments.plot, names)
    bits, against, default, linear = {}, {}, {}, {}
    for name in names:
        cube = scenes.load(name)
        peer = kept(f"bounded-{name}", partial(bounded_sizes, cube))
        sizes = {case: ours(cube, **options).size for case, options in CASES.items()}
        bits[name] = {case: 8 * size / cube.size for case, size in sizes.items()}
        against[name] = ratios(sizes, peer)
        default[name] = {"Absorption kept": absorption_kept(cube)}
        if arguments.linear:
            with without_hidden_units():
                linear[name] = {
                    case: sizes[case] / ours(cube, **options).size for case, options in CASES.items()
                }
    table("Bits a sample", bits)
    table("Our bytes over the peer's", against)
    table("The default", default)
    table("In the default mode", {name: make_up(scenes.load(name)) for name in names})
    if linear:
        table("Our bytes over those with a linear model", linear)


if __name__ == "__main__":
    main()
