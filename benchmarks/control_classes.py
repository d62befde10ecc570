"""Regret of `LQR`, `KNR` and a grid of LQR systems, and `KNR` on Gymnasium's pendulum.

    python -m benchmarks.control_classes [lqr] [grid] [pendulum] [chain] [--seeds 10]

Every agent has the default prior and settings. The exit status is 1 if a target is missed.
"""

import argparse
import itertools
import sys
import time
from functools import cache

import gymnasium as gym
import numpy as np

import mops_ppl as mops

PENDULUM_EPISODES, TRAINING, TEST_STARTS = 16, 9, range(1000, 1020)


def pendulum_reward(states, actions):
    cos, sin, speed = states.T
    return -(np.arctan2(sin, cos) ** 2 + 0.1 * speed**2 + 0.001 * actions[:, 0] ** 2)


def pendulum_step(states, actions):
    """Return the next observations of Pendulum-v1. Only the reference planner sees this."""
    angle = np.arctan2(states[:, 1], states[:, 0])
    speed = np.clip(states[:, 2] + 0.05 * (15 * np.sin(angle) + 3 * actions[:, 0]), -8, 8)
    angle = angle + 0.05 * speed
    return np.column_stack([np.cos(angle), np.sin(angle), speed])


@cache
def true_pendulum():
    """Return the policy of KNR's own planner when it is given the true dynamics."""
    env = gym.make("Pendulum-v1")
    informed = mops.KNR.from_env(env, pendulum_reward, features=pendulum_step, noise=1e-9)
    return mops.Policy(informed, informed.plan({"W": np.eye(3)}, np.array([1.0, 0.0, 0.0])))


def play(env, ask, seed):
    """Return one episode's transitions, from the start and noise that `seed` fixes."""
    state, _ = env.reset(seed=seed)
    policy, rows = ask(state), []
    for step in range(policy.model_class.horizon):
        action = policy(step, state)
        following, reward, *_ = env.step(action)
        row = {"episode": 0, "step": step, "state": state, "action": action, "reward": reward}
        rows.append(row | {"next_state": following})
        state = following
    return rows


def total(rows):
    return sum(row["reward"] for row in rows)


def returns(ask, seeds):
    """Return the pendulum's return from each seed's start."""
    env = gym.make("Pendulum-v1")
    return np.array([total(play(env, ask, seed)) for seed in seeds])


def learn(agent, env, reference, seeds):
    """Play and learn. Return each episode's return, less the reference's from the same seed."""
    gaps = []
    for seed in seeds:
        rows = play(env, agent.ask, seed)
        agent.tell(rows)
        gaps.append(total(play(env, lambda state: reference, seed)) - total(rows))
    return gaps


def report(name, regret):
    """Print the regret (seed, episode) per episode in each quarter, and test the target."""
    quarters = np.reshape(regret, (len(regret), 4, -1)).mean(axis=2)
    means, ratios = quarters.mean(axis=0), quarters[:, 3] / quarters[:, 0]
    print(
        f"{name}: {np.shape(regret)[1]} episodes; regret by quarter",
        *(f"{x:.3g}" for x in means),
        f"; last / first {means[3] / means[0]:.2g}, and {np.median(ratios):.2g} in the median seed",
    )
    return means[3] < means[0] / 5


def exact_regret(name, model_class, seeds, **system):
    env = gym.make("mops_ppl/LinearQuadratic-v0", **system)
    runs = [mops.run(mops.MOPS(model_class, seed=s), env, 200, progressbar=False) for s in seeds]
    regret = np.array([run.regret for run in runs])
    met = report(name, regret)
    # The first policy comes from the prior and can diverge, which alone would meet the target.
    met &= report("  without the first 4", regret[:, 4:])
    print(f"  optimal value {np.mean([run.optimal_value for run in runs]):.3g}")
    return met


def lqr(seeds):
    cart = mops.LQR(np.eye(2), np.eye(1), 20, state_scale=1)
    ring = mops.LQR(np.eye(6), np.eye(3), 20, state_scale=1)
    A = 0.85 * np.eye(6) + 0.25 * np.roll(np.eye(6), 1, axis=0)
    met = exact_regret("LQR, cart", cart, seeds)
    return met & exact_regret("LQR, unstable ring", ring, seeds, A=A, B=np.eye(6)[:, ::2])


