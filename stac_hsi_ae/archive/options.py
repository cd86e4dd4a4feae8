"""The arguments of ``encode``, checked once for all its sources."""

import datetime as dt
import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from stac_hsi_ae.catalog.documents import JSON_SUFFIXES, Json
from stac_hsi_ae.catalog.items import timestamp
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.loading import ModelSource, as_model
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.product.exact import LayerError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.sources.batches import batch_opener
from stac_hsi_ae.sources.finding import FoundSource, as_list
from stac_hsi_ae.sources.opening import signer
from stac_hsi_ae.sources.options import SourceOptions, Sources

# The source options that decide which samples are encoded. Items record these and no others.
_SELECTION_OPTIONS = ("asset", "variable", "axes", "bands")
_MODEL_DIGITS = 16  # hex digits of the SHA-256 by which Items record a given model


@dataclass(frozen=True)
class BatchOptions:
    """The arguments of ``encode`` that hold for every source, once they are checked.

    Attributes
    ----------
    request : Request
        The error that is asked for.
    keep_exact, components, model, datetime, progress
        As for ``encode``.
    source_options : SourceOptions
        How to open each source.
    recorded_options : dict
        What Items record as ``hsi_ae:options``.
    recorded_selection : dict
        The options that select a part of the source, which Items record in ``hsi_ae:source``.
    folders : list of str
        The local folders among the sources, and those of local STAC documents. The paths of restored files
        start from them.
    """

    request: Request
    keep_exact: bool
    components: int | None
    model: Model | None
    datetime: dt.datetime | None
    progress: bool | None
    source_options: SourceOptions
    recorded_options: Json
    recorded_selection: Json
    folders: list[str]

    @property
    def is_signed(self) -> bool:
        """Whether a function of the user's signs the sources' hrefs."""
        return self.source_options.get("sign") is not signer(None)

    def for_workers(self) -> "BatchOptions":
        """Leave out what only the driver uses: the given model, the progress bars and the signer's credentials."""
        return replace(self, model=None, progress=False, source_options=self.source_options | {"sign": None})

    def opener(self, sources: Sequence[FoundSource]) -> Callable[[FoundSource], Scene]:
        """Make the function that opens each source. A product is read with its exact layer, if it has one."""
        return partial(_open_exactly, batch_opener(sources, self.source_options))


def batch_options(
    sources: Sources,
    source_options: SourceOptions,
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
    datetime: str | dt.datetime | None = None,
    progress: bool | None = None,
) -> BatchOptions:
    """Check the arguments of ``encode``, which describes them, and load the model that they name.

    ``source_options`` is the first half of what ``split_options`` returns.
    """
    if isinstance(max_error, np.ndarray):
        max_error = cast(list[float], max_error.tolist())
    request = Request(
        max_error=max_error, lossless=lossless, rmse=rmse, codes_only=codes_only, noise=noise, units=units
    )
    if components is not None:
        if components != int(components) or components < 1:
            raise HsiAeError(f"`components` is a count of at least 1, not {components}")
        components = int(components)
    given = None if model is None else as_model(model)
    if given is not None and components not in (None, given.n_components):
        raise HsiAeError(f"the model has {given.n_components} components, not the {components} asked for")
    fallback_time = _parse_time(datetime)
    selection = _as_recorded({name: source_options.get(name) for name in _SELECTION_OPTIONS})
    # Sources are opened with the very values that are recorded, so any sequence of bands counts as a list.
    source_options = source_options | cast(SourceOptions, selection)
    # A name that is no function's is refused here, once, and not for each source.
    source_options["sign"] = signer(source_options.get("sign"))
    return BatchOptions(
        request=request,
        keep_exact=keep_exact,
        components=components,
        model=given,
        datetime=fallback_time,
        progress=progress,
        source_options=source_options,
        recorded_options=_recorded_options(request, components, given, fallback_time),
        recorded_selection=selection,
        folders=_named_folders(sources),
    )


def _open_exactly(open_source: Callable[..., Scene], source: FoundSource) -> Scene:
    try:
        return open_source(source, exact=None)
    except LayerError as error:
        advice = "bring the file back, since the new product would be made from lossy values"
        raise HsiAeError(f"{error.reason}; {advice}") from None


def _named_folders(sources: Sources) -> list[str]:
    """List the folders that the user named, each before those inside it. A STAC document stands for its folder."""
    paths = [os.path.abspath(source) for source in as_list(sources) if isinstance(source, str | os.PathLike)]
    documents = [path for path in paths if path.lower().endswith(JSON_SUFFIXES) and os.path.isfile(path)]
    return sorted({*filter(os.path.isdir, paths), *map(os.path.dirname, documents)})


def _recorded_options(
    request: Request, components: int | None, given: Model | None, fallback_time: dt.datetime | None
) -> Json:
    """Build ``hsi_ae:options``, which a later run compares with its own to decide whether to skip a source."""
    options = request.to_dict()
    if given is None:
        options["components"] = components
    else:
        options["model"] = hashlib.sha256(given.to_bytes()).hexdigest()[:_MODEL_DIGITS]
    if fallback_time is not None:
        options["datetime"] = timestamp(fallback_time)
    return _as_recorded(options)


def _as_recorded(options: Mapping[str, Any]) -> Json:
    """Keep the options that are set, in the form in which they are read back from an Item's JSON."""
    stated = {name: value for name, value in options.items() if value is not None and value is not False}
    return json.loads(json.dumps(stated, default=lambda value: np.asarray(value).tolist()))


def _parse_time(value: str | dt.datetime | None) -> dt.datetime | None:
    if value is None or isinstance(value, dt.datetime):
        return value
    try:
        # RFC 3339 allows a lower-case "t" and "z", but Python does not take the latter.
        return dt.datetime.fromisoformat(str(value).strip().upper())
    except ValueError:
        raise HsiAeError(f"`datetime` takes a time such as 2024-06-30T08:20:45Z, not {value!r}") from None
