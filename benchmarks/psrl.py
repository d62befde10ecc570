"""Run rlberry's PSRL on benchmark problems, and print one JSON line a run.

rlberry needs an environment of its own:

    make .venv-peer
    .venv-peer/bin/python benchmarks/psrl.py main bandit --seeds 0 1 2 --settings default tuned

Regret is in the environment's own units. It is the sum of V*_h(s) - Q*_h(s, a) over the steps
taken, which has the mean of the realised regret and far less noise. `cpu_seconds` covers `fit`
alone: numba compiles beforehand, rlberry's logging is off, and regret is worked out afterwards.
`curve[i]` is the cumulative regret after `curve_episodes[i]` episodes.
"""

import argparse
import gc
import json
import time
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from problems import PROBLEMS, SETS, curve
from rlberry.agents import PSRLAgent
from rlberry.spaces import Discrete


class Outcomes(NamedTuple):
    """A true model as parallel arrays, one entry an outcome."""

    state: np.ndarray
    action: np.ndarray
    probability: np.ndarray
    next_state: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray


def read_outcomes(env):
    core = env.unwrapped
    if hasattr(core, "dynamics"):
        from icu_sepsis.utils.constants import STATES_TERMINAL

        P, R = core.dynamics["tx_mat"], core.dynamics["r_mat"]
        at = state, action, to = np.nonzero(P)
        return Outcomes(state, action, P[at], to, R[at], np.isin(to, list(STATES_TERMINAL)))
    entries = [
        (state, action, *outcome)
        for state, rows in core.P.items()
        for action, row in rows.items()
        for outcome in row
    ]
    return Outcomes(*map(np.array, zip(*entries, strict=True)))


def optimal_q(env, horizon):
    """Q* by backward induction, shape (step, state, action)."""
    outcomes, n_actions = read_outcomes(env), env.action_space.n
    Q = np.zeros((horizon + 1, env.observation_space.n, n_actions))
    pair = outcomes.state * n_actions + outcomes.action
    for step in reversed(range(horizon)):
        later = np.where(outcomes.terminated, 0, Q[step + 1].max(axis=1)[outcomes.next_state])
        Q[step].flat = np.bincount(pair, outcomes.probability * (outcomes.reward + later))
    return Q[:horizon]


class ForPSRL(gym.Env):
    """An environment as PSRL needs it: rewards in [0, 1] and episodes of one length.

    PSRL has no notion of termination. Left alone it would credit a terminal state with its
    prior reward for ever, and shifted rewards would pay it to keep an episode going. So the
    terminal state is made absorbing, and pays the environment's 0 up to the horizon. This is
    exact where such a state is entered only by terminating, as in all our problems, and on
    FrozenLake it suits PSRL better than one extra state shared by all endings.
    """

    reward_range = (0.0, 1.0)

    def __init__(self, env, reward_range):
        self.env = env
        self.observation_space = Discrete(env.observation_space.n)
        self.action_space = Discrete(env.action_space.n)
        self.low, self.width = reward_range[0], reward_range[1] - reward_range[0]
        self.played = []  # For each episode, the (state, action) of every real step.

    def reset(self, *, seed=None, options=None):
        self.state, info = self.env.reset(seed=seed)
        self.ended = False
        self.played.append([])
        return self.state, info

    def step(self, action):
        reward = 0.0
        if not self.ended:
            self.played[-1].append((self.state, action))
            self.state, reward, self.ended, _, _ = self.env.step(action)
        return self.state, (reward - self.low) / self.width, False, False, {}


def prior_scales(name, setting, n_states):
    if setting == "default":
        return {}
    concentration = 1.0 if name == "frozenlake" else 0.1
    return {"scale_prior_reward": 0.1, "scale_prior_transition": concentration / n_states}


def run(name, seed, setting, episodes=None):
    problem = PROBLEMS[name]
    episodes = episodes or problem.episodes
    env = problem.make_env(seed)
    padded = ForPSRL(env, problem.reward_range)

    def new_agent():
        agent = PSRLAgent(
            padded,
            horizon=problem.horizon,
            stage_dependent=False,
            copy_env=False,
            seeder=seed,
            **prior_scales(name, setting, padded.observation_space.n),
        )
        agent.set_writer(None)
        return agent

    new_agent().fit(1)  # Compiles.
    agent = new_agent()
    padded.reset(seed=seed)
    padded.played.clear()
    gc.collect()  # or a full collection that the imports made due would fall in the first run
    started = time.process_time()
    agent.fit(episodes)
    cpu_seconds = time.process_time() - started

    Q = optimal_q(env, problem.horizon)
    gaps = Q.max(axis=2, keepdims=True) - Q
    regrets = [sum(gaps[h, s, a] for h, (s, a) in enumerate(steps)) for steps in padded.played]
    labels = {"problem": name, "seed": seed, "setting": setting, "cpu_seconds": cpu_seconds}
    return labels | curve(regrets)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("problems", nargs="+", choices=[*SETS, *PROBLEMS])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--settings", nargs="+", choices=["default", "tuned"], default=["default"])
    parser.add_argument("--episodes", type=int, help="in place of each problem's own number")
    args = parser.parse_args()
    if args.episodes is not None and args.episodes < 1:
        parser.error("--episodes must be 1 or more")
    for name in (name for given in args.problems for name in SETS.get(given, [given])):
        for setting in args.settings:
            for seed in args.seeds:
                print(json.dumps(run(name, seed, setting, args.episodes)), flush=True)


if __name__ == "__main__":
    main()
