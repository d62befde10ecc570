import gymnasium as gym
import numpy as np
import pytest

import mops_ppl as mops
from mops_ppl.testing import check_model_class

pytestmark = pytest.mark.filterwarnings("error::mops_ppl.SamplingWarning")


def cart(horizon=20, **options):
    return mops.LQR(np.eye(2), np.eye(1), horizon, **{"state_scale": 1} | options)


def play(agent, episodes, **options):
    horizon = agent.model_class.horizon
    env = gym.make("mops_ppl/LinearQuadratic-v0", max_episode_steps=horizon, **options)
    return mops.run(agent, env, episodes, progressbar=False)


@pytest.mark.parametrize("noise", [None, [0.1, 0.3]])
def test_it_keeps_the_contract(noise):
    assert "conjugate" in check_model_class(cart(4, noise=noise))["recovery"]


@pytest.mark.parametrize("seed", range(3))
def test_it_learns_the_system(seed):
    agent = mops.MOPS(cart(), seed=seed)
    result = play(agent, 60)
    regret = result.regret.values
    assert regret.min() >= 0 and regret[-15:].sum() < regret[:15].sum() / 5
    assert regret[-15:].mean() < 0.02 * -result.optimal_value.mean()
    noise = agent.sample_posterior(400, 2).posterior["noise"]
    np.testing.assert_allclose(noise.mean(["chain", "draw"]), 0.1, rtol=0.1)


def test_the_defaults_do_not_depend_on_units():
    units, effort, money = np.array([1000.0, 0.01]), 50.0, 7.0
    Q, R = money * np.diag(units**-2), money / effort**2
    system = {"Q": Q, "R": R, "noise": 0.1 * units, "start_scale": units}
    system["A"] = np.array([[1, 0.5], [0, 1]]) * units[:, None] / units
    system["B"] = np.array([[0.125], [0.5]]) * units[:, None] / effort
    other = play(mops.MOPS(mops.LQR(Q, R, 8, state_scale=units), seed=0), 6, **system)
    plain = play(mops.MOPS(cart(8), seed=0), 6)
    np.testing.assert_allclose(other.regret / money, plain.regret, rtol=1e-3)


def test_an_episode_that_diverges_does_not_spoil_the_posterior():
    agent = mops.MOPS(cart(200), seed=1)
    result = play(agent, 8)
    assert result.episode_return.min() < -1e30
    assert result.regret[-3:].max() < 0.02 * -result.optimal_value.mean()


def test_the_papers_preset_learns_without_false_warnings():
    regret = play(mops.MOPS(cart(10), preset="paper", episodes=60, seed=0), 60).regret.values
    assert np.median(regret[-15:]) < np.median(regret[:15]) / 5


def test_optimism_beyond_the_samplers_reach_warns():
    with pytest.warns(mops.SamplingWarning, match="more than the sampler can follow"):
        play(mops.MOPS(cart(), optimism=1000, seed=0), 3)


def test_a_saved_agent_continues_as_if_it_had_not_stopped(tmp_path):
    whole = play(mops.MOPS(cart(), generator="two-sample", seed=0), 8)
    agent = mops.MOPS(cart(), generator="two-sample", seed=0)
    play(agent, 4)
    agent.save(tmp_path / "agent.nc")
    rest = play(mops.load(tmp_path / "agent.nc"), 4)
    np.testing.assert_array_equal(rest.episode_return, whole.episode_return[4:])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Q": [1, 2]}, "np.diag"),
        ({"Q": [[1, 0], [1]]}, "rectangular"),
        ({"Q": [[1, 1], [0, 1]]}, "symmetric"),
        ({"Q": -np.eye(2)}, "It is a cost"),
        ({"Q": np.zeros((2, 2))}, "not zero"),
        ({"R": 0}, "R must be positive definite"),
        ({"R": np.nan}, "finite"),
        ({"noise": 0}, "noise must be a positive number"),
        ({"state_scale": [1, 1, 1]}, "or 2 of them"),
        ({"horizon": 10**9}, "Riccati solution would hold 6,000,000,006 .* limit is"),
        ({"Q": np.broadcast_to(1.0, (10**5, 10**5))}, "limit is"),
        ({"Q": np.broadcast_to(1.0, (9000, 9000)), "horizon": 1}, "statistics would hold"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        mops.LQR(**cart().arguments() | change)


def test_a_state_scale_that_would_discard_the_data_is_refused():
    agent = mops.MOPS(cart(state_scale=1e-9), seed=0)
    with pytest.raises(ValueError, match="times the state_scale"):
        play(agent, 1)
    assert agent.n_episodes == 0
