"""The fraction of each class of a spectral library in each pixel."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone

from stac_hsi_ae import analysis, storage
from stac_hsi_ae.engine import open_engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.apply import outputs_of
from stac_hsi_ae.maps.features import Inputs, view
from stac_hsi_ae.maps.reference.labels import MAX_CLASSES
from stac_hsi_ae.maps.reference.library import Library, read_library
from stac_hsi_ae.maps.reference.resampling import in_scene_units, resample
from stac_hsi_ae.maps.sampling import Sample, random_pixels
from stac_hsi_ae.maps.writer import Job, MapResult
from stac_hsi_ae.scene.base import Scene

METHODS: dict[str, Callable[[], Any]] = {
    "regression": analysis.RegressionUnmixer,
    "dbn": analysis.DeepBeliefUnmixer,
    "mesma": analysis.Mesma,
    "least-squares": analysis.LeastSquaresUnmixer,
    "sparse": analysis.SparseUnmixer,
    "forest": analysis.ProbabilityUnmixer,
    "svm": lambda: analysis.ProbabilityUnmixer(analysis.MultipleKernelSVC(metric="euclidean")),
}
SAMPLED_PIXELS = 3000


def unmix(
    source: Any,
    output: storage.Href,
    *,
    library: storage.Href | Library,
    method: Any = "regression",
    field: str | None = None,
    library_scale: float | None = None,
    on: str = "spectra",
    max_classes: int | None = None,
    max_rmse: float | None = None,
    random_state: int = 0,
    master: str | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **opening: Any,
) -> MapResult:
    """Write a COG with one band of fractions for each class of a .sli or CSV library.

    ``method`` is a key of ``METHODS`` or an unmixer. ``max_classes`` and ``max_rmse`` are MESMA's, which also
    writes its models, shade and RMSE. With ``on="codes"`` the spectra are those that the codes alone decode
    to. ``opening`` holds the options of ``open_scene``.
    """
    unmixer = _unmixer(method, random_state, max_classes=max_classes, max_rmse=max_rmse)
    job = Job("unmix", source, output, overwrite, progress, **opening)
    library = library if isinstance(library, Library) else read_library(library, field)
    job.also_reads(library.files)
    on = "approximation" if on == "codes" else on
    with open_engine(master) as engine:
        sample = random_pixels(view(job.scene, on), SAMPLED_PIXELS, engine, random_state, progress)
        pixels = fit_unmixer(unmixer, library, job.scene, sample, on, library_scale)
        fractions = unmixer.transform(pixels)
        solved = np.isfinite(fractions).all(axis=1)
        means = dict(
            zip(map(str, unmixer.classes_), fractions[solved].sum(axis=0) / max(solved.sum(), 1), strict=True)
        )
        lines = [
            f"{len(library.classes)} spectra on {pixels.shape[1]} of the scene's {job.scene.shape[0]} bands",
            "Mean fractions in a sample: " + ", ".join(f"{name} {mean:.1%}" for name, mean in means.items()),
        ]
        if not solved.all():
            lines.append(f"No model fits {1 - solved.mean():.1%} of the sample; such pixels are nodata")
        metrics = {f"mean_{name}": float(mean) for name, mean in means.items()} | {
            "solved": float(solved.mean())
        }
        function, layers = outputs_of(unmixer, pixels[:1])
        return job.write(unmixer, unmixer.inputs_, function, layers, engine, metrics, "\n".join(lines))


def fit_unmixer(
    unmixer: Any,
    library: Library,
    scene: Scene,
    sample: Sample,
    on: str = "spectra",
    scale: float | None = None,
) -> np.ndarray:
    """Fit on the bands that the library and the scene share, and return the sample's pixels on them."""
    count = len(np.unique(library.classes))
    if not 2 <= count <= MAX_CLASSES:
        raise HsiAeError(
            f"unmixing takes 2 to {MAX_CLASSES} classes and {library.name} has {count}; "
            "`field` names their column"
        )
    viewed = view(scene, on)
    spectra = resample(library, scene.meta)
    bands = np.intersect1d(sample.live_bands(viewed), np.flatnonzero(np.isfinite(spectra[0])))
    if len(bands) < 2:
        raise HsiAeError(f"{library.name} covers {len(bands)} of the usable bands of {scene.name}")
    inputs = Inputs.of(scene, on, bands)
    pixels, _ = inputs.prepare(viewed, sample.samples, sample.valid)
    if not len(pixels):
        raise HsiAeError(f"{scene.name} has no valid pixels to work on")
    spectra = in_scene_units(library, spectra[:, bands], scene.meta, list(bands), pixels, scale)
    adapts = "pixels" in inspect.signature(unmixer.fit).parameters
    unmixer.fit(spectra, library.classes, **({"pixels": pixels} if adapts else {}))
    unmixer.inputs_ = inputs
    return pixels


def _unmixer(method: Any, random_state: int, **mesma: Any) -> Any:
    if isinstance(method, str) and method not in METHODS:
        raise HsiAeError(f"`method` is one of {', '.join(METHODS)}, not {method!r}")
    unmixer = METHODS[method]() if isinstance(method, str) else clone(method)
    given = {name: value for name, value in mesma.items() if value is not None}
    if given and not isinstance(unmixer, analysis.Mesma):
        raise HsiAeError("`max_classes` and `max_rmse` belong to `method='mesma'`")
    if isinstance(method, str) and "random_state" in unmixer.get_params():
        given["random_state"] = random_state
    return unmixer.set_params(**given)
