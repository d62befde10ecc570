"""Under default settings, the built-in problems are learned and sampling passes its own checks."""

import copy

import gymnasium as gym
import pytest

import mops_ppl as mops
from tests.oracles import riverswim


@pytest.mark.filterwarnings("error::mops_ppl.SamplingWarning")
@pytest.mark.parametrize(
    ("name", "horizon", "episodes"),
    [
        ("mops_ppl/RiverSwim-v0", None, 300),
        ("mops_ppl/DeepSea-v0", None, 500),
        ("mops_ppl/Gridworld-v0", None, 500),
        ("FrozenLake-v1", 30, 1500),
    ],
)
def test_defaults_learn_and_sample_without_a_warning(name, horizon, episodes):
    env = gym.make(name)
    agent = mops.MOPS(mops.Tabular.from_env(env, horizon), seed=0)
    run = mops.run(agent, env, episodes, progressbar=False, record=False)
    assert agent.sampler.name == "conjugate"
    assert run["regret"][-50:].mean() < run["regret"][:20].mean() / 2
    assert agent.sample_posterior().attrs["sampling_problems"] == ""


@pytest.mark.parametrize("seed", range(5))
def test_known_rewards_still_get_every_action_tried(seed):
    env = gym.make("mops_ppl/RiverSwim-v0")
    agent = mops.MOPS(mops.Tabular.from_env(env, rewards=riverswim()[1]), seed=seed)
    assert mops.run(agent, env, 300, progressbar=False, record=False)["regret"][-50:].mean() < 0.1


def test_a_goal_is_found_when_every_step_costs_the_same():
    env = gym.make("CliffWalking-v1", max_episode_steps=30)
    agent = mops.MOPS(mops.Tabular.from_env(env, reward_range=(-100, -1)), seed=0)
    assert mops.run(agent, env, 600, progressbar=False, record=False)["regret"][-50:].median() == 0


def test_a_copy_of_an_agent_continues_as_the_agent_does():
    env = gym.make("mops_ppl/RiverSwim-v0")
    agent = mops.MOPS(mops.Tabular.from_env(env), seed=0)
    mops.run(agent, env, 20, progressbar=False, record=False)
    twin = copy.deepcopy(agent)
    assert [twin.ask(0).value for _ in range(5)] == [agent.ask(0).value for _ in range(5)]
