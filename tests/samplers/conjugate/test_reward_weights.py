"""The weights of the default reward mixture, given many cells with one reward each."""

import arviz as az
import numpy as np
import pytest
from scipy import stats

import mops_ppl as mops
from mops_ppl.classes import tabular_prior as constants
from tests.oracles import z_score

ETA, REWARDS = 8.0, np.repeat([0.0, 0.4, 1.0], [170, 150, 80])


@pytest.fixture(scope="module")
def weights():
    arms = np.arange(len(REWARDS))
    agent = mops.MOPS(mops.Tabular(1, len(arms), 1), eta=ETA, optimism=0, seed=0)
    rows = {"step": 0, "state": 0, "action": arms, "reward": REWARDS, "next_state": 0}
    agent.tell({"episode": arms, **rows})
    return agent.sample_posterior(1000, 2)["posterior"]["R_weights"].values


def worst_z(weights, eta):
    """Against quadrature over the uniform share and the top lump's share of the rest."""
    u, top = np.reshape(np.meshgrid(*[np.linspace(0, 1, 401)[1:-1]] * 2), (2, -1))
    exact = np.stack([u, (1 - u) * (1 - top), (1 - u) * top], axis=1)
    log_p = stats.beta(constants.UNIFORM_WEIGHT, constants.LUMPS_WEIGHT).logpdf(u)
    log_p += stats.beta(constants.TOP_WEIGHT, constants.OTHER_WEIGHT).logpdf(top)
    for reward, count in zip(*np.unique(REWARDS, return_counts=True), strict=True):
        noise = stats.norm(reward, (2 * eta) ** -0.5)
        log_p += count * np.log(exact @ [noise.cdf(1) - noise.cdf(0), *noise.pdf([0, 1])])
    return max(z_score(weights[..., part], exact[:, part], log_p) for part in range(3))


def test_the_weights_match_quadrature(weights):
    assert worst_z(weights, ETA) < 4
    assert worst_z(weights, 0.7 * ETA) > 6, "the check must have power"


def test_the_weights_mix(weights):
    assert az.ess(weights[..., 0]) > 500
