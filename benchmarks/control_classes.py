"""Regret and speed of `LQR`, `KNR`, a grid of LQR systems, and the gallery's own class.

    python -m benchmarks.control_classes [lqr] [grid] [pendulum] [chain] [own] [speed] [--seeds 10]

Every agent has the default prior and settings. The exit status is 1 if a target is missed.
"""

import argparse
import itertools
import sys
import time
from functools import cache, partial

import gymnasium as gym
import numpy as np

import mops_ppl as mops
from models.own_class import River
from mops_ppl.envs.table import TableEnv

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
    means, passed = quarters.mean(axis=0), np.sum(quarters[:, 3] <= quarters[:, 0] / 5)
    print(
        f"{name}: {np.shape(regret)[1]} episodes; regret by quarter",
        *(f"{x:.3g}" for x in means),
        f"; last / first {means[3] / means[0]:.2g}, and at most 0.2 in {passed} seeds",
    )
    return means[3] < means[0] / 5


def exact_regret(name, model_class, env, seeds):
    agents = (mops.MOPS(model_class, seed=seed) for seed in seeds)
    runs = [mops.run(agent, env, 200, progressbar=False, record=False) for agent in agents]
    regret = np.array([run.regret for run in runs])
    met = report(name, regret)
    # The first policy comes from the prior and can diverge, which alone meets the target. The
    # rest shows the rate: regret that grows like sqrt(T) gives a ratio of 0.35 here.
    report("  without the first 4", regret[:, 4:])
    print(f"  optimal value {np.mean([run.optimal_value for run in runs]):.3g}")
    return met


def cart(**options):
    model_class = mops.LQR(np.eye(2), np.eye(1), 20, state_scale=1, **options)
    return model_class, gym.make("mops_ppl/LinearQuadratic-v0")


def ring(size):
    """An unstable ring of coupled states, with a motor on every second one."""
    A, B = 0.85 * np.eye(size) + 0.25 * np.roll(np.eye(size), 1, axis=0), np.eye(size)[:, ::2]
    model_class = mops.LQR(np.eye(size), np.eye(size // 2), 20, state_scale=1)
    return model_class, gym.make("mops_ppl/LinearQuadratic-v0", A=A, B=B)


def carts(drags):
    values = itertools.product(np.linspace(-2, 2, 81), np.linspace(-0.2, 0.2, drags))
    systems = [{"A": [[1, 0.5], [0, 1 - d]], "B": [[p / 8], [p / 2]]} for p, d in values]
    model_class, env = cart(noise=0.1)
    return mops.Finite.of(model_class, systems), env


def lqr(seeds):
    met = exact_regret("LQR, cart", *cart(), seeds)
    return met & exact_regret("LQR, unstable ring of 6", *ring(6), seeds)


def grid(seeds):
    return exact_regret("Finite.of, 1,701 carts", *carts(21), seeds)


def own(seeds):
    return exact_regret("River", River(6, 20), gym.make("mops_ppl/RiverSwim-v0"), seeds)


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


def knr(env, reward, horizon=None, **options):
    return mops.KNR.from_env(env, reward, horizon, **options), env


def river(length):
    def moves(state, chances):
        reached = np.clip([state - 1, state, state + 1], 0, length - 1).tolist()
        return [(p, to, state / length, False) for p, to in zip(chances, reached, strict=True)]

    currents = (0.8, 0.1, 0.1), (0.05, 0.6, 0.35)
    return River(length, 20), TableEnv([[moves(s, p) for p in currents] for s in range(length)])


def speed(seeds):
    """Print the CPU time of a round (ask, play and tell), once the first rounds are over."""
    swing = gym.make("Pendulum-v1"), pendulum_reward
    cases = {
        "LQR, 2 states": (cart, 100),
        "LQR, 20 states": (partial(ring, 20), 100),
        "Finite.of, 1,701 carts": (partial(carts, 21), 100),
        "Finite.of, 17,010 carts": (partial(carts, 210), 100),
        "KNR, pendulum": (partial(knr, *swing), 5),
        "KNR, pendulum, 1,000 features": (partial(knr, *swing, features=1000), 5),
        "KNR, pendulum, 37^3 nodes": (partial(knr, *swing, state_points=37), 5),
        "KNR, chain": (partial(knr, Chain(), Chain.reward, 30), 10),
        "River, 6 states": (partial(river, 6), 40),
        "River, 60 states": (partial(river, 60), 40),
    }
    for name, (make, rounds) in cases.items():
        clock = [time.process_time()]
        model_class, env = make()
        agent = mops.MOPS(model_class, seed=seeds[0])
        for _ in range(2):
            mops.run(agent, env, rounds, progressbar=False, record=False)
            clock.append(time.process_time())
        first, later = np.diff(clock)
        print(
            f"{name}: {1000 * later / rounds:.3g} ms a round, after {first:.2g} s for the set-up "
            f"and {rounds} rounds"
        )
    return True


def main():
    parts = {part.__name__: part for part in (lqr, grid, pendulum, chain, own, speed)}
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
