"""Recording leaves a run alone, and each of its measures matches a calculation by hand."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import mops_ppl as mops
from mops_ppl.diagnostics import join_runs, summarise
from mops_ppl.diagnostics.recording import FEWEST_DRAWS, schedule
from mops_ppl.diagnostics.values import describe_draws
from mops_ppl.envs.table import TableEnv

RNG, H = np.random.default_rng(3), 3
P, R = RNG.dirichlet(np.full(3, 4), (3, 3, 2)), RNG.uniform(0.2, 0.8, (3, 3, 2))
STATES = np.arange(3)


def world(model=0):
    return TableEnv.from_arrays(P[model], R[model], bernoulli=True)


def values(model, policy=None):
    """V of shape (step + 1, state) in one of the models, and the policy, optimal unless given."""
    V, actions = np.zeros((H + 1, 3)), np.zeros((H, 3), int)
    for h in reversed(range(H)):
        Q = R[model] + P[model] @ V[h + 1]
        actions[h] = Q.argmax(axis=1) if policy is None else policy[h]
        V[h] = Q[STATES, actions[h]]
    return V, actions


def bellman_errors(model):
    (V, actions), reached, errors = values(model), np.eye(3)[0], []
    for h, taken in enumerate(actions):
        errors.append(reached @ (V[h] - (R[0] + P[0] @ V[h + 1])[STATES, taken]))
        reached = reached @ P[0][STATES, taken]
    return np.array(errors)


def distances(one, other, seen):
    hellinger = ((np.sqrt(P[one]) - np.sqrt(P[other])) ** 2).sum(axis=-1)
    squared = (R[one] - R[other]) ** 2
    return np.array([x[seen.state, seen.action].mean() for x in (hellinger, squared)])


def lake():
    env = gym.make("FrozenLake-v1")
    return mops.Tabular.from_env(env, horizon=8), env


def cart():
    model_class = mops.LQR(np.eye(2), np.eye(1), 20, state_scale=1.0)
    return model_class, gym.make("mops_ppl/LinearQuadratic-v0")


@pytest.mark.parametrize(
    ("problem", "options"),
    [
        (lake, {}),
        (lake, {"generator": "two-sample", "optimism": 0.02}),
        (lake, {"preset": "paper", "episodes": 40}),
        (lambda: (mops.Finite(P, R, H), world()), {}),
        (cart, {}),
    ],
)
def test_recording_does_not_change_the_run(problem, options):
    runs, states = [], []
    for record in (False, True, 5):
        model_class, env = problem()
        agent = mops.MOPS(model_class, seed=1, **options)
        runs.append(mops.run(agent, env, 40, progressbar=False, record=record))
        states.append(agent.state())
    assert "checkpoint" not in runs[0].dims
    assert runs[2]["checkpoint"].values.tolist() == [0, 2, 5, 10, 20, 40]
    for run, state in zip(runs[1:], states[1:], strict=True):
        assert run[list(runs[0])].equals(runs[0])
        np.testing.assert_equal(state, states[0])


def test_the_same_seed_gives_the_same_record():
    first, second = (
        mops.run(mops.MOPS(model_class, seed=2), env, 30, progressbar=False)
        for model_class, env in (lake(), lake())
    )
    assert first.identical(second)


def test_each_measure_of_a_finite_class():
    agent = mops.MOPS(mops.Finite(P, R, H, [0.5, 0.3, 0.2]), eta=0.3, optimism=0.4, seed=0)
    run = mops.run(agent, world(), 2, progressbar=False, record=8000)
    found, seen = run.sel(checkpoint=2), agent.posterior.history.since(0)
    p, (V, policies) = agent.probabilities().values, zip(*map(values, range(3)), strict=True)
    assert p.min() > 0.05
    value = np.array(V)[:, 0, 0]
    plain = p * np.exp(-0.8 * value) / (p @ np.exp(-0.8 * value))
    variance, prior_variance = (np.cov(value, aweights=w, ddof=0) for w in (p, [0.5, 0.3, 0.2]))
    exact = {
        "value_mean": p @ value,
        "value_sd": np.sqrt(variance),
        "value_low": value.min(),
        "value_high": value.max(),
        "contraction": 1 - variance / prior_variance,
        "entropy": stats.entropy(p),
        "probability": p,
        "optimism_shift": (p - plain) @ value,
        "tilt": 0.8 * np.sqrt(variance),
        "true_value": value[0],
    }
    for name, expected in exact.items():
        np.testing.assert_allclose(found[name], expected, atol=1e-12, err_msg=name)

    def over_pairs(measure):
        return sum(p[m] * p[n] * measure(m, n) for m, n in np.ndindex(3, 3))

    actions = np.array(policies)[:, seen.step, seen.state]
    spreads = over_pairs(lambda m, n: distances(m, n, seen))
    sampled = {
        "hellinger_spread": spreads[0],
        "reward_spread": spreads[1],
        "policy_disagreement": over_pairs(lambda m, n: np.mean(actions[m] != actions[n])),
        "policy_gap": over_pairs(lambda m, n: value[m] - values(m, policies[n])[0][0, 0]),
        "loss": p @ [distances(m, 0, seen).sum() for m in range(3)],
        "mass_near_truth": p[0],
    }
    for name, expected in sampled.items():
        assert found[name] == pytest.approx(expected, rel=0.06), name
    np.testing.assert_allclose(run["probability"][0], [0.5, 0.3, 0.2])


@pytest.mark.parametrize("model", range(3))
def test_the_errors_of_a_single_model_are_exact(model):
    agent = mops.MOPS(mops.Finite(P[[model]], R[[model]], H), seed=0)
    run = mops.run(agent, world(), 10, progressbar=False)
    best, (V, policy) = values(0)[0][0, 0], values(model)
    expected = {
        "bellman_error": bellman_errors(model),
        "value_gap": V[0, 0] - best,
        "expected_regret": best - values(0, policy)[0][0, 0],
        "loss": distances(model, 0, agent.posterior.history.since(0)).sum(),
        "mass_near_truth": model == 0,
        "hellinger_spread": 0,
    }
    for name, value in expected.items():
        np.testing.assert_allclose(run[name][-1], value, atol=1e-12, err_msg=name)
    np.testing.assert_allclose(run["regret"], expected["expected_regret"], atol=1e-12)


def test_a_tabular_posterior_closes_in_on_the_truth_and_obeys_lemma_1():
    # In this world no two actions nearly tie, so a good agent must learn the optimal ones.
    agent = mops.MOPS(mops.Tabular(3, 2, H), seed=0)
    run = mops.run(agent, world(1), 2000, progressbar=False, record=40)
    split = run["bellman_error"].sum("step") - run["value_gap"]
    np.testing.assert_allclose(split, run["expected_regret"], atol=1e-12)
    for name in ("value_sd", "hellinger_spread", "loss", "policy_gap"):
        assert run[name][-1] < 0.3 * run[name][0], name
    assert run["mass_near_truth"][0] == 0
    assert run["mass_near_truth"][-1] > 0.5
    assert abs(run["value_mean"][-1] - run["true_value"][-1]) < 4 * run["value_sd"][-1]


def test_a_simulated_spread_matches_its_integral():
    # Each row is (theta, 1 - theta) with theta uniform: 2 - 4 E[sqrt theta]^2 = 2 / 9.
    kernels = np.broadcast_to(np.eye(2)[:, None, None], (2, 2, 1, 2))
    env = TableEnv.from_arrays(kernels.mean(axis=0), [[0.0], [1.0]])
    agent = mops.MOPS(mops.LinearMixture(kernels, [[0.0], [1.0]], 6), seed=0)
    prior = mops.run(agent, env, 1, progressbar=False, record=3000).sel(checkpoint=0)
    assert prior["hellinger_spread"] == pytest.approx(2 / 9, rel=0.1)
    assert (prior["value_low"], prior["value_high"]) == pytest.approx((0.25, 4.75), abs=0.1)


def test_the_loss_of_a_class_that_forms_no_tables_is_exact():
    agent = mops.MOPS(mops.LinearMixture(P[[1, 1]], R[1], H), seed=0)
    run = mops.run(agent, world(), 10, progressbar=False)
    expected = distances(1, 0, agent.posterior.history.since(0)).sum()
    assert run["loss"][-1] == pytest.approx(expected)


def test_real_valued_actions_get_a_distance_not_a_share():
    model_class, env = cart()
    run = mops.run(mops.MOPS(model_class, seed=0), env, 20, progressbar=False, record=10)
    assert "policy_disagreement" not in run
    assert 0 < run["action_gap"][-1] < 0.1 * run["action_gap"][0]


def test_what_draws_of_value_say():
    # Tilting N(0, 1) by exp(v / 2) moves its mean by 1 / 2.
    draws = np.random.default_rng(0).normal(0.5, 1, 40_000)
    found = describe_draws(draws.tolist(), 0.5)
    expected = {"optimism_shift": 0.5, "tilt": 0.5, "value_low": -1.145, "value_high": 2.145}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=0.03)
    assert found["effective_draws"] > 38_000
    assert describe_draws(draws.repeat(10)[:5000].tolist(), 0)["effective_draws"] < 500


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 10**6), st.floats(0, 1e5))
def test_the_schedule_keeps_to_its_run_and_its_budget(first, length, budget):
    points, draws = schedule(first, first + length, budget)
    assert points == sorted(set(points))
    assert all(first < point <= first + length for point in points)
    assert draws >= FEWEST_DRAWS == 20
    assert draws == FEWEST_DRAWS or draws * (len(points) + 1) <= budget


def test_many_short_calls_share_their_checkpoints_and_join():
    whole_agent, agent = (mops.MOPS(mops.Finite(P, R, H), seed=0) for _ in range(2))
    whole = mops.run(whole_agent, world(), 60, progressbar=False, record=False)
    parts = [mops.run(agent, world(), 1, progressbar=False) for _ in range(60)]
    joined = join_runs(parts)
    assert joined[list(whole)].equals(whole)
    assert joined["checkpoint"].values.tolist() == [0, 1, 2, 5, 10, 20, 50]
    with pytest.raises(ValueError, match="in order"):
        join_runs(parts[::-1])


def test_a_fault_in_recording_does_not_end_the_run():
    model_class, env = cart()
    model_class.simulate = None
    with pytest.warns(RuntimeWarning, match="Recording stopped"):
        run = mops.run(mops.MOPS(model_class, seed=0), env, 5, progressbar=False)
    assert run.sizes["episode"] == 5


def test_checkpoints_estimate_what_the_final_sample_does(monkeypatch):
    monkeypatch.setattr(mops.presets, "default_optimism", lambda *_: lambda seen: 2 / seen)
    agent = mops.MOPS(mops.Tabular(3, 2, H), seed=0)
    run = mops.run(agent, world(), 2, progressbar=False, record=400)
    result, last = summarise(agent, run, draws=200, chains=2, policy=False), run.sel(checkpoint=2)
    plain, hopeful = result["posterior"]["value"], result["with_optimism"]["value"]
    sd = float(plain.std())
    assert result.attrs["includes_optimism"] == last["includes_optimism"] == 0
    assert hopeful.mean() - plain.mean() > 0.5 * sd
    assert abs(last["value_mean"] - plain.mean()) < 0.25 * sd
    assert abs(last["value_mean"] + last["optimism_shift"] - hopeful.mean()) < 0.35 * sd


@pytest.mark.parametrize("horizon", [H, None])
def test_structure_and_discount_reach_every_metric(horizon):
    allowed = np.array([[True, True], [False, True], [True, True]])
    model_class = mops.Tabular(3, 2, horizon, discount=0.5, allowed=allowed)
    agent = mops.MOPS(model_class, seed=0)
    run = mops.run(agent, gym.wrappers.TimeLimit(world(), 30), 10, progressbar=False)
    assert run["bellman_error"].shape[1] == (horizon or 1)
    assert (run["expected_regret"] > -1e-9).all()
    result = summarise(agent, run, draws=40, chains=2)
    pairs = result["uncertainty"]
    np.testing.assert_array_equal(pairs["action_share"].notnull(), allowed)
    assert pairs["occupancy"].sum() == pytest.approx(model_class.effective_horizon)
    assert "nan" not in str(mops.diagnostics.verdict(result))
    assert "The policy" in mops.report.render(result)
