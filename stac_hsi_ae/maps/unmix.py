"""A map of the fraction that each class of a spectral library has in each pixel."""

from collections.abc import Callable
from typing import Any, Literal, Unpack

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

from stac_hsi_ae import analysis, storage
from stac_hsi_ae.engine import open_engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.estimator import SceneEstimator, unwrap
from stac_hsi_ae.maps.features import FeatureExtractor, feature_raster, find_live_bands
from stac_hsi_ae.maps.predictor import layer_keys, make_predictor
from stac_hsi_ae.maps.reference.labels import MAX_CLASSES
from stac_hsi_ae.maps.reference.library import Library, LibrarySource, read_library
from stac_hsi_ae.maps.reference.resampling import in_scene_units, resample
from stac_hsi_ae.maps.sampling import sample_pixels
from stac_hsi_ae.maps.writer import MapResult, MapWriter
from stac_hsi_ae.pixels.blocks import Pixels
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.sources.opening import open_scene
from stac_hsi_ae.sources.options import Source, SourceOptions, check_options

# What builds the unmixer that each value of `method` names.
METHODS: dict[str, Callable[[], BaseEstimator]] = {
    "regression": analysis.RegressionUnmixer,
    "dbn": analysis.DeepBeliefUnmixer,
    "mesma": analysis.Mesma,
    "least-squares": analysis.LeastSquaresUnmixer,
    "sparse": analysis.SparseUnmixer,
    "forest": analysis.ProbabilityUnmixer,
    "svm": lambda: analysis.ProbabilityUnmixer(analysis.MultipleKernelSVC(metric="euclidean")),
}
# Pixels that stand for the scene: to check the library's units, to adapt the unmixer, and for mean fractions.
SAMPLED_PIXELS = 3000


def unmix(
    source: Source,
    output: storage.Href,
    *,
    library: LibrarySource,
    method: str | BaseEstimator = "regression",
    field: str | None = None,
    library_scale: float | None = None,
    on: Literal["spectra", "codes"] = "spectra",
    max_classes: int | None = None,
    max_rmse: float | None = None,
    random_state: int = 0,
    master: str | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **options: Unpack[SourceOptions],
) -> MapResult:
    """Write a COG with one band of fractions for each class of a spectral library.

    Parameters
    ----------
    source : str, path-like, file, ndarray, Scene or STAC Item
        One scene or product, in any form that ``open_scene`` takes. An array is (band, row, column).
    output : str or path-like
        The path or URL of the COG, which ends in .tif. Its STAC Item is written beside it as NAME.json.
    library : str, path-like, file or Library
        An ENVI .sli file or a table of spectra. They are resampled to the scene's bands.
    method : str or estimator, default="regression"
        One of "regression", "dbn", "mesma", "least-squares", "sparse", "forest" and "svm", or an unmixer of
        which a clone is fitted. MESMA also writes NAME_models.tif, NAME_shade.tif and NAME_rmse.tif.
    field : str, optional
        The library's column of classes. By default it is found by a name such as ``class`` or ``label``.
    library_scale : float, optional
        The factor that turns the library's values into the scene's stored ones. By default the library is
        taken to be in the scene's stored or physical units, whichever fits its brightness.
    on : {"spectra", "codes"}, default="spectra"
        Whether to unmix the spectra, or those that a product's codes alone decode to.
    max_classes : int, optional
        The most classes in one of MESMA's models; see ``analysis.Mesma``.
    max_rmse : float, optional
        The largest error that MESMA accepts. A pixel that no model fits within it is nodata.
    random_state : int, default=0
        The seed of the sample, and of a ``method`` that is given by name.
    master : str, optional
        The Spark master to run on, such as ``"local[4]"``. By default an active Spark session is used, or
        else this machine's threads.
    overwrite : bool, default=False
        Whether to replace an earlier result. Inputs and the files of an archive are never replaced.
    progress : bool, optional
        Whether to show progress bars. By default a terminal gets them.
    **options
        How to open the source: ``asset``, ``variable``, ``axes``, ``bands`` and ``sign``. See
        ``SourceOptions``.

    Returns
    -------
    MapResult
        The files, the fitted estimator and a report. Its ``metrics`` are ``mean_CLASS``, the mean fraction of
        each class in a sample, and ``solved``, the share of that sample that has fractions.

    Examples
    --------
    >>> from pathlib import Path
    >>> import numpy as np
    >>> from stac_hsi_ae import unmix
    >>> _ = Path("library.csv").write_text("class,500,700,900\\ngrass,10,5,50\\nsoil,20,30,35\\n")
    >>> pixel = 0.25 * np.array([10, 5, 50]) + 0.75 * np.array([20, 30, 35])
    >>> cube = np.tile(pixel[:, None, None], (1, 8, 8))
    >>> print(unmix(cube, "fractions.tif", library="library.csv", method="least-squares"))
    2 spectra on 3 of the scene's 3 bands
    Mean fractions in a sample: grass 25.0%, soil 75.0%
    Wrote fractions.tif and fractions.json
    """
    check_options(options, SourceOptions)
    unmixer = _build_unmixer(method, max_classes, max_rmse, random_state)
    scene = open_scene(source, **options)
    endmembers = read_endmembers(library, field)
    keys = layer_keys(unmixer)
    writer = MapWriter("unmix", source, scene, output, keys, overwrite, progress, endmembers.files)
    # A library holds spectra, so codes are unmixed as the spectra that they decode to.
    unmixed = "approximation" if on == "codes" else on
    with open_engine(master) as engine:
        sample = sample_pixels(feature_raster(scene, unmixed), SAMPLED_PIXELS, engine, random_state, progress)
        estimator, features = fit_unmixer(unmixer, endmembers, scene, sample, unmixed, library_scale)
        metrics, findings = _summarise_fractions(estimator.transform(features), estimator.classes_)
        heading = (
            f"{len(endmembers.classes)} spectra on {features.shape[1]} of the scene's {scene.shape[0]} bands"
        )
        predictor = make_predictor(estimator, estimator.extractor, features[:1])
        return writer.write(predictor, engine, metrics, f"{heading}\n{findings}")


