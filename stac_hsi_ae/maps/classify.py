"""A map of classes, learned from labelled pixels."""

from collections.abc import Sequence
from typing import Literal, Unpack

from rasterio.crs import CRS
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline

from stac_hsi_ae import storage
from stac_hsi_ae.analysis import MultipleKernelSVC, Reduction
from stac_hsi_ae.engine import open_engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.accuracy_report import accuracy_report
from stac_hsi_ae.maps.estimator import SceneEstimator, unwrap
from stac_hsi_ae.maps.predictor import layer_keys, make_predictor
from stac_hsi_ae.maps.reduction_options import check_reduction
from stac_hsi_ae.maps.reference.labels import LabelSource, read_labels
from stac_hsi_ae.maps.training_set import DEFAULT_MAX_SAMPLES, read_training_set
from stac_hsi_ae.maps.writer import MapResult, MapWriter
from stac_hsi_ae.scene.geolocation import geolocation
from stac_hsi_ae.sources.opening import open_scene
from stac_hsi_ae.sources.options import Source, SourceOptions, check_options

# The most pixels that may be asked for. Their kernel matrix takes 3.2 GB.
_MAX_SAMPLES_LIMIT = 20_000


def classify(
    source: Source,
    output: storage.Href,
    *,
    labels: LabelSource,
    field: str | None = None,
    unlabelled: int | None = None,
    points_crs: str | CRS | None = None,
    xy: str | Sequence[str] | None = None,
    on: Literal["spectra", "codes"] = "spectra",
    metric: str = "mahalanobis",
    kernel: str = "rbf",
    weights: str = "average",
    quasiconformal: bool = False,
    reduction: str = "none",
    components: float = 30,
    classifier: BaseEstimator | None = None,
    probabilities: bool = False,
    max_samples: int = DEFAULT_MAX_SAMPLES,
    block: int | None = None,
    random_state: int = 0,
    master: str | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **options: Unpack[SourceOptions],
) -> MapResult:
    """Train a classifier on the labelled pixels, cross-validate it, and write each pixel's class as a COG.

    Parameters
    ----------
    source : str, path-like, file, ndarray, Scene or STAC Item
        One scene or product, in any form that ``open_scene`` takes. An array is (band, row, column).
    output : str or path-like
        The path or URL of the COG, which ends in .tif. Its STAC Item is written beside it as NAME.json.
    labels : str, path-like, file or ndarray of shape (n_rows, n_columns)
        The known classes, as a raster on any grid, a vector file, a CSV file of points, a .mat or .npy file,
        or an array.
    field : str, optional
        The attribute of a vector or CSV file, or the variable of a .mat file, that holds the classes.
    unlabelled : int, optional
        The label that means no class. By default that is nodata, or else a lowest value of 0 or less.
    points_crs : str or rasterio.crs.CRS, optional
        The CRS of a vector or CSV file. Columns of longitude and latitude need none, and nor do points
        that lie on the scene in its own CRS.
    xy : str or sequence of two str, optional
        The columns of a CSV file that hold x and y, such as ``"E,N"``, if their names are unusual.
    on : {"spectra", "codes"}, default="spectra"
        Whether to work on the spectra, or on a product's codes alone.
    metric : {"mahalanobis", "euclidean"}, default="mahalanobis"
        The distance between pixels. This and the next three are those of ``analysis.MultipleKernelSVC``.
    kernel : {"rbf", "polynomial"}, default="rbf"
        The family of the kernels that are summed.
    weights : {"average", "alignment"}, default="average"
        Whether the kernels count equally, or by their alignment with the labels.
    quasiconformal : bool, default=False
        Whether to scale the kernels by a learned quasiconformal factor.
    reduction : {"none", "pca", "isomap", "lle", "autoencoder", "rbm", "sparse"}, default="none"
        How to reduce the features before the classifier sees them.
    components : int or float, default=30
        The dimension of the reduction, or a share of its eigenvalue sum such as 0.95.
    classifier : estimator, optional
        A scikit-learn classifier to use in place of ``MultipleKernelSVC``. A clone of it is fitted.
    probabilities : bool, default=False
        Whether to write each class's probability too, as NAME_probabilities.tif.
    max_samples : int, default=4000
        About how many labelled pixels to train on at most, up to 20,000. Rare classes are spared.
    block : int, optional
        The side in pixels of the squares that spatial cross-validation holds out. By default five of them
        span the labelled area.
    random_state : int, default=0
        The seed of the training pixels, the folds and the estimators that are built here.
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
        The files, the fitted estimator and a table of accuracies by class. Its ``metrics`` are
        ``random_accuracy``, ``random_kappa``, ``spatial_accuracy`` and ``spatial_kappa``, as far as the
        labels allow random folds and spatial blocks.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae import classify
    >>> cube = np.random.default_rng(0).normal(100, 1, size=(6, 20, 20))
    >>> cube[:3, :, 10:] += 50  # the right half is another surface
    >>> labels = np.zeros((20, 20), int)  # 0 is unlabelled
    >>> labels[:, 2] = 1
    >>> labels[:, 17] = 2
    >>> result = classify(cube, "classes.tif", labels=labels)
    >>> result.metrics["spatial_accuracy"]
    1.0
    """
    check_options(options, SourceOptions)
    check_reduction(reduction, components)
    if not 2 <= max_samples <= _MAX_SAMPLES_LIMIT:
        raise HsiAeError(f"`max_samples` must be from 2 to {_MAX_SAMPLES_LIMIT:,}, not {max_samples}")

    def build_classifier(probability: bool) -> BaseEstimator:
        if classifier is None:
            last_step = MultipleKernelSVC(
                metric=metric,
                kernel=kernel,
                weights=weights,
                quasiconformal=quasiconformal,
                probability=probability,
                random_state=random_state,
            )
        else:
            last_step = unwrap(classifier)
        if reduction == "none":
            return last_step
        return make_pipeline(Reduction(reduction, components, random_state=random_state), last_step)

    unfitted = build_classifier(probabilities)
    scene = open_scene(source, **options)
    known = read_labels(
        labels,
        scene.meta,
        field=field,
        unlabelled=unlabelled,
        points_crs=points_crs,
        xy=xy,
        located=geolocation(scene),
    )
    keys = layer_keys(unfitted, probabilities)
    writer = MapWriter("classify", source, scene, output, keys, overwrite, progress, known.files)
    with open_engine(master) as engine:
        training = read_training_set(scene, known, engine, on, max_samples, random_state, progress)
        estimator = SceneEstimator(unfitted, training.extractor, known.names, known.colors)
        estimator.fit(training.features, training.classes)
        predictor = make_predictor(estimator, training.extractor, training.features[:1], probabilities)
        # The folds need no probabilities, and calibrating them would take most of the time.
        scores = training.cross_validate(build_classifier(probability=False), engine, block, random_state)
        metrics = {f"{kind}_accuracy": score.overall for kind, score in scores.items()}
        metrics |= {f"{kind}_kappa": score.kappa for kind, score in scores.items()}
        names = [entry.name for entry in predictor.layers[0].legend]
        return writer.write(
            predictor, engine, metrics, accuracy_report(training.classes, names, scores, known)
        )
