"""Treatments whose effects depend on the patient, who is described by a context vector.

mops run models/clinic.py --episodes 1000 --out out/
"""

import gymnasium as gym
import numpy as np
import pymc as pm

import mops_ppl as mops

env = gym.make("mops_ppl/Clinic-v0")
model_class = mops.Contextual(3, 3, horizon=8, contexts=([-1, -1], [1, 1]))

# The features are an intercept, the marker and the frailty.
with pm.Model(coords=model_class.coords) as prior:
    # The marker may matter much to how a patient responds, and frailty less.
    pm.ZeroSumNormal("P_weights", np.array([[3], [2], [0.5]]), dims=model_class.dims["P_weights"])
    # Well-being depends mostly on the state and the action.
    pm.Normal("R_weights", [0.5, 0, 0], [0.4, 0.05, 0.15], dims=model_class.dims["R_weights"])
