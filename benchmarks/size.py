"""Bytes against the peers, and the rate-distortion plot: python -m benchmarks.size [--tuning] [--plot FILE]"""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import geometric_mean
from unittest import mock

import imagecodecs
import numpy as np

from benchmarks import peers, scenes
from stac_hsi_ae import decode, encode, info

RATES = (0.25, 0.75)
BOUNDS = (5, 20)


def peer_results(name: str) -> dict:
    """They take minutes and never change, so they are kept for each version of imagecodecs."""
    path = scenes.SCRATCH / f"peers-{imagecodecs.__version__}-{name}.json"
    if not path.exists():
        cube = scenes.load(name)
        results = {f"jpegxl {bound}": peers.jpegxl_size(cube, bound) for bound in (0, *BOUNDS)}
        for bound in BOUNDS:
            results[f"sz3 {bound}"] = peers.bounded_point(peers.sz3, cube, bound)[0]
            results[f"sperr {bound}"] = peers.bounded_point(peers.sperr, cube, bound)[0]
        results |= {f"klt {rate}": peers.klt_jpeg2000(cube, int(cube.size * rate / 8)) for rate in RATES}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(results))
    return json.loads(path.read_text())


def ours(cube: np.ndarray, **options) -> tuple[int, np.ndarray]:
    """The bytes on disk of the codes, the residual and the model, and the decoded cube."""
    with tempfile.TemporaryDirectory() as folder:
        item = Path(encode(cube, folder, **options).scenes[0].item)
        assets = json.loads(item.read_text())["assets"]
        size = sum(
            (item.parent / assets[key]["href"]).stat().st_size for key in ("codes", "residual", "model")
        )
        decoded = decode(item)
    errors = decoded.astype(float) - cube
    assert np.abs(errors).max() <= options.get("max_error", np.inf)
    assert np.sqrt(np.mean(errors**2)) <= options.get("rmse", np.inf)
    return size, decoded


def cases(peer: dict) -> dict[str, dict]:
    bounded = {f"max error {bound}": {"max_error": bound} for bound in BOUNDS}
    by_rmse = {f"RMSE at {rate} bits": {"rmse": peer[f"klt {rate}"][1]} for rate in RATES}
    return {"lossless": {"max_error": 0}, **bounded, **by_rmse, "default": {}}


def ratios(size: dict[str, int], peer: dict) -> dict[str, float]:
    found = {"Lossless, JPEG XL": size["lossless"] / peer["jpegxl 0"]}
    for bound in BOUNDS:
        science = min(peer[f"sz3 {bound}"], peer[f"sperr {bound}"])
        found[f"Max error {bound}, SZ3 or SPERR"] = size[f"max error {bound}"] / science
        found[f"Max error {bound}, best of all three"] = size[f"max error {bound}"] / min(
            science, peer[f"jpegxl {bound}"]
        )
    for rate in RATES:
        found[f"Equal RMSE at {rate} bits, KLT + JPEG 2000"] = (
            size[f"RMSE at {rate} bits"] / peer[f"klt {rate}"][0]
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
    decoded = ours(marked.reshape(cube.shape))[1].reshape(pixels.shape)
    before, after = (
        matched @ (each[:, chosen].astype(float) - pixels[:, chosen]) for each in (marked, decoded)
    )
    return after.mean() / before.mean()


def make_up(cube: np.ndarray) -> dict[str, float]:
    pixels = cube.reshape(len(cube), -1).T
    with tempfile.TemporaryDirectory() as folder:
        encode(cube, folder, max_error=BOUNDS[-1])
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
        cube, peer = scenes.load(name), peer_results(name)
        klt = np.array([peer[f"klt {rate}"] for rate in RATES])
        curve = []
        for rmse in np.geomspace(klt[0, 1] * 1.3, 2, 7):
            size, decoded = ours(cube, rmse=rmse)
            curve.append((size, np.sqrt(np.mean((decoded.astype(float) - cube) ** 2))))
        lines = {"stac-hsi-ae --rmse": np.array(curve), "KLT + JPEG 2000": klt}
        for label, codec in (("SPERR", peers.sperr), ("SZ3", peers.sz3)):
            lines[label] = np.array([peers.bounded_point(codec, cube, bound) for bound in (5, 20, 60, 180)])
        for (label, points), marker in zip(lines.items(), "os^v", strict=True):
            axes.plot(8 * points[:, 0] / cube.size, points[:, 1], marker=marker, markersize=4, label=label)
        axes.set(title=name, xscale="log", yscale="log", xlabel="Bits a sample", ylabel="RMSE")
        axes.set_xticks([0.25, 0.5, 1, 2, 4], ["0.25", "0.5", "1", "2", "4"])
        axes.minorticks_off()
        axes.set_yticks([2, 5, 10, 20, 50], ["2", "5", "10", "20", "50"])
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
        cube, peer = scenes.load(name), peer_results(name)
        sizes = {case: ours(cube, **options)[0] for case, options in cases(peer).items()}
        bits[name] = {case: 8 * size / cube.size for case, size in sizes.items()}
        against[name] = ratios(sizes, peer)
        default[name] = {"Absorption kept": absorption_kept(cube)}
        if arguments.linear:
            # A model that is given would differ in its scaling and in the type of its codes too.
            with mock.patch("stac_hsi_ae.product.shared_model.hidden_width", return_value=0):
                linear[name] = {
                    case: sizes[case] / ours(cube, **options)[0] for case, options in cases(peer).items()
                }
    table("Bits a sample", bits)
    table("Our bytes over the peer's", against)
    table("The default", default)
    table(f"At max error {BOUNDS[-1]}", {name: make_up(scenes.load(name)) for name in names})
    if linear:
        table("Our bytes over those with a linear model", linear)


if __name__ == "__main__":
    main()
