"""Meeting a target RMSE. A sample predicts the scene's RMSE only roughly, so each pass corrects the next."""

from collections.abc import Callable

from stac_hsi_ae.codec.fit.aim import next_setting
from stac_hsi_ae.codec.fit.coded_planner import CodedPlanner
from stac_hsi_ae.codec.fit.planner import Planner
from stac_hsi_ae.codec.plan import Plan

_MAX_PASSES = 6  # over the whole scene, in each of the two searches
# These are shares of the target.
_LOWEST_ACCEPTED = 0.98
_AIM = 0.99  # the middle of what is accepted
_AIM_ON_WHOLE_SCENE = 0.9999  # A sample that is the whole scene predicts its RMSE almost exactly.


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
    aim = target * (_AIM_ON_WHOLE_SCENE if sample_is_whole_scene else _AIM)
    tried = []
    for _ in range(_MAX_PASSES):
        plan, sample_rmse = planner.for_rmse(aim)
        rmse = write(plan)
        if rmse <= target:
            _approach_from_below(target, plan, rmse, write)
            return True
        # Where the plan fell short of its aim on the sample, the next aim must start from what it reached.
        reached = min(aim, sample_rmse) if sample_rmse else aim
        tried.append((reached, rmse))
        aim = next_setting(tried, _AIM * target)
    return False


def _approach_from_below(target: float, plan: Plan, rmse: float, write: Callable[[Plan], float]) -> None:
    """Scale the steps in a plan that meets the target, until little error is to spare.

    The axes stay as they are, so the RMSE rises smoothly with the step.
    """
    if not (plan.code_stage or plan.transform):  # It has no step to scale.
        return
    tried = [(1.0, rmse)]
    while not _LOWEST_ACCEPTED * target <= rmse <= target:
        if len(tried) > _MAX_PASSES:
            _, best_factor = max((error, factor) for factor, error in tried if error <= target)
            write(plan.coarser(best_factor))
            return
        factor = next_setting(tried, _AIM * target)
        rmse = write(plan.coarser(factor))
        tried.append((factor, rmse))
