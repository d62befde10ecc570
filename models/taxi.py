"""Taxi: 500 states and 6 actions, with a prior that expects deterministic moves and rewards.

mops run models/taxi.py --episodes 2000 --out out/
"""

import gymnasium as gym
import numpy as np
import pymc as pm

import mops_ppl as mops

env = gym.make("Taxi-v4", max_episode_steps=50)
model_class = mops.Tabular.from_env(env, reward_range=(-10, 20))

with pm.Model(coords=model_class.coords) as prior:
    # A row's parameters add up to 0.01, so one visit nearly settles where a move leads.
    columns = model_class.shapes["P"][-1]
    pm.Dirichlet("P", np.full(columns, 0.01 / columns), dims=model_class.dims["P"])
    # Most steps cost a little, and an untried action may do better.
    pm.TruncatedNormal("R", -1, 2, lower=-10, upper=20, dims=model_class.dims["R"])

# Rewards have no noise: eta = 50 stands for a standard deviation of 0.1.
settings = {"eta": 50}
