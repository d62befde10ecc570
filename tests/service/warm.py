"""Imported by the process that test servers are forked from, so that each finds kernels loaded."""

import mops_ppl as mops
from mops_ppl.storage import builtin_classes

builtin_classes()
agent = mops.MOPS(mops.Tabular(2, 2, 2), seed=0)
for _ in range(3):
    agent.ask(0)
    agent.tell({key: [0] for key in ("episode", "step", "state", "action", "reward", "next_state")})
