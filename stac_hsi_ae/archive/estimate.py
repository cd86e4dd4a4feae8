"""Predicting the size of an archive, and the time that it takes, from a sample of its sources."""

import datetime as dt
import os
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from stac_hsi_ae.archive.estimating.kept import Kept, measure_kept
from stac_hsi_ae.archive.estimating.results import Estimate, ModeEstimate
from stac_hsi_ae.archive.estimating.stand_in import read_stand_in
from stac_hsi_ae.archive.estimating.strata import Stratum, draws
from stac_hsi_ae.archive.estimating.survey import Entry, Opener, Survey
from stac_hsi_ae.archive.estimating.trial import Cost, Trial
from stac_hsi_ae.archive.options import BatchOptions, batch_options
from stac_hsi_ae.archive.outcomes import EncodeError, EncodeResult, Outcome
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.engine import open_engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.loading import ModelSource
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.discovery.folders import folder_contents
from stac_hsi_ae.sources.finding import as_list, document_in_folder, find_sources
from stac_hsi_ae.sources.options import SourceAndSearchOptions, Sources, split_options

# The modes that need no number, and so can be tried on any source. The default comes first.
_USUAL_REQUESTS = (Request(), Request(lossless=True), Request(codes_only=True))
# Bytes: a Collection's link to an Item, apart from the id, which its href holds twice.
_LINK_BYTES = 82
# How fast one core computes the SHA-256 of a source's files, in bytes a second, without special instructions.
_HASHED_PER_SECOND = 500e6


def estimate(
    sources: Sources,
    *,
    noise: float | None = None,
    max_error: float | Sequence[float] | np.ndarray | None = None,
    lossless: bool = False,
    rmse: float | None = None,
    codes_only: bool = False,
    units: str = "stored",
    keep_exact: bool = False,
    components: int | None = None,
    model: "ModelSource | None" = None,
    master: str | None = None,
    datetime: str | dt.datetime | None = None,
    progress: bool | None = None,
    **options: Unpack[SourceAndSearchOptions],
) -> Estimate:
    """Predict the bytes on disk and the time of ``encode``, and list what it would leave out.

    Every source is opened. A few scenes of each kind and size, or a few patches of large ones, are then
    encoded into a temporary folder. Without a mode, the default one, ``lossless`` and ``codes_only`` are
    all tried.

    Parameters
    ----------
    sources : path, URL, open file, array, Scene, STAC object, or a list of these
        The scenes, as for ``encode``.
    noise : float, optional
        The largest error of a sample, in standard deviations of the local noise.
    max_error : float or array-like of shape (n_bands,), optional
        The largest error of any sample, for all bands or for each.
    lossless : bool, default=False
        Whether to keep every bit.
    rmse : float, optional
        The largest root mean square error of each scene.
    codes_only : bool, default=False
        Whether to store only the autoencoder's codes.
    units : {"stored", "physical"}, default="stored"
        The units of ``max_error`` and ``rmse``.
    keep_exact : bool, default=False
        Whether lossy products get the layer that makes them lossless.
    components : int, optional
        The number of codes for each pixel.
    model : SparkAutoencoder, Pipeline, TrainResult, path or URI, optional
        A fitted autoencoder to encode with.
    master : str, optional
        The Spark master among whose workers the time is shared. The sample is encoded on this machine.
    datetime : str or datetime, optional
        The time of scenes that state none.
    progress : bool, optional
        Whether to show progress bars. By default they show on a terminal.
    **options
        ``asset``, ``variable``, ``axes``, ``bands`` and ``sign`` say how to open each source.
        ``collection``, ``bbox``, ``time``, ``filter`` and ``max_items`` narrow a search. See
        ``stac_hsi_ae.sources.options.SourceAndSearchOptions``.

    Returns
    -------
    Estimate
        A dictionary that is plain JSON, with ``archive_bytes``, ``source_bytes``, ``seconds``, ``left_out``
        and ``failures``. That class describes every key.

    Raises
    ------
    HsiAeError
        If every source would fail.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae import encode, estimate, info
    >>> cube = np.random.default_rng(0).integers(0, 1000, (8, 20, 30), dtype="int16")
    >>> expected = estimate(cube, max_error=2)["archive_bytes"]
    >>> _ = encode(cube, "archive", max_error=2)
    >>> round(expected / info("archive")["archive_bytes"], 1)
    1.0
    """
    source_options, search_options = split_options(options)
    sources = as_list(sources)
    checked = batch_options(
        sources,
        source_options,
        noise=noise,
        max_error=max_error,
        lossless=lossless,
        rmse=rmse,
        codes_only=codes_only,
        units=units,
        keep_exact=keep_exact,
        components=components,
        model=model,
        datetime=datetime,
        progress=progress,
    )
    has_mode = lossless or codes_only or any(bound is not None for bound in (noise, max_error, rmse))
    requests = [checked.request] if has_mode else _USUAL_REQUESTS
    with open_engine(master) as engine:
        workers = engine.parallelism

    started = time.perf_counter()
    found = find_sources(sources, **search_options)
    opener = checked.opener(found)
    survey = Survey(found, opener, checked.source_options, progress)
    opening_seconds = time.perf_counter() - started
    with tempfile.TemporaryDirectory(prefix="stac-hsi-ae-") as folder:
        sample = _Sample(survey, opener, checked, requests, Path(folder))
        sample.measure()
        failures = [Outcome(label, "failed", cause=error) for label, error in sample.failures().items()]
        if not sample.entries:
            raise HsiAeError(str(EncodeError(EncodeResult("", failures))))
        modes = [sample.project(mode, workers, opening_seconds) for mode in range(len(requests))]

    left_out = _files_left_out(sources)
    return Estimate(
        **modes[0],
        scenes=len(sample.entries),
        scenes_sampled=sum(len(stratum.costs) for stratum in sample.strata),
        source_bytes=survey.source_bytes(sample.entries),
        modes={each["mode"]: each for each in modes},
        left_out=left_out,
        not_kept=sample.not_kept(left_out),
        failures={failure.source: str(failure.error) for failure in failures},
    )


