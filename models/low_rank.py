"""Eight states and three actions whose effects pass through two hidden regimes, all unknown.

mops run models/low_rank.py --episodes 1000 --out out/
"""

import numpy as np
import pymc as pm

import mops_ppl as mops
from mops_ppl.envs.table import TableEnv

rng = np.random.default_rng(0)
n_states, n_actions = 8, 3
thriving = rng.permuted(np.tile([0.1, 0.4, 0.9], (n_states, 1)), axis=1)
true_phi = np.stack([1 - thriving, thriving], axis=-1)
true_mu = rng.dirichlet(np.full(n_states, 0.7), size=2)

env = TableEnv.from_arrays(true_phi @ true_mu, true_phi @ [0.1, 0.8], bernoulli=True)
model_class = mops.LowRank(n_states, n_actions, horizon=6, rank=2)

with pm.Model(coords=model_class.coords) as prior:
    pm.Dirichlet("phi", np.full(model_class.shapes["phi"], 0.8), dims=model_class.dims["phi"])
    pm.Dirichlet("mu", np.ones(model_class.shapes["mu"]), dims=model_class.dims["mu"])
    pm.Beta("reward_weights", [1, 2], [2, 1], dims="factor")
