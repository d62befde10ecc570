"""Swing up Gymnasium's pendulum, learning its dynamics with random Fourier features.

mops run models/pendulum.py --episodes 10 --out out/
"""

import gymnasium as gym
import numpy as np
import pymc as pm

import mops_ppl as mops


def reward(states, actions):
    cos, sin, speed = states.T
    return -(np.arctan2(sin, cos) ** 2 + 0.1 * speed**2 + 0.001 * actions[:, 0] ** 2)


env = gym.make("Pendulum-v1")
model_class = mops.KNR.from_env(env, reward)

with pm.Model(coords=model_class.coords) as prior:
    # The default for W, to build on: the state stays where it is, give or take a small step.
    mean, sd = model_class.block_prior("W")
    pm.Normal("W", mean, sd, dims=model_class.dims["W"])
    pm.HalfNormal("noise", 0.1 * model_class.state_scale, dims=model_class.dims["noise"])
