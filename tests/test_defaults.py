"""Under default settings, the built-in problems are learned and sampling passes its own checks."""

import gymnasium as gym
import pytest

import mops_ppl as mops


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
