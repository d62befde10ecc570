"""How version_1.nc was made, with mops_ppl 0.1.0.

The fixture stands for the files that users hold, so it is never made again: a new version of the
format gets a fixture of its own.

    python tests/storage/make_version_1.py PATH
"""

import sys

import xarray as xr

import mops_ppl as mops

low, high = ("low", 0), ("high", 1)
model_class = mops.Tabular([low, high], ["wait", "treat"], 3, reward_range=(-1, 1), terminates=True)
agent = mops.MOPS(
    model_class, eta=2.0, eta_prime=0.5, optimism=0.1, generator="two-sample", seed=11
)
agent.tell(
    {
        "episode": [0, 0, 1],
        "step": [0, 1, 0],
        "state": [low, high, high],
        "action": ["treat", "wait", "wait"],
        "reward": [0.25, 1.0, -0.5],
        "next_state": [high, high, low],
        "terminated": [False, True, False],
        "keep": [True, True, False],
    }
)
agent.ask(low)
run = xr.Dataset({"episode_return": ("episode", [1.25, -0.5])}, {"episode": [0, 1]})
agent.save(sys.argv[1], run)
