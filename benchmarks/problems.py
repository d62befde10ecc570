"""The benchmark problems, by name. Loads in the project's environment and in the peer's.

`MAIN` holds four standard tests of exploration, and `SECOND` nine that catch defaults which suit
only those four. No constant was chosen with `HELD_OUT` in view: once one is, replace that set.
`LARGE` holds two problems of real size; ICU-Sepsis needs the `bench` dependency group.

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
    width, P = 5, _grid(3, 5, slip=0.1)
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


def _grid(height, width, slip, walls=()):
    """Four moves, each replaced by a random one with the chance `slip`. Walls block a move."""
    moves = np.zeros((height * width, 4, height * width))
    for state in range(height * width):
        row, column = divmod(state, width)
        for action, (down, right) in enumerate([(0, -1), (0, 1), (1, 0), (-1, 0)]):
            to = np.clip(row + down, 0, height - 1) * width + np.clip(column + right, 0, width - 1)
            moves[state, action, state if to in walls else to] = 1
    return (1 - slip) * moves + slip * moves.mean(axis=1, keepdims=True)


def two_rooms(rng):
    """A slippery 5 x 7 floor with one door. The near room has a cell worth 0.2, the far one 0.8."""
    door = rng.integers(5)
    R = np.zeros((35, 4))
    R[15], R[34] = 0.2, 0.8
    return TableEnv.from_arrays(_grid(5, 7, 0.15, [7 * r + 3 for r in range(5) if r != door]), R)


def six_arms(rng):
    """From a hub, the harder a room is to enter, the more it pays to stay there."""
    P, R = np.zeros((7, 6, 7)), np.zeros((7, 6))
    P[:, :, 0] = 1
    arms = zip([1, 0.5, 0.3, 0.2, 0.1, 0.05], [0.02, 0.06, 0.15, 0.3, 0.7, 1], strict=True)
    for arm, (chance, pay) in enumerate(arms):
        P[0, arm, [0, arm + 1]] = 1 - chance, chance
        P[arm + 1, 0], R[arm + 1, 0] = np.eye(7)[arm + 1], pay
    return TableEnv.from_arrays(P, R)


def slipping_chain(rng):
    """Five states. Going back pays 0.2 and the end pays 1, and a fifth of the actions swap."""
    P, R = np.zeros((5, 2, 5)), np.zeros((5, 2, 5))
    P[:, 0, 0], P[:, 1] = 1, _chain(5, success=1)[:, 1]
    R[:, :, 0], R[4, :, 4] = 0.2, 1
    return TableEnv.from_arrays(0.8 * P + 0.2 * P[:, ::-1], R)


def tree(rng):
    """Three choices out of three lead to one of 27 coins, whose means are mostly small."""
    P, R = np.zeros((13, 3, 13)), np.zeros((13, 3))
    for state, action in np.ndindex(13, 3):
        P[state, action, 3 * state + action + 1 if state < 4 else 0] = 1
    R[4:] = rng.beta(1, 4, (9, 3))
    return TableEnv.from_arrays(P, R, bernoulli=True)


def machine(rng):
    """A machine wears through 8 stages and pays less. Service helps, and replacing it resets it."""
    P, R = np.zeros((8, 3, 8)), np.zeros((8, 3))
    worn = _chain(8, success=rng.uniform(0.3, 0.6))
    P[:, 0], P[:, 1], P[:, 2, 0] = worn[:, 1], 0.6 * worn[:, 0] + 0.4 * np.eye(8), 1
    R[:, 0] = 0.9 * np.linspace(1, 0, 8) ** rng.uniform(0.5, 2)
    R[:, 1] = 0.4 * R[:, 0]
    return TableEnv.from_arrays(P, R, bernoulli=True)


def garnet(rng):
    """Twenty states with four successors a row. A tenth of the pairs pay a coin."""
    R = rng.uniform(0.2, 0.9, (20, 4)) * (rng.permutation(80) < 8).reshape(20, 4)
    return TableEnv.from_arrays(_random_rows(rng, 20, 4, successors=4), R, bernoulli=True)


def tolls(rng):
    """Cross a 4 x 4 town, where each move has a fixed cost of its own."""
    return TableEnv.from_arrays(_grid(4, 4, 0.1), -rng.uniform(0.1, 1, (16, 4)), terminal=[15])


def rare_clicks(rng):
    """Five kinds of visitor and four offers, each taken 1 to 12% of the time."""
    P, R = np.full((5, 4, 5), 0.2), rng.uniform(0.01, 0.12, (5, 4))
    return TableEnv.from_arrays(P, R, np.full(5, 0.2), bernoulli=True)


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

HELD_OUT = {
    "two-rooms": _drawn(two_rooms, 30, 1000),
    "six-arms": _drawn(six_arms, 25, 1000),
    "slipping-chain": _drawn(slipping_chain, 25, 1000),
    "tree": _drawn(tree, 3, 3000),
    "machine": _drawn(machine, 20, 1000),
    "garnet": _drawn(garnet, 12, 1000),
    "tolls": _drawn(tolls, 15, 1000, (-1.0, 0.0)),
    "rare-clicks": _drawn(rare_clicks, 5, 3000),
}

LARGE = {
    "taxi": Problem(_taxi, 50, 2000, (-10.0, 20.0)),
    "sepsis": Problem(_sepsis, 20, 2000),
}

SETS = {"main": MAIN, "second": SECOND, "held-out": HELD_OUT, "large": LARGE}
PROBLEMS = MAIN | SECOND | HELD_OUT | LARGE
