"""The benchmark problems, by name. Loads in the project's environment and in the peer's.

`MAIN` holds four standard tests of exploration. `SECOND` was written before any default was
tuned, to catch defaults that suit only those four: add to it, but leave its problems as they
are. `LARGE` holds two problems of real size; ICU-Sepsis needs the `bench` dependency group.

An agent may be told the sizes, the horizon and the reward range, and nothing else.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import gymnasium as gym
import numpy as np

if find_spec("pymc") is None:
    # The peer's Python cannot run the package's __init__. A bare parent reaches the
    # environments, which need only Gymnasium, so both sides play the same code.
    sys.modules["mops_ppl"] = ModuleType("mops_ppl")
    sys.modules["mops_ppl"].__path__ = [str(Path(__file__).resolve().parents[1] / "mops_ppl")]

from mops_ppl.envs.table import TableEnv


class Problem(NamedTuple):
    """`make_env(seed)` picks the instance; seed its dynamics through `reset`, as usual."""

    make_env: Callable[[int], gym.Env]
    horizon: int
    episodes: int
    reward_range: tuple[float, float] = (0.0, 1.0)


def curve(regrets, points=100):
    """Describe a run by its total regret, and by the running total at evenly spaced episodes."""
    totals = np.cumsum(regrets)
    marks = np.unique(np.ceil(np.arange(1, points + 1) * len(totals) / points).astype(int))
    return {
        "regret": float(totals[-1]),
        "episodes": len(totals),
        "curve_episodes": marks.tolist(),
        "curve": totals[marks - 1].round(4).tolist(),
    }


def _drawn(build, horizon, episodes, reward_range=(0.0, 1.0)):
    """A problem whose table `build(rng)` draws anew for each seed."""

    def make_env(seed):
        # The second word keeps this stream apart from an agent's that has the same seed.
        env = build(np.random.default_rng([seed, 7919]))
        # Actions are shuffled state by state, so that no way of breaking ties is favoured.
        order = np.random.default_rng([seed, 7927])
        table = [[rows[a] for a in order.permutation(len(rows))] for rows in env.P.values()]
        env = TableEnv(table, env.initial_state_distrib, reward_range)
        return gym.wrappers.TimeLimit(env, horizon)

    return Problem(make_env, horizon, episodes, reward_range)


def _random_rows(rng, n_states, n_actions, successors):
    """Transitions with flat Dirichlet weights on `successors` random next states a row."""
    P = np.zeros((n_states, n_actions, n_states))
    for row in P.reshape(-1, n_states):
        row[rng.permutation(n_states)[:successors]] = rng.dirichlet(np.ones(successors))
    return P


def _chain(n_states, success):
    """Action 0 steps back for certain; action 1 steps on with `success` and else stays."""
    P = np.zeros((n_states, 2, n_states))
    for state in range(n_states):
        P[state, 0, max(state - 1, 0)] = 1
        P[state, 1, min(state + 1, n_states - 1)] += success
        P[state, 1, state] += 1 - success
    return P


def dense_transitions(rng):
    """Any state can follow any other; two of the twelve pay 1."""
    R = np.zeros((12, 4))
    R[-2:] = 1
    return TableEnv.from_arrays(_random_rows(rng, 12, 4, successors=12), R)


def noisy_rewards(rng):
    """Two successors a row; every pair pays a coin with a uniform mean."""
    P = _random_rows(rng, 10, 3, successors=2)
    return TableEnv.from_arrays(P, rng.random((10, 3)), bernoulli=True)


def dense_and_noisy(rng):
    """Any state can follow any other, and every pair pays a coin with a uniform mean."""
    P = _random_rows(rng, 10, 4, successors=10)
    return TableEnv.from_arrays(P, rng.random((10, 4)), bernoulli=True)


def cliff(rng):
    """A slippery 3 x 5 ledge. A step costs 1 and a fall 20; a fall or the goal ends the walk."""
    height, width = 3, 5
    n_states = height * width
    moves = np.zeros((n_states, 4, n_states))
    for state in range(n_states):
        row, column = divmod(state, width)
        for action, (down, right) in enumerate([(0, -1), (0, 1), (1, 0), (-1, 0)]):
            to = np.clip(row + down, 0, height - 1) * width + np.clip(column + right, 0, width - 1)
            moves[state, action, to] = 1
    P = 0.9 * moves + 0.1 * moves.mean(axis=1, keepdims=True)
    R = np.full(P.shape, -1.0)
    R[:, :, 1 : width - 1] = -20
    return TableEnv.from_arrays(P, R, terminal=range(1, width))


def distractor(rng):
    """Staying at the start of a chain pays 0.3 a step; the far end pays 1, and more in all."""
    R = np.zeros((8, 2))
    R[0, 0], R[-1, 1] = 0.3, 1
    return TableEnv.from_arrays(_chain(8, success=0.9), R)


def far_reward(rng):
    """A lock: eleven right choices out of three in a row reach the only reward."""
    P = np.zeros((12, 3, 12))
    P[:, 1:, 0] = 1
    P[:, 0] = _chain(12, success=1)[:, 1]
    R = np.zeros((12, 3))
    R[-1, 0] = 1
    return TableEnv.from_arrays(P, R)


def far_coin(rng):
    """The start of a chain pays a sure 0.1; the far end pays 1 with probability 0.3."""
    R = np.zeros((6, 2))
    R[0, 0], R[-1, 1] = 0.1, 0.3
    return TableEnv.from_arrays(_chain(6, success=0.9), R, bernoulli=R == 0.3)


def many_starts(rng):
    """Short episodes from any of 40 states; a fifth of the pairs pay a fixed, uniform amount."""
    R = rng.random((40, 3)) * (rng.random((40, 3)) < 0.2)
    return TableEnv.from_arrays(_random_rows(rng, 40, 3, successors=3), R, np.full(40, 1 / 40))


def bandit(rng):
    """Ten Bernoulli arms with uniform means."""
    return TableEnv.from_arrays(np.ones((1, 10, 1)), rng.random((1, 10)), bernoulli=True)


def _taxi(seed):
    # The peer's Gymnasium knows the same table as version 3.
    return gym.make("Taxi-v4" if "Taxi-v4" in gym.registry else "Taxi-v3", max_episode_steps=50)


def _sepsis(seed):
    import_module("icu_sepsis")  # Registers the id.
    return gym.make("Sepsis/ICU-Sepsis-v2", max_episode_steps=20)


MAIN = {
    "riverswim": Problem(lambda seed: gym.make("mops_ppl/RiverSwim-v0"), 20, 1000),
    "frozenlake": Problem(lambda seed: gym.make("FrozenLake-v1", max_episode_steps=30), 30, 3000),
    "gridworld": Problem(lambda seed: gym.make("mops_ppl/Gridworld-v0"), 50, 2000),
    "deepsea": Problem(
        lambda seed: gym.make("mops_ppl/DeepSea-v0", mapping_seed=seed), 10, 1000, (-0.001, 0.999)
    ),
}

SECOND = {
    "dense-transitions": _drawn(dense_transitions, 10, 1000),
    "noisy-rewards": _drawn(noisy_rewards, 10, 1000),
    "dense-and-noisy": _drawn(dense_and_noisy, 10, 1000),
    "cliff": _drawn(cliff, 15, 1000, (-20.0, 0.0)),
    "distractor": _drawn(distractor, 20, 1000),
    "far-reward": _drawn(far_reward, 15, 1000),
    "far-coin": _drawn(far_coin, 20, 1000),
    "many-starts": _drawn(many_starts, 5, 2000),
    "bandit": _drawn(bandit, 1, 3000),
}

LARGE = {
    "taxi": Problem(_taxi, 50, 2000, (-10.0, 20.0)),
    "sepsis": Problem(_sepsis, 20, 2000),
}

SETS = {"main": MAIN, "second": SECOND, "large": LARGE}
PROBLEMS = MAIN | SECOND | LARGE
