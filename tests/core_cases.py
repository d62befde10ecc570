"""Small problems, tables and strategies that tests of the core share."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import settings
from hypothesis import strategies as st

import mops_ppl as mops
from tests.oracles import COLUMNS

WORKED = json.loads((Path(__file__).parent / "samplers" / "worked_example.json").read_text())

quick = settings(derandomize=True, deadline=None, max_examples=40, database=None)


def table(*rows, **extra):
    """Rows of (episode, step, state, action, reward, next_state), and further columns."""
    return pd.DataFrame(list(rows), columns=COLUMNS).assign(**extra)


def bandit(*means, **options):
    """A one-state class with H = 1, and one list of arm means for each model."""
    R = np.array(means, float)[:, None]
    return mops.Finite(np.ones((*R.shape, 1)), R, 1, **options)


def random_finite(n_models=6, n_states=3, n_actions=2, horizon=3, seed=0, **options):
    rng, shape = np.random.default_rng(seed), (n_models, n_states, n_actions)
    return mops.Finite(
        rng.dirichlet(np.ones(n_states), shape), rng.random(shape), horizon, **options
    )


def assert_frequencies(indices, probabilities):
    """Each index appears as often as it should, within 4.5 standard errors."""
    p, n = np.asarray(probabilities, float), len(indices)
    found = np.bincount(indices, minlength=len(p)) / n
    np.testing.assert_array_less(np.abs(found - p), 4.5 * np.sqrt(p * (1 - p) / n) + 1e-12)


def dense_values(P, R, horizon, law=None):
    """Values (step, state) of the best policy, or of action probabilities (step, state, action)."""
    n_states = R.shape[-2]
    P = np.broadcast_to(P, (horizon, *P.shape[-3:]))[..., :n_states]
    R = np.broadcast_to(R, (horizon, *R.shape[-2:]))
    V = np.zeros((horizon + 1, n_states))
    for step in reversed(range(horizon)):
        Q = R[step] + P[step] @ V[step + 1]
        V[step] = Q.max(axis=1) if law is None else (law[step] * Q).sum(axis=1)
    return V


@st.composite
def mdps(draw):
    """(P, R, horizon): sparse, with or without endings, each table shared or given per step."""
    S, A, H = (draw(st.integers(1, 4)) for _ in range(3))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    p_steps, r_steps = ((H,) * draw(st.booleans()) for _ in range(2))
    P = rng.random((*p_steps, S, A, S + draw(st.booleans())))
    P *= (rng.random(P.shape) < 0.6) | (P.max(axis=-1, keepdims=True) == P)
    return P / P.sum(axis=-1, keepdims=True), rng.normal(size=(*r_steps, S, A)), H


@st.composite
def logs(draw, n_states=3, n_actions=2, horizon=3):
    """Tables in episode and step order, with endings and rows that are not kept."""
    rng, rows = np.random.default_rng(draw(st.integers(0, 1000))), []
    for episode, length in enumerate(draw(st.lists(st.integers(1, horizon), min_size=1))):
        states, ends = rng.integers(n_states, size=length + 1), rng.random() < 0.4
        for step in range(length):
            move = states[step], rng.integers(n_actions), rng.random(), states[step + 1]
            rows.append((episode, step, *move, ends and step == length - 1, rng.random() < 0.8))
    return pd.DataFrame(rows, columns=[*COLUMNS, "terminated", "keep"])
