"""Under the default prior and `eta`, do 90% intervals for mean rewards cover the truth?"""

import warnings

import numpy as np
import pytest

import mops_ppl as mops

SHAPE = (10, 4)


def bernoulli(rng, means):
    return (rng.random(means.shape) < means).astype(float)


def nearly_noiseless(rng, means):
    return means + rng.uniform(-0.01, 0.01, means.shape)


# name: (the range of the means, the share of pairs that pay at all, the noise)
KINDS = {
    "Bernoulli": ((0, 1), 1, bernoulli),
    "Bernoulli, near 1/2": ((0.4, 0.6), 1, bernoulli),
    "Bernoulli, among zeros": ((0, 1), 0.3, bernoulli),
    "nearly noiseless": ((0.01, 0.99), 1, nearly_noiseless),
    "nearly noiseless, among zeros": ((0.01, 0.99), 0.3, nearly_noiseless),
}


def coverage(kind, visits, pairs=800, **settings):
    """Return the share of about `pairs` intervals that cover, and their median width.

    Pairs that never pay are not counted, since they are the easy ones.
    """
    span, share, noise = KINDS[kind]
    covered, widths = [], []
    for seed in range(round(pairs / share / np.prod(SHAPE))):
        rng = np.random.default_rng([seed, visits])
        pays = rng.random(SHAPE) < share
        means = rng.uniform(*span, SHAPE) * pays
        state, action = np.indices(SHAPE).reshape(2, -1).repeat(visits, axis=1)
        reward = noise(rng, means[state, action]) * pays[state, action]
        agent = mops.MOPS(mops.Tabular(*SHAPE, 1), optimism=0, seed=seed, **settings)
        following = rng.integers(SHAPE[0], size=len(state))
        rows = {"state": state, "action": action, "reward": reward, "next_state": following}
        agent.tell({"episode": np.arange(len(state)), "step": 0, **rows})
        with warnings.catch_warnings(action="ignore", category=mops.SamplingWarning):
            draws = agent.sample_posterior(200, 1)["posterior"]["R"].values[0]
        low, high = np.quantile(draws, [0.05, 0.95], axis=0, method="weibull")
        covered += [*((low <= means) & (means <= high))[pays]]
        widths += [*(high - low)[pays]]
    return np.mean(covered), np.median(widths)


@pytest.mark.parametrize("visits", [100, 1000])
@pytest.mark.parametrize("kind", KINDS)
def test_intervals_cover_and_are_not_vacuous(kind, visits):
    covered, width = coverage(kind, visits)
    assert covered >= 0.85
    assert width < 1.2 * 2 * 1.645 * 0.5 / np.sqrt(visits)  # a fair coin's, and a fifth


def test_an_overconfident_eta_fails():
    assert coverage("Bernoulli", 100, pairs=200, eta=16)[0] < 0.7
