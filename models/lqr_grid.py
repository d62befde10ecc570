"""A cart of unknown mass and friction: 451 candidate systems, weighed exactly.

mops run models/lqr_grid.py --episodes 100 --out out/
"""

import gymnasium as gym
import numpy as np
import pymc as pm

import mops_ppl as mops

env = gym.make("mops_ppl/LinearQuadratic-v0")
carts = mops.LQR(Q=np.eye(2), R=np.eye(1), horizon=20, state_scale=1.0, noise=0.1)

grid = [(m, f) for m in np.geomspace(0.1, 10, 41) for f in np.linspace(0, 0.5, 11)]
systems = [{"A": [[1, 0.5], [0, 1 - f]], "B": [[0.125 / m], [0.5 / m]]} for m, f in grid]
model_class = mops.Finite.of(carts, systems)

with pm.Model(coords=model_class.coords) as prior:
    weights = np.exp([-5 * friction for _, friction in grid])
    pm.Categorical("model_index", weights / weights.sum())
