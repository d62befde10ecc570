"""Both Markov chains on RiverSwim, where optimism gives the posterior a second mode.

A rarely tried "left" might be a short cut to the reward. All tests share one compiled NUTS.
"""

import logging
import tracemalloc

import gymnasium as gym
import numpy as np
import pymc as pm
import pytensor.compile.maker
import pytest

import mops_ppl as mops
from mops_ppl import results
from mops_ppl.history import read_table
from mops_ppl.samplers.conjugate.ladder import Ladder
from tests.oracles import lopsided_river_log, river_values, riverswim, weighted_mean, z_score

HORIZON, SHORT_CUT = 20, 5.0
LOG = lopsided_river_log()
pytestmark = pytest.mark.filterwarnings("error::mops_ppl.SamplingWarning")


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
    return river_values(LOG, 400_000)


def target_at(agent, log, weight):
    episodes = read_table(log, agent.model_class)
    return agent.posterior.target_for(episodes)._replace(weight=weight / HORIZON)


def sample_values(agent, weight, draws):
    target, rng = target_at(agent, LOG, weight), np.random.default_rng(1)
    return results.sample_posterior(agent.sampler, target, draws, 4, rng)["posterior"]["value"]


def test_the_second_mode_is_rare_without_optimism_and_common_with_it(base_values):
    assert (base_values > SHORT_CUT).mean() < 0.1
    assert weighted_mean(base_values > SHORT_CUT, 30 / HORIZON * base_values)[0] > 0.5


@pytest.mark.parametrize("weight", [2, 10, 30])
@pytest.mark.parametrize("sampler", ["conjugate", "nuts"])
def test_batches_match_importance_sampling(agents, base_values, sampler, weight):
    values = sample_values(agents[sampler], weight, 1000).values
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


def replay(agent, weight, seeds, stops):
    """Tell the log an episode at a time, asking in between, and note V_M at some episodes."""
    episodes = read_table(LOG, agent.model_class)
    targets = [
        agent.posterior.target_for(episodes.between(0, told))._replace(weight=weight / HORIZON)
        for told in range(max(stops) + 1)
    ]
    values = np.empty((seeds, len(targets)))
    for seed in range(seeds):
        chain = agent.sampler.chain(np.random.default_rng(seed))
        values[seed] = [chain.draw(target).plan(0).value for target in targets]
    return values[:, stops].T


@pytest.mark.parametrize("weight", [10, 30])
def test_asked_values_follow_the_posterior_as_data_arrives(weight):
    stops, values = (3, 20, 50), np.empty((150, 51))
    tables = [{name: rows[name].tolist() for name in rows} for _, rows in LOG.groupby("episode")]
    template = make_agent("conjugate")
    for seed in range(len(values)):
        agent = mops.MOPS(template.model_class, optimism=lambda t: weight / HORIZON / t, seed=seed)
        agent.sampler = template.sampler  # which has read the prior already
        for told in range(values.shape[1]):
            values[seed, told] = agent.ask(0).value
            agent.tell(tables[told])
    for told in stops:
        base = river_values(LOG[LOG["episode"] < told], 100_000)
        assert z_score(values[:, told], base, weight / HORIZON * base) < 4


def test_the_nuts_chain_follows_the_posterior_as_data_arrives(agents):
    stops = [2, 8, 20]
    for told, values in zip(stops, replay(agents["nuts"], 10, 30, stops), strict=True):
        base = river_values(LOG[LOG["episode"] < told], 100_000)
        assert z_score(values, base, 10 / HORIZON * base) < 4
    stale = river_values(LOG[LOG["episode"] < 2], 20_000)[:30]
    assert z_score(stale, base, 10 / HORIZON * base) > 4, "a chain that lags must not pass"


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
    assert len(caught) == 1
