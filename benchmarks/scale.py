"""Gymnasium's larger problems with no range given, a continuing task, and large tables.

python -m benchmarks.scale [taxi] [cliff] [sepsis] [continuing] [deep_sea] [posterior] [sparse]
"""

import json
import multiprocessing
import resource
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module

import gymnasium as gym
import numpy as np
import pandas as pd

import mops_ppl as mops
from benchmarks import learning
from benchmarks.timing import timed
from mops_ppl.envs.meter import find_meter

QUIET = {"progressbar": False, "record": False}
CONTINUING_PEERS = learning.HERE.parent / ".venv-continuing" / "bin" / "python"


def taxi(seeds=10):
    """Regret in 2,000 episodes, its mean over episodes 300 to 399, and the rate beside PSRL's."""
    learning.ours("frozenlake", 0, episodes=100)  # Compiles.
    runs = [timed(mops.run, *learning.new_agent("taxi", s), 2000, **QUIET) for s in range(seeds)]
    regrets = np.array([run["regret"] for _, run in runs])
    [peer] = learning.psrl("taxi", [0], episodes=100)
    return {
        "regret": regrets.sum(axis=1).mean(),
        "regret_at_300": regrets[:, 300:400].mean(),
        "episodes_per_second": 2000 / np.median([seconds for seconds, _ in runs]),
        "psrl_episodes_per_second": 100 / peer["cpu_seconds"],
    }


def cliff(seeds=20):
    """The greedy policy after 100 episodes, and the share of optimal episodes in the next 100."""
    greedy, played = [], []
    for seed in range(seeds):
        env = gym.make("CliffWalking-v1", max_episode_steps=30)
        agent = mops.MOPS(mops.Tabular.from_env(env), seed=seed)
        mops.run(agent, env, 100, **QUIET)
        best, value, _ = true_value(agent, env, 36)
        greedy.append(value == best)
        played.append((mops.run(agent, env, 100, **QUIET)["regret"] == 0).mean())
    return {"greedy_optimal": np.mean(greedy), "episodes_optimal": float(np.mean(played))}


def true_value(agent, env, state):
    meter = find_meter(env, agent.model_class)
    return meter(agent.greedy_policy(draws=50), state, state)


def sepsis(seeds=3, episodes=30_000):
    """The true value of the greedy policy from the real starts, and the CPU seconds to learn it."""
    import_module("icu_sepsis")  # Registers the id.
    found = []
    for seed in range(seeds):
        env = gym.make("Sepsis/ICU-Sepsis-v2", max_episode_steps=50)
        agent = mops.MOPS(mops.Tabular.from_env(env), seed=seed)
        seconds, _ = timed(mops.run, agent, env, episodes, **QUIET)
        truth = find_meter(env, agent.model_class).truth
        values = truth.evaluate(agent.greedy_policy(draws=50).table())[0]
        found.append([values @ env.unwrapped.dynamics["d_0"], seconds])
    return dict(zip(("value", "seconds"), np.mean(found, axis=0), strict=True))


def continuing(steps=100_000, seeds=20, peer_seeds=3):
    """Regret on RiverSwim, as the sum of the average-reward gaps over the steps taken."""
    env = gym.make("mops_ppl/RiverSwim-v0")
    P, R = np.zeros((6, 2, 6)), np.zeros((6, 2))
    for state, action in np.ndindex(6, 2):
        for chance, following, reward, _ in env.unwrapped.P[state][action]:
            P[state, action, following] += chance
            R[state, action] += chance * reward
    Q = np.zeros((6, 2))
    for _ in range(2000):
        Q = R + P @ Q.max(axis=1)
    gaps, regrets = Q.max(axis=1, keepdims=True) - Q, []
    for seed in range(seeds):
        agent = mops.MOPS(mops.Tabular.from_env(env), seed=seed)
        mops.run(agent, env, steps=steps, **QUIET)
        played = agent.posterior.history.since(0)
        regrets.append(gaps[played.state, played.action].sum())
    command = [CONTINUING_PEERS, learning.HERE / "continuing_peers.py", str(steps), str(peer_seeds)]
    tables = json.dumps([x.tolist() for x in (P, R, gaps)])
    peers = json.loads(subprocess.check_output(command, input=tables, text=True))
    return {
        name: [np.mean(x), pd.Series(x).sem()] for name, x in ({"ours": regrets} | peers).items()
    }


def deep_sea(sizes=(10, 20, 30), seeds=3, limit=10_000):
    """The first episode by which under 90% of all episodes missed the treasure (bsuite's rule)."""

    def solved_at(size, seed):
        env = gym.make("mops_ppl/DeepSea-v0", size=size, mapping_seed=seed)
        agent, missed = mops.MOPS(mops.Tabular.from_env(env), seed=seed), np.zeros(0, bool)
        while len(missed) < min(limit, 2**size + 100):
            missed = np.append(missed, mops.run(agent, env, 200, **QUIET)["episode_return"] < 0.5)
            if (solved := missed.cumsum() < 0.9 * np.arange(1, len(missed) + 1)).any():
                return int(solved.argmax()) + 1
        return None

    return {size: [solved_at(size, seed) for seed in range(seeds)] for size in sizes}


def random_log(successors, episodes, horizon, rng):
    """Uniformly random play, where each pair moves to one of its `successors` and pays a coin."""
    n_states, n_actions, n_successors = successors.shape
    means, state, steps = (
        rng.random((n_states, n_actions)),
        rng.integers(n_states, size=episodes),
        [],
    )
    for step in range(horizon):
        action = rng.integers(n_actions, size=episodes)
        following = successors[state, action, rng.integers(n_successors, size=episodes)]
        reward = (rng.random(episodes) < means[state, action]) * 1.0
        columns = {"state": state, "action": action, "reward": reward, "next_state": following}
        steps.append(pd.DataFrame({"episode": np.arange(episodes), "step": step, **columns}))
        state = following
    return pd.concat(steps, ignore_index=True)


def posterior():
    """CPU seconds of `sample_posterior` at its defaults, on 500 states, 6 actions, 50,000 rows."""
    rng, agent = np.random.default_rng(0), mops.MOPS(mops.Tabular(500, 6, 20), seed=0)
    agent.tell(random_log(rng.integers(500, size=(500, 6, 5)), 2500, 20, rng))
    agent.sample_posterior(2, 1)  # Compiles.
    return {"seconds": timed(agent.sample_posterior)[0]}


def sparse():
    """20,000 states with 5 possible successors a pair, in a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_sparse).result()


def _sparse():
    rng = np.random.default_rng(0)
    successors = (np.arange(20_000)[:, None, None] + rng.integers(-50, 50, (20_000, 4, 5))) % 20_000
    log = random_log(successors, 10_000, 20, rng)

    def learn():
        agent = mops.MOPS(
            mops.Tabular(20_000, 4, 20, possible=lambda s, a: successors[s, a]), seed=0
        )
        agent.tell(log)
        agent.ask(0)
        agent.sample_posterior(50, 2)

    seconds, _ = timed(learn)
    return {
        "seconds": seconds,
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    }


PARTS = {f.__name__: f for f in (taxi, cliff, sepsis, continuing, deep_sea, posterior, sparse)}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        print(name, PARTS[name](), flush=True)
