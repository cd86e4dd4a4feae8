"""What ``restore`` reports."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from stac_hsi_ae.errors import HsiAeError

STATUSES = ("identical", "recompressed", "lossy", "approximate", "decoded")


@dataclass(frozen=True)
class RestoredFile:
    """One file that ``restore`` gave back.

    Attributes
    ----------
    path : str
        Its path in the output folder, with forward slashes.
    status : {"identical", "recompressed", "lossy", "approximate", "decoded"}
        An identical file has the original's SHA-256. A recompressed one reads the same, and has other bytes.
        In a lossy one the cube's values differ within a bound, and in an approximate one they come from
        the codes alone. A decoded file is a new one with the product's cube, where the original cannot be
        rebuilt.
    difference : str
        How it differs from the original, in words. It is empty for a file that is identical to a first source.
    max_error : float or list of float
        How far its samples may lie from the first source's in stored units, for all bands or for each.
    """

    path: str
    status: str
    difference: str = ""
    max_error: float | list[float] = 0.0


@dataclass
class RestoredItem:
    """What ``restore`` did with one Item.

    Attributes
    ----------
    id : str
        The Item's id.
    files : list of RestoredFile
        The files that are in the output folder.
    missing : list of str
        Phrases for what the source held and the product never did.
    errors : list of str
        Why the Item, or a file that it lists, could not be restored.
    """

    id: str
    files: list[RestoredFile] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


@dataclass
class RestoreResult:
    """What ``restore`` did with all its Items.

    Attributes
    ----------
    output : str
        The path or URL of the output folder.
    items : list of RestoredItem
        One for each Item, in the order of their ids.
    """

    output: str
    items: list[RestoredItem]

    @property
    def files(self) -> list[RestoredFile]:
        """The files of all Items. One that several share is listed once."""
        return list({file.path: file for item in self.items for file in item.files}.values())

    @property
    def failures(self) -> list[RestoredItem]:
        """The Items that were not restored in full."""
        return [item for item in self.items if item.errors]

    def to_dict(self) -> dict[str, Any]:
        """Summarise the result in plain values, as the command prints it in JSON.

        Returns
        -------
        dict
            ``output``; the number of files under each status; the number of Items that ``failed``; and
            ``items``, the attributes of each.
        """
        counts = Counter(file.status for file in self.files)
        return {
            "output": self.output,
            **{status: counts[status] for status in STATUSES},
            "failed": len(self.failures),
            "items": [asdict(item) for item in self.items],
        }


class RestoreError(HsiAeError):
    """Raised by ``restore`` when it has written all that it can, and some file could not be restored.

    Parameters
    ----------
    result : RestoreResult
        The result of the run.

    Attributes
    ----------
    result : RestoreResult
        What failed and why, and which files were written.
    """

    def __init__(self, result: RestoreResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return "\n".join(f"{item.id}: {error}" for item in self.result.failures for error in item.errors)
