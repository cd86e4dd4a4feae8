"""What ``encode`` reports."""

import json
import zlib
from dataclasses import dataclass, field
from typing import Any, Self

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import Document
from stac_hsi_ae.catalog.fields import fields_of
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.sources.archives import item_bytes, source_bytes

_STATUSES = ("encoded", "replaced", "skipped", "failed")
# These fields only serve a later run to recognise the source, so summaries leave them out.
_PROVENANCE_FIELDS = ("source", "options")


@dataclass
class Outcome:
    """What ``encode`` did with one source.

    Attributes
    ----------
    source : str
        The name of the source, without any password or signature.
    status : {"encoded", "replaced", "skipped", "failed"}
        A source is skipped if the output already has its product, made with the same options.
    id : str or None
        The id of its Item. It is None if the source failed.
    item : str or None
        The path or URL of that Item.
    cause : Exception or None
        Why the source failed.
    source_bytes : int
        The size of the source's files or, for an array, of its samples.
    archive_bytes : int
        The size on disk of its Item and of all that Item's assets but the model, which scenes share.
    needs_upgrade : bool
        Whether it was skipped for a product of format version 1, which lacks what ``restore`` needs to
        rebuild its files. ``overwrite=True`` replaces that product.
    """

    source: str
    status: str
    id: str | None = None
    item: str | None = None
    cause: Exception | None = None
    source_bytes: int = 0
    archive_bytes: int = 0
    needs_upgrade: bool = False
    # As deflated JSON they take a tenth of the memory, and a run keeps an outcome for each of its sources.
    _fields: bytes = field(default=b"", init=False, repr=False)

    @property
    def fields(self) -> dict[str, Any]:
        """The Item's ``hsi_ae:`` fields without the prefix, such as ``"ratio"`` and ``"measured_max_error"``."""
        return json.loads(zlib.decompress(self._fields)) if self._fields else {}

    @fields.setter
    def fields(self, fields: dict[str, Any]) -> None:
        self._fields = zlib.compress(json.dumps(fields).encode())

    @property
    def error(self) -> str | None:
        """The message of ``cause`` without any password or signature, or None if the source did not fail."""
        if self.cause is None:
            return None
        if isinstance(self.cause, HsiAeError | OSError):
            return storage.redact(self.cause)
        # The message of an unexpected error may say little without its type.
        return storage.redact(f"{type(self.cause).__name__}: {self.cause}")

    def to_dict(self) -> dict[str, Any]:
        """Summarise the outcome in plain values.

        Returns
        -------
        dict
            ``source`` and ``status``, and then either ``error``, or the other attributes and the Item's fields.
        """
        if self.cause is not None:
            return {"source": self.source, "status": self.status, "error": self.error}
        fields = {name: value for name, value in self.fields.items() if name not in _PROVENANCE_FIELDS}
        return {
            "source": self.source,
            "status": self.status,
            "id": self.id,
            "item": self.item,
            **fields,
            "source_bytes": self.source_bytes,
            "archive_bytes": self.archive_bytes,
            "needs_upgrade": self.needs_upgrade,
        }


def outcome_of(source: str, status: str, href: str, item: Document, file_bytes: int) -> Outcome:
    """Describe a source, whose files hold ``file_bytes``, by the Item that the archive has for it at ``href``."""
    fields = fields_of(item.data)
    needs_upgrade = fields["format_version"] == 1 and file_bytes > 0
    outcome = Outcome(
        source,
        status,
        item.id,
        href,
        source_bytes=file_bytes if needs_upgrade else source_bytes(item),  # Such an Item does not state it.
        archive_bytes=item_bytes(item),
        needs_upgrade=needs_upgrade,
    )
    outcome.fields = fields
    return outcome


@dataclass
class EncodeResult:
    """What ``encode`` did with all its sources.

    Attributes
    ----------
    collection : str
        The path or URL of the output's Collection.
    scenes : list of Outcome
        One for each source, in their order.
    shared_bytes : int
        The size on disk of the Collection and of the models that these scenes use.
    """

    collection: str
    scenes: list[Outcome]
    shared_bytes: int = 0

    @property
    def source_bytes(self) -> int:
        """The size of the files of all sources that did not fail. Identical copies count once."""
        return sum({scene.item: scene.source_bytes for scene in self.scenes}.values())

    @property
    def archive_bytes(self) -> int:
        """The size on disk of their Items, assets and models, and of the Collection."""
        return self.shared_bytes + sum({scene.item: scene.archive_bytes for scene in self.scenes}.values())

    @property
    def items(self) -> list[str]:
        """The path or URL of the Item of each source that did not fail."""
        return [scene.item for scene in self.scenes if scene.item]

    @property
    def failures(self) -> list[Outcome]:
        """The outcomes of the sources that failed."""
        return [scene for scene in self.scenes if scene.cause is not None]

    def checked(self) -> Self:
        """Make sure that no source failed.

        Returns
        -------
        EncodeResult
            This result.

        Raises
        ------
        EncodeError
            If a source failed.
        """
        if self.failures:
            raise EncodeError(self) from self.failures[0].cause
        return self

    def to_dict(self) -> dict[str, Any]:
        """Summarise the result in plain values, as the command prints it in JSON.

        Returns
        -------
        dict
            ``collection``, which is None if every source failed; the number of sources under each status;
            ``source_bytes`` and ``archive_bytes``; and ``scenes``, the summary of each outcome.
        """
        statuses = [scene.status for scene in self.scenes]
        return {
            "collection": self.collection if self.items else None,
            **{status: statuses.count(status) for status in _STATUSES},
            "source_bytes": self.source_bytes,
            "archive_bytes": self.archive_bytes,
            "scenes": [scene.to_dict() for scene in self.scenes],
        }


class EncodeError(HsiAeError):
    """Raised by ``encode`` when it has tried all its sources and some have failed.

    Parameters
    ----------
    result : EncodeResult
        The result of the run.

    Attributes
    ----------
    result : EncodeResult
        Which sources failed and why, and what became of the others.
    """

    def __init__(self, result: EncodeResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        lines = []
        for failure in self.result.failures:
            message = str(failure.error)
            lines.append(message if failure.source in message else f"{failure.source}: {message}")
        n_scenes = len(self.result.scenes)
        if n_scenes == 1:
            return lines[0]
        return "\n  ".join([f"{len(lines)} of {n_scenes} scenes failed:", *lines])
