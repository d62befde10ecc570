import copy

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given
from scipy.special import softmax
from scipy.stats import norm

import mops_ppl as mops
from tests.core_cases import (
    WORKED,
    assert_frequencies,
    bandit,
    dense_values,
    logs,
    quick,
    random_finite,
    table,
)
from tests.oracles import (
    counts_of,
    dirichlet_rows,
    lopsided_river_log,
    play_at_random,
    riverswim,
    start_values,
)


def asked(agent, size):
    """Indices from the chain that `ask` uses."""
    chain, target = agent.sampler.chain(np.random.default_rng(0)), agent.posterior.target
    return np.array([chain.draw(target).variables()["model_index"] for _ in range(size)])


def test_the_worked_example_after_every_round():
    model_class = mops.Finite(WORKED["P"], WORKED["R"], 2)
    agent = mops.MOPS(model_class, eta=1 / 6, eta_prime=1 / 6, optimism=0.3)
    found = [agent.probabilities()]
    for turn in WORKED["rounds"]:
        rows = turn["trajectory"]
        agent.tell([row | {"episode": 0, "keep": row["step"] == turn["h_t"]} for row in rows])
        found.append(agent.probabilities())
    np.testing.assert_allclose(found, WORKED["posterior"], rtol=0, atol=1e-12)
    assert found[-1].dims == ("model",)
    for wrong in WORKED["wrong_readings"].values():
        assert np.abs(found[-1] - wrong).max() > 0.005


def test_optimism_ln_3_triples_the_odds_of_the_model_worth_1():
    agent = mops.MOPS(bandit([0, 0], [0, 1]), optimism=np.log(3))
    agent.tell(table((0, 0, 0, 0, 0, 0)))
    np.testing.assert_allclose(agent.probabilities(), [0.25, 0.75], rtol=0, atol=1e-12)


@quick
@given(logs())
def test_weights_equal_the_formula_however_the_log_is_batched(log):
    rng = np.random.default_rng(0)
    P, R = rng.dirichlet(np.ones(4), (70, 3, 2)), rng.random((70, 3, 3, 2))
    prior, kept = rng.random(70), log[log["keep"]]
    h, s, a, r = (kept[name].to_numpy() for name in ("step", "state", "action", "reward"))
    to = np.where(kept["terminated"], 3, kept["next_state"])
    values = np.array([dense_values(p, means, 3)[0] for p, means in zip(P, R, strict=True)])
    logits = np.log(prior) - 0.7 * ((R[:, h, s, a] - r) ** 2).sum(axis=1)
    logits += 0.4 * np.log(P[:, s, a, to]).sum(axis=1)
    logits += 0.2 * values[:, log["state"][log["step"] == 0]].sum(axis=1)
    model_class = mops.Finite(P, R, 3, prior)
    at_once, singly = (mops.MOPS(model_class, eta=0.7, eta_prime=0.4, optimism=0.2) for _ in "ab")
    at_once.tell(log)
    for _, episode in log.groupby("episode"):
        singly.tell(episode)
    np.testing.assert_allclose(at_once.probabilities(), softmax(logits), rtol=1e-9)
    np.testing.assert_array_equal(at_once.probabilities(), singly.probabilities())


def test_both_kinds_of_draw_follow_a_posterior_with_one_mode():
    means = np.linspace(0, 1, 1300)
    agent = mops.MOPS(bandit(*means[:, None]), eta=2, optimism=0.4, seed=0)
    agent.tell(table(*[(i, 0, 0, 0, i % 5 < 2, 0) for i in range(20)]))
    # The density is normal: variance 1 / (2 eta n), and mean 0.4 + optimism / (2 eta).
    edges = [0.3, 0.4, 0.5, 0.6, 0.7]
    expected = np.diff(norm(0.5, 80**-0.5).cdf([-1, *edges, 2]))
    batch = agent.sample_posterior(2000, 2).posterior["value"].values.ravel()
    for values in (batch, [agent.ask(0).value for _ in range(4000)]):
        assert_frequencies(np.digitize(values, edges), expected)


@pytest.mark.parametrize("weight", [10, 30])
def test_both_kinds_of_draw_follow_a_posterior_with_two_modes(weight):
    log, R = lopsided_river_log(), riverswim()[1]
    counts, rng = counts_of(log, 6, 2), np.random.default_rng(0)
    # Candidates near the data, in some of which "left" jumps up the river.
    P = dirichlet_rows(rng, np.broadcast_to(counts * [[0.5], [8]] + 1 / 6, (3000, 6, 2, 6)))
    values, seen = start_values(P, R, 20), counts > 0
    fit = np.log(P[:, seen]) @ counts[seen]
    expected = softmax(fit + weight * values / 20)
    optimism = weight / 20 / log["episode"].nunique()
    agent = mops.MOPS(mops.Finite(P, np.tile(R, (3000, 1, 1)), 20), optimism=optimism, seed=0)
    agent.tell(log)
    np.testing.assert_allclose(agent.probabilities(), expected, atol=1e-10)
    edges = [4, 6]
    shares = np.bincount(np.digitize(values, edges), expected)
    assert shares.min() > 0.03  # both the long way, near 3, and the short cuts, near 6
    batch = agent.sample_posterior(2000, 2).posterior["value"].values.ravel()
    for drawn in (batch, [agent.ask(0).value for _ in range(4000)]):
        assert_frequencies(np.digitize(drawn, edges), shares)
        with pytest.raises(AssertionError):
            untilted = np.bincount(np.digitize(values, edges), softmax(fit))
            assert_frequencies(np.digitize(drawn, edges), untilted)


