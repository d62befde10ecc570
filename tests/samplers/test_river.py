"""Both Markov chains on RiverSwim, where optimism gives the posterior a second mode.

A rarely tried "left" might be a short cut to the reward. All tests share one compiled NUTS.
"""

import functools
import logging
import tracemalloc

import gymnasium as gym
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.compile.maker
import pytest
from scipy import stats

import mops_ppl as mops
from mops_ppl import results
from mops_ppl.history import read_table
from mops_ppl.samplers.conjugate.ladder import Ladder
from tests.oracles import lopsided_river_log, river_values, riverswim, weighted_mean, z_score

# Only a short cut is worth this much.
HORIZON, SHORT_CUT = 20, 6.0
LOG, EVEN_LOG = lopsided_river_log(), lopsided_river_log(lefts=200)
# Every "left" comes in episodes 8 and 9, so that the value then falls at once.
RIGHTS = LOG.query("action == 1")
SUDDEN_LOG = pd.concat([RIGHTS[:160], LOG.query("action == 0"), RIGHTS[160:256]]).assign(
    episode=np.arange(280) // 20, step=np.arange(280) % 20
)
STOPS = (3, 8, 10, 14)
pytestmark = pytest.mark.filterwarnings(
    "error::mops_ppl.SamplingWarning", "ignore::mops_ppl.AssumptionWarning"
)


def make_agent(sampler, **settings):
    river = mops.Tabular(6, 2, HORIZON, rewards=riverswim()[1])
    with pm.Model(coords=river.coords) as prior:
        pm.Dirichlet("P", np.full((6, 2, 6), 1 / 6), dims=river.dims["P"])
    return mops.MOPS(river, prior, sampler=sampler, seed=0, **settings)


@pytest.fixture(scope="module")
def agents():
    return {name: make_agent(name) for name in ("conjugate", "nuts")}


@pytest.fixture(scope="module")
def base_values():
    return river_values(LOG, 200_000)


def sample_values(agent, weight, draws, log=LOG):
    target = agent.posterior.target_for(read_table(log, agent.model_class))
    target, rng = target._replace(weight=weight / HORIZON), np.random.default_rng(1)
    return results.sample_posterior(agent.sampler, target, draws, 2, rng)["posterior"]["value"]


def test_the_second_mode_is_rare_without_optimism_and_common_with_it(base_values):
    assert (base_values > SHORT_CUT).mean() < 0.1
    assert weighted_mean(base_values > SHORT_CUT, 30 / HORIZON * base_values)[0] > 0.5


@pytest.mark.parametrize("sampler", ["conjugate", "nuts"])
def test_batches_match_importance_sampling_on_one_mode(agents, sampler):
    base, values = (
        river_values(EVEN_LOG, 40_000),
        sample_values(agents[sampler], 20, 800, EVEN_LOG),
    )
    assert (base > SHORT_CUT).mean() < 1e-3
    assert z_score(values, base, 20 / HORIZON * base) < 4
    assert z_score(values, base, 0 * base) > 6, "optimism must matter"


@pytest.mark.parametrize("weight", [10, 30])
@pytest.mark.parametrize("sampler", ["conjugate", "nuts"])
def test_batches_match_importance_sampling_on_two_modes(agents, base_values, sampler, weight):
    values = sample_values(agents[sampler], weight, 1500).values
    tilt = weight / HORIZON * base_values
    assert z_score(values, base_values, tilt) < 4
    assert z_score(values > SHORT_CUT, base_values > SHORT_CUT, tilt) < 4


def test_the_comparison_catches_a_sampler_that_only_climbs_halfway(
    agents, base_values, monkeypatch
):
    accepts = Ladder._accepts
    monkeypatch.setattr(Ladder, "_accepts", lambda self, ratio: accepts(self, ratio / 2))
    values = sample_values(agents["conjugate"], 10, 1000).values
    assert z_score(values, base_values, 10 / HORIZON * base_values) > 6


def replay(template, weight, seeds):
    """Tell the log an episode at a time and ask in between. Return (episodes told, seed) values."""
    tables = [rows.to_dict("list") for _, rows in SUDDEN_LOG.groupby("episode")]
    values = np.empty((len(tables) + 1, seeds))
    for seed in range(seeds):
        agent = mops.MOPS(template.model_class, optimism=lambda t: weight / HORIZON / t, seed=seed)
        agent.sampler = template.sampler  # which has read the prior, and compiled it if need be
        for told, table in enumerate([*tables, []]):
            values[told, seed] = agent.ask(0).value
            agent.tell(table)
    return values


