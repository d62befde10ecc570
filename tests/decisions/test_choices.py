"""The greedy and the cautious policy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mops_ppl as mops
from mops_ppl.decisions.cautious import plan_cautiously
from mops_ppl.decisions.greedy import known_actions, restricted
from mops_ppl.history import read_table
from mops_ppl.logs.fit import tabular_for
from mops_ppl.mdp import TableMDP, expand
from mops_ppl.mdp.mean import mean_table
from tests.core_cases import bandit, dense_values, mdps, quick, table


def test_an_action_never_taken_is_not_recommended():
    week = [("full", "sell", 2, "empty"), ("empty", "order", -1, "full")] * 3
    log = table(*[(k, step, *row) for k in range(100) for step, row in enumerate(week)])
    agent = mops.MOPS(tabular_for(log), seed=0)
    agent.tell(log)
    for policy in (agent.greedy_policy(draws=30), agent.cautious_policy(draws=30)):
        assert [policy(step, "empty") for step in range(6)] == ["order"] * 6
        assert policy.value == pytest.approx(3, abs=0.3)


def test_what_counts_as_tried_follows_the_parameters():
    log = table(
        (0, 0, 0, 1, 0, 0), (0, 1, 0, 2, 0, 1), (1, 0, 0, 0, 0, 1), keep=[True, True, False]
    )

    def known(model_class):
        return known_actions(model_class, read_table(log, model_class)).astype(int).tolist()

    assert known(mops.Tabular(2, 3, 2)) == [[[0, 1, 1], [0, 1, 1]]]
    by_step = mops.Tabular(2, 3, 3, per_step=True, allowed={1: [0]})
    assert [step[0] for step in known(by_step)] == [[0, 1, 0], [0, 0, 1], [0, 1, 1]]
    assert [step[1] for step in known(by_step)] == [[1, 0, 0]] * 3
    # Here the data tells the candidates apart, and so speaks of every action.
    listed = mops.Finite(np.full((1, 2, 3, 2), 0.5), np.zeros((1, 2, 3)), 2)
    assert known(listed) == [[[1, 1, 1]] * 2]


def test_the_greedy_value_refers_to_the_starts_seen_unless_given_a_context():
    R = np.array([[[1.0, 0], [0, 5]]])
    agent = mops.MOPS(mops.Finite(np.full((1, 2, 2, 2), 0.5), R, 1), seed=0)
    agent.tell(table(*[(k, 0, int(k == 3), 0, 0, 0) for k in range(4)]))
    value = agent.sample_posterior(1, 1).posterior["value"].item()
    assert agent.greedy_policy().value == pytest.approx(value) == 2
    assert agent.greedy_policy(1).value == 5


@quick
@given(mdps(), st.integers(1, 7))
def test_the_mean_of_sparse_models_is_the_mean_of_their_tables(mdp, count):
    P, R, horizon = mdp
    tables = [np.roll(P, k, axis=-1) for k in range(count)]
    mean = mean_table(TableMDP.from_dense(x, R + k, horizon) for k, x in enumerate(tables))
    np.testing.assert_allclose(expand(mean.rows, P.shape[-1]).reshape(P.shape), np.mean(tables, 0))
    np.testing.assert_allclose(mean.R, R.ravel() + (count - 1) / 2, atol=1e-12)


@quick
@given(mdps(), st.booleans())
def test_caution_keeps_to_known_actions_and_keeps_up_the_quantile(mdp, by_step):
    (P, R, horizon), rng = mdp, np.random.default_rng(0)
    S, A = R.shape[-2:]
    rewards = R + rng.normal(size=(20, *R.shape)) * rng.exponential(size=R.shape)
    models = [TableMDP.from_dense(P, x, horizon) for x in rewards]
    known = rng.random((horizon if by_step else 1, S, A))
    known, start = known >= np.median(known, axis=-1, keepdims=True), np.full(S, 1 / S)
    greedy = restricted(mean_table(models), known).solve().actions
    cautious = plan_cautiously(models, known, start, 0.1).actions
    values = []
    for actions in (greedy, cautious):
        law = np.eye(A)[actions]
        assert not (law * ~known).any()
        values.append([dense_values(P, x, horizon, law)[0] @ start for x in rewards])
    low = np.quantile(values, 0.1, axis=1)
    assert low[1] >= low[0] - 0.25 * np.std(values[1])


def test_risks_that_cancel_over_many_states_are_taken():
    rewards = np.random.default_rng(0).normal([0, 0.5], [0, 1], (100, 50, 2))
    models = [TableMDP.from_dense(np.full((50, 2, 50), 0.02), R, 1) for R in rewards]
    known = np.ones((1, 50, 2), bool)
    assert plan_cautiously(models, known, np.full(50, 0.02), 0.1).actions.all()
    assert not plan_cautiously(models, known, np.eye(50)[0], 0.1).actions.any()


@pytest.mark.parametrize(("horizon", "discount"), [(4, 1.0), (None, 0.75)])
def test_caution_gives_up_a_better_mean_for_a_better_quantile(horizon, discount):
    # From state 0, action 1 leads to a state that pays 1 or, in a fifth of the models, nothing.
    P, known = np.eye(2)[[[0, 1], [1, 1]]], mops.Tabular(2, 2, horizon, discount=discount)
    models = [{"P": P, "R": np.array([[0.5, 0.5], [x, x]])} for x in (1.0, 0.0)]
    agent = mops.MOPS(mops.Finite.of(known, models, [0.8, 0.2]), seed=0)
    assert agent.greedy_policy(0)(0, 0) == agent.cautious_policy(0.4, context=0)(0, 0) == 1
    policy = agent.cautious_policy(context=0)
    assert (policy(0, 0), policy.value, policy.lower_value) == pytest.approx((0, 2, 2))


def test_the_cautious_value_comes_from_draws_that_did_not_choose_it():
    # Every arm is worth 0.5, but one of them looks better in the few draws that choose.
    model_class = bandit(
        *np.random.default_rng(0).permuted(np.tile([[0.0], [1]], (50, 30)), axis=0)
    )
    agents = [mops.MOPS(model_class, seed=seed) for seed in range(30)]
    values = [agent.cautious_policy(context=0, draws=5).value for agent in agents]
    assert np.mean(values) == pytest.approx(0.5, abs=0.15)
    assert np.mean([agent.greedy_policy(0, draws=5).value for agent in agents]) > 0.8


def test_without_tables_caution_chooses_among_the_plans_of_drawn_models():
    # The likelier model calls for a hard push, which is ruinous in the other.
    lqr = mops.LQR([[1.0]], [[0.01]], 2, state_scale=1.0, noise=0.01)
    models = [{"A": [[1.0]], "B": [[b]]} for b in (0.5, 5.0)]
    agent = mops.MOPS(mops.Finite.of(lqr, models, [0.6, 0.4]), seed=0)
    policy = agent.cautious_policy(context=[1.0], draws=20)
    assert policy(0, [1.0]) == pytest.approx(-0.2, abs=0.001)
    assert policy.lower_value == pytest.approx(-1.81, abs=0.02)


@pytest.mark.parametrize("quantile", [0, 0.9, 10, True, "low", float("nan")])
def test_the_quantile_must_be_a_low_one(quantile):
    with pytest.raises(ValueError, match=r"above 0 and at most 0\.5"):
        mops.MOPS(bandit([0, 1])).cautious_policy(quantile, context=0)
