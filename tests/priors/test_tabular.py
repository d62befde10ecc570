"""The default posterior of `Tabular`, on small logs whose right answers are plain."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mops_ppl as mops
from mops_ppl.history import read_table
from mops_ppl.history.calibration import calibrate
from tests.core_cases import logs, quick
from tests.oracles import COLUMNS, counts_of, dirichlet_rows, start_values

pytestmark = pytest.mark.filterwarnings("ignore::mops_ppl.SamplingWarning")


def one_step(*cells):
    flat = [(s, a, r) for s, a, rewards in cells for r in rewards]
    return pd.DataFrame([(i, 0, s, a, r, s) for i, (s, a, r) in enumerate(flat)], columns=COLUMNS)


def fit(log, model_class=None):
    agent = mops.MOPS(model_class or mops.Tabular.from_log(log), seed=0)
    agent.tell(log)
    return agent.sample_posterior(300, 2)["posterior"]


def test_one_large_reward_elsewhere_leaves_a_mean_alone():
    noise = 10 * np.random.default_rng(0).standard_normal(200)
    log = one_step(("shop", "a", 60 + noise), ("shop", "b", 40 - noise), ("trade", "a", [10_000]))
    R = fit(log)["R"].sel(state="shop", action="a")
    assert R.mean() == pytest.approx(60 + noise.mean(), abs=0.15)
    assert R.std() == pytest.approx(noise.std() / 200**0.5, rel=0.15)


def test_estimates_do_not_depend_on_a_loose_range():
    log = one_step((0, 0, [1] * 120 + [0] * 80), (0, 1, [1] * 80 + [0] * 120))
    loose, none = (fit(log, mops.Tabular(1, 2, 1, reward_range=r))["R"] for r in ((0, 100), None))
    np.testing.assert_array_equal(loose, none)
    assert loose[..., 0, 0].mean() == pytest.approx(0.6, abs=0.01)


def test_rare_rewards_are_pooled_and_a_run_of_zeros_proves_nothing():
    R = fit(one_step(*((0, a, [1] * (a % 4) + [0] * (300 - a % 4)) for a in range(20))))["R"]
    assert R.mean() == pytest.approx(0.005, abs=3e-4)
    assert R[..., 0, 0].quantile(0.95) > 0.005


def test_among_many_coins_those_that_always_paid_are_not_taken_for_certain():
    rng = np.random.default_rng(0)
    chances = rng.random((100, 6))
    paid = 1.0 * (rng.random((100, 6, 20)) < chances[..., None])
    R = fit(one_step(*((s, a, paid[s, a]) for s, a in np.ndindex(100, 6))))["R"].values
    # Under the uniform law that they came from, the sd after 20 wins is 0.043.
    assert R[..., paid.all(axis=-1)].std(axis=(0, 1)).min() > 0.025


def test_exact_zeros_do_not_leave_the_other_pairs_a_fixed_spread():
    rng = np.random.default_rng(0)
    noisy = [(s, 1, rng.normal(-2, 1, 6)) for s in range(100)]
    R = fit(one_step(*((s, 0, [0.0] * 6) for s in range(100)), *noisy))["R"].values
    # The noisy pairs all have one mean, and their sample means have the sd 0.41.
    assert R[..., 1].std(axis=-1).mean() < 0.4


@pytest.mark.parametrize("noise", [0, 20])
def test_small_exact_costs_survive_beside_a_large_one(noise):
    renewals = np.random.default_rng(0).normal(-50, noise, 10)
    log = one_step(*((s, "keep", [-0.05 * s] * 40) for s in range(8)), (7, "renew", renewals))
    R = fit(log)["R"].sel(state=6, action="keep")
    assert R.mean() == pytest.approx(-0.3, abs=0.002)
    assert R.std() < 0.002


def test_small_noisy_rewards_survive_beside_large_noisy_ones():
    rng = np.random.default_rng(0)
    cells = [(s, 0, size * rng.normal(1, 0.2, 30)) for s, size in enumerate([1, 2, 1e3, 1e5])]
    R = fit(one_step(*cells))["R"][..., 0]
    for state, _, rewards in cells:
        assert 0.8 < R[..., state].std() / (rewards.std() / 30**0.5) < 2


def test_a_reward_set_by_the_next_state_errs_together_with_the_move():
    rng, rows = np.random.default_rng(0), []
    for episode in range(200):
        state = 1
        for step in range(10):
            following = state ^ (rng.random() < 0.1)
            rows.append((episode, step, state, 0, float(following == 0), following))
            state = following
    posterior = fit(pd.DataFrame(rows, columns=COLUMNS), mops.Tabular(2, 1, 10))
    np.testing.assert_allclose(posterior["R"], posterior["P"][..., 0], atol=0.004)
    counts = counts_of(pd.DataFrame(rows, columns=COLUMNS), 2, 1)
    P = dirichlet_rows(rng, np.broadcast_to(counts, (5000, 2, 1, 2)))
    together, apart = (start_values(P, R, 10, 1).std() for R in (P[..., 0], P[::-1, ..., 0]))
    assert posterior["value"].std() == pytest.approx(together, rel=0.1)
    assert apart < 0.8 * together, "the check must have power"


def test_the_prior_is_the_same_whatever_the_data():
    priors = []
    for size in (1.0, 1e4):
        agent = mops.MOPS(mops.Tabular(1, 2, 1, reward_range=None), seed=0)
        agent.tell(one_step((0, 0, size * np.arange(5))))
        priors.append(agent.sample_posterior(20, 1, prior=True)["prior"].to_dataset())
    assert priors[0].equals(priors[1])


@quick
@given(logs(), st.sampled_from([1e-6, 8.0, 1e9]), st.sampled_from([0.0, -100.0]))
def test_calibration_follows_a_change_of_units(log, scale, shift):
    log = log.assign(reward=(4 * log["reward"]).round())
    model_class = mops.Tabular(3, 2, 3, terminates=True, reward_range=None)
    found = []
    for table in (log, log.assign(reward=scale * (log["reward"] + shift))):
        counts = model_class.statistics()
        counts.update(read_table(table, model_class))
        found.append(calibrate(counts.box, -np.inf, np.inf, True, False))
    if log["reward"][log["keep"]].nunique() > 1:
        before, after = found
        assert after.unit == pytest.approx(scale * before.unit)
        assert after.middle / scale == pytest.approx(before.middle + shift, abs=1e-9)
        np.testing.assert_allclose(after.eta * scale**2, before.eta, rtol=1e-5)
    assert all((x.eta > 0).all() and np.isfinite(x.eta).all() for x in found)
