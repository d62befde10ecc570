"""A boat on a long river, under an unknown blend of four known currents.

mops run models/linear_mixture.py --episodes 400 --out out/
"""

import numpy as np
import pymc as pm

import mops_ppl as mops
from mops_ppl.envs.table import TableEnv


def river(n_states, theta=(0.45, 0.3, 0.15, 0.1), horizon=10):
    """Return an environment and its class. Every tenth mooring pays, and the river is a ring."""
    moves = np.arange(-3, 4)
    successors = np.tile((np.arange(n_states)[:, None, None] + moves) % n_states, (1, 3, 1))
    # Rowing adds -1, 0 or 1. In the first current all is calm; the others carry the boat, with a
    # force that differs from place to place.
    drift = np.random.default_rng(0).integers(-2, 3, (n_states, 3, 4)).transpose(2, 0, 1)
    drift[0] = 0
    aimed = drift + np.array([-1, 0, 1])
    kernels = 0.3 / 7 + 0.7 * (aimed[..., None] == moves)
    rewards = np.tile(np.arange(n_states)[:, None] % 10 == 0, (1, 3)).astype(float)

    chances = np.tensordot(theta, kernels, 1)
    table = [
        [
            [(p, to, rewards[s, a], False) for p, to in zip(chances[s, a], ends, strict=True)]
            for a, ends in enumerate(successors[s])
        ]
        for s in range(n_states)
    ]
    env = TableEnv(table, start=np.full(n_states, 1 / n_states))
    return env, mops.LinearMixture(kernels, rewards, horizon, successors=successors)


env, model_class = river(200)

with pm.Model(coords=model_class.coords) as prior:
    pm.Dirichlet("theta", [2, 1, 1, 1], dims="kernel")
