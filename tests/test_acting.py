"""Step-by-step episodes, masks and continuing tasks."""

import gymnasium as gym
import numpy as np
import pymc as pm
import pytest
import xarray as xr

import mops_ppl as mops
from mops_ppl import acting
from mops_ppl.envs.table import TableEnv


def river(seed=0, **settings):
    env = gym.make("mops_ppl/RiverSwim-v0")
    return mops.MOPS(mops.Tabular.from_env(env), seed=seed, **settings), env


def run(agent, env, episodes=None, **options):
    return mops.run(agent, env, episodes, progressbar=False, record=False, **options)


def count_draws(agent, monkeypatch):
    draws, draw = [], agent._chain
    monkeypatch.setattr(agent, "_chain", lambda number: draws.append(1) or draw(number))
    return draws


def test_a_users_loop_learns_what_run_does():
    (ours, env), (theirs, own_env) = river(), river()
    run(ours, env, 15)
    own_env.reset(seed=0)
    own_env.unwrapped.np_random = theirs.streams["environment"]
    for _ in range(15):
        episode = theirs.begin(own_env.reset()[0])
        while not episode.done:
            state, reward, terminated, truncated, _ = own_env.step(episode.act())
            episode.observe(reward, state, terminated, truncated)
    np.testing.assert_equal(*(agent.posterior.history.since(0) for agent in (ours, theirs)))


def test_an_episode_told_in_pieces_is_one_episode():
    agent, env = river()
    run(agent, env, 5)
    history = agent.posterior.history.since(0)
    assert history.length.tolist() == [20] * 5
    assert history.step.tolist() == list(range(20)) * 5
    whole = agent.posterior.target_for(history)
    np.testing.assert_equal(whole.data(), agent.posterior.target.data())


@pytest.mark.parametrize(
    ("settings", "options", "again"),
    [
        ({}, {}, True),
        ({}, {"redraw": False}, False),
        ({"preset": "paper", "episodes": 3}, {}, False),
    ],
)
def test_only_the_practical_preset_draws_within_an_episode(monkeypatch, settings, options, again):
    agent, env = river(**settings)
    draws = count_draws(agent, monkeypatch)
    run(agent, env, 3, **options)
    assert len(draws) > 6 if again else len(draws) == 3


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({}, 3),
        ({"optimism": 0.1, "hope": True}, 3),
        ({"generator": "q"}, 1),
        ({"optimism": 0}, 1),
        ({"hope": False}, 1),
    ],
)
def test_a_plan_is_for_the_mean_of_its_draws_except_where_untried(monkeypatch, settings, count):
    """With one step from each state, a state's value is its better mean reward."""
    agent = mops.MOPS(mops.Tabular(2, 2, 1, reward_range=(0, 1)), seed=0, **settings)
    coins = {"action": [0, 1] * 6, "reward": [0.0, 1, 1, 0] * 3, "episode": range(12)}
    agent.tell(coins | {"step": 0, "state": 0, "next_state": 0})
    draws, take = [], agent.next_draws
    monkeypatch.setattr(agent, "next_draws", lambda most: draws.extend(take(most)) or draws)
    tried = agent.begin(0).value
    R = np.array([draw.variables()["R"] for draw in draws])
    assert len(draws) == count
    own = acting.FEW_REWARDS / (acting.FEW_REWARDS + 6)
    assert tried == pytest.approx((own * R[-1, 0] + (1 - own) * R[:, 0].mean(axis=0)).max())
    assert agent.begin(1).value == pytest.approx(R[-1, 1].max())


def test_hope_finds_the_prize_that_plain_posterior_sampling_misses():
    def late_regret(**settings):
        runs = [run(*river(seed, **settings), 100)["regret"][-20:].mean() for seed in range(5)]
        return np.median(runs)

    assert late_regret(optimism=0) > 3
    assert late_regret(optimism=0, hope=True) < 0.1


def test_hope_stays_out_of_estimates_and_survives_saving(tmp_path):
    agent, env = river(optimism=0.01, hope=True)
    run(agent, env, 5)
    estimate, exploring = agent.estimate_target(), agent.estimate_target(optimism=True)
    assert (estimate.weight, estimate.hope) == (0.05, 0) and exploring.hope > 0
    agent.save(tmp_path / "agent.nc")
    assert mops.load(tmp_path / "agent.nc").posterior.target.hope == exploring.hope


def test_hope_that_cannot_act_is_refused():
    table = mops.Tabular(2, 2, 3, reward_range=(0, 1))
    with pm.Model(coords=table.coords) as prior:
        pm.Beta("R", 1, 1, dims=table.dims["R"])
    with pytest.raises(ValueError, match="prior on 'R'"):
        mops.MOPS(table, prior, hope=True)
    with pytest.raises(ValueError, match="True, False or None"):
        mops.MOPS(table, hope=30)


