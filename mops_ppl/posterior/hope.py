"""The `hope` potential, which makes an untried pair likely to pay well while an agent explores.

It adds pseudo-counts to the last part of the rewards' mixture, whose pairs may be anywhere. The
default prior learns where that part lies, and the rewards seen would then rule out any better one.
So hope also holds the part across the whole range.
"""

import math
from typing import Any

import pymc as pm
import pytensor.tensor as pt

CENTRE_NAME, SPREAD_NAME = "R_outlier_centre", "R_outlier_spread"
# The part is held at Normal(0, SPREAD) as if by HOLD such pairs for each pseudo-count.
SPREAD, HOLD = 0.4, 100.0


def log_hope(model: pm.Model, rewards: Any) -> Any:
    """Return the potential for a weight of 1. It is 0 unless `rewards` is a mixture."""
    if not isinstance(getattr(rewards.owner, "op", None), pm.Mixture.rv_type):
        return pt.zeros(())
    total = pt.log(rewards.owner.inputs[1][..., -1]).mean()
    free = {variable.name: variable for variable in model.free_RVs}
    if CENTRE_NAME in free:
        total -= HOLD / 2 * pt.sum((free[CENTRE_NAME] / SPREAD) ** 2)
    if SPREAD_NAME in free:
        total -= HOLD * pt.sum((pt.log(free[SPREAD_NAME]) - math.log(SPREAD)) ** 2)
    return total
