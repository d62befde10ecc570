"""Regret and episodes per CPU second, beside rlberry's PSRL.

Each run is a record in the form that `psrl.py` prints. Ours times the whole of `mops.run` at its
defaults, with the regret meter and the recording. PSRL's times `fit` alone.
"""

import json
import subprocess
import time
from pathlib import Path

import numpy as np

import mops_ppl as mops
from benchmarks.problems import MAIN, PROBLEMS, SECOND, curve
from benchmarks.timing import timed

HERE = Path(__file__).resolve().parent
PEER = HERE.parent / ".venv-peer" / "bin" / "python"
SETTINGS = {"practical": {}, "no optimism": {"optimism": 0}, "paper": {"preset": "paper"}}
SPEED_SEEDS = 5


def new_agent(name, seed, setting="practical"):
    """Return an agent that knows only sizes, horizon and reward range, and its environment."""
    problem = PROBLEMS[name]
    env = problem.make_env(seed)
    model_class = mops.Tabular.from_env(env, problem.horizon, problem.reward_range)
    return mops.MOPS(model_class, episodes=problem.episodes, seed=seed, **SETTINGS[setting]), env


def ours(name, seed, setting="practical", episodes=None):
    """Return the record of one run."""
    agent, env = new_agent(name, seed, setting)
    episodes = episodes or PROBLEMS[name].episodes
    seconds, result = timed(mops.run, agent, env, episodes, progressbar=False)
    labels = {"problem": name, "seed": seed, "setting": setting, "cpu_seconds": seconds}
    return labels | curve(result["regret"].values) | {"steps": int(result["steps"].sum())}


def psrl(name, seeds, setting="default", episodes=None):
    """Return the records of the peer's runs, from its own Python."""
    command = [PEER, HERE / "psrl.py", name, "--settings", setting, "--seeds", *map(str, seeds)]
    command += ["--episodes", str(episodes)] if episodes else []
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return [json.loads(line) | {"setting": f"PSRL {setting}"} for line in lines.splitlines()]


def seconds_per_step(name, steps=50_000):
    """Return what one step of the environment costs by itself, resets included."""
    env = PROBLEMS[name].make_env(0)
    actions = np.random.default_rng(0).integers(env.action_space.n, size=steps).tolist()
    env.reset(seed=0)
    spent = 0.0
    for action in actions:
        started = time.perf_counter()
        _, _, terminated, truncated, _ = env.step(action)
        spent += time.perf_counter() - started
        if terminated or truncated:
            env.reset()
    return spent / steps


def measure_regret(seeds=20):
    """Return every setting's record for every problem and seed."""
    records = []
    for name in MAIN | SECOND:
        records += [ours(name, seed, setting) for setting in SETTINGS for seed in range(seeds)]
        records += psrl(name, range(seeds)) + psrl(name, range(seeds), "tuned")
    return records


def measure_speed(seeds=SPEED_SEEDS):
    """Return records of runs that take turns, so that both sides meet the same machine."""
    records = []
    for name in MAIN:
        ours(name, 0, episodes=100)  # Compiles.
        step = seconds_per_step(name)
        for seed in range(seeds):
            records += psrl(name, [seed])
            for setting in ("practical", "no optimism"):
                record = ours(name, seed, setting)
                records.append(record | {"environment_seconds": step * record["steps"]})
    return records
