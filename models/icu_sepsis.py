"""ICU-Sepsis: 716 states and 25 doses of fluids and vasopressors. Survival pays 1.

pip install icu-sepsis
mops run models/icu_sepsis.py --episodes 2000 --out out/
"""

import gymnasium as gym
import numpy as np
import pymc as pm

import mops_ppl as mops

env = gym.make("icu_sepsis:Sepsis/ICU-Sepsis-v2", max_episode_steps=20)
model_class = mops.Tabular.from_env(env, return_range=(0, 1))

with pm.Model(coords=model_class.coords) as prior:
    # A treatment leads to one of a few states: a row's parameters add up to 0.3.
    columns = model_class.shapes["P"][-1]
    pm.Dirichlet("P", np.full(columns, 0.3 / columns), dims=model_class.dims["P"])
    # R is the chance of discharge at this step. It is paid once, in a stay of up to 20 steps.
    pm.TruncatedNormal("R", 0, 0.06, lower=0, upper=1, dims=model_class.dims["R"])

# The calibrated value for rewards that are 0 or 1.
settings = {"eta": 2}