@pytest.mark.parametrize("count", [1, 511, 512, 513, 1300])
def test_rejection_is_exact_within_groups_and_in_the_last_partial_one(count):
    weights = np.zeros(count)
    for index, weight in ((0, 5), (512, 1), (1024, 2), (510, 3), (count - 1, 4)):
        weights[index % count] = weight
    agent = mops.MOPS(bandit(*np.zeros((count, 1)), weights=weights))
    assert_frequencies(asked(agent, 5000), weights / weights.sum())


def test_a_long_log_neither_underflows_nor_loses_the_loser():
    agent = mops.MOPS(bandit([0.5], [0.501]), eta=100, optimism=0)
    agent.tell(table(*[(i, 0, 0, 0, i % 2, 0) for i in range(20_000)]))
    np.testing.assert_allclose(agent.probabilities(), softmax([0, -2]), rtol=1e-4)


def movers(*goals, weights=None):
    """Each model goes to its own state for certain, and is worth that state's number."""
    P = np.eye(3)[list(goals)][:, None, None].repeat(3, axis=1)
    return mops.Finite(P, np.reshape(goals, (-1, 1, 1)) * np.ones((3, 1)), 1, weights)


@pytest.mark.parametrize("eta_prime", [1 / 6, 0])
def test_a_refuted_model_gets_exactly_0_and_optimism_cannot_revive_it(eta_prime):
    agent = mops.MOPS(movers(0, 1), eta_prime=eta_prime, optimism=1000)
    agent.tell(table((0, 0, 0, 0, 0, 0)))
    assert agent.probabilities().values.tolist() == [1, 0]
    assert not asked(agent, 50).any()


@pytest.mark.parametrize("earlier", [0, 2])
@pytest.mark.parametrize("weights", [None, [1, 1, 0]])
def test_refuting_the_last_model_names_the_transition_and_changes_nothing(earlier, weights):
    agent = mops.MOPS(movers(0, 1, 2, weights=weights))
    for _ in range(earlier):
        agent.tell(table((0, 0, 0, 0, 0, 1)))
    before = agent.probabilities()
    with pytest.raises(ValueError, match="step 0 from state 2 with action 0 to next_state 0"):
        agent.tell(table((0, 0, 0, 0, 0, 1), (1, 0, 2, 0, 0, 0), (2, 0, 0, 0, 0, 1)))
    np.testing.assert_array_equal(agent.probabilities(), before)
    assert agent.n_episodes == earlier


def test_a_model_that_the_prior_excludes_cannot_explain_a_transition():
    agent = mops.MOPS(movers(0, 1, weights=[0, 1]))
    agent.tell(table((0, 0, 0, 0, 0, 0), keep=False))
    with pytest.raises(ValueError, match="No model is left"):
        agent.tell(table((0, 0, 0, 0, 0, 0)))


def test_overflow_is_an_error_and_not_a_nan():
    agent = mops.MOPS(bandit([0], [1]), optimism=1e308)
    agent.tell(table((0, 0, 0, 0, 1, 0)))
    with pytest.raises(ValueError, match="squares overflow"):
        agent.tell(table((0, 0, 0, 0, 1e200, 0)))
    assert agent.ask(0).value == 1
    agent.tell(table((0, 0, 0, 0, 1, 0)))
    with pytest.raises(ValueError, match="overflow"):
        agent.ask(0)


def test_a_snapshot_of_the_target_stays_as_it_was():
    model_class = random_finite()
    agent, log = mops.MOPS(model_class), play_at_random(model_class.P[0], model_class.R[0], 3, 2, 0)
    agent.tell(log)
    snapshot, before = copy.deepcopy(agent.posterior.target), agent.probabilities()
    agent.tell(log)
    np.testing.assert_array_equal(agent.sampler.probabilities(snapshot), before)


def test_a_pymc_prior_replaces_the_weights_and_its_own_factors_count():
    with pm.Model() as prior:
        index = pm.Categorical("model_index", [0.2, 0.3, 0.5])
        pm.Potential("belief", pt.log(pt.constant([3.0, 1.0, 1.0])[index]))
        pm.Normal("pilot", index, 1, observed=0.5)
    agent = mops.MOPS(bandit([0], [0.5], [1], weights=[0, 0, 1]), prior)
    expected = np.array([0.6, 0.3, 0.5]) * norm.pdf(0.5, [0, 1, 2])
    assert agent.sampler.name == "enumerate"
    np.testing.assert_allclose(agent.probabilities(), expected / expected.sum())


def test_a_prior_over_more_models_than_there_are_is_refused():
    with pm.Model() as prior:
        pm.Categorical("model_index", [0.5, 0.3, 0.2])
    with pytest.raises(ValueError, match=r"probability 0\.2 to values of 'model_index'"):
        mops.MOPS(bandit([0], [1]), prior)


def test_a_hierarchy_over_the_models_is_declined_with_the_reason():
    with pm.Model() as prior:
        pm.Categorical("model_index", pm.Dirichlet("w", np.ones(2)))
    with pytest.raises(ValueError, match="random variables other than 'model_index'"):
        mops.MOPS(bandit([0], [1]), prior, sampler="enumerate")
