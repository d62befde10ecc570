import ast
import sys
from collections import Counter
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st

import mops_ppl.envs
from benchmarks.problems import MAIN, SECOND
from mops_ppl.envs.problems import DeepSea, RiverSwim
from mops_ppl.envs.table import TableEnv

TIME_LIMITS = {
    "mops_ppl/RiverSwim-v0": 20,
    "mops_ppl/DeepSea-v0": None,
    "mops_ppl/Gridworld-v0": 50,
}
STAY = [(1.0, 0, 0.0, False)]


def optimal_value(env, horizon):
    env = env.unwrapped
    V = [0.0] * len(env.P)
    for _ in range(horizon):
        V = [
            max(
                sum(p * (reward + (0 if ends else V[to])) for p, to, reward, ends in row)
                for row in rows.values()
            )
            for rows in env.P.values()
        ]
    return env.initial_state_distrib @ V


def play(env, actions):
    return [env.reset()[0], *(env.step(action)[:3] for action in actions)]


class FixedDraw:
    def __init__(self, value):
        self.value = value

    def random(self):
        return self.value


@pytest.mark.parametrize(
    ("name", "expected"),
    [("riverswim", 3.3973), ("frozenlake", 0.3479), ("gridworld", 26.1353), ("deepsea", 0.99)],
)
def test_optimal_values(name, expected):
    problem = MAIN[name]
    assert optimal_value(problem.make_env(0), problem.horizon) == pytest.approx(expected, abs=5e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("env_id", "limit"), TIME_LIMITS.items())
def test_registered_environments_pass_gymnasiums_checks(env_id, limit):
    env = gym.make(env_id)
    assert env.spec.max_episode_steps == limit
    check_env(env.unwrapped)


@pytest.mark.parametrize("size", [1, 3, 6])
def test_one_path_of_deep_sea_pays_and_all_end_at_the_horizon(size):
    env = DeepSea(size, mapping_seed=size)
    assert (env.horizon, env.observation_space.n) == (size, size**2 + 1)
    returns = []
    for actions in np.ndindex(*[2] * size):
        _, rewards, ends = zip(*play(env, actions)[1:], strict=True)
        assert ends == (False,) * (size - 1) + (True,)
        returns.append(sum(rewards))
    assert sorted(returns)[-2:] == pytest.approx([0, 0.99])


def test_the_mapping_seed_names_the_deep_sea():
    assert DeepSea(mapping_seed=1).P == DeepSea(mapping_seed=1).P != DeepSea(mapping_seed=2).P


@pytest.mark.parametrize("size", [0, -2, 2.5, "10"])
def test_deep_sea_refuses_a_bad_size(size):
    with pytest.raises(ValueError, match="whole number"):
        DeepSea(size)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=6).filter(any))
def test_evenly_spread_draws_hit_starts_and_outcomes_in_proportion(weights):
    total = sum(weights)
    row = [(w / total, to, float(to), to % 2 == 1) for to, w in enumerate(weights)]
    env = TableEnv([[row]] * len(weights), np.divide(weights, total))
    starts, outcomes = Counter(), Counter()
    for draw in (np.arange(total) + 0.5) / total:
        env.np_random = FixedDraw(draw)
        start, outcome = play(env, [0])
        starts[start] += 1
        outcomes[outcome] += 1
    assert starts == Counter(dict(enumerate(weights)))
    assert outcomes == Counter({entry[1:]: w for entry, w in zip(row, weights, strict=True)})


@pytest.mark.parametrize("draw", [0.0, np.nextafter(1, 0)])
def test_extreme_draws_never_give_an_impossible_outcome(draw):
    never = (0.0, 0, 9.0, True)
    env = TableEnv([[[never, *[(0.1, 0, 1.0, False)] * 10, never]]])
    env.np_random = FixedDraw(draw)
    assert play(env, [0]) == [0, (0, 1.0, False)]


def test_replacing_the_generator_decides_all_that_follows():
    env = RiverSwim()
    runs = []
    for seed in (1, 2, 1):
        env.np_random = np.random.default_rng(seed)
        runs.append(play(env, [1] * 50))
    assert runs[0] == runs[2] != runs[1]


