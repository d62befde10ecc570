"""Two arms and 128 candidate models, of which only the true one favours the better arm.

Pulling the worse arm teaches nothing, so posterior sampling is slow here and optimism is not:

mops run models/decoy.py --episodes 2000 --out optimistic/
mops run models/decoy.py --episodes 2000 --out plain/ --optimism 0
"""

import numpy as np
import pymc as pm

import mops_ppl as mops
from mops_ppl.envs.table import TableEnv

N = 128
# Model 0 is true. All agree on the first arm, and the decoys think little of the second.
R = np.full((N, 1, 2), 0.5)
R[:, 0, 1] = 0.4 * np.arange(1, N + 1) / N
R[0, 0, 1] = 1
P = np.ones((N, 1, 2, 1))

env = TableEnv.from_arrays(P[0], R[0], bernoulli=True)
model_class = mops.Finite(P, R, horizon=1, reward_range=(0, 1))

with pm.Model(coords=model_class.coords) as prior:
    pm.Categorical("model_index", np.full(N, 1 / N))

settings = {"eta": 1 / 6, "optimism": 0.3}
