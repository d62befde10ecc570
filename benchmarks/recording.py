"""What recording adds to the time of `mops.run`.

    python -m benchmarks.recording [CASE ...]

The time spent in the recorder and in building the Dataset is measured inside each run, and is given
as a share of the rest. Whole runs with and without recording are timed too, as a check that nothing
else slows down; on a busy machine that figure is the noisier one. Times are CPU seconds, and the
median over seeds.
"""

import sys
import time
from statistics import median
from unittest.mock import patch

import gymnasium as gym
import numpy as np

import mops_ppl as mops
from mops_ppl.diagnostics.recording import Recorder
from mops_ppl.envs.table import TableEnv
from mops_ppl.loop.problem import load_problem


def tabular(name, horizon, reward_range=None):
    env = gym.make(name)
    return env, mops.Tabular.from_env(env, horizon, reward_range), None, {}


def riverswim():
    return tabular("mops_ppl/RiverSwim-v0", 20)


def finite(size=100):
    rng = np.random.default_rng(0)
    P, R = rng.dirichlet(np.ones(6), (size, 6, 2)), rng.random((size, 6, 2))
    return TableEnv.from_arrays(P[0], R[0], bernoulli=True), mops.Finite(P, R, 20), None, {}


def lake():
    return tabular("FrozenLake-v1", 30)


# name: (problem, episodes, seeds)
CASES = {
    "riverswim-1000": (riverswim, 1000, 15),
    "riverswim-10000": (riverswim, 10_000, 3),
    "frozenlake-1000": (lake, 1000, 5),
    "frozenlake-10000": (lake, 10_000, 1),
    "finite-10000": (finite, 10_000, 3),
    "mixture-10000": (lambda: load_problem("models/linear_mixture.py"), 10_000, 1),
}


def timed(function, spent):
    def wrapper(*args, **kwargs):
        start = time.process_time()
        try:
            return function(*args, **kwargs)
        finally:
            spent.append(time.process_time() - start)

    return wrapper


def measure(problem, episodes, seed, record):
    """Return the run's seconds, those in the recorder, those for the Dataset, and the Dataset."""
    env, model_class, prior, settings = problem
    agent = mops.MOPS(model_class, prior, **settings | {"seed": seed})
    agent.sampler.chain(agent.stream("compile")).draw(agent.posterior.target)
    loop, recording, building = sys.modules["mops_ppl.loop.run"], [], []
    methods = ("__init__", "record_prior", "record")
    with (
        patch.multiple(Recorder, **{m: timed(getattr(Recorder, m), recording) for m in methods}),
        patch.object(loop, "run_dataset", timed(loop.run_dataset, building)),
    ):
        start = time.process_time()
        run = mops.run(agent, env, episodes, progressbar=False, record=record)
        return time.process_time() - start, sum(recording), sum(building), run


def main(names):
    mops.run  # noqa: B018  (loads the module that `measure` patches)
    print("| Case | Checkpoints x draws | Without | With | Added, measured inside |")
    print("|---|---|---|---|---|")
    for name in names:
        make, episodes, seeds = CASES[name]
        problem = make()
        measure(problem, min(episodes // 10, 100), 0, True)
        without, with_, shares = [], [], []
        for seed in range(seeds):
            plain, _, usual, _ = measure(problem, episodes, seed, False)
            total, recording, building, run = measure(problem, episodes, seed, True)
            added = recording + building - usual
            without.append(plain)
            with_.append(total)
            shares.append(added / (total - added))
        size = f"{run.sizes['checkpoint']} x {int(run['draws'][-1])}"
        times = f"{median(without):.3g} s | {median(with_):.3g} s"
        print(f"| {name} | {size} | {times} | {median(shares):.1%} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or CASES)
