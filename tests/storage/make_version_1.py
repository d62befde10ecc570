"""How the version_1*.nc files were made, with mops_ppl 0.1.0.

They stand for the files that users hold, so they are never made again: a new version of the format
gets fixtures of its own.

    python tests/storage/make_version_1.py FOLDER
"""

import sys
from pathlib import Path

import pymc as pm
import xarray as xr

import mops_ppl as mops

low, high = ("low", 0), ("high", 1)
model_class = mops.Tabular([low, high], ["wait", "treat"], 3, reward_range=(-1, 1), terminates=True)
with pm.Model() as prior:
    pm.Uniform("R", -1, 0.5, shape=(2, 2))
agents = {
    "version_1.nc": mops.MOPS(
        model_class, eta=2.0, eta_prime=0.5, optimism=0.1, generator="two-sample", seed=11
    ),
    "version_1_own_prior.nc": mops.MOPS(model_class, prior, seed=12),
}
table = {
    "episode": [0, 0, 1],
    "step": [0, 1, 0],
    "state": [low, high, high],
    "action": ["treat", "wait", "wait"],
    "reward": [0.25, 1.0, -0.5],
    "next_state": [high, high, low],
    "terminated": [False, True, False],
    "keep": [True, True, False],
}
run = xr.Dataset({"episode_return": ("episode", [1.25, -0.5])}, {"episode": [0, 1]})
for name, agent in agents.items():
    agent.tell(table)
    agent.ask(low)
    agent.save(Path(sys.argv[1], name), run)