def grid(seeds):
    cart = mops.LQR(np.eye(2), np.eye(1), 20, state_scale=1, noise=0.1)
    values = itertools.product(np.linspace(-2, 2, 81), np.linspace(-0.2, 0.2, 21))
    systems = [{"A": [[1, 0.5], [0, 1 - d]], "B": [[p / 8], [p / 2]]} for p, d in values]
    return exact_regret(f"Finite.of, {len(systems)} carts", mops.Finite.of(cart, systems), seeds)


def pendulum(seeds):
    env, reference = gym.make("Pendulum-v1"), true_pendulum()
    informed = returns(lambda state: reference, TEST_STARTS).mean()
    tenth, regret, seconds = [], [], 0.0
    for seed in seeds:
        agent = mops.MOPS(mops.KNR.from_env(env, pendulum_reward, seed=seed), seed=seed)
        starts = range(100 * seed + 2000, 100 * seed + 2000 + PENDULUM_EPISODES)
        began = time.process_time()
        early = learn(agent, env, reference, starts[:TRAINING])
        seconds += time.process_time() - began
        # What the tenth episode would return: a new posterior draw for each start, nothing told.
        tenth.append(returns(agent.ask, TEST_STARTS).mean())
        regret.append(early + learn(agent, env, reference, starts[TRAINING:]))
    gaps = np.array(tenth) / informed - 1
    print(
        f"KNR, Pendulum-v1: episode 10 returns {np.mean(tenth):.1f} against {informed:.1f} with "
        f"the true dynamics, {gaps.mean():.1%} worse; {seconds / len(seeds):.1f} s for {TRAINING} "
        "episodes\n  by seed:",
        *(f"{gap:.1%}" for gap in gaps),
    )
    return report("  against that planner", regret) & (gaps.mean() <= 0.15)


class Chain(gym.Env):
    """Three inverted pendulums joined by springs, each with a motor, starting near upright."""

    observation_space = gym.spaces.Box(-1.0, 1.0, (6,), np.float64)
    action_space = gym.spaces.Box(-2.0, 2.0, (3,), np.float64)

    @staticmethod
    def mean(states, actions):
        angle, speed = np.hsplit(states, 2)
        springs = np.diff(angle, 2, axis=1, prepend=angle[:, :1], append=angle[:, -1:])
        speed = speed + 0.1 * (np.sin(angle) + 0.3 * springs + actions)
        return np.hstack([angle + 0.1 * speed, speed])

    @staticmethod
    def reward(states, actions):
        return -np.sum(states**2, axis=1) - 0.1 * np.sum(actions**2, axis=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-0.6, 0.6, 6)
        return self.state, {}

    def step(self, action):
        pair = self.state[None], action[None]
        self.state = self.np_random.normal(self.mean(*pair)[0], 0.01)
        return self.state, self.reward(*pair).item(), False, False, {}


def chain(seeds):
    env = Chain()
    informed = mops.KNR.from_env(env, env.reward, 30, features=env.mean, noise=0.01)
    reference = mops.Policy(informed, informed.plan({"W": np.eye(6)}, np.zeros(6)))
    regret = []
    for seed in seeds:
        agent = mops.MOPS(mops.KNR.from_env(env, env.reward, 30, seed=seed), seed=seed)
        regret.append(learn(agent, env, reference, range(100 * seed, 100 * seed + 40)))
    met = report("KNR, chain of 3 pendulums", regret)
    value = np.mean([total(play(env, lambda state: reference, seed)) for seed in range(100)])
    print(f"  return with the true dynamics {value:.3g}")
    return met


def main():
    parts = {part.__name__: part for part in (lqr, grid, pendulum, chain)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", choices=list(parts))
    parser.add_argument("--seeds", type=int, default=10)
    arguments, missed = parser.parse_args(), []
    for name in arguments.parts or parts:
        began = time.process_time()
        if not parts[name](range(arguments.seeds)):
            missed.append(name)
        print(f"  [{time.process_time() - began:.0f} s of CPU]", flush=True)
    if missed:
        sys.exit(f"Targets missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
