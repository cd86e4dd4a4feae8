"""Meeting a target RMSE. A sample predicts the scene's RMSE only roughly, so each pass corrects the next."""

from collections.abc import Callable

from stac_hsi_ae.codec.fit.aim import next_setting
from stac_hsi_ae.codec.fit.coded_planner import CodedPlanner
from stac_hsi_ae.codec.fit.planner import Planner
from stac_hsi_ae.codec.lattice import MIN_UNIT
from stac_hsi_ae.codec.plan import Plan

_MAX_PASSES = 6  # over the whole scene, in each of the two searches
# A product's RMSE is accepted from this share of the target up to the target. The search aims at the middle.
_LOWEST_ACCEPTED = 0.98
# The same for a scene that is its own sample. Its passes are quick, and 1% of the RMSE is about 2% of the bytes.
_LOWEST_ACCEPTED_WHOLE = 0.995
# A plan whose RMSE is up to this many times the target keeps its axes and its context, and only gets finer steps.
_MOST_TO_RESCALE = 1.1
# The RMSE grows as about this power of the steps, since most of it is on axes that are not coded.
_POWER_OF_THE_STEP = 0.4


def write_to_rmse(
    target: float,
    planner: Planner | CodedPlanner,
    write: Callable[[Plan], float],
    sample_is_whole_scene: bool,
) -> bool:
    """Write a scene with one plan after another, until its RMSE is just below the target.

    Parameters
    ----------
    target : float
        The largest RMSE that is allowed, in stored units.
    planner : Planner or CodedPlanner
        The planner of the scene's sample.
    write : callable
        Writes the whole scene with a plan, in place of what it wrote before, and returns the RMSE.
    sample_is_whole_scene : bool
        Whether the planner has seen every pixel.

    Returns
    -------
    bool
        Whether what was written last meets the target. If not, the target is finer than the transform
        stage can resolve.
    """
    if target < MIN_UNIT:  # The squares of such errors may vanish, and the target would then seem to be met.
        return False
    lowest = target * (_LOWEST_ACCEPTED_WHOLE if sample_is_whole_scene else _LOWEST_ACCEPTED)
    aim = middle = (lowest + target) / 2
    tried = []
    for _ in range(_MAX_PASSES):
        plan, sample_rmse = planner.for_rmse(aim)
        rmse = write(plan)
        if rmse <= _MOST_TO_RESCALE * target and _rescale(plan, rmse, lowest, target, write):
            return True
        # Where the plan fell short of its aim on the sample, the next aim must start from what it reached.
        reached = min(aim, sample_rmse) if sample_rmse else aim
        tried.append((reached, rmse))
        aim = next_setting(tried, middle)
    return False


def _rescale(plan: Plan, rmse: float, lowest: float, target: float, write: Callable[[Plan], float]) -> bool:
    """Scale the steps of a plan that was written with ``rmse``, until that is from ``lowest`` to ``target``.

    The axes stay as they are, so the RMSE follows the steps closely. The result says if it meets the target.
    """
    tried = [(1.0, rmse)]
    while (plan.code_stage or plan.transform) and not lowest <= rmse <= target:
        if len(tried) > _MAX_PASSES:
            meeting = [(error, factor) for factor, error in tried if error <= target]
            return bool(meeting) and write(plan.coarser(max(meeting)[1])) <= target
        # A small scene's RMSE jitters. Between its best two trials, one factor could be tried again and again.
        latest_by_side = {error > target: (setting, error) for setting, error in tried}
        known = list(latest_by_side.values()) if len(latest_by_side) == 2 else tried
        factor = next_setting(known, (lowest + target) / 2, _POWER_OF_THE_STEP)
        rmse = write(plan.coarser(factor))
        tried.append((factor, rmse))
    return rmse <= target
