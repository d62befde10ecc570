"""The baseline for sampling speed: the same density as one would write it in PyMC alone.

V_M is a `scan`. Nothing here imports mops_ppl. Run as a script, it is a first `pm.sample` on
FrozenLake, for the table that an earlier `numpy.savez` left in the file given.
"""

import sys

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt


def dirichlet(shape):
    """Add `P` with Dirichlet rows of total concentration 1."""
    return pm.Dirichlet("P", np.full(shape, 1 / shape[-1]))


def softmax(shape):
    """Add `P` with normal logits, which no conjugate sampler serves."""
    logits = pm.Normal("logits", 0, 2, shape=shape)
    return pm.Deterministic("P", pm.math.softmax(logits, axis=-1))


def build(transitions, data, horizon):
    """Return the posterior under a prior on `P` and flat mean rewards in (0, 1).

    `data` holds the arrays of ``agent.posterior.target.data()``, for a fixed eta.
    """
    n_states, n_actions, _ = shape = data["transition_count"].shape
    with pm.Model() as model:
        P, R = transitions(shape), pm.Uniform("R", shape=(n_states, n_actions))
        given = {name: pm.Data(name, np.array(values)) for name, values in data.items()}
        values = pytensor.scan(
            lambda V, P, R: (R + (P * V).sum(axis=-1)).max(axis=-1),
            outputs_info=pt.zeros(n_states),
            non_sequences=[P[..., :n_states], R],
            n_steps=horizon,
            return_updates=False,
        )
        value = pm.Deterministic("value", (values[-1] * given["start_share"]).sum())
        errors = given["reward_count"] * (R - given["reward_mean"]) ** 2 + given["reward_scatter"]
        counts = given["transition_count"]
        fit = (counts * pt.log(pt.where(counts > 0, P, 1.0))).sum()
        pm.Potential("reward", -given["eta"] * errors.sum())
        pm.Potential("transition", given["eta_prime"] * fit)
        pm.Potential("optimism", given["optimism_weight"] * value)
    return model


if __name__ == "__main__":
    saved = dict(np.load(sys.argv[1]))
    horizon, tune, draws = saved.pop("settings").tolist()
    with build(dirichlet, saved, horizon):
        pm.sample(draws, tune=tune, chains=1, random_seed=0, progressbar=False)
