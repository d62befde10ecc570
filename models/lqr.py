"""A cart on a line, believed to coast when left alone, and to respond to a push in some way.

mops run models/lqr.py --episodes 100 --out out/
"""

import gymnasium as gym
import numpy as np
import pymc as pm

import mops_ppl as mops

env = gym.make("mops_ppl/LinearQuadratic-v0")
model_class = mops.LQR(Q=np.eye(2), R=np.eye(1), horizon=20, state_scale=1.0)

with pm.Model(coords=model_class.coords) as prior:
    pm.Normal("A", np.eye(2), 0.5, dims=model_class.dims["A"])
    pm.Normal("B", 0, 0.5, dims=model_class.dims["B"])
    pm.HalfNormal("noise", 0.3, dims=model_class.dims["noise"])
