"""SysAdmin and Clinic: their meters must describe what their steps do."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import mops_ppl as mops


def ring():
    env = gym.make("mops_ppl/SysAdmin-v0", machines=3)
    return env, mops.Factored([2] * 3, 4, 4, env.unwrapped.parents, reward_range=(-0.5, 3))


def tabular_ring():
    env = gym.make("mops_ppl/SysAdmin-v0", machines=3)
    return env, mops.Tabular.from_env(env, 4)


def clinic():
    return gym.make("mops_ppl/Clinic-v0", levels=3), mops.Contextual(3, 3, 4, 2)


def tabular_clinic():
    return gym.make("mops_ppl/Clinic-v0"), mops.Tabular(3, 3, 4)


@pytest.mark.parametrize("name", ["SysAdmin", "Clinic"])
def test_gymnasium_accepts_it_and_a_wrong_action_is_refused(name):
    env = gym.make(f"mops_ppl/{name}-v0").unwrapped
    check_env(env, skip_render_check=True)
    with pytest.raises(ValueError, match="The action must be"):
        env.step(-1)


@pytest.mark.parametrize("build", [ring, tabular_ring, clinic, tabular_clinic])
def test_the_meter_agrees_with_played_returns_when_there_is_a_probe(build):
    env, model_class = build()
    agent = mops.MOPS(model_class, generator="uniform", seed=0)
    result = mops.run(agent, env, 1000, progressbar=False, record=False)
    gaps = (result["episode_return"] - result["optimal_value"] + result["executed_regret"]).values
    error = gaps.std() / np.sqrt(len(gaps))
    assert abs(gaps.mean()) < 4 * error
    assert result["regret"].min() > -1e-9
    if build in (ring, tabular_ring):
        # SysAdmin's meter scores the probe itself, and leaving it out would show.
        assert (result["executed_regret"] - result["regret"]).mean() > 4 * error
