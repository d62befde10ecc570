"""A new model class: a river whose current is the same all along, except at its two ends.

mops run models/own_class.py --episodes 200 --out out/
"""

import gymnasium as gym
import numpy as np
import pymc as pm

import mops_ppl as mops


class River(mops.FiniteStateClass):
    """Each action moves down, stays or moves up, with chances that depend on the zone."""

    def __init__(self, length, horizon):
        super().__init__(length, 2, horizon)
        self.coords |= {"zone": ["mouth", "middle", "source"], "move": ["down", "stay", "up"]}
        self.dims = {"drift": ("zone", "action", "move"), "R": ("state", "action")}
        self.zone = np.digitize(np.arange(length), [1, length - 1])
        reached = np.clip(np.arange(length)[:, None] + [-1, 0, 1], 0, length - 1)
        self.moves = np.eye(length)[reached]  # (state, move, next_state)

    def default_prior(self, name):
        if name == "drift":
            return pm.Dirichlet(name, np.ones(3), dims=self.dims[name])
        return pm.Uniform(name, 0, 1, dims=self.dims[name])

    def tables(self, parameters):
        return parameters["drift"][self.zone] @ self.moves, parameters["R"]


env = gym.make("mops_ppl/RiverSwim-v0")
model_class = River(length=6, horizon=20)

with pm.Model(coords=model_class.coords) as prior:
    pm.Beta("R", 0.5, 1, dims=model_class.dims["R"])

if __name__ == "__main__":
    print(mops.testing.check_model_class(model_class, prior))
