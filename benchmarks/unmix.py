"""Unmixing on the Berlin scene: impervious MAE by method, and MESMA beside the `mesma` package.

python -m benchmarks.unmix
"""

import sys
import time

import numpy as np
from mesma.core.mesma import MesmaCore, MesmaModels

from benchmarks import scenes
from benchmarks.labelled import as_landsat, as_pixels, compressed, row, verdict
from stac_hsi_ae import open_scene
from stac_hsi_ae.analysis import DeepBeliefUnmixer, Mesma
from stac_hsi_ae.analysis.synthetic import SyntheticUnmixer
from stac_hsi_ae.maps.reference.library import Library, read_library
from stac_hsi_ae.maps.unmix import METHODS

FOLDER = scenes.path("berlin-unmixing")
SEEDS = range(3)
VARIANTS = {
    **{f"`{name}`": (make, True) for name, make in METHODS.items()},
    "`regression`, not adapted to the scene": (METHODS["regression"], False),
    "`dbn`, on pure spectra only": (lambda: DeepBeliefUnmixer(max_endmembers=1), False),
}


def error(make: type, adapted: bool, spectra: np.ndarray, classes: np.ndarray, pixels: np.ndarray) -> float:
    """The mean absolute error of the impervious fraction. A pixel without an answer counts as 0."""
    truth = open_scene(FOLDER / "fractions.tif").read()[0].ravel()
    mapped, errors = np.isfinite(truth), []
    for seed in SEEDS if "random_state" in make().get_params() else [None]:
        unmixer = make() if seed is None else make().set_params(random_state=seed)
        unmixer.fit(spectra, classes, *[pixels] * (adapted and isinstance(unmixer, SyntheticUnmixer)))
        found = unmixer.transform(pixels[mapped])[:, list(unmixer.classes_).index("impervious")]
        errors.append(np.abs(np.nan_to_num(found) - truth[mapped]).mean())
    return float(np.mean(errors))


def mesma_race(library: Library, pixels: np.ndarray) -> tuple[float, float]:
    """The paper's problem: 86 x 72 pixels of six bands, and all models of 2 to 4 of four classes of ten.

    Returns the share of pixels with the same model, and the speed-up.
    """
    rows, classes = np.r_[0:10, 15:25, 30:40, 48:58], np.repeat(list("abcd"), 10)
    spectra = as_landsat(library.spectra[rows], library.wavelengths) / 10_000
    pixels = np.resize(as_landsat(pixels, library.wavelengths), (86 * 72, 6)) / 10_000
    models = MesmaModels()
    models.setup(classes)
    models.select_level(False, 2)  # the package counts shade among the endmembers
    for level in (4, 5):
        models.select_level(True, level)
        for index in range(4):
            models.select_class(True, index, level)
    problem = pixels.T.reshape(6, 86, 72), spectra.T, models.return_look_up_table(), models.em_per_class
    start = time.perf_counter()
    theirs = MesmaCore(n_cores=1).execute(*problem, log=lambda *text, **options: None)[0]
    their_seconds = time.perf_counter() - start

    unmixer = Mesma(min_classes=2, max_classes=4)
    unmixer.fit(spectra, classes).unmix(pixels[:1])  # loads the compiled search
    start = time.perf_counter()
    ours = unmixer.fit(spectra, classes).unmix(pixels).models
    seconds = time.perf_counter() - start
    same = (ours == theirs.reshape(4, -1).T).all(axis=1).mean()
    print(
        f"MESMA, {unmixer.n_models_:,} models, one thread each: {seconds:.3f} s "
        f"against {their_seconds:.1f} s, {their_seconds / seconds:.0f} times faster; "
        f"the same model in {same:.2%} of {len(pixels):,} pixels"
    )
    return same, their_seconds / seconds


def main() -> bool:
    library, cube = read_library(FOLDER / "library.csv"), scenes.load("berlin")
    pixels, bands = as_pixels(cube), library.wavelengths
    landsat = as_landsat(library.spectra, bands), library.classes, as_landsat(pixels, bands)
    problems = {
        "177 bands": (library.spectra, library.classes, pixels),
        "6 Landsat bands": landsat,
        "Default product": (library.spectra, library.classes, as_pixels(compressed(cube)[0])),
    }
    row("Impervious MAE", *problems)
    found = {}
    for name, (make, adapted) in VARIANTS.items():
        found[name] = [error(make, adapted, *problem) for problem in problems.values()]
        row(name, *(f"{each:.3f}" for each in found[name]))

    start = time.perf_counter()
    DeepBeliefUnmixer(epochs=150).fit(*landsat)
    seconds = time.perf_counter() - start
    print(f"DBN on 12,000 samples with the paper's 150 epochs of pretraining: {seconds:.1f} s")
    same, speed_up = mesma_race(library, pixels)
    return all(
        [
            verdict("default at most 0.105 on 177 bands", found["`regression`"][0] <= 0.105),
            verdict("default at most 0.105 on 6 bands", found["`regression`"][1] <= 0.105),
            verdict("DBN at most 0.12 on 177 and on 6 bands", max(found["`dbn`"][:2]) <= 0.12),
            verdict("DBN trains in under 10 s", seconds < 10),
            verdict("MESMA picks the same models, at least 10 times faster", same == 1 and speed_up >= 10),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())
