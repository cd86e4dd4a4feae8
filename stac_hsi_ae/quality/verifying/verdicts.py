"""What ``verify`` reports."""

from dataclasses import dataclass, field
from typing import Literal

from stac_hsi_ae.engine.spool import share_numbers
from stac_hsi_ae.errors import DamagedError


@dataclass
class Verdict:
    """What ``verify`` found for one Item, or for a file of the source that ``restore`` cannot give back.

    Attributes
    ----------
    item : str
        The id of the Item. For an Item that cannot be read, or for a file, it is the path or URL.
    problems : list of str
        What is wrong. It is empty if the product is sound, and never for a file.
    source : str or None
        The source that the product was compared with and is true to, if any.
    not_kept : list of str
        What the source held and the product does not, as the Item lists it.
    kind : {"product", "file"}
        What the verdict is on. An array that no product holds counts as a file.
    mode : str or None
        How the error is bounded: "lossless", "noise", "max-error", "rmse" or "codes-only".
    max_error : float, list of float or None
        The promised bound in stored units, for all bands or for each, if the mode promises one.
    measured_max_error : float or None
        The largest error of any sample.
    combined_max_error : float, list of float or None
        If the source was itself lossy, the bound against the first source.
    removable : list of str
        The paths or URLs of the source's files that may be deleted, since this product gives them back.
    removable_bytes : int
        Their size. A symbolic link counts as nothing.
    clears_nothing : str or None
        Why the product, though it may be sound, cannot stand in for any file. It is set only with a source.
    exact : bool or None
        Whether the product's exact layer was applied, or None if it has none. The mode and the errors above
        are those of the product without it.
    """

    item: str
    problems: list[str] = field(default_factory=list)
    source: str | None = None
    not_kept: list[str] = field(default_factory=list)
    kind: Literal["product", "file"] = "product"
    mode: str | None = None
    max_error: float | list[float] | None = None
    measured_max_error: float | None = None
    combined_max_error: float | list[float] | None = None
    removable: list[str] = field(default_factory=list)
    removable_bytes: int = 0
    clears_nothing: str | None = None
    exact: bool | None = None


def compacted(verdict: Verdict) -> Verdict:
    """Let the bounds of a verdict, which are most of its memory, share their numbers with other verdicts."""
    share_numbers(verdict.max_error)
    share_numbers(verdict.combined_max_error)
    return verdict


class VerifyError(DamagedError):
    """A product failed ``verify``, or a file of the source is not kept. The message has a line a problem.

    Parameters
    ----------
    verdicts : list of Verdict
        The verdicts to report.

    Attributes
    ----------
    verdicts : list of Verdict
        The verdicts on all products, also the sound ones, and on the files that are not kept.
    """

    def __init__(self, verdicts: list[Verdict]) -> None:
        self.verdicts = verdicts
        lines = [f"{verdict.item}: {problem}" for verdict in verdicts for problem in verdict.problems]
        super().__init__("\n".join(lines))

    def __reduce__(self) -> tuple[type["VerifyError"], tuple[list[Verdict]]]:
        return VerifyError, (self.verdicts,)