def test_a_large_draw_serves_some_steps_whatever_they_take(monkeypatch):
    # Every draw of this table has 2 entries, so it counts as large enough for 5 steps.
    monkeypatch.setattr(acting, "ENTRIES_PER_STEP", 0.4)
    agent = mops.MOPS(mops.Tabular(1, 2, 20), seed=0)
    episode, drawn_at = agent.begin(0), []
    for step in range(8):
        held = agent.held
        episode.act()
        drawn_at += [step] * (agent.held is not held)
        episode.observe(0.0, 0)
    assert drawn_at == [5]
    planned = agent.held.plan.action(8, 0)
    agent.restrict(0, np.arange(2) != planned)
    assert episode.act() != planned


@pytest.mark.parametrize("entries_per_step", [0.05, acting.ENTRIES_PER_STEP])
def test_a_held_draw_survives_saving(tmp_path, monkeypatch, entries_per_step):
    monkeypatch.setattr(acting, "ENTRIES_PER_STEP", entries_per_step)
    agent, env = river()
    run(agent, env, 333)
    agent.save(tmp_path / "agent.nc")
    loaded = mops.load(tmp_path / "agent.nc")
    xr.testing.assert_equal(run(loaded, river()[1], 30), run(agent, env, 30))


def test_regret_is_unbiased_when_the_policy_changes():
    runs = [run(*river(seed), 6) for seed in range(40)]
    errors = [float((x["optimal_value"] - x["episode_return"] - x["regret"]).sum()) for x in runs]
    assert abs(np.mean(errors)) < 3.5 * np.std(errors) / 40**0.5
    assert all((x["regret"] >= -1e-12).all() for x in runs)


def test_a_refused_step_changes_nothing_and_can_be_repeated():
    agent, _ = river()
    episode = agent.begin(0)
    with pytest.raises(ValueError, match="act"):
        episode.observe(0.0, 0)
    action = episode.act()
    for reward, state, message in ((7.0, 0, "step 0.*range"), (np.nan, 0, "finite"), (0, 9, "9")):
        with pytest.raises(ValueError, match=message):
            episode.observe(reward, state)
    assert (episode.act(), episode.step) == (action, 0)
    episode.observe(0.0, 1)
    agent.begin(0)
    assert (episode.done, agent.n_episodes, agent.posterior.history.n_rows) == (True, 1, 1)
    with pytest.raises(ValueError, match="over"):
        episode.act()


def test_a_step_that_contradicts_the_structure_is_refused():
    line = mops.Tabular(3, 1, 5, possible=lambda s, a: [min(s + 1, 2)], terminal=[2])
    episode = mops.MOPS(line, seed=0).begin(0)
    episode.act()
    with pytest.raises(ValueError, match="not possible"):
        episode.observe(0.0, 2)
    episode.observe(0.0, 1)
    episode.act()
    episode.observe(1.0, 2)
    assert episode.ended


@pytest.mark.parametrize("redraw", [True, False])
@pytest.mark.parametrize("generator", ["q", "uniform"])
def test_masks_are_honoured_and_stay_with_the_agent(redraw, generator):
    env = gym.make("Taxi-v4", max_episode_steps=20)
    taxi = mops.Tabular.from_env(env)
    agent = mops.MOPS(taxi, generator=generator, seed=0)
    run(agent, env, 8, redraw=redraw)
    played = agent.posterior.history.since(0)
    pairs = zip(played.state, played.action, strict=True)
    assert all(env.unwrapped.action_mask(state)[action] for state, action in pairs)
    assert taxi.allowed.all() and not agent.model_class.allowed.all()


def test_a_mask_that_leaves_no_action_is_refused():
    agent, _ = river()
    agent.restrict(0, [1, 0])
    with pytest.raises(ValueError, match="no action"):
        agent.restrict(0, [0, 1])
    assert agent.model_class.allowed[0].tolist() == [True, False]


def test_reset_options_are_passed_on():
    class Chosen(TableEnv):
        def reset(self, *, seed=None, options=None):
            assert options == {"site": 3}
            return super().reset(seed=seed)

    env = Chosen([[[(1.0, 0, 0.5, False)]]])
    agent = mops.MOPS(mops.Tabular(1, 1, 2))
    assert run(agent, env, 2, reset_options={"site": 3}).sizes["episode"] == 2


def test_a_continuing_task_is_never_reset_and_is_learned():
    agent, env = river()
    result = run(agent, env, steps=10_010)
    played = agent.posterior.history.since(0)
    np.testing.assert_array_equal(played.state[1:], played.next_state[:-1])
    assert result["steps"].sum() == 10_010
    assert result["episode_return"][-250:].sum() > 0.85 * result["optimal_value"][-250:].sum()


@pytest.mark.parametrize("given", [{}, {"episodes": 1, "steps": 1}])
def test_run_needs_episodes_or_steps(given):
    with pytest.raises(ValueError, match="either"):
        mops.run(*river(), **given)


def test_a_discount_needs_no_horizon():
    env = gym.make("mops_ppl/RiverSwim-v0", max_episode_steps=100)
    agent = mops.MOPS(mops.Tabular.from_env(env, discount=0.95), seed=0)
    result = run(agent, env, 60)
    assert agent.model_class.horizon is None
    assert result["regret"][-20:].mean() < 0.05 * result["optimal_value"].mean()