def test_steps_give_plain_python_values():
    env = TableEnv([[[(np.float32(1), np.int8(0), np.int64(2), np.True_)]]])
    start, outcome = play(env, [np.int64(0)])
    assert [type(value) for value in (start, *outcome)] == [int, int, float, bool]


def test_bad_steps_are_refused():
    env = RiverSwim()
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
    env.reset(seed=0)
    for action in (-1, 2):
        with pytest.raises(ValueError, match="use 0 to 1"):
            env.step(action)


def test_arrays_become_rows_with_coins_and_endings():
    env = TableEnv.from_arrays(
        [[[0.5, 0.5]], [[0, 1]]], [[0.25], [3]], 1, bernoulli=[[True], [False]], terminal=[1]
    )
    assert env.P == {
        0: {
            0: [
                (0.375, 0, 0, False),
                (0.125, 0, 1, False),
                (0.375, 1, 0, True),
                (0.125, 1, 1, True),
            ]
        },
        1: {0: [(1, 1, 3, True)]},
    }
    assert env.initial_state_distrib.tolist() == [0, 1]
    assert env.reward_range == (0, 3)


def test_rewards_may_depend_on_the_next_state():
    env = TableEnv.from_arrays(np.full((2, 1, 2), 0.5), [[[1, 2]], [[3, 4]]])
    assert env.P[1][0] == [(0.5, 0, 3, False), (0.5, 1, 4, False)]


def test_a_gymnasium_table_is_taken_as_it_is():
    lake = gym.make("FrozenLake-v1").unwrapped
    assert TableEnv(lake.P, lake.initial_state_distrib).P == lake.P


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([],), "one or more states"),
        (({1: [STAY]},), "numbered from 0"),
        (([[STAY], [STAY, STAY]],), r"P\[1\] has 2 actions"),
        (([[STAY, [(0.9, 0, 0, False)]]],), r"P\[0\]\[1\] sum to 0.9"),
        (([[[]]],), "sum to 0"),
        (([[[(1.5, 0, 0, False), (-0.5, 0, 0, False)]]],), "probability -0.5"),
        (([[[(np.nan, 0, 0, False)]]],), "probability nan"),
        (([[[(1, 1, 0, False)]]],), "state 1; use 0 to 0"),
        (([[[(1, 0.5, 0, False)]]],), "a state is an integer"),
        (([[[(1, 0, np.nan, False)]]],), "must be finite"),
        (([[[(1, 0, 0)]]],), "must list"),
        (([[STAY]], -1), "start names the state -1"),
        (([[STAY]], [0.5]), "start sum to 0.5"),
        (([[STAY]], [0.5, 0.5]), "start has shape"),
        (([[STAY]], 0, (1, 2)), "outside reward_range"),
    ],
)
def test_bad_tables_are_refused(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        TableEnv(*arguments)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"P": [[1.0]]}, "P has shape"),
        ({"P": [[[np.nan]]]}, "probability nan"),
        ({"R": [0.0]}, "R has shape"),
        ({"R": [[1.5]], "bernoulli": True}, r"must lie in \[0, 1\]"),
        ({"bernoulli": [True, False]}, "bernoulli has shape"),
        ({"terminal": [4]}, "terminal names the state 4"),
    ],
)
def test_bad_arrays_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        TableEnv.from_arrays(**{"P": [[[1.0]]], "R": [[0.0]]} | changes)


@pytest.mark.parametrize("name", [*MAIN, *SECOND])
def test_benchmark_problems_repeat_and_keep_to_their_reward_range(name):
    problem = (MAIN | SECOND)[name]
    P = problem.make_env(3).unwrapped.P
    assert problem.make_env(3).unwrapped.P == P
    rewards = [entry[2] for rows in P.values() for row in rows.values() for entry in row]
    low, high = problem.reward_range
    assert low <= min(rewards) < max(rewards) <= high


@pytest.mark.parametrize("module", ["__init__", "table", "problems"])
def test_the_environments_suit_the_peers_python(module):
    source = Path(mops_ppl.envs.__file__).with_name(f"{module}.py").read_text()
    imported = set()
    for node in ast.walk(ast.parse(source, feature_version=(3, 11))):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported.add("." * node.level + (node.module or "").partition(".")[0])
    assert imported - sys.stdlib_module_names <= {"gymnasium", "numpy", ".table"}
