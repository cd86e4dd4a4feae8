"""A map of clusters, found without labels."""

from typing import Any, Literal, Unpack

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.analysis import MixtureClusterer, compare_reductions, external_measures
from stac_hsi_ae.engine import Engine, open_engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.estimator import SceneEstimator
from stac_hsi_ae.maps.features import FeatureExtractor, feature_raster, find_live_bands
from stac_hsi_ae.maps.predictor import layer_keys, make_predictor
from stac_hsi_ae.maps.reduction_options import check_reduction
from stac_hsi_ae.maps.reference.labels import MAX_CLASSES, Labels, LabelSource, read_labels
from stac_hsi_ae.maps.sampling import adjacent_pairs, read_pixels_at, sample_pixels
from stac_hsi_ae.maps.writer import MapResult, MapWriter
from stac_hsi_ae.pixels.sampling import subsample, uniform_draws
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.geolocation import geolocation
from stac_hsi_ae.sources.opening import open_scene
from stac_hsi_ae.sources.options import Source, SourceOptions, check_options

# Pixels to fit on, so that the fit takes no longer on a large scene than on a small one.
_FITTED_PIXELS = 8000
# The most labelled pixels to score on, which bounds the memory that their features take.
_SCORED_PIXELS = 50_000

_COMPARED_REDUCTIONS = ("none", "pca", "isomap", "lle", "autoencoder")
# The disjoint samples that the reductions are ranked on. They are the blocks of Friedman's test.
_COMPARISON_BLOCKS = 8
# The fewest pixels in such a block that are worth clustering.
_MIN_BLOCK_PIXELS = 50
# The most, which bounds the time, since every reduction is fitted on every block.
_MAX_BLOCK_PIXELS = 1500


def cluster(
    source: Source,
    output: storage.Href,
    *,
    clusters: int,
    reduction: str = "pca",
    components: float = 10,
    spatial: bool = True,
    on: Literal["spectra", "codes"] = "spectra",
    labels: LabelSource | None = None,
    field: str | None = None,
    unlabelled: int | None = None,
    compare: bool = False,
    probabilities: bool = False,
    random_state: int = 0,
    master: str | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **options: Unpack[SourceOptions],
) -> MapResult:
    """Fit a ``MixtureClusterer`` on a sample of the scene, and write each pixel's cluster as a COG.

    Parameters
    ----------
    source : str, path-like, file, ndarray, Scene or STAC Item
        One scene or product, in any form that ``open_scene`` takes. An array is (band, row, column).
    output : str or path-like
        The path or URL of the COG, which ends in .tif. Its STAC Item is written beside it as NAME.json.
    clusters : int
        The number of clusters, from 1 to 255. They are numbered from 0, the largest first.
    reduction : {"none", "pca", "isomap", "lle", "autoencoder", "rbm", "sparse"}, default="pca"
        How to reduce the features before the mixture is fitted.
    components : int or float, default=10
        The dimension of the reduction, or a share of its eigenvalue sum such as 0.95.
    spatial : bool, default=True
        Whether the fit may use which pixels touch. Either way a pixel is assigned by its own spectrum.
    on : {"spectra", "codes"}, default="spectra"
        Whether to work on the spectra, or on a product's codes alone.
    labels : str, path-like, file or ndarray of shape (n_rows, n_columns), optional
        Known classes to score the clusters against, as a raster on any grid, a vector file, a .mat or .npy
        file, or an array. They never affect the clusters.
    field : str, optional
        The attribute of a vector file, or the variable of a .mat file, that holds the classes.
    unlabelled : int, optional
        The label that means no class. By default that is nodata, or else a lowest value of 0 or less.
    compare : bool, default=False
        Whether the report also ranks the reductions, on disjoint samples of the labelled pixels.
    probabilities : bool, default=False
        Whether to write each cluster's probability too, as NAME_probabilities.tif.
    random_state : int, default=0
        The seed of the sample, the reduction and the mixture.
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
        The files, the fitted estimator and a report. With ``labels``, its ``metrics`` are those of
        ``analysis.external_measures``, such as ``kappa``.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae import cluster
    >>> cube = np.random.default_rng(0).normal(100, 1, size=(6, 20, 20))
    >>> cube[:3, :, 15:] += 50  # a quarter of the scene is another surface
    >>> print(cluster(cube, "clusters.tif", clusters=2, components=3))
    2 clusters in 3 dimensions: 75.0%, 25.0% of the sample
    Wrote clusters.tif and clusters.json
    """
    check_options(options, SourceOptions)
    if not 1 <= clusters <= MAX_CLASSES:
        raise HsiAeError(f"`clusters` must be from 1 to {MAX_CLASSES}, not {clusters}")
    if compare and labels is None:
        raise HsiAeError("`compare` needs `labels` to score the reductions with")
    check_reduction(reduction, components)
    settings: dict[str, Any] = {
        "n_components": components,
        "normalise": on == "spectra",  # codes are centred, so their length is not brightness
        "random_state": random_state,
    }
    clusterer = MixtureClusterer(clusters, reduction=reduction, **settings)

    scene = open_scene(source, **options)
    raster = feature_raster(scene, on)
    known = None
    if labels is not None:
        known = read_labels(
            labels, scene.meta, field=field, unlabelled=unlabelled, located=geolocation(scene)
        )
    keys = layer_keys(clusterer, probabilities)
    writer = MapWriter(
        "cluster", source, scene, output, keys, overwrite, progress, known.files if known else ()
    )
    with open_engine(master) as engine:
        sample = sample_pixels(raster, _FITTED_PIXELS, engine, random_state, progress)
        extractor = FeatureExtractor.for_scene(scene, on, find_live_bands(raster, sample))
        features, usable = extractor.extract(raster, sample)
        distinct = len(np.unique(features, axis=0))
        if distinct < max(clusters, 2):
            raise HsiAeError(f"{scene.name} has {distinct} different pixels, too few for {clusters} clusters")
        adjacent = adjacent_pairs(sample.numbers[usable], scene.meta.width) if spatial else None
        names = {number: f"cluster {number}" for number in range(clusters)}
        estimator = SceneEstimator(clusterer, extractor, names).fit(features, adjacent=adjacent)

        lines = [_describe_clusters(estimator.estimator_)]
        metrics = {}
        if known is not None:
            scored, classes = _read_labelled(raster, extractor, known, engine, random_state)
            metrics = external_measures(classes, estimator.predict(scored))
            measures = ", ".join(f"{name} {value:.3f}" for name, value in metrics.items())
            lines.append(f"Against {len(classes):,} labelled pixels: {measures}")
            if compare:
                lines.append(_rank_reductions(scored, classes, settings))
        predictor = make_predictor(estimator, extractor, features[:1], probabilities)
        return writer.write(predictor, engine, metrics, "\n".join(lines))


