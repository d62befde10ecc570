"""Sampling and start-up speed, beside plain PyMC (`plain_pymc.py`).

    python -m benchmarks.sampling [rounds] [hyperprior] [batches] [start_up]

All times are CPU seconds. Only `start_up` counts compilation. Both sides get the same density.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import arviz as az
import gymnasium as gym
import numpy as np
import nutpie
import pymc as pm
from scipy import stats

import mops_ppl as mops
from benchmarks import plain_pymc
from benchmarks.timing import timed

EPISODES, HORIZON, ETA = 1000, 20, 2.0
RIVER = mops.Tabular(6, 2, HORIZON)
# Plain PyMC takes 100 tuning steps for its one draw of a round.
TUNE = 100


def agent_with(transitions, **settings):
    with pm.Model() as prior:
        transitions(RIVER.shapes["P"])
        pm.Uniform("R", shape=RIVER.shapes["R"])
    return mops.MOPS(RIVER, prior, eta=ETA, seed=0, **settings)


def play(agent, episodes):
    return mops.run(agent, gym.make("mops_ppl/RiverSwim-v0"), episodes, progressbar=False)


def after(agent, episodes):
    """Return the posterior as it was after that many episodes."""
    return agent.posterior.target_for(agent.posterior.history.since(0).between(0, episodes))


def compile_plain(transitions, target):
    """Return a function that runs one chain of plain PyMC on a target."""
    compiled = nutpie.compile_pymc_model(plain_pymc.build(transitions, target.data(), HORIZON))

    def sample(target, **settings):
        model = compiled.with_data(**target.data())
        return nutpie.sample(model, chains=1, seed=1, progress_bar=False, **settings)

    return sample


def rounds():
    """A round under a softmax prior, over a whole run, and whether its draws track."""
    agent = agent_with(plain_pymc.softmax)
    agent.sample_posterior(2, 1)
    seconds, run = timed(play, agent, EPISODES)
    plain = compile_plain(plain_pymc.softmax, agent.posterior.target)
    spots = range(EPISODES // 8, EPISODES, EPISODES // 4)
    theirs = np.mean([timed(plain, after(agent, t), tune=TUNE, draws=1)[0] for t in spots])
    late = run["model_value"].values[EPISODES // 2 :]
    return {
        "round_ms": 1000 * seconds / EPISODES,
        "plain_round_ms": 1000 * theirs,
        "round_speedup": theirs * EPISODES / seconds,
        "round_autocorrelation": np.corrcoef(late[1:], late[:-1])[0, 1],
        "tracking_p_value": tracking(agent, plain),
    }


def tracking(agent, plain, stops=(5, 15, 40), seeds=30):
    """Replay the run under many seeds, and test the drawn values' ranks among plain PyMC's."""
    targets = [after(agent, told) for told in range(max(stops) + 1)]
    chains = (agent.sampler.chain(np.random.default_rng(seed)) for seed in range(seeds))
    values = np.array([[chain.draw(t).plan(0).value for t in targets] for chain in chains])
    ranks = []
    for told in stops:
        reference = plain(targets[told], tune=200, draws=500)["posterior"]["value"].values
        ranks.extend((reference.reshape(-1, 1) < values[:, told]).mean(axis=0))
    return stats.kstest(ranks, "uniform").pvalue


def hyperprior():
    """A round with a Gamma prior on the Dirichlet's concentration, and one at the defaults."""
    with pm.Model() as prior:
        pm.Dirichlet("P", pm.Gamma("c", 2, 2) * np.ones(RIVER.shapes["P"]))
    seconds = []
    for seed in range(6):
        agents = [mops.MOPS(RIVER, chosen, seed=seed) for chosen in (prior, None)]
        for agent in agents:
            play(agent, 5)
        seconds.append([timed(play, agent, EPISODES)[0] for agent in agents])
    own, default = 1000 * np.median(seconds, axis=0) / EPISODES
    return {"hyperprior_ms": own, "default_ms": default, "hyperprior_ratio": own / default}


def batches():
    """Effective draws of `value` a second, tuning included, on 1,200 transitions."""
    results, plain = {}, None
    for name in ("conjugate", "nuts"):
        agent = agent_with(plain_pymc.dirichlet, sampler=name)
        if plain is None:
            play(agent, 60)
            episodes = agent.posterior.history.since(0)
            plain = compile_plain(plain_pymc.dirichlet, agent.posterior.target)
            results["plain_ess_per_s"] = rate(*timed(plain, agent.posterior.target, draws=1000))
        else:
            agent.posterior.update(episodes)
        agent.sample_posterior(2, 1)
        results[f"{name}_ess_per_s"] = ours = rate(*timed(agent.sample_posterior))
        results[f"{name}_speedup"] = ours / results["plain_ess_per_s"]
    return results


def rate(seconds, idata):
    return float(az.ess(idata["posterior"]["value"].values)) / seconds


def start_up():
    """`mops run FrozenLake-v1` cold and warm, and plain PyMC's first round from cold caches."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [Path(sys.executable).with_name("mops"), "run", "FrozenLake-v1", "--seed", "0"]
        command += ["--episodes", str(EPISODES), "--out", folder / "out", "--overwrite"]
        cold = command_seconds(command, folder / "ours")
        importing = [sys.executable, "-c", "import pymc"]
        pairs = [
            [command_seconds(c, folder / "ours") for c in (command, importing)] for _ in range(3)
        ]
        warm, imported = np.median(pairs, axis=0)
        agent = mops.load(folder / "out" / "agent.nc")
        data = after(agent, 1)._replace(eta=ETA).data()
        np.savez(folder / "data", settings=[agent.model_class.horizon, TUNE, 1], **data)
        script = [sys.executable, plain_pymc.__file__, folder / "data.npz"]
        plain = command_seconds(script, folder / "plain")
    return {
        "cold_s": cold,
        "plain_first_sample_s": plain,
        "cold_ratio": cold / plain,
        "warm_s": warm,
        "import_pymc_s": imported,
        "warm_ratio": warm / imported,
    }


def command_seconds(command, caches):
    """Return the CPU seconds of a command that keeps its compiled code in `caches`."""
    places = {"NUMBA_CACHE_DIR": str(caches), "PYTENSOR_FLAGS": f"base_compiledir={caches}"}
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, env=os.environ | places, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


PARTS = {part.__name__: part for part in (rounds, hyperprior, batches, start_up)}


def measure(parts=tuple(PARTS)) -> dict:
    """Return the figures of the named parts."""
    return {name: float(figure) for part in parts for name, figure in PARTS[part]().items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", choices=PARTS, help="(default: all)")
    print(json.dumps(measure(parser.parse_args().parts or PARTS), indent=1))


if __name__ == "__main__":
    main()
