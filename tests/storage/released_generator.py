"""A generator whose compiled constants and names differ between Python 3.12 and 3.14.

version_1_own_generator.nc was made once, with mops_ppl 0.1.0 under Python 3.12:

    python tests/storage/released_generator.py FILE
"""

import sys

import mops_ppl as mops


def picky(turn):
    class Rule:
        least: float = -0.7

    shortfall, plan = -0.25, turn.draw()
    return turn.policy(plan if plan.value + shortfall > Rule.least else turn.draw())


if __name__ == "__main__":
    agent = mops.MOPS(mops.Tabular(2, 2, 1), generator=picky, seed=3)
    agent.tell([{"episode": 0, "step": 0, "state": 0, "action": 1, "reward": 0.5, "next_state": 1}])
    agent.save(sys.argv[1])
