"""What ``encode`` reports."""

from dataclasses import dataclass, field
from typing import Any, Self

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError


@dataclass
class Outcome:
    """One source: ``status`` is encoded, replaced, skipped or failed.

    ``item`` is the href of its Item, and ``fields`` are that Item's ``hsi_ae:`` fields without the prefix.
    """

    source: str
    status: str
    id: str | None = None
    item: str | None = None
    fields: dict[str, Any] = field(default_factory=dict, repr=False)
    cause: Exception | None = None

    @property
    def error(self) -> str | None:
        if self.cause is None:
            return None
        expected = isinstance(self.cause, HsiAeError | OSError)
        return storage.redact(self.cause if expected else f"{type(self.cause).__name__}: {self.cause}")

    def to_dict(self) -> dict[str, Any]:
        if self.cause:
            return {"source": self.source, "status": self.status, "error": self.error}
        fields = {name: value for name, value in self.fields.items() if name not in ("source", "options")}
        return {"source": self.source, "status": self.status, "id": self.id, "item": self.item, **fields}


@dataclass
class EncodeResult:
    """The href of the Collection, and an Outcome for each source, in their order."""

    collection: str
    scenes: list[Outcome]

    @property
    def items(self) -> list[str]:
        return [scene.item for scene in self.scenes if scene.item]

    @property
    def failures(self) -> list[Outcome]:
        return [scene for scene in self.scenes if scene.cause]

    def checked(self) -> Self:
        if self.failures:
            raise EncodeError(self) from self.failures[0].cause
        return self

    def to_dict(self) -> dict[str, Any]:
        statuses = [scene.status for scene in self.scenes]
        return {
            "collection": self.collection if self.items else None,
            **{status: statuses.count(status) for status in ("encoded", "replaced", "skipped", "failed")},
            "scenes": [scene.to_dict() for scene in self.scenes],
        }


class EncodeError(HsiAeError):
    """Some sources failed. ``result`` says which, and what became of the others."""

    def __init__(self, result: EncodeResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        failures, count = self.result.failures, len(self.result.scenes)
        lines = [
            str(scene.error) if scene.source in str(scene.error) else f"{scene.source}: {scene.error}"
            for scene in failures
        ]
        return lines[0] if count == 1 else "\n  ".join([f"{len(failures)} of {count} scenes failed:", *lines])
