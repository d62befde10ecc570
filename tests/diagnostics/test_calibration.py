"""Simulation-based calibration: a truth drawn from the prior ranks uniformly among the draws.

Rewards are known, eta_prime is 1 and there is no optimism, so the density is a true posterior.
The transition term is ranked too, since a sampler that ignored the data would pass without it.
"""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import mops_ppl as mops
from mops_ppl.history import read_table
from tests.oracles import counts_of, play_at_random, start_values

R, H = np.array([[0.1, 0.0], [0.0, 0.3], [1.0, 0.2]]), 4
TABLES = mops.Tabular(3, 2, H, rewards=R)
DRAWS, BINS, LEVEL = 19, 5, 0.001


def agent_with(concentration, **options):
    prior = None
    if concentration:
        with pm.Model(coords=TABLES.coords) as prior:
            pm.Dirichlet("P", np.full(TABLES.shapes["P"], concentration), dims=TABLES.dims["P"])
    return mops.MOPS(TABLES, prior, optimism=0, **options)


def uniformity(agent, truths, thinning=4):
    """Return the p-value of a chi-squared test on the ranks of each of four quantities."""
    ranks = []
    for seed, truth in enumerate(truths):
        log = play_at_random(truth, R, H, 8, seed, bernoulli=False)
        target, rng = (
            agent.posterior.target_for(read_table(log, TABLES)),
            np.random.default_rng(seed),
        )
        draws = agent.sampler.sample(target, DRAWS * thinning, 1, rng)
        P = np.array([truth, *[draw.variables()["P"] for draw in draws][::thinning]])
        fit = np.log(P, where=(counts := counts_of(log, 3, 2)) > 0, out=np.zeros_like(P)) * counts
        measures = [start_values(P, R, H), P[:, 0, 0, 0], P[:, 2, 1, 1], fit.sum(axis=(1, 2, 3))]
        # Sparse rows tie at 0 and 1, and a tie must fall either way.
        measures = np.array(measures) + 1e-9 * rng.random((4, DRAWS + 1))
        ranks.append((measures[:, 1:] < measures[:, :1]).sum(axis=1) * BINS // (DRAWS + 1))
    return np.array(
        [stats.chisquare(np.bincount(x, minlength=BINS)).pvalue for x in zip(*ranks, strict=True)]
    )


def dirichlet_truths(count):
    return np.random.default_rng(12345).dirichlet(np.full(3, 0.7), (count, 3, 2))


@pytest.mark.parametrize(("sampler", "count"), [("conjugate", 600), ("nuts", 150)])
def test_ranks_are_uniform(sampler, count):
    assert uniformity(agent_with(0.7, sampler=sampler), dirichlet_truths(count)).min() > LEVEL


def test_ranks_are_uniform_under_the_default_prior():
    agent = agent_with(None, sampler="conjugate")
    truths = pm.draw(agent.model["P"], 400, random_seed=0, mode="FAST_COMPILE")
    assert uniformity(agent, truths).min() > LEVEL


@pytest.mark.parametrize(("concentration", "eta_prime"), [(0.7, 0), (0.7, 0.5), (0.7, 2), (2, 1)])
def test_a_wrong_posterior_fails(concentration, eta_prime):
    agent = agent_with(concentration, eta_prime=eta_prime)
    assert uniformity(agent, dirichlet_truths(150), thinning=1).min() < LEVEL
