"""Patients in 40 states, whose four treatments blend three responses in known proportions.

mops run models/linear_mdp.py --episodes 400 --out out/
"""

import numpy as np
import pymc as pm

import mops_ppl as mops
from mops_ppl.envs.table import TableEnv

rng = np.random.default_rng(0)
n_states, rank = 40, 3
# Each state leans to one response, so where a patient goes next matters as much as the reward.
leaning = 0.3 + np.eye(rank)[np.arange(n_states) % rank]
features = np.array([rng.dirichlet(shapes, size=4) for shapes in leaning])
true_mu = rng.dirichlet(np.full(n_states, 0.15), size=rank)
true_weights = np.array([0.2, 0.45, 0.7])

env = TableEnv.from_arrays(features @ true_mu, features @ true_weights, bernoulli=True)
model_class = mops.LinearMDP(features, horizon=10)

with pm.Model(coords=model_class.coords) as prior:
    pm.Dirichlet("mu", np.full(model_class.shapes["mu"], 0.2), dims=model_class.dims["mu"])
    pm.Beta("reward_weights", 2, 2, dims="factor")