@functools.cache
def sorted_values(told):
    return np.sort(river_values(SUDDEN_LOG[: 20 * told], 100_000))


def fit(values, told, weight):
    """The p-value of the values' ranks in the posterior after that many episodes."""
    base = sorted_values(told)
    mass = np.exp(weight / HORIZON * base).cumsum()
    return stats.kstest(np.interp(values, base, mass / mass[-1]), "uniform").pvalue


@pytest.mark.parametrize("weight", [10, 30])
@pytest.mark.parametrize("sampler", ["conjugate", "nuts"])
def test_asked_values_follow_the_posterior_as_data_arrives(agents, sampler, weight):
    values = replay(agents[sampler], weight, 40)
    for told in STOPS:
        assert fit(values[told], told, weight) > 0.001
    assert fit(values[8], 10, weight) < 1e-5, "a chain that is two episodes behind must fail"


def test_each_of_several_draws_follows_the_posterior(agents):
    agent, rng = agents["conjugate"], np.random.default_rng(0)
    targets = [
        agent.posterior.target_for(read_table(SUDDEN_LOG[: 20 * told], agent.model_class))._replace(
            weight=10 / HORIZON
        )
        for told in (12, 13, 14)
    ]

    def values():
        chain = agent.sampler.chain(rng)
        last = [agent.sampler.next_draws(chain, target, 3) for target in targets][-1]
        return [draw.plan(0).value for draw in last]

    found = np.array([values() for _ in range(400)]).T
    assert len(found) == 3 and np.corrcoef(found)[0, 2] < 0.6
    for column in found:
        assert fit(column, 14, 10) > 0.001
        assert fit(column, 14, 0) < 1e-5, "optimism must matter"


def test_tuning_stays_fit_while_the_posterior_narrows(agents):
    agent = agents["nuts"]
    chain = agent.sampler.chain(np.random.default_rng(0))
    for rights in (2, 1000):
        log = lopsided_river_log(rights, lefts=2)
        target = agent.posterior.target_for(read_table(log, agent.model_class))._replace(weight=0.1)
        scores = [chain.draw(target).scores() for _ in range(400)][250:]
        assert 0.7 < np.mean([x["acceptance_rate"] for x in scores]) < 0.95
        assert np.mean([x["n_steps"] for x in scores]) < 100
        base = river_values(log, 40_000)
        assert z_score([x["value"] for x in scores], base, 0.1 * base) < 4


def test_pm_sample_on_the_agents_model(base_values):
    agent = make_agent("auto", optimism=lambda episodes: 10 / HORIZON / episodes)
    model = agent.model
    agent.tell(LOG)
    idata = pm.sample(
        400, tune=300, chains=2, cores=1, model=model, random_seed=0, progressbar=False
    )
    assert [potential.name for potential in model.potentials] == [
        "reward",
        "transition",
        "optimism",
    ]
    assert z_score(idata["posterior"]["value"], base_values, 10 / HORIZON * base_values) < 4


def test_200_rounds_compile_once_in_flat_memory(caplog, monkeypatch):
    env, agent = gym.make("mops_ppl/RiverSwim-v0"), make_agent("nuts")
    with caplog.at_level(logging.WARNING, "mops_ppl"):
        mops.run(agent, env, 20, progressbar=False)
        compiled = []
        create = pytensor.compile.maker.FunctionMaker.create
        monkeypatch.setattr(
            pytensor.compile.maker.FunctionMaker,
            "create",
            lambda *args, **kwargs: compiled.append(1) or create(*args, **kwargs),
        )
        result = mops.run(agent, env, 150, progressbar=False)
        tracemalloc.start()
        mops.run(agent, env, 30, progressbar=False)
        grown, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert not compiled
    assert sum("Compiling" in record.message for record in caplog.records) == 1
    assert grown < 1e6
    assert result["regret"][-50:].mean() < 0.3


def test_chains_that_disagree_give_one_warning_that_says_what_to_do(agents, monkeypatch):
    monkeypatch.setattr(Ladder, "_accepts", lambda self, ratio: self._rng.random() < 1e-4)
    with pytest.warns(mops.SamplingWarning, match="R-hat.*more draws") as caught:
        sample_values(agents["conjugate"], 1, 100)
    assert [warning.category for warning in caught].count(mops.SamplingWarning) == 1
