"""Regret, scaling and mixing of LinearMixture, LinearMDP and LowRank, under their default priors.

python benchmarks/linear_classes.py [learning] [states] [general] [mixing] [--seeds N]

The environments are those of models/. The exit status is 1 if a target is missed.
"""

import argparse
import runpy
import time
from functools import cache
from pathlib import Path

import arviz as az
import numpy as np

import mops_ppl as mops

MODELS = Path(__file__).parents[1] / "models"
EPISODES = {
    "linear_mixture": 400,
    "linear_mdp": 400,
    "linear_mdp_continuous": 600,
    "low_rank": 600,
    "low_rank_continuous": 800,
}


@cache
def problem(name):
    return runpy.run_path(str(MODELS / f"{name}.py"))


def measure(label, model_class, env, episodes, seeds):
    """Print one line, and return total regret and the last quarter's share of the first's."""
    mops.MOPS(model_class, seed=0).ask(0)  # compiles or loads the kernels
    began, quarters = time.process_time(), []
    for seed in range(seeds):
        result = mops.run(mops.MOPS(model_class, seed=seed), env, episodes, progressbar=False)
        quarters.append(result["regret"].values.reshape(4, -1).sum(axis=1))
    cost = 1e3 * (time.process_time() - began) / (seeds * episodes)
    totals, (first, *_, last) = np.sum(quarters, axis=1), np.mean(quarters, axis=0)
    print(
        f"{label:32} {episodes:5} episodes  regret {totals.mean():7.2f} +- "
        f"{totals.std(ddof=1) / seeds**0.5:5.2f}  last/first quarter {last / first:.3f}  "
        f"{cost:5.2f} ms an episode",
        flush=True,
    )
    return totals.mean(), last / first


def learning(seeds):
    """Regret dies down, and is at most a quarter of Tabular's."""
    for name, episodes in EPISODES.items():
        env, model_class = problem(name)["env"], problem(name)["model_class"]
        regret, decay = measure(name, model_class, env, episodes, seeds)
        yield f"{name}: last quarter under a fifth of the first", decay < 0.2
        if name in ("linear_mixture", "linear_mdp"):
            # Tabular is told all that the class is told, but for the structure.
            known = model_class.arguments().get("rewards")
            sizes = model_class.states.n, model_class.actions.n, model_class.horizon
            tabular, _ = measure(
                "  Tabular", mops.Tabular(*sizes, rewards=known), env, episodes, seeds
            )
            yield f"{name}: {regret / tabular:.3f} of Tabular's regret", regret <= tabular / 4


def states(seeds):
    """The mixture's regret does not grow with the number of states."""
    regrets = []
    for n_states in (200, 2000):
        env, model_class = problem("linear_mixture")["river"](n_states)
        regrets.append(measure(f"mixture, {n_states} states", model_class, env, 400, seeds)[0])
    growth = regrets[1] / regrets[0]
    yield f"ten times the states, {growth:.2f} times the regret", growth < 1.5


def general(seeds):
    """The general form, with signed features and learned rewards. NUTS samples it."""
    env, mixture = problem("linear_mixture")["river"](20)
    given = mixture.arguments()
    kernels = np.moveaxis(given["kernels"], 0, -1)
    contrasts = kernels @ np.array([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]])
    reward_features = np.stack([np.ones_like(given["rewards"]), given["rewards"]], axis=-1)
    model_class = mops.LinearMixture.from_features(
        contrasts, reward_features, mixture.horizon, successors=given["successors"]
    )
    _, decay = measure("general form", model_class, env, 200, seeds)
    yield "general form: last quarter under a fifth of the first", decay < 0.2


def mixing(seeds):
    """After 200 episodes, the slice moves and NUTS agree on the optimistic posterior's value."""
    for name in EPISODES:
        env, model_class = problem(name)["env"], problem(name)["model_class"]
        player = mops.MOPS(model_class, seed=0)
        mops.run(player, env, 200, progressbar=False)
        found = []
        for sampler in ("conjugate", "nuts"):
            agent = mops.MOPS(model_class, sampler=sampler, seed=0)
            agent.ask(0)  # compiles
            agent.posterior.update(player.posterior.history.since(0))
            began = time.process_time()
            value = agent.sample_posterior(400, 2)["posterior"]["value"].values
            seconds, error = time.process_time() - began, float(az.mcse(value))
            found.append((value.mean(), error))
            print(
                f"{name:24} {sampler:10} value {value.mean():.4f} +- {error:.4f}  sd "
                f"{value.std():.4f}  R-hat {float(az.rhat(value)):.3f}  "
                f"{float(az.ess(value)) / seconds:5.0f} effective draws a second",
                flush=True,
            )
        means, errors = np.transpose(found)
        gap = np.ptp(means) / np.hypot(*errors)
        yield f"{name}: the samplers differ by {gap:.1f} standard errors", gap < 4


def main():
    parts = {part.__name__: part for part in (learning, states, general, mixing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(parts), help="all by default")
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    targets = [target for name in options.parts or parts for target in parts[name](options.seeds)]
    for text, met in targets:
        print("met   " if met else "MISSED", text)
    raise SystemExit(not all(met for _, met in targets))


if __name__ == "__main__":
    main()
