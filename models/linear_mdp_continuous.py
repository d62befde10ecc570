"""Choose two doses in each of 12 states. Known features say which of four responses they evoke.

mops run models/linear_mdp_continuous.py --episodes 400 --out out/
"""

import numpy as np
import pymc as pm

import mops_ppl as mops
from mops_ppl.envs.continuous_action import ContinuousActionEnv

rng = np.random.default_rng(0)
n_states, rank, bounds = 12, 4, ([0, 0], [1, 1])
sweet_spots = rng.uniform(0.1, 0.9, (n_states, rank - 1, 2))


def features(states, actions):
    """Each response but the first peaks at its own doses. The first is "no effect"."""
    distance = ((actions[:, None] - sweet_spots[states]) ** 2).sum(axis=-1)
    weights = np.column_stack([np.ones(len(states)), 4 * np.exp(-12 * distance)])
    return weights / weights.sum(axis=1, keepdims=True)


true_mu = rng.dirichlet(np.full(n_states, 0.3), size=rank)
env = ContinuousActionEnv(features, true_mu, [0.3, 0.1, 0.8, 0.5], bounds)
model_class = mops.LinearMDP(features, horizon=5, n_states=n_states, action_bounds=bounds)

with pm.Model(coords=model_class.coords) as prior:
    pm.Dirichlet("mu", np.full(model_class.shapes["mu"], 0.5), dims=model_class.dims["mu"])
    pm.Uniform("reward_weights", 0, 1, dims="factor")
