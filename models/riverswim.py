"""RiverSwim, with a learned Dirichlet concentration and rewards that are probably small.

mops run models/riverswim.py --episodes 1000 --out out/
"""

import gymnasium as gym
import numpy as np
import pymc as pm

import mops_ppl as mops

env = gym.make("mops_ppl/RiverSwim-v0")
model_class = mops.Tabular.from_env(env)

with pm.Model(coords=model_class.coords) as prior:
    concentration = pm.Gamma("concentration", 2, 10)
    pm.Dirichlet("P", concentration * np.ones(model_class.shapes["P"]), dims=model_class.dims["P"])
    pm.Beta("R", 0.5, 1, dims=model_class.dims["R"])
