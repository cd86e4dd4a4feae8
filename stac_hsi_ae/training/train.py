"""Training one model on scenes."""

import os
import time as clock
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stac_hsi_ae import storage
from stac_hsi_ae.engine import open_engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.settings import Options
from stac_hsi_ae.model.training import TrainResult, fit_blocks, timed
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene.bands import wavelengths_of
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.sources.options import Signer
from stac_hsi_ae.training.partitions import open_scenes, plan, scene_blocks


def train(
    sources: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    components: int | float | None = None,
    master: str | None = None,
    recipe: str = "default",
    hidden: int | None = None,
    max_iter: int | None = None,
    warmup_steps: int | None = None,
    train_share: float | None = None,
    weight_decay: float | None = None,
    tol: float | None = None,
    random_state: int = 0,
    checkpoint: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    asset: str | Sequence[str] | None = None,
    variable: str | None = None,
    axes: str | None = None,
    bands: Any = None,
    sign: Signer = None,
    collection: str | Sequence[str] | None = None,
    bbox: Sequence[float] | None = None,
    time: str | None = None,
    filter: str | dict[str, Any] | None = None,
    max_items: int | None = None,
    progress: bool | None = None,
) -> TrainResult:
    """Train one model on all the scenes of ``sources``, read by window, and save it as the file ``output``.

    ``components`` to ``random_state`` are as for ``SparkAutoencoder``, and ``asset`` to ``max_items`` as for
    ``encode``. The run is saved between iterations to ``checkpoint``, by default a file beside ``output``
    that is removed at the end; the same call resumes from it.

    In the result's ``timings``, ``start`` is the time to start the engine, which ``fit`` leaves out.
    """
    options = Options(
        recipe=recipe,
        n_components=components,
        hidden=hidden,
        max_iter=max_iter,
        warmup_steps=warmup_steps,
        train_share=train_share,
        weight_decay=weight_decay,
        tol=tol,
        random_state=random_state,
    )
    opening = {"asset": asset, "variable": variable, "axes": axes, "bands": bands, "sign": sign}
    search = {"collection": collection, "bbox": bbox, "time": time, "filter": filter, "max_items": max_items}
    scenes = open_scenes(sources, **opening, **search)
    if isinstance(options.n_components, int) and components and options.n_components > scenes[0].shape[0]:
        raise HsiAeError(
            f"{components} components are more than the {scenes[0].shape[0]} bands of {scenes[0].name}"
        )
    if output is not None:
        _check_output(output, scenes, overwrite)
        checkpoint = checkpoint or f"{os.fspath(output)}.checkpoint"

    began = clock.perf_counter()
    with open_engine(master) as engine:
        timings = {"start": clock.perf_counter() - began}
        with timed(timings, "survey"), bar(1, "Surveying the scenes", "pass", progress):
            survey, partitions = plan(engine, scenes)
        with scene_blocks(engine, scenes, partitions) as blocks:
            fit = fit_blocks(
                engine,
                blocks,
                options,
                survey=survey,
                nodata=_common_nodata(scenes),
                progress=progress,
                checkpoint=checkpoint,
            )
        timings = fit.timings | timings | {"fit": fit.timings["fit"] + timings["survey"]}
        model = replace(
            fit.model, wavelengths=next((found for s in scenes if (found := wavelengths_of(s))), None)
        )
        if output is not None:
            model.save(output, overwrite=overwrite)
    parameters = fit.parameters | {"partitions": len(partitions), "scenes": len(scenes)}
    return replace(fit, model=model, timings=timings, parameters=parameters)


def _check_output(output: str | os.PathLike[str], scenes: list[Scene], overwrite: bool) -> None:
    """Refuse now what would fail only after the training."""
    path = storage.local_path(output)
    sources = {os.path.realpath(file) for scene in scenes for file in (*scene.files, scene.href) if file}
    if os.path.realpath(output) in sources:
        raise HsiAeError(f"{output} is a source, and sources are never changed; name another output")
    storage.refuse_existing(path, overwrite)
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise HsiAeError(f"cannot write {output}: {folder} is not a writable folder")


def _common_nodata(scenes: list[Scene]) -> float | None:
    """Where the scenes disagree, one's nodata could be data in another, so the model gets none."""
    values = {str(scene.meta.stored_nodata) for scene in scenes}
    nodata = scenes[0].meta.stored_nodata
    return float(nodata) if nodata is not None and len(values) == 1 else None
