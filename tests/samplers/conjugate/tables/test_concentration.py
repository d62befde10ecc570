"""The moves of a Dirichlet's coefficients."""

import arviz as az
import numpy as np
import pymc as pm
from scipy import stats

import mops_ppl as mops
from mops_ppl.samplers.conjugate.tables.scalars import scalar_prior
from mops_ppl.samplers.conjugate.tables.slice import scale_step


def test_scaling_keeps_every_kind_of_prior():
    with pm.Model() as prior:
        laws = {
            pm.LogNormal("a", 1, 2): stats.lognorm(2, scale=np.e),
            pm.Gamma("b", 2, 3): stats.gamma(2, scale=1 / 3),
            pm.InverseGamma("c", 2, 3): stats.invgamma(2, scale=3),
            pm.HalfNormal("d", 2): stats.halfnorm(scale=2),
            pm.HalfCauchy("e", 0.5): stats.halfcauchy(scale=0.5),
            pm.Beta("f", 2, 3): stats.beta(2, 3),
        }
    priors, rng = np.array([scalar_prior(prior, x, []) for x in laws]), np.random.default_rng(0)
    before = np.column_stack([law.rvs(3000, random_state=rng) for law in laws.values()])
    after = before.copy()
    for values in [*after] * 4:
        scale_step(rng, priors, values, np.arange(len(laws)), np.zeros((0, 4)), 0.0)
    assert np.log(after / before).std() > 0.2
    for law, values in zip(laws.values(), after.T, strict=True):
        assert stats.kstest(values, law.cdf).pvalue > 0.001


def test_coefficients_mix_where_the_data_fix_only_their_ratio():
    # Every pair ends the episode with one chance, and otherwise leads anywhere.
    rng, size = np.random.default_rng(0), 3000
    state, following = rng.integers(200, size=(2, size))
    rows = {"state": state, "action": rng.integers(2, size=size), "next_state": following}
    rows |= {"episode": range(size), "step": 0, "reward": 0, "terminated": rng.random(size) < 0.6}
    agent = mops.MOPS(mops.Tabular(200, 2, 1, terminates=True), seed=0)
    agent.tell(rows)
    spread = agent.sample_posterior(150, 2)["posterior"]["P_spread"].values
    assert az.ess(spread) > 30
