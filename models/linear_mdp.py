"""Patients in 40 states, whose four treatments blend three responses in known proportions.

mops run models/linear_mdp.py --episodes 400 --out out/
"""

import numpy as np
import pymc as pm

import mops_ppl as mops
from mops_ppl.envs.table import TableEnv

rng = np.random.default_rng(0)
n_states = 40
# The responses are recovery, relief and thriving. Relief pays more than recovery at once, but
# leads to the first 20 states, where patients seldom thrive.
well = np.arange(n_states) >= 20
features = np.array([rng.dirichlet([0.5, 0.5, 1.5 if w else 0.05], size=4) for w in well])
true_mu = np.array([rng.dirichlet(0.02 + 0.5 * to) for to in (well, ~well, well)])
true_weights = np.array([0.2, 0.4, 0.8])

env = TableEnv.from_arrays(features @ true_mu, features @ true_weights, bernoulli=True)
model_class = mops.LinearMDP(features, horizon=10)

with pm.Model(coords=model_class.coords) as prior:
    pm.Dirichlet("mu", np.full(model_class.shapes["mu"], 0.2), dims=model_class.dims["mu"])
    pm.Beta("reward_weights", 2, 2, dims="factor")
