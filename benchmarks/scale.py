"""Long runs and large problems: episode 100,000, Taxi, ICU-Sepsis, and DeepSea up to size 50."""

import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor

import gymnasium as gym
import numpy as np

import mops_ppl as mops
from benchmarks import learning
from benchmarks.timing import timed

SEA_SIZES = range(10, 51, 10)
SEA_EPISODES = 10_000
SEA_BATCH = 500
# PSRL's rate does not change as it learns, so a short run of ICU-Sepsis gives it.
PEER_EPISODES = {"taxi": None, "sepsis": 30}


def late_round(name="riverswim", block=200, repeats=15):
    """Return the cost of a round near episode 100,000 over that near episode 1,000."""

    def advanced(seed, episodes):
        agent, env = learning.new_agent(name, seed)
        mops.run(agent, env, episodes, progressbar=False, record=False)
        return agent, env

    def seconds(agent, env):
        return timed(mops.run, agent, env, block, progressbar=False, record=False)[0] / block

    late = advanced(0, 100_000)
    pairs = [(seconds(*advanced(seed, 1000)), seconds(*late)) for seed in range(repeats)]
    early, late = np.median(pairs, axis=0)
    return {"early_us": 1e6 * early, "late_us": 1e6 * late, "ratio": late / early}


def large(name):
    """Return regret, rate and peak memory of a whole run in a process of its own, and PSRL's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        record = pool.submit(_with_memory, name).result()
    [peer] = learning.psrl(name, [0], episodes=PEER_EPISODES[name])
    rate, peer_rate = (run["episodes"] / run["cpu_seconds"] for run in (record, peer))
    return {
        "regret": record["regret"],
        "psrl_regret": peer["regret"] if peer["episodes"] == record["episodes"] else None,
        "episodes_per_second": rate,
        "psrl_episodes_per_second": peer_rate,
        "ratio": rate / peer_rate,
        "peak_gb": record["peak_gb"],
    }


def _with_memory(name):
    learning.ours("frozenlake", 0, episodes=100)  # Compiles.
    record = learning.ours(name, 0)
    return record | {"peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}


def deep_sea(size, seed=0):
    """Return the first episode by which under 90% of all episodes missed the treasure, or None.

    That is bsuite's rule, which also wants the episode to be below 2^size + 100.
    """
    env = gym.make("mops_ppl/DeepSea-v0", size=size, mapping_seed=seed)
    agent = mops.MOPS(mops.Tabular.from_env(env), seed=seed)
    missed = np.zeros(0, bool)
    while len(missed) < SEA_EPISODES:
        result = mops.run(agent, env, SEA_BATCH, progressbar=False, record=False)
        missed = np.append(missed, result["episode_return"].values < 0.5)
        episode = np.arange(1, len(missed) + 1)
        solved = episode[(missed.cumsum() < 0.9 * episode) & (episode < 2**size + 100)]
        if len(solved):
            return int(solved[0])
    return None


def measure():
    """Return all of this file's figures."""
    return {
        "late_round": late_round(),
        **{name: large(name) for name in PEER_EPISODES},
        "deep_sea": {size: [deep_sea(size, seed) for seed in range(3)] for size in SEA_SIZES},
    }
