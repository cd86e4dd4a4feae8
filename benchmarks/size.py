"""Bytes against the peers, and the rate-distortion plot: python -m benchmarks.size [--linear] [--plot FILE]"""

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
PLOTTED_BOUNDS = (5, 20, 60, 180)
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


def table(title: str, results: dict[str, dict[str, float]]) -> None:
    """Print the geometric means of the ten scenes and of both groups, and then a row for each scene."""
    cases = list(results[scenes.TEN[0]])
    means = {
        group: {case: geometric_mean(results[name][case] for name in names) for case in cases}
        for group, names in scenes.GROUPS.items()
    }
    print(f"\n| {title} | {' | '.join(cases)} |\n|{'---|' * (len(cases) + 1)}")
    for name, row in (means | results).items():
        print(f"| {name} | {' | '.join(f'{row[case]:.3f}' for case in cases)} |")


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


def bounded_curve(codec: Callable, cube: np.ndarray) -> list[tuple[int, float]]:
    """Measure a peer's bytes and RMSE at each bound of the plot."""
    return [peers.bounded_point(codec, cube, bound) for bound in PLOTTED_BOUNDS]


def plot(path: Path) -> None:
    """Draw the RMSE against the bits a sample, with a panel for each of the ten scenes."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import FixedLocator

    figure = Figure((11, 7.4), layout="constrained")
    for number, (name, cube) in enumerate(scenes.load_ten().items(), start=1):
        axes = figure.add_subplot(3, 4, number)
        klt = np.array(list(klt_points(name).values()))
        curve = []
        for rmse in np.geomspace(klt[0, 1], 2, 8):
            size, _, decoded = ours(cube, rmse=rmse)
            curve.append((size, np.sqrt(np.mean((decoded.astype(float) - cube) ** 2))))
        lines = {"stac-hsi-ae --rmse": np.array(curve), "KLT + JPEG 2000": klt}
        for label, codec in (("SPERR", peers.sperr), ("SZ3", peers.sz3)):
            lines[label] = np.array(kept(f"curve-{label}-{name}", partial(bounded_curve, codec, cube)))
        for (label, points), marker in zip(lines.items(), "os^v", strict=True):
            axes.plot(8 * points[:, 0] / cube.size, points[:, 1], marker=marker, markersize=4, label=label)
        title = f"{name} (tuning)" if name in scenes.TUNING else name
        axes.set(title=title, xscale="log", yscale="log")
        axes.xaxis.set_major_locator(FixedLocator([0.02, 0.06, 0.2, 0.75, 4]))
        axes.yaxis.set_major_locator(FixedLocator([2, 5, 10, 20, 50, 100, 200]))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    figure.supxlabel("Bits a sample")
    figure.supylabel("RMSE")
    figure.legend(*axes.get_legend_handles_labels(), loc="center", bbox_to_anchor=(0.76, 0.2), fontsize=13)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--linear", action="store_true", help="compare with a linear model in the same codec")
    parser.add_argument(
        "--plot", type=Path, help="draw the rate-distortion plot into this file, and nothing else"
    )
    arguments = parser.parse_args()
    if arguments.plot:
        return plot(arguments.plot)
    bits, against, default, linear = {}, {}, {}, {}
    for name, cube in scenes.load_ten().items():
        peer = kept(f"bounded-{name}", partial(bounded_sizes, cube))
        sizes = {case: ours(cube, **options).size for case, options in CASES.items()}
        bits[name] = {case: 8 * size / cube.size for case, size in sizes.items()}
        against[name] = ratios(sizes, peer)
        default[name] = {"Absorption kept": absorption_kept(cube), **make_up(cube)}
        if arguments.linear:
            with without_hidden_units():
                linear[name] = {
                    case: sizes[case] / ours(cube, **options).size for case, options in CASES.items()
                }
    table("Bits a sample", bits)
    table("Our bytes over the peer's", against)
    table("In the default mode", default)
    if linear:
        table("Our bytes over those with a linear model", linear)


if __name__ == "__main__":
    main()
