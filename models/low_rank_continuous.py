"""Choose a dose in each of four states. The dose-response curves are unknown, and of rank two.

mops run models/low_rank_continuous.py --episodes 600 --out out/
"""

import numpy as np
import pymc as pm

import mops_ppl as mops
from mops_ppl.envs.continuous_action import ContinuousActionEnv

# The chance of responding is a cubic in the dose, which peaks inside the range in three states.
curves = np.array([[0.1, 1, 0.6, 0], [0, 0.5, 1, 0.2], [0.1, 0.9, 0.9, 0], [0.9, 0.2, 0.1, 0.4]])


def hidden_embedding(states, actions):
    x, y = actions, 1 - actions
    responds = (curves[states] * np.hstack([y**3, 3 * x * y**2, 3 * x**2 * y, x**3])).sum(axis=1)
    return np.column_stack([1 - responds, responds])


true_mu = [[0.55, 0.3, 0.1, 0.05], [0.05, 0.15, 0.4, 0.4]]
env = ContinuousActionEnv(hidden_embedding, true_mu, [0.1, 0.9], action_bounds=(0, 1))
model_class = mops.LowRank(4, None, horizon=5, rank=2, action_bounds=(0, 1), basis=3)

with pm.Model(coords=model_class.coords) as prior:
    pm.Dirichlet("phi", np.ones(model_class.shapes["phi"]), dims=model_class.dims["phi"])
    pm.Dirichlet("mu", np.ones(model_class.shapes["mu"]), dims=model_class.dims["mu"])
    pm.Beta("reward_weights", [1, 2], [2, 1], dims="factor")
