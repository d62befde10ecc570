import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete, MultiDiscrete, Tuple
from gymnasium.wrappers import TimeLimit

from mops_ppl.envs.problems import RiverSwim
from mops_ppl.spaces import Box, Labels, time_limit


@pytest.mark.parametrize(
    ("space", "size"),
    [
        (Discrete(3, start=-1), 3),
        (MultiDiscrete([2, 3], start=[5, -1]), 6),
        (MultiDiscrete([[2, 1], [2, 2]]), 8),
        (Tuple([Discrete(2), Tuple([MultiDiscrete([2, 2]), Discrete(3, start=1)])]), 24),
    ],
)
def test_codes_cover_a_space_once(space, size):
    labels = Labels.from_gym(space, "state")
    assert labels.n == len(set(labels.coordinate)) == size
    for code in range(size):
        assert space.contains(labels.decode(code))
        assert labels.encode(labels.decode(code)) == code
    space.seed(0)
    samples = [space.sample() for _ in range(300)]
    assert set(labels.encode_all(samples, "state")) == set(range(size))


@pytest.mark.parametrize("value", [3, -1, 0.5, np.nan, None, "0", [0], {}, np.array([0, 1])])
def test_a_stranger_is_named_with_its_row(value):
    with pytest.raises(ValueError, match=r"Row 1, column 'x': .* not one of the 3 states 0, 1, 2"):
        Labels(3).encode_all([0, value], "x")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Labels(0), "at least 1"),
        (lambda: Labels(2.5), "whole number"),
        (lambda: Labels("abc"), "whole number"),
        (lambda: Labels([]), "at least 1"),
        (lambda: Labels(["a", "a"]), "distinct"),
        (lambda: Labels(10**12), "limit"),
        (lambda: Labels.from_gym(MultiDiscrete([1000] * 9), "state"), "limit"),
        (lambda: Labels.from_gym(gym.spaces.Box(0, 1), "state"), "state space is a Box"),
        (lambda: Box(2, low=1, high=0), "low <= high"),
        (lambda: Box(2).encode([0, np.inf]), "2 finite numbers"),
        (lambda: Box(2).encode_all([[0, 1], [0]], "state"), "Row 1"),
    ],
)
def test_bad_spaces_and_vectors_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_the_time_limit_is_the_shortest_and_needs_no_registration():
    assert time_limit(RiverSwim()) is None
    assert time_limit(TimeLimit(RiverSwim(), 7)) == 7
    assert time_limit(TimeLimit(gym.make("FrozenLake-v1"), 500)) == 100
