"""Any fitted estimator, applied to every pixel of a scene."""

from typing import Literal, Unpack

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from stac_hsi_ae import storage
from stac_hsi_ae.engine import Engine, open_engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.estimator import SceneEstimator, unwrap
from stac_hsi_ae.maps.features import FeatureExtractor, feature_raster, find_live_bands
from stac_hsi_ae.maps.layers import ClassColors, ClassNames
from stac_hsi_ae.maps.predictor import layer_keys, make_predictor
from stac_hsi_ae.maps.sampling import sample_pixels
from stac_hsi_ae.maps.writer import MapResult, MapWriter
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.sources.opening import open_scene
from stac_hsi_ae.sources.options import Source, SourceOptions, check_options

# Pixels from which to judge which bands are live, and so have their gaps interpolated.
_SAMPLED_PIXELS = 2000
# Pixels to try an estimator on. Only the width and type of its answer are of interest.
_PROBE_PIXELS = 16


def apply(
    estimator: BaseEstimator,
    source: Source,
    output: storage.Href,
    *,
    on: Literal["spectra", "codes"] | None = None,
    probabilities: bool = False,
    names: ClassNames | None = None,
    colors: ClassColors | None = None,
    master: str | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **options: Unpack[SourceOptions],
) -> MapResult:
    """Write what a fitted estimator predicts, or else transforms, for each pixel as a COG with a STAC Item.

    Parameters
    ----------
    estimator : estimator
        A fitted scikit-learn classifier, clusterer, regressor, transformer or pipeline. Your own gets values
        as stored, in the shape (n_pixels, n_bands). The ``estimator`` of a result of ``classify``,
        ``cluster`` or ``unmix`` gets the bands and units that it was fitted on, and refuses other wavelengths
        or the codes of another model.
    source : str, path-like, file, ndarray, Scene or STAC Item
        One scene or product, in any form that ``open_scene`` takes. An array is (band, row, column).
    output : str or path-like
        The path or URL of the COG, which ends in .tif. Its STAC Item is written beside it as NAME.json.
    on : {"spectra", "codes"}, optional
        Whether your own estimator gets the spectra, which is the default, or a product's codes.
    probabilities : bool, default=False
        Whether to write each class's probability too, as NAME_probabilities.tif.
    names : dict, optional
        The name of each class in the legend.
    colors : dict, optional
        The red, green and blue of each class, from 0 to 255.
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
        The files that were written. Its ``metrics`` and ``report`` are empty.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.decomposition import PCA
    >>> from stac_hsi_ae import apply, open_scene
    >>> cube = np.random.default_rng(0).normal(100, 1, size=(6, 20, 30))
    >>> pca = PCA(2).fit(cube.reshape(6, -1).T)
    >>> result = apply(pca, cube, "components.tif")
    >>> open_scene(result.path).shape
    (2, 20, 30)
    """
    check_options(options, SourceOptions)
    scene = open_scene(source, **options)
    writer = MapWriter(
        "apply", source, scene, output, layer_keys(estimator, probabilities), overwrite, progress
    )
    with open_engine(master) as engine:
        if isinstance(estimator, SceneEstimator):
            extractor = estimator.extractor
            # An unmixer that was fitted with on="codes" reads the approximation, which is not "spectra" either.
            if on is not None and (on == "spectra") != (extractor.on == "spectra"):
                raise HsiAeError(f"the estimator was not fitted on {on}")
            extractor.check_scene(scene)
            probe = np.ones((1, len(extractor.bands)))
        else:
            extractor, probe = _features_as_stored(estimator, scene, on or "spectra", engine, progress)
        try:
            predictor = make_predictor(estimator, extractor, probe, probabilities, names, colors)
        except NotFittedError:
            kind = type(unwrap(estimator)).__name__
            raise HsiAeError(f"{kind} is not fitted; call its fit method first") from None
        return writer.write(predictor, engine, {})


def _features_as_stored(
    estimator: BaseEstimator, scene: Scene, on: str, engine: Engine, progress: bool | None
) -> tuple[FeatureExtractor, np.ndarray]:
    """Make the extractor for an estimator that was fitted elsewhere, and the features of a few pixels."""
    raster = feature_raster(scene, on, as_stored=True)
    available = raster.shape[0]
    expected = getattr(estimator, "n_features_in_", available)
    if expected != available:
        kind = "codes" if on == "codes" else "bands; pick them with `bands`, or pass `on='codes'`"
        raise HsiAeError(f"the estimator takes {expected} features but {scene.name} has {available} {kind}")
    sample = sample_pixels(raster, _SAMPLED_PIXELS, engine, progress=progress)
    extractor = FeatureExtractor.for_scene(scene, on, find_live_bands(raster, sample), as_stored=True)
    features, _ = extractor.extract(raster, sample)
    return extractor, features[:_PROBE_PIXELS]
