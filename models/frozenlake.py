"""FrozenLake, with a prior that expects a few outcomes for each move and rare rewards.

mops run models/frozenlake.py --episodes 3000 --out out/
"""

import gymnasium as gym
import numpy as np
import pymc as pm

import mops_ppl as mops

env = gym.make("FrozenLake-v1", max_episode_steps=30)
# The goal pays 1 and ends the episode, so no return is higher.
model_class = mops.Tabular.from_env(env, return_range=(0, 1))

with pm.Model(coords=model_class.coords) as prior:
    pm.Dirichlet("P", np.full(model_class.shapes["P"], 0.05), dims=model_class.dims["P"])
    pm.Beta("R", 0.1, 2, dims=model_class.dims["R"])
