"""Logging the products that ``encode`` wrote."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import read_document
from stac_hsi_ae.tracking.run import active_run, log_values

_DECODED_ASSETS = ("codes", "residual", "model")  # those that count towards a product's size


class EncodedScene(Protocol):
    """What is logged of an ``Outcome``, which belongs to a layer above this one."""

    @property
    def item(self) -> str | None: ...
    @property
    def fields(self) -> Mapping[str, Any]: ...


class EncodedScenes(Protocol):
    """What is logged of an ``EncodeResult``, likewise."""

    @property
    def collection(self) -> str: ...
    @property
    def scenes(self) -> Sequence[EncodedScene]: ...
    @property
    def source_bytes(self) -> int: ...
    @property
    def archive_bytes(self) -> int: ...


def log_product(result: EncodedScenes) -> None:
    """Log the size and the error of products to the active run, and their files if they are local.

    The metrics are ``source_bytes`` and ``archive_bytes`` (the sources' files, and the archive on disk);
    ``source_size``, ``product_bytes`` and their ``ratio`` (the raw samples, and what decoding reads);
    ``scenes``; and the worst scene's ``measured_max_error`` and ``measured_rmse``. The Collection and the
    result's Items go under ``product/``.

    Parameters
    ----------
    result : EncodeResult
        What ``encode`` returned. Scenes that failed are left out.

    Raises
    ------
    HsiAeError
        If no run is active.
    """
    client, run = active_run()
    items = [read_document(scene.item) for scene in result.scenes if scene.item]
    fields = [scene.fields for scene in result.scenes if scene.item]
    if not items:
        return
    # Keyed by href, so that a model which several products share counts once.
    sizes = {item.asset_href(key): item.assets[key]["file:size"] for item in items for key in _DECODED_ASSETS}
    source_size = sum(each["source_size"] for each in fields)
    product_bytes = sum(sizes.values())
    metrics = {
        "source_bytes": result.source_bytes,
        "archive_bytes": result.archive_bytes,
        "source_size": source_size,
        "product_bytes": product_bytes,
        "ratio": source_size / product_bytes,
        "scenes": len(items),
        "measured_max_error": max(each["measured_max_error"] for each in fields),
        "measured_rmse": max(each["measured_rmse"] for each in fields),
    }
    log_values({"mode": fields[0]["mode"]}, metrics)

    if storage.is_remote(result.collection):
        return
    files = {result.collection}
    for item in items:
        files |= {str(item.href), *map(item.asset_href, item.assets)}
    for file in sorted(files):
        folder = Path(file).parent.relative_to(Path(result.collection).parent)
        client.log_artifact(run.info.run_id, file, ("product" / folder).as_posix())
