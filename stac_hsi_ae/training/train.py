"""Training one model on scenes."""

import os
import time
from dataclasses import replace
from typing import Unpack

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import Document
from stac_hsi_ae.engine import open_engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.checkpoint import Checkpoint, checkpointing
from stac_hsi_ae.model.options import TrainingOptions
from stac_hsi_ae.model.scaling import ScalingLike
from stac_hsi_ae.model.training import TrainResult, fit_blocks, timed
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene.bands import wavelengths_of
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.sources.finding import as_list, find_sources
from stac_hsi_ae.sources.options import SourceAndSearchOptions, Sources, split_options
from stac_hsi_ae.sources.outputs import Input, Output, is_among
from stac_hsi_ae.training.partitions import partition_scenes, scene_blocks
from stac_hsi_ae.training.scenes import common_nodata, open_scenes, reference_scene


def train(
    sources: Sources,
    output: str | os.PathLike[str] | None = None,
    *,
    components: int | float | None = None,
    master: str | None = None,
    recipe: str = "default",
    scaling: ScalingLike = None,
    rmse: float | None = None,
    hidden: int | None = None,
    max_iter: int | None = None,
    warmup_steps: int | None = None,
    train_share: float | None = None,
    weight_decay: float | None = None,
    tol: float | None = None,
    random_state: int = 0,
    checkpoint: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **options: Unpack[SourceAndSearchOptions],
) -> TrainResult:
    """Train one model on scenes, which are read by window and so need not fit in memory.

    Nodata, masked pixels, undeclared borders, bad bands and bands that are not of the spectrum, such as an
    alpha band, are left out. An option of training that is None is chosen
    by the recipe and the data; ``SparkAutoencoder`` lists those defaults.

    Parameters
    ----------
    sources : source or list of sources
        Whatever ``open_scene`` takes, and also folders of scenes, STAC catalogues, APIs and searches. All
        scenes must have the same bands.
    output : str or path-like, optional
        The path or URL at which to save the model, such as ``"model.npz"``.
    components : int or float, optional
        The number of codes, or the share of the variance that as many principal components must hold.
    master : str, optional
        A Spark master, such as ``"local[*]"``. Without one, an active session is used, or else threads.
    recipe : {"default", "paper"}, default="default"
        Whether to start as PCA and learn a correction, or to train the paper's network from random weights.
    scaling : "noise" or array-like of shape (n_bands,), optional
        Divide each band by its noise first, which makes the codes better features. "noise" estimates it from
        the pixels, and an array gives it. The model still takes and gives pixels as stored.
    rmse : float, optional
        Train for rate and distortion together, for the smallest products of ``encode`` at this RMSE.
    hidden : int, optional
        The width of the decoder's hidden layer. 0 gives PCA.
    max_iter : int, optional
        The most L-BFGS iterations over all training pixels.
    warmup_steps : int, optional
        The steps on small batches that come before them.
    train_share : float, optional
        The share of pixels to train on; the others are held out.
    weight_decay : float, optional
        The penalty on the weights into and out of hidden units.
    tol : float, optional
        Training stops once five iterations lower the held-out MSE by less than this share.
    random_state : int, default=0
        Decides the first weights, the batches and the held-out pixels.
    checkpoint : str or path-like, optional
        The path or URL of a file that is written between iterations and removed once the model is saved.
        The same call resumes from it if it was cut short. By default it is ``OUTPUT.checkpoint`` for a local
        output, and otherwise there is none.
    overwrite : bool, default=False
        Whether to replace a file at ``output``. A source or a file of an archive is never replaced.
    progress : bool, optional
        Whether to show progress bars. By default they show on a terminal.
    **options
        ``asset``, ``variable``, ``axes``, ``bands`` and ``sign``; see ``SourceOptions``. Also ``collection``,
        ``bbox``, ``time``, ``filter`` and ``max_items``; see ``SearchOptions``.

    Returns
    -------
    TrainResult
        The model and the record of its training. ``encode`` takes it as ``model``.

    Raises
    ------
    HsiAeError
        If the scenes differ in their bands, no sample is valid, an option is out of range, or ``output`` or
        ``checkpoint`` may not be written.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae import load_model, train
    >>> cube = np.random.default_rng(0).integers(1000, size=(12, 20, 30), dtype=np.int16)
    >>> result = train(cube, "model.npz", components=3, max_iter=2)
    >>> result.test_mse <= 1.001 * result.pca_mse
    True
    >>> load_model("model.npz").n_components_
    3
    """
    source_options, search_options = split_options(options)
    training_options = TrainingOptions(
        recipe=recipe,
        n_components=components,
        scaling=scaling,
        rmse=rmse,
        hidden=hidden,
        max_iter=max_iter,
        warmup_steps=warmup_steps,
        train_share=train_share,
        weight_decay=weight_decay,
        tol=tol,
        random_state=random_state,
    )
    named = as_list(sources)
    found = find_sources(named, **search_options)
    scenes = open_scenes(found, **source_options)
    n_bands = scenes[0].shape[0]
    if components is not None and components > n_bands:
        raise HsiAeError(f"{components} components are more than the {n_bands} bands of {scenes[0].name}")

    inputs: list[Input] = [*scenes]
    inputs += [source for source in named if isinstance(source, str | os.PathLike)]
    inputs += [source for source in found if isinstance(source, Document)]
    model_file = None if output is None else Output(output, overwrite, inputs)
    with checkpointing(_checkpoint_href(checkpoint, model_file, inputs)) as checkpoint_file:
        result = _fit_scenes(scenes, training_options, master, checkpoint_file, progress)
        if model_file is not None:
            with model_file.staged() as path:
                path.write_bytes(result.model.to_bytes())
    return result


def _checkpoint_href(
    named: storage.Href | None, model_file: Output | None, inputs: list[Input]
) -> storage.Href | None:
    """Choose where the checkpoint goes, and refuse a place that may not be written and removed."""
    if named:
        href = named
    elif model_file is None or storage.is_remote(model_file.href):
        # Uploading the state every few seconds is a cost that the user has to ask for.
        return None
    else:
        href = f"{model_file.href}.checkpoint"
    if model_file is not None and is_among(href, [model_file.href]):
        raise HsiAeError("`checkpoint` is removed at the end, so it must be another file than `output`")
    # An existing file is no error here, since it may be the state to resume. Checkpoint refuses any other.
    return Output(href, overwrite=True, inputs=inputs).href


def _fit_scenes(
    scenes: list[Scene],
    options: TrainingOptions,
    master: str | None,
    checkpoint: Checkpoint | None,
    progress: bool | None,
) -> TrainResult:
    began = time.perf_counter()
    with open_engine(master) as engine:
        timings = {"start": time.perf_counter() - began}
        with timed(timings, "statistics"), bar(1, "Measuring the bands", "pass", progress):
            statistics, partitions = partition_scenes(engine, scenes)
        with scene_blocks(engine, scenes, partitions, as_images=bool(options.rmse)) as blocks:
            result = fit_blocks(
                engine,
                blocks,
                options,
                statistics=statistics,
                nodata=common_nodata(scenes),
                progress=progress,
                checkpoint=checkpoint,
            )
    timings["fit"] = result.timings["fit"] + timings["statistics"]
    return replace(
        result,
        model=replace(result.model, wavelengths=wavelengths_of(reference_scene(scenes))),
        timings=result.timings | timings,
        parameters=result.parameters | {"partitions": len(partitions), "scenes": len(scenes)},
    )