def read_endmembers(source: LibrarySource, field: str | None, argument: str = "field") -> Library:
    """Read a library, and refuse one with too few or too many classes. Messages call ``field`` ``argument``."""
    library = read_library(source, field, argument=argument)
    count = len(np.unique(library.classes))
    if not 2 <= count <= MAX_CLASSES:
        raise HsiAeError(
            f"unmixing takes 2 to {MAX_CLASSES} classes and {library.name} has {count}; "
            f"`{argument}` names their column"
        )
    return library


def fit_unmixer(
    unmixer: BaseEstimator,
    library: Library,
    scene: Scene,
    sample: Pixels,
    on: str = "spectra",
    scale: float | None = None,
) -> tuple[SceneEstimator, np.ndarray]:
    """Fit a clone of an unmixer on the live bands of a scene that the library covers.

    Parameters
    ----------
    unmixer : estimator
        If its ``fit`` takes ``pixels``, it is given the sample to adapt to.
    library : Library
        The spectra and their classes.
    scene : Scene
        The scene to unmix.
    sample : Pixels
        Some pixels of ``feature_raster(scene, on)``.
    on : {"spectra", "approximation"}, default="spectra"
        Which raster is unmixed.
    scale : float, optional
        The factor from the library's values to the scene's stored ones, if it is known.

    Returns
    -------
    estimator : SceneEstimator
        The fitted unmixer.
    features : ndarray of shape (n_usable, n_features)
        The features of the sample's usable pixels.
    """
    spectra = resample(library, scene.meta)
    covered = np.flatnonzero(np.isfinite(spectra[0]))
    bands = np.intersect1d(find_live_bands(scene, sample), covered)
    if len(bands) < 2:
        raise HsiAeError(f"{library.name} covers {len(bands)} of the usable bands of {scene.name}")
    extractor = FeatureExtractor.for_scene(scene, on, bands)
    features, _ = extractor.extract(scene, sample)
    if not len(features):
        raise HsiAeError(f"{scene.name} has no valid pixels to work on")
    spectra = in_scene_units(library, spectra[:, bands], scene.meta, list(bands), features, scale)
    adaptation = {"pixels": features} if has_fit_parameter(unmixer, "pixels") else {}
    return SceneEstimator(unmixer, extractor).fit(spectra, library.classes, **adaptation), features


def _build_unmixer(
    method: str | BaseEstimator, max_classes: int | None, max_rmse: float | None, random_state: int
) -> BaseEstimator:
    if isinstance(method, str):
        if method not in METHODS:
            raise HsiAeError(f"`method` is one of {', '.join(METHODS)}, not {method!r}")
        unmixer = METHODS[method]()
        if "random_state" in unmixer.get_params():
            unmixer.set_params(random_state=random_state)
    else:
        unmixer = clone(unwrap(method))
    limits: dict[str, Any] = {"max_classes": max_classes, "max_rmse": max_rmse}
    limits = {name: value for name, value in limits.items() if value is not None}
    if limits and not isinstance(unmixer, analysis.Mesma):
        raise HsiAeError("`max_classes` and `max_rmse` belong to `method='mesma'`")
    return unmixer.set_params(**limits)


def _summarise_fractions(fractions: np.ndarray, classes: np.ndarray) -> tuple[dict[str, float], str]:
    """Give the metrics and the report of a sample's fractions, which are NaN where no model fits."""
    solved = np.isfinite(fractions).all(axis=1)
    means = fractions[solved].mean(axis=0) if solved.any() else np.zeros(len(classes))
    by_class = dict(zip(classes, means.tolist(), strict=True))
    metrics = {f"mean_{name}": mean for name, mean in by_class.items()}
    metrics["solved"] = float(solved.mean())
    report = "Mean fractions in a sample: " + ", ".join(
        f"{name} {mean:.1%}" for name, mean in by_class.items()
    )
    if not solved.all():
        report += f"\nNo model fits {1 - solved.mean():.1%} of the sample; such pixels are nodata"
    return metrics, report