class _Sample:
    """The scenes that are drawn from a survey, and a trial of them for each request."""

    def __init__(
        self, survey: Survey, opener: Opener, options: BatchOptions, requests: Sequence[Request], folder: Path
    ) -> None:
        self._survey = survey
        self._opener = opener
        self._options = options
        self._requests = requests
        self._folder = folder
        self._trials = [Trial(folder / each.mode, replace(options, request=each)) for each in requests]
        self._not_kept: dict[Entry, list[str]] = {}
        self._kept_shares: dict[tuple[object, ...], float] = {}
        self.strata = [Stratum(entries) for entries in survey.strata()]

    @property
    def entries(self) -> list[Entry]:
        """The scenes that are expected to be encoded."""
        return [entry for stratum in self.strata for entry in stratum.entries]

    def measure(self) -> None:
        """Draw and encode scenes until the total is known well enough."""
        with bar(None, "Sampling", "scene", self._options.progress) as progress_bar:
            for stratum, entries in draws(self.strata, len(self._trials)):
                self._measure_entries(stratum, entries)
                progress_bar.update(len(entries))

    def _measure_entries(self, stratum: Stratum, entries: list[Entry]) -> None:
        """Read each scene once, encode it in every mode, and add its costs or its error to the stratum."""
        stand_ins, kept = {}, {}
        for entry in entries:
            try:
                scene = self._opener(entry.source)
                stand_in = read_stand_in(scene)
                kept[entry] = self._kept(entry, scene, stand_in.is_whole)
                stand_ins[entry] = stand_in
            except Exception as error:  # As in ``encode``, no source stops the others.
                stratum.failures[entry] = error.with_traceback(None)
        if not stand_ins:
            return
        by_mode = [trial.encode(list(stand_ins.values())) for trial in self._trials]
        for entry, results in zip(stand_ins, zip(*by_mode, strict=True), strict=True):
            errors = [result for result in results if isinstance(result, Exception)]
            if errors:
                stratum.failures[entry] = errors[0]
                continue
            size, self._not_kept[entry] = kept[entry]
            stratum.costs[entry] = [
                replace(cost, asset_bytes=cost.asset_bytes + size)
                for cost in results
                if isinstance(cost, Cost)
            ]

    def _kept(self, entry: Entry, scene: Scene, is_small: bool) -> Kept:
        """Measure what is kept beside a scene's samples. Of large scenes, one of each kind stands for all.

        That is because finding out whether a file's overviews can be left out may take reading all of it.
        """
        if not is_small and entry.kind in self._kept_shares:
            return Kept(round(self._kept_shares[entry.kind] * entry.file_bytes), list(entry.not_kept))
        kept = measure_kept(entry.source, scene, self._options.source_options, self._folder)
        self._kept_shares[entry.kind] = kept.size / entry.file_bytes
        return kept

    def failures(self) -> dict[str, Exception]:
        """Give the error of each source that failed, or that is expected to as all its like did."""
        failures = dict(self._survey.failures)
        for stratum in self.strata:
            failures |= {entry.label: error for entry, error in stratum.failures.items()}
            if stratum.is_hopeless:
                error = HsiAeError(
                    f"it was not tried, but its like failed: {next(iter(stratum.failures.values()))}"
                )
                failures |= {entry.label: error for entry in stratum.waiting}
        return failures

    def not_kept(self, left_out: list[str]) -> dict[str, list[str]]:
        """List by source what its product would lack, apart from the files that are ``left_out`` anyway."""
        repeated = {f"the file {os.path.basename(path)}" for path in left_out}
        found = {}
        for entry in self.entries:
            notes = self._not_kept.get(entry, entry.not_kept)
            if notes := [note for note in notes if note not in repeated]:
                found[entry.label] = notes
        return dict(sorted(found.items()))

    def project(self, mode: int, workers: int, opening_seconds: float) -> ModeEstimate:
        """Scale what one trial measured up to all scenes."""
        trial, entries = self._trials[mode], self.entries
        drawn = {entry: costs[mode] for stratum in self.strata for entry, costs in stratum.costs.items()}
        # Each set of bands of which no scene was drawn needs a model like the others.
        families, trained = {entry.family for entry in entries}, {entry.family for entry in drawn}
        model_scale = 1 if self._options.model else len(families) / len(trained)

        links = sum(_LINK_BYTES + 2 * len(entry.name) for entry in entries if entry not in drawn)
        size = sum(stratum.size(mode) for stratum in self.strata) + model_scale * trial.shared_bytes() + links
        source_bytes = self._survey.source_bytes(entries)
        serial = sum(stratum.per_scene(mode, lambda cost: cost.serial_seconds) for stratum in self.strata)
        parallel = sum(stratum.per_byte(mode, lambda cost: cost.parallel_seconds) for stratum in self.strata)
        parallel += source_bytes / _HASHED_PER_SECOND
        return ModeEstimate(
            mode=self._requests[mode].mode,
            archive_bytes=round(size),
            exact_bytes=round(
                sum(each.per_byte(mode, lambda cost: cost.exact_bytes) for each in self.strata)
            ),
            saving=source_bytes / size,
            seconds=opening_seconds + model_scale * trial.setup_seconds + serial + parallel / workers,
            max_error=max(cost.max_error for cost in drawn.values()),
            rmse=max(cost.rmse for cost in drawn.values()),
        )


def _files_left_out(sources: Sources) -> list[str]:
    """List the files that belong to no scene, in the folders that are not STAC catalogues."""
    paths = [source for source in as_list(sources) if isinstance(source, str | os.PathLike)]
    folders = [path for path in paths if os.path.isdir(path) and document_in_folder(path) is None]
    return sorted({path for folder in folders for path in folder_contents(folder).left_out})
