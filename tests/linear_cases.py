"""Tiny linear classes, each with its models written out again as dense NumPy tables."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import mops_ppl as mops

HORIZON, EPISODES = 3, 6
GRID = np.linspace(-1, 1, 9)[:, None]


class Case(NamedTuple):
    model_class: mops.ModelClass
    prior: pm.Model | None
    draw: Callable  # (rng, n) -> variables, each with a leading axis of n
    tables: Callable  # (variables, actions) -> P (n, state, action, column) and R
    settings: dict


def _rng():
    return np.random.default_rng(5)


def mixture():
    kernels = _rng().dirichlet(np.full(3, 0.6), (3, 3, 2))
    rewards = _rng().random((3, 3, 2)) * np.array([0.2, 1, 0.5])[:, None, None]
    model_class = mops.LinearMixture(kernels, rewards, HORIZON)
    with pm.Model() as prior:
        pm.Dirichlet("theta", [0.3, 1, 2])

    def tables(v, actions):
        return np.tensordot(v["theta"], kernels, 1), np.tensordot(v["theta"], rewards, 1)

    def draw(rng, n):
        return {"theta": rng.dirichlet([0.3, 1, 2], n)}

    return Case(model_class, prior, draw, tables, {"optimism": 0.9})


def mixture_with_reward_features():
    kernels = _rng().dirichlet(np.full(4, 0.6), (2, 3, 2))
    features = _rng().uniform(-0.2, 1, (3, 2, 2))
    model_class = mops.LinearMixture(kernels, None, HORIZON, reward_features=features)
    with pm.Model() as prior:
        pm.Normal("reward_weights", [0.5, 0.3], 0.3)
        pm.Gamma("eta", 3, 2)

    def tables(v, actions):
        R = np.einsum("sak,nk->nsa", features, v["reward_weights"])
        return np.tensordot(v["theta"], kernels, 1), R

    def draw(rng, n):
        weights = rng.normal([0.5, 0.3], 0.3, (n, 2))
        theta = rng.dirichlet([1, 1], n)
        return {"theta": theta, "reward_weights": weights, "eta": rng.gamma(3, 1 / 2, n)}

    return Case(model_class, prior, draw, tables, {"optimism": 0.5})


def signed_mixture():
    """Valid weights are theta = (1/2, t) with |t| <= 1/2, on which the default is uniform."""
    lean = np.array([[1.0, -0.5], [0.25, -1.0]])
    features = np.stack([np.ones((2, 2, 2)), lean[..., None] * [-1, 1]], axis=-1)
    rewards = np.array([[0.0, 0.2], [1.0, 0.6]])
    model_class = mops.LinearMixture.from_features(features, None, HORIZON, rewards=rewards)

    def tables(v, actions):
        P = np.einsum("sajk,nk->nsaj", features, v["theta"])
        return P, np.broadcast_to(rewards, P.shape[:-1])

    def draw(rng, n):
        return {"theta": np.column_stack([np.full(n, 0.5), rng.uniform(-0.5, 0.5, n)])}

    return Case(model_class, None, draw, tables, {"optimism": 1.2})


def _factor_tables(phi, v):
    return phi @ v["mu"][:, None], (phi * v["reward_weights"][:, None, None]).sum(axis=-1)


def linear_mdp():
    features = _rng().dirichlet([0.7, 0.7], (4, 2))
    model_class = mops.LinearMDP(features, HORIZON, terminates=True)
    shapes = np.array([[0.1, 0.5, 1, 0.3, 0.4], [2, 0.2, 0.6, 0.3, 0.4]])
    with pm.Model() as prior:
        pm.Dirichlet("mu", shapes)
        pm.Beta("reward_weights", [0.5, 2], [1, 0.7])

    def draw(rng, n):
        mu = np.stack([rng.dirichlet(row, n) for row in shapes], axis=1)
        return {"mu": mu, "reward_weights": rng.beta([0.5, 2], [1, 0.7], (n, 2))}

    settings = {"optimism": 0.3, "eta_prime": 0.4}
    return Case(model_class, prior, draw, lambda v, actions: _factor_tables(features, v), settings)


def bump(states, actions):
    height = 0.9 * np.exp(-3 * (actions[:, 0] - 0.4 * states + 0.3) ** 2)
    return np.column_stack([1 - height, height])


def continuous_linear_mdp():
    model_class = mops.LinearMDP(bump, HORIZON, n_states=3, action_bounds=(-1, 1), n_candidates=9)
    with pm.Model() as prior:
        pm.TruncatedNormal("reward_weights", 0.3, 0.3, lower=-0.2, upper=1, shape=2)

    def tables(v, actions):
        phi = np.array([bump(np.full(len(actions), s), actions) for s in range(3)])
        return _factor_tables(phi, v)

    def draw(rng, n):
        weights = stats.truncnorm.rvs(-5 / 3, 7 / 3, 0.3, 0.3, size=(n, 2), random_state=rng)
        return {"mu": rng.dirichlet(np.ones(3), (n, 2)), "reward_weights": weights}

    return Case(model_class, prior, draw, tables, {"optimism": 0.3})


def _draw_low_rank(width):
    def draw(rng, n):
        phi, mu = rng.dirichlet([1, 1], (n, 2, width)), rng.dirichlet([1, 1], (n, 2))
        return {"phi": phi, "mu": mu, "reward_weights": rng.random((n, 2))}

    return draw


def low_rank():
    def tables(v, actions):
        return _factor_tables(v["phi"], v)

    return Case(mops.LowRank(2, 2, HORIZON, 2), None, _draw_low_rank(2), tables, {"optimism": 0.3})


def continuous_low_rank():
    model_class = mops.LowRank(2, None, HORIZON, 2, action_bounds=(-1, 1), basis=2, n_candidates=9)

    def tables(v, actions):
        basis = stats.binom.pmf(np.arange(3), 2, (actions + 1) / 2)
        return _factor_tables(basis @ v["phi"], v)

    return Case(model_class, None, _draw_low_rank(3), tables, {"optimism": 0.3})


BUILDERS = {
    build.__name__: build
    for build in (
        mixture,
        mixture_with_reward_features,
        signed_mixture,
        linear_mdp,
        continuous_linear_mdp,
        low_rank,
        continuous_low_rank,
    )
}


@cache
def case(name):
    return BUILDERS[name]()


def is_continuous(name):
    return name.startswith("continuous")


@cache
def transitions(name):
    """Play a few episodes at random in one model of the prior."""
    model_class, _, draw, tables, _ = case(name)
    rng, rows, n_states = np.random.default_rng(1), [], model_class.n_states
    truth = draw(rng, 1)
    for episode in range(EPISODES):
        state = episode % 2
        for step in range(HORIZON):
            action = rng.uniform(-1, 1, 1) if is_continuous(name) else int(rng.integers(2))
            P, R = tables(truth, np.array([action]))
            index = 0, state, 0 if is_continuous(name) else action
            column = int(rng.choice(P.shape[-1], p=P[index]))
            ended, reward = column == n_states, float(rng.random() < R[index])
            rows.append((episode, step, state, action, reward, column % n_states, ended))
            if ended:
                break
            state = column
    columns = ["episode", "step", "state", "action", "reward", "next_state", "terminated"]
    return pd.DataFrame(rows, columns=columns)


def told_agent(name, **settings):
    model_class, prior, _, _, defaults = case(name)
    agent = mops.MOPS(model_class, prior, seed=0, **defaults | settings)
    agent.tell(transitions(name))
    return agent


def dense_values(P, R, horizon):
    """Return the optimal values (n, state) of a batch of tables."""
    values = np.zeros(R.shape[:2])
    for _ in range(horizon):
        values = (R + np.einsum("nsaj,nj->nsa", P[..., : R.shape[1]], values)).max(axis=-1)
    return values


def scores(name, variables):
    """Return `value` and the three potentials of a batch of models, from their definitions."""
    model_class, _, _, tables, settings = case(name)
    data = transitions(name)
    state, action = data["state"].to_numpy(), np.array(data["action"].tolist())
    P, R = tables(variables, action)
    taken = np.arange(len(data)) if is_continuous(name) else action
    column = np.where(data["terminated"], model_class.n_states, data["next_state"])
    eta = variables.get("eta", 2.0)
    reward = -eta * ((R[:, state, taken] - data["reward"].to_numpy()) ** 2).sum(axis=1)
    if "eta" in variables:
        reward += len(data) / 2 * np.log(eta)
    with np.errstate(divide="ignore"):
        log_likelihood = np.log(P[:, state, taken, column]).sum(axis=1)
    starts = state[data["step"] == 0]
    value = dense_values(*tables(variables, GRID), HORIZON)[:, starts].mean(axis=1)
    return {
        "value": value,
        "reward": reward,
        "transition": settings.get("eta_prime", 1.0) * log_likelihood,
        "optimism": settings["optimism"] * EPISODES * value,
    }
