"""Regret and episodes per CPU second, beside rlberry's PSRL.

Each run is a record in the form that `psrl.py` prints. For speed, ours times all of `mops.run`
at its defaults, with the regret meter and the recording. PSRL's times `fit` alone.
"""

import gc
import itertools
import json
import subprocess
import time
from pathlib import Path

import numpy as np

import mops_ppl as mops
from benchmarks.problems import HELD_OUT, LARGE, MAIN, PROBLEMS, SECOND, curve
from benchmarks.timing import timed

HERE = Path(__file__).resolve().parent
PEER = HERE.parent / ".venv-peer" / "bin" / "python"
SETTINGS = {
    "practical": {},
    "one policy": {},
    "one draw": {"generator": "q"},
    "hope alone": {"optimism": 0, "hope": True},
    "tilt alone": {"hope": False},
    "no optimism": {"optimism": 0},
    "paper": {"preset": "paper"},
}
SPEED_SEEDS, ABLATION_SEEDS = 3, 5
SMALL = ["riverswim", "deepsea", *SECOND]


def new_agent(name, seed, setting="practical"):
    """Return an agent that knows only sizes, horizon and reward range, and its environment."""
    problem = PROBLEMS[name]
    env = problem.make_env(seed)
    stated = None if name in LARGE else problem.reward_range
    model_class = mops.Tabular.from_env(env, problem.horizon, stated)
    return mops.MOPS(model_class, episodes=problem.episodes, seed=seed, **SETTINGS[setting]), env


def ours(name, seed, setting="practical", episodes=None, record=False):
    """Return the record of one run."""
    agent, env = new_agent(name, seed, setting)
    options = {"progressbar": False, "record": record, "redraw": setting != "one policy"}
    gc.collect()
    seconds, result = timed(mops.run, agent, env, episodes or PROBLEMS[name].episodes, **options)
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
    """Return our records and the peer's, for every problem and seed."""
    records = []
    for name in MAIN | SECOND | HELD_OUT:
        records += [ours(name, seed) for seed in range(seeds)]
        records += psrl(name, range(seeds)) + psrl(name, range(seeds), "tuned")
    return records


def measure_ablation(seeds=ABLATION_SEEDS):
    """Return a record for each part of the practical preset on its own."""
    runs = itertools.product(MAIN | SECOND, range(seeds), SETTINGS)
    return [ours(*run) for run in runs]


def measure_stalls(seeds=100):
    """Return many seeds' records on the small problems, to count the runs that stall."""
    return [ours(name, seed) for name in SMALL for seed in range(seeds)]


def measure_speed(seeds=SPEED_SEEDS):
    """Return records of runs that take turns, so that both sides meet the same machine."""
    records = []
    for name in MAIN:
        ours(name, 0, episodes=100, record=True)  # Compiles.
        step = seconds_per_step(name)
        for seed in range(seeds):
            records += psrl(name, [seed])
            record = ours(name, seed, record=True)
            records.append(record | {"environment_seconds": step * record["steps"]})
    return records
