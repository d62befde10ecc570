import numpy as np
import pytest

import mops_ppl as mops
from tests.core_cases import assert_frequencies

WEIGHTS = np.array([0.5, 0.3, 0.2])
# Model i prefers action i at each of 4 steps, and is worth i + 1. No model prefers action 3.
CLASS = mops.Finite(
    np.ones((3, 1, 4, 1)), (np.eye(3, 4) * [[1], [2], [3]] / 4)[:, None], 4, WEIGHTS
)


def rounds(generator, size=3000, **settings):
    """Return each round's model, probe step, and actions (round, step)."""
    agent = mops.MOPS(CLASS, generator=generator, seed=0, **settings)
    policies = [agent.ask(0) for _ in range(size)]
    actions, again = ([[policy(h, 0) for h in range(4)] for policy in policies] for _ in "ab")
    assert actions == again
    models = np.array([round(policy.value) - 1 for policy in policies])
    return models, np.array([policy.probe_step for policy in policies]), np.array(actions)


def test_the_q_type_follows_one_draw_throughout():
    models, steps, actions = rounds("q")
    assert_frequencies(models, WEIGHTS)
    assert (actions == models[:, None]).all()
    assert set(steps) == {None}


@pytest.mark.parametrize("preset", ["practical", "paper"])
@pytest.mark.parametrize(
    ("generator", "law"), [("uniform", [0.25] * 4), ("two-sample", [*WEIGHTS, 0])]
)
def test_a_v_type_probes_one_uniform_step_independently_of_the_draw(generator, law, preset):
    models, steps, actions = rounds(generator, preset=preset, episodes=100)
    probed = np.arange(4) == steps[:, None]
    assert (actions == models[:, None])[~probed].all()
    joint = np.einsum("m,h,a->mha", WEIGHTS, np.full(4, 0.25), law)
    cells = np.ravel_multi_index((models, steps, actions[probed]), joint.shape)
    assert_frequencies(cells, joint.ravel())


def test_a_users_generator_may_draw_several_models():
    def best_of_two(turn):
        return turn.policy(max(turn.draw(), turn.draw(), key=lambda plan: plan.value))

    assert_frequencies(rounds(best_of_two)[0], np.diff(WEIGHTS.cumsum() ** 2, prepend=0))


def test_a_generator_must_return_a_policy():
    with pytest.raises(TypeError, match=r"turn\.policy"):
        mops.MOPS(CLASS, generator=lambda turn: turn.draw()).ask(0)


@pytest.mark.parametrize(("step", "state"), [(4, 0), (-1, 0), (0.5, 0), (0, 1), (0, -1)])
def test_a_policy_refuses_steps_and_states_out_of_range(step, state):
    with pytest.raises(ValueError, match=r"from 0 to 3|not one of the 1 states"):
        mops.MOPS(CLASS).ask(0)(step, state)
