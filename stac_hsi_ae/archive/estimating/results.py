"""What ``estimate`` returns."""

from typing import TypedDict


class ModeEstimate(TypedDict):
    """What encoding the sources in one mode is expected to give.

    Attributes
    ----------
    mode : str
        The mode, as in an Item's ``hsi_ae:mode``.
    archive_bytes : int
        The size of all files in a new archive's folder.
    exact_bytes : int
        How much of that is in exact layers.
    saving : float
        ``source_bytes`` over ``archive_bytes``.
    seconds : float
        The time that ``encode`` takes on this machine.
    max_error, rmse : float
        The largest absolute error and the largest RMSE among the scenes sampled, in stored units.
    """

    mode: str
    archive_bytes: int
    exact_bytes: int
    saving: float
    seconds: float
    max_error: float
    rmse: float


class Estimate(ModeEstimate):
    """What ``encode`` is expected to make of some sources, as a dictionary that is plain JSON.

    It has the keys of ``ModeEstimate`` too, for the first of its ``modes``.

    Attributes
    ----------
    scenes, scenes_sampled : int
        The number of scenes that would be encoded, and of those that were tried, whole or in part.
    source_bytes : int
        The size of their files. An array counts with the size of its samples.
    modes : dict of str to ModeEstimate
        The chosen mode, or else the default one followed by ``lossless`` and ``codes-only``.
    left_out : list of str
        The paths of the files in the folders that belong to no scene, and so would be in no product.
    not_kept : dict of str to list of str
        By source, what it holds and its product would not.
    failures : dict of str to str
        By source, why it would fail. Damage among the samples is found only in the scenes sampled.
    """

    scenes: int
    scenes_sampled: int
    source_bytes: int
    modes: dict[str, ModeEstimate]
    left_out: list[str]
    not_kept: dict[str, list[str]]
    failures: dict[str, str]
