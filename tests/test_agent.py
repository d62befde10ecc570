import numpy as np
import pytest
from scipy.special import expit

import mops_ppl as mops
from tests.core_cases import assert_frequencies, bandit, random_finite, table
from tests.oracles import play_at_random

GOOD = table((0, 0, 0, 1, 0.5, 2), (0, 1, 2, 0, 1.0, 1), (1, 0, 1, 1, 0.0, 0))
CLASSES = {"tabular": mops.Tabular(3, 2, 3), "finite": random_finite(reward_range=(0, 1))}


def last_row(**changes):
    """Good rows and then a bad one, so that an update row by row would leave traces."""
    defaults = {"terminated": False, "keep": True, "context": 0}
    rows = GOOD.assign(**{name: x for name, x in defaults.items() if name in changes})
    rows = rows.to_dict("records")
    return [*rows[:-1], rows[-1] | changes]


def contents(agent):
    data = agent.posterior.target.data()
    return [agent.n_episodes, agent.posterior.history.since(0), agent.state(), data]


BAD_TABLES = [
    (last_row(reward=np.nan), "Row 2, column 'reward': nan is not a finite number"),
    (last_row(reward=np.inf), "not a finite number"),
    (last_row(reward=1.5), r"1.5 is outside the reward range \(0, 1\)"),
    (last_row(reward="high"), "'high' is not a number"),
    (last_row(state=3), "Row 2, column 'state': 3 is not one of the 3 states"),
    (last_row(next_state=-1), "column 'next_state': -1"),
    (last_row(action=0.5), "column 'action': 0.5"),
    (last_row(step=3), "Steps count from 0 to 2"),
    (last_row(step=0.5), "not a step"),
    (last_row(step=1), "episode 1 has no step 0"),
    (last_row(episode=0), "episode 0 has step 0 twice"),
    (last_row(episode=None), "label is missing"),
    (last_row(episode=[1]), "'episode' must hold"),
    (last_row(keep=2), "neither true nor false"),
    (last_row(context=5), "column 'context'"),
    (GOOD.assign(context=[0, 1, 1]), "two contexts"),
    (GOOD.assign(done=False), "'done' and none named 'terminated'"),
    (GOOD.drop(columns="action"), r"lacks the columns \['action'\]"),
    (GOOD.rename(columns={"action": "state"}), "two columns named 'state'"),
    (GOOD.to_dict("list") | {"step": [0]}, "do not form a table"),
    ("log.csv", "do not form a table"),
    (GOOD.assign(terminated=[1, 0, 0]), "already terminated|terminates=True"),
]


@pytest.mark.parametrize("kind", CLASSES)
@pytest.mark.parametrize(("rows", "message"), BAD_TABLES)
def test_a_bad_table_is_named_and_leaves_the_agent_unchanged(kind, rows, message):
    agent, twin = (mops.MOPS(CLASSES[kind], seed=0) for _ in "ab")
    agent.tell(GOOD)
    twin.tell(GOOD)
    with pytest.raises(ValueError, match=message):
        agent.tell(rows)
    np.testing.assert_equal(contents(agent), contents(twin))


def test_a_schedule_that_fails_or_a_bad_context_leaves_the_agent_unchanged():
    settings = {"optimism": lambda seen: 0.1 if seen < 2 else np.nan, "seed": 0}
    agent, twin = (mops.MOPS(CLASSES["finite"], **settings) for _ in "ab")
    with pytest.raises(ValueError, match="optimism must be a finite number"):
        agent.tell(GOOD)
    with pytest.raises(ValueError, match="7 is not one of the 3 states"):
        agent.ask(7)
    agent.tell([])
    np.testing.assert_equal(contents(agent), contents(twin))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "fast"}, "preset must be one of"),
        ({"preset": "paper"}, "give episodes=T"),
        ({"preset": "paper", "episodes": 9, "generator": print}, "its own generators only"),
        ({"episodes": 0}, "episodes must be"),
        ({"eta": -1}, "eta must be"),
        ({"eta_prime": np.inf}, "eta_prime must be"),
        ({"optimism": "high"}, "optimism must be"),
        ({"generator": "v"}, "generator must be one of"),
        ({"generator": ["q"]}, "generator must be one of"),
        ({"sampler": "gibbs"}, "sampler must be"),
        ({"sampler": "enumerate"}, "not a finite list"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        mops.MOPS(CLASSES["tabular"], **settings)


def test_other_misuses_are_named():
    with pytest.raises(TypeError, match="must be a model class"):
        mops.MOPS("FrozenLake-v1")
    with pytest.raises(ValueError, match="Use sample_posterior"):
        mops.MOPS(CLASSES["tabular"]).probabilities()
    with pytest.raises(ValueError, match="give a context"):
        mops.MOPS(CLASSES["finite"]).greedy_policy()


@pytest.mark.filterwarnings("ignore::mops_ppl.SamplingWarning")
@pytest.mark.parametrize("kind", CLASSES)
def test_looking_at_the_posterior_changes_no_later_draw(kind):
    agent, twin = (mops.MOPS(CLASSES[kind], seed=0) for _ in "ab")
    for each in (agent, twin):
        each.tell(GOOD)
        each.ask(0)
    first, second = (agent.sample_posterior(20, 2).posterior["value"] for _ in "ab")
    assert first.equals(second)
    agent.greedy_policy(draws=5)
    agent.online_to_batch_policy()
    assert [agent.ask(0).value for _ in range(9)] == [twin.ask(0).value for _ in range(9)]


def test_30_transitions_give_30_pointwise_terms_without_optimism():
    model_class = random_finite(n_models=1)
    log, found = play_at_random(model_class.P[0], model_class.R[0], 3, 10, seed=0), []
    for optimism in (0, 5):
        agent = mops.MOPS(model_class, optimism=optimism)
        agent.tell(log)
        found.append(agent.sample_posterior(4, 2, log_likelihood=True).log_likelihood.dataset)
    assert {x.shape for x in found[0].values()} == {(2, 4, 30)}
    assert found[0].equals(found[1])


def test_the_greedy_policy_plans_in_the_mean_model_without_optimism():
    # Arm 0 is best only on average, and optimism believes in arm 2.
    agent = mops.MOPS(bandit([0.7, 0.8, 0], [0.7, 0, 1]), optimism=100, seed=0)
    agent.tell(table((0, 0, 0, 0, 1, 0)))
    policy = agent.greedy_policy()
    assert (policy(0, 0), policy.value) == (0, pytest.approx(0.7))
    assert agent.ask(0)(0, 0) == 2


def test_online_to_batch_mixes_the_posteriors_that_the_rounds_drew_from():
    agent = mops.MOPS(bandit([0, 0], [0, 1]), eta=1, optimism=0.5, seed=0)
    agent.tell(table(*[(i, 0, 0, 1, 1, 0) for i in range(3)]))
    # Each episode adds eta + optimism to the log-odds, and the rounds had seen 0, 1 and 2.
    share = expit(1.5 * np.arange(3)).mean()
    drawn = [int(agent.online_to_batch_policy().value) for _ in range(2000)]
    assert_frequencies(drawn, [1 - share, share])