def _describe_clusters(clusterer: MixtureClusterer) -> str:
    sizes = np.bincount(clusterer.labels_, minlength=clusterer.n_clusters)
    shares = ", ".join(f"{share:.1%}" for share in sizes / sizes.sum())
    dimensions = clusterer.reduction_.n_components_
    return f"{clusterer.n_clusters} clusters in {dimensions} dimensions: {shares} of the sample"


def _read_labelled(
    raster: Scene, extractor: FeatureExtractor, labels: Labels, engine: Engine, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Read the features and the classes of the labelled pixels to score on."""
    chosen = subsample(len(labels.pixels), _SCORED_PIXELS, np.random.default_rng(seed))
    features, usable = extractor.extract(raster, read_pixels_at(raster, labels.pixels[chosen], engine))
    if not usable.any():
        raise HsiAeError(f"every labelled pixel of {raster.name} is nodata")
    return features, labels.classes[chosen][usable]


def _rank_reductions(features: np.ndarray, classes: np.ndarray, settings: dict[str, Any]) -> str:
    """Deal the labelled pixels into random blocks, and report how each reduction clusters them."""
    needed = _COMPARISON_BLOCKS * _MIN_BLOCK_PIXELS
    if len(classes) < needed:
        raise HsiAeError(f"`compare` needs {needed} labelled pixels, and there are {len(classes)}")
    shuffled = np.argsort(uniform_draws(np.arange(len(classes)), settings["random_state"]))
    dealt = np.array_split(shuffled[: _COMPARISON_BLOCKS * _MAX_BLOCK_PIXELS], _COMPARISON_BLOCKS)
    blocks = [(features[rows], classes[rows]) for rows in dealt]
    comparison = compare_reductions(blocks, _COMPARED_REDUCTIONS, **settings)
    return f"Kappa of each reduction, without adjacency, on disjoint samples of this scene:\n{comparison}"
